"""One pass of the reference, which shows what FP16 does to each node by itself."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtbench.accuracy.difference import relative_error
from trtbench.files.dtypes import Array
from trtbench.worker.backends.onnxruntime.node_session import OrtValue
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.dataflow import FLOAT, MOVES, operands
from trtbench.worker.rewrites.fp16.constants import finite_peak
from trtbench.worker.rewrites.fp16.conversion import LARGEST

from .subject import Subject

HARMFUL = 0.004  # of one node's error, where rounding its operands and results gives about 0.0004
_FLUSHED = 2.0**-25  # at this and under, FP16 has only zero


@dataclass
class Signs:
    """What was seen at one node. In a loop, it is the worst of any turn."""

    peak: float = 0.0  # of its results, but for masks
    read_peak: float = 0.0  # of its operands, likewise
    mask_peak: float = 0.0  # of the masks among both
    error: float = 0.0  # of its results, when only its own operands and results are rounded
    underflows: bool = False  # that error is gone if FP16 has its digits, and no limit of range
    flushed: float = 0.0  # the largest result or lone constant that FP16 makes zero

    @property
    def overflows(self) -> bool:
        return max(self.peak, self.read_peak) > LARGEST


class Survey(Interpreter):
    """The subject in FP32. Each node of its FP16 part is computed again, with rounded operands."""

    def __init__(self, subject: Subject, kernels: Kernels) -> None:
        super().__init__(subject.flow.model, kernels)
        self._half = subject.half
        self.signs: dict[ir.Node, Signs] = {}

    def _run_node(self, node: ir.Node) -> list[OrtValue | None]:
        results = super()._run_node(node)
        if node in self._half and node in self._bound and operands(node):
            with np.errstate(all="ignore"), contextlib.suppress(CannotRun):
                self._look_at(node, self._arrays(results))
        return results

    def _arrays(self, tensors: list[OrtValue | None]) -> list[Array]:
        present = [tensor for tensor in tensors if tensor is not None and tensor.is_tensor()]
        return list(map(self._kernels.to_array, present))

    def _look_at(self, node: ir.Node, exact: list[Array]) -> None:
        signs = self.signs.setdefault(node, Signs())
        for array in self._arrays(list(map(self.read, operands(node)))):
            if _is_mask(array):
                signs.mask_peak = max(signs.mask_peak, finite_peak(array))
            else:
                signs.read_peak = max(signs.read_peak, finite_peak(array))
            if array.size == 1:  # such as an epsilon
                signs.flushed = max(signs.flushed, _largest_flushed(array))
        for array in exact:
            if array.dtype.kind != "f":
                continue
            if _is_mask(array):
                signs.mask_peak = max(signs.mask_peak, finite_peak(array))
            else:
                signs.peak = max(signs.peak, finite_peak(array))
            signs.flushed = max(signs.flushed, _largest_flushed(array))
        if signs.overflows or signs.mask_peak > LARGEST:
            return
        error = self._error(node, exact, _to_fp16)
        if error > signs.error:
            signs.error = error
            signs.underflows = error > HARMFUL and self._error(node, exact, _to_digits) < error / 4

    def _error(self, node: ir.Node, exact: list[Array], rounded: Callable[[Array], Array]) -> float:
        results = exact
        if node.op_type not in MOVES or node.op_type == "Cast":
            inputs = []
            for value in node.inputs:
                tensor = self.read(value)
                if value and value.dtype == FLOAT and tensor is not None and tensor.is_tensor():
                    tensor = self._kernels.from_array(rounded(self._kernels.to_array(tensor)))
                inputs.append(tensor)
            results = [array.copy() for array in self._arrays(self._bound[node](inputs))]
        errors = [0.0]
        for actual, expected in zip(results, exact, strict=False):
            actual = rounded(actual) if actual.dtype.kind == "f" else actual
            errors.append(relative_error(actual, expected))
        return max(errors)


def _to_fp16(array: Array) -> Array:
    return np.asarray(array.astype(np.float16).astype(np.float32))


def _to_digits(array: Array) -> Array:
    """The values with FP16's 11 bits, however large or small they are."""
    fractions, exponents = np.frexp(array)
    return np.asarray(np.ldexp(np.round(fractions * 2048) / 2048, exponents), np.float32)


def _largest_flushed(array: Array) -> float:
    sizes = np.abs(array)
    return float(np.max(sizes, initial=0, where=sizes <= _FLUSHED))


def _is_mask(array: Array) -> bool:
    """Whether its peak is a large negative value that stands for "leave out"."""
    least = float(np.min(array, initial=0, where=np.isfinite(array)))
    if least > -9000 or float(array.max()) > -least / 16:
        return False
    return array.size == 1 or int(np.count_nonzero(array <= 0.999 * least)) > 1
