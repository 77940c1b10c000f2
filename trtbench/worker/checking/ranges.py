"""How large and how small a model's tensors get on the samples, and which FP16 cannot hold."""

import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import FLOAT, Dataflow, producers
from trtbench.worker.rewrites.fp16 import LARGEST, SMALLEST_NORMAL
from trtbench.worker.rewrites.fp16_rules import finite_peak

# By how much other inputs may exceed those that were seen. T5's peak differs by 5 times between
# sentences, and wav2vec 2.0's is 15 times higher on speech than on noise.
GIVEN_MARGIN, GENERATED_MARGIN = 8, 16
_VANISHING = 4 * SMALLEST_NORMAL  # below this peak, most of a tensor's values have lost digits


class Ranges:
    """The tensors that would overflow or vanish, of those that it has been shown."""

    def __init__(self) -> None:
        self._large: set[ir.Value] = set()
        self._small: set[ir.Value] = set()

    def add(self, value: ir.Value, array: Array, margin: float) -> None:
        if value.dtype == FLOAT:
            peak = finite_peak(array)
            if peak * margin > LARGEST:
                self._large.add(value)
            elif 0 < peak < _VANISHING:
                self._small.add(value)

    def nodes_to_keep(self, flow: Dataflow) -> set[ir.Node]:
        """Those that write or read such a tensor. A small one that only joins a sum is no loss."""
        kept = set()
        for value in self._large | self._small:
            readers = flow.readers(value)
            joins_sums = bool(readers) and not value.is_graph_output()
            for node in readers:
                joins_sums &= node.op_type in ("Add", "Sub") and node.outputs[0] not in self._small
            if value in self._large or not joins_sums:
                kept |= {*producers([value]), *readers}
        return kept
