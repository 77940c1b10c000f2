"""What real samples show: the range of each tensor, and the error of each quantised product."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import Kernels
from trtbench.worker.rewrites.dataflow import is_float

# It gives a product's operand as quantising leaves it, by its position and its exact values.
Rounding = Callable[[ir.Node, int, Array], Array]


class Calibration:
    """The least and the greatest value of each tensor that it is shown. It keeps nothing else."""

    def __init__(self) -> None:
        self._ranges: dict[ir.Value, tuple[float, float]] = {}

    def add(self, value: ir.Value, array: Array) -> None:
        if is_float(value) and array.size:
            low, high = self._ranges.get(value, (0.0, 0.0))
            # Unlike Python's, these keep a NaN.
            self._ranges[value] = float(array.min(initial=low)), float(array.max(initial=high))

    def range_of(self, value: ir.Value | None) -> tuple[float, float] | None:
        """None unless it was seen, finite and not all 0. A MaxPool's result has its input's."""
        maker = None if value is None else value.producer()
        if maker is not None and maker.op_type == "MaxPool":
            return self.range_of(maker.inputs[0])
        ends = None if value is None else self._ranges.get(value)
        return ends if ends and any(ends) and all(map(math.isfinite, ends)) else None


def estimate_errors(
    model: ir.Model,
    kernels: Kernels,
    products: Collection[ir.Node],
    rounding: Rounding,
    samples: Iterable[Mapping[str, Array]],
) -> dict[ir.Node, float]:
    """The error that quantising each product alone gives its result, as a share of that."""
    interpreter = Interpreter(model, kernels)
    squares: defaultdict[ir.Node, list[float]] = defaultdict(list)

    def watch(value: ir.Value, exact: Array) -> None:
        node = value.producer()
        if node is None or node not in products or not exact.size:
            return
        inputs = [interpreter.read(operand) for operand in node.inputs]
        for position in (0, 1):
            array = kernels.to_array(inputs[position])
            inputs[position] = kernels.from_array(rounding(node, position, array).astype(array.dtype))
        (result,) = kernels.bind(node, inputs)(inputs)
        channels = 1 if node.op_type == "Conv" else -1
        squares[node].append(_squared_share(kernels.to_array(result), exact, channels))

    for arrays in samples:
        interpreter.run(arrays, watch)
    return {node: math.sqrt(sum(shares) / len(shares)) for node, shares in squares.items()}


def _squared_share(actual: Array, exact: Array, channels: int) -> float:
    """The mean over tokens or pixels, so that a few huge ones do not hide the others' errors."""
    exact = np.atleast_1d(exact).astype(np.float64)
    sizes = np.square(exact).sum(channels)
    errors = np.square(actual - exact).sum(channels)
    least = max(float(np.median(sizes)), float(np.mean(sizes)) * 1e-6, 1e-30)
    share = float(np.mean(errors / np.maximum(sizes, least)))
    return share if math.isfinite(share) else 1.0
