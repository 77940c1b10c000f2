"""How large and how small a model's tensors get on the samples, and which FP16 cannot hold."""

import math

import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import FLOAT, producers
from trtbench.worker.rewrites.fp16.conversion import LARGEST, SMALLEST_NORMAL
from trtbench.worker.rewrites.fp16.rescale import can_rescale
from trtbench.worker.rewrites.fp16.rules import finite_peak
from trtbench.worker.rewrites.fp16.selection import Fp32Selection

# By how much other inputs may exceed those that were seen. T5's peak differs by 5 times between
# sentences, and wav2vec 2.0's is 15 times higher on speech than on noise.
GIVEN_MARGIN, GENERATED_MARGIN = 8, 16
_VANISHING = 4 * SMALLEST_NORMAL  # below this peak, most of a tensor's values have lost digits


class Ranges:
    """The tensors that would overflow or vanish, of those that it has been shown."""

    def __init__(self) -> None:
        self._large: dict[ir.Value, float] = {}  # with how many times too large, margin included
        self._small: set[ir.Value] = set()

    def add(self, value: ir.Value, array: Array, margin: float) -> None:
        if value.dtype == FLOAT:
            peak = finite_peak(array)
            if (excess := peak * margin / LARGEST) > self._large.get(value, 1):
                self._large[value] = excess
            elif 0 < peak < _VANISHING:
                self._small.add(value)

    def apply_to(self, selection: Fp32Selection, may_rescale: bool) -> None:
        """Keep the nodes that write or read such a tensor, or rescale a product if that will do."""
        for value, excess in self._large.items():
            selection.keep(selection.flow.readers(value), "measured")
            node, factor = value.producer(), 2.0 ** math.ceil(math.log2(excess))
            if node and may_rescale and node not in selection.forced and can_rescale(node, factor):
                selection.factors[node] = factor
            else:
                selection.keep(producers([value]), "measured")
        for value in self._small:
            readers = selection.flow.readers(value)
            if value.is_graph_output() or not readers or not all(map(self._absorbs, readers)):
                selection.keep([*producers([value]), *readers], "measured")

    def _absorbs(self, node: ir.Node) -> bool:
        """Whether it adds a small tensor to a larger one, in which that is lost anyway."""
        return node.op_type in ("Add", "Sub") and node.outputs[0] not in self._small
