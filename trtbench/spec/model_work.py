"""The work of an ONNX model at given shapes, counted as PyTorch's FlopCounterMode counts it."""

from collections.abc import Iterable
from dataclasses import dataclass

from .result import LayerTensor


@dataclass(frozen=True)
class NodeWork:
    """The work of one node. A tensor whose rank is not known has the shape [-1]."""

    name: str  # the node's
    operation: str  # its operator
    flops: int | None  # of a convolution or a product, two for a multiply-add; None if not known
    inputs: list[LayerTensor]  # the operands that depend on an input of the graph
    constants: list[LayerTensor]  # the other operands
    outputs: list[LayerTensor]  # what it writes


@dataclass(frozen=True)
class ModelWork:
    """The work of a whole model."""

    nodes: list[NodeWork]  # in the graph's order
    flops: int | None  # None if any node's is
    parameters: int  # the elements of its weights


def total(counts: Iterable[int | None]) -> int | None:
    """Their sum, or None if any is not known, since a part must not pass for the whole."""
    parts = list(counts)
    return None if None in parts else sum(filter(None, parts))
