"""A plan, which is TensorRT's engine as bytes in a file."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Header:
    """What the first bytes of a plan say."""

    flavour: Literal["tensorrt", "rtx"]  # the library that built it
    version: str | None = None  # that library's, such as 10.3.0.26


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Where a plan's bytes are, and what is known of it without loading it."""

    source: str  # the path that the user gave
    path: str  # the file that holds the bytes
    offset: int = 0  # where they start in it
    size: int  # in bytes
    header: Header | None = None  # None if it is not recognised; TensorRT then has the last word
    wrapper: str | None = None  # the tool whose packaging it was in
    metadata: dict[str, Any] = field(default_factory=dict)  # what that packaging says of it
    names_only: bool = False  # its contexts turn off any detailed layer information
