"""The error along the network, from a few values of each tensor, so that memory stays small."""

import contextlib
import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from trtbench.accuracy.difference import relative_error
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.diagnosis import ErrorSource, NodeError
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import is_float
from trtbench.worker.rewrites.model_file import written_name

from .lab import Lab
from .subject import Variant

_SKETCH = 256  # values that stand for a tensor
_MOST_POINTS = 200
_MASKED = -9000  # under this, a value may be a mask's, which is as good at any size


class Curve:
    """A sketch of each float that a reference computes from one sample. `sizes` has their bytes."""

    def __init__(self, lab: Lab, reference: Interpreter, sample: Sample) -> None:
        self._lab = lab
        self._sample = sample
        self._sketches: Arrays = {}
        self.sizes: dict[str, int] = {}
        self.nodes: dict[str | None, ir.Node] = {}  # of the subject, by the tensors that they write
        for node in lab.subject.flow.nodes:
            self.nodes |= {output.name: node for output in node.outputs}

        def watch(value: ir.Value, array: Array) -> None:
            if is_float(value) and array.size and value.name in self.nodes:
                self._sketches[str(value.name)] = _sketch(array)
                self.sizes[str(value.name)] = array.nbytes

        reference.run(lab.samples.arrays(sample), watch)

    def errors_of(self, variant: Variant) -> dict[str, float]:
        """Each tensor's error in the simulation. That of a loop is its last turn's."""
        errors = {}

        def show(name: str, array: Array) -> None:
            errors[name] = relative_error(_sketch(array), self._sketches[name])

        with contextlib.suppress(CannotRun):
            self._lab.simulation(variant).trace(self._sample, self._sketches, show)
        return errors

    def points(self, source: ErrorSource, errors: Mapping[str, float], named: Collection[str] = ()) -> list[NodeError]:
        """The worst of each stretch of the network, and the nodes that are `named`."""
        positions = self._lab.subject.positions
        by_node: dict[ir.Node, float] = {}
        for name, error in errors.items():
            by_node[self.nodes[name]] = max(error, by_node.get(self.nodes[name], 0.0))
        nodes = self._lab.subject.in_order(by_node)
        stretch = max(math.ceil(len(nodes) / _MOST_POINTS), 1)
        shown = {node for node in nodes if written_name(node) in named}
        for start in range(0, len(nodes), stretch):
            shown.add(max(nodes[start : start + stretch], key=by_node.__getitem__))
        points = []
        for node in self._lab.subject.in_order(shown):
            error = by_node[node]
            short = float(f"{error:.3g}") if math.isfinite(error) else None
            name = written_name(node)
            points.append(NodeError(of=source, position=positions[node], node=name, error=short))
        return points


def _sketch(array: Array) -> Array:
    """Evenly spread values, and then one that is NaN or infinite if any is."""
    spread = array.reshape(-1)[:: (array.size // _SKETCH) | 1].astype(np.float32)
    largest = float(array.max(initial=0))
    return np.append(np.maximum(spread, _MASKED), np.float32(0 if largest < math.inf else largest))
