"""The keys under which a worker sends the samples of a run's slices."""

from typing import Literal

# A slice is the samples at one length of a decoder's context, or of one shape, stage or bucket.
Kind = Literal["context", "shape", "stage", "bucket"]

SHAPE_CHANGE = "change"  # the key of the differences that make `shape_change_ms`


def slice_key(kind: Kind, name: str) -> str:
    return f"{kind}:{name}"
