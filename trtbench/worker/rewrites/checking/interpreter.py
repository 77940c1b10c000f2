"""Running a model on the CPU node by node, so that every tensor can be seen, in any subgraph."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.backends.onnxruntime.node_session import OrtValue
from trtbench.worker.rewrites.dataflow import subgraphs, within

from .kernels import CannotRun, Kernel, Kernels

# It is shown a tensor that was just computed, and may give another to take its place.
Watcher = Callable[[ir.Value, Array], Array | None]

_MOST_TURNS = 100_000  # of one loop, which made-up inputs could keep going for ever


class Interpreter:
    """A runner of one model on the CPU. A tensor is freed after its last use."""

    def __init__(self, model: ir.Model, kernels: Kernels, most_turns: int = _MOST_TURNS) -> None:
        self._most_turns = most_turns
        self.longest_loop = 0  # in turns, so far
        self._graph = model.graph
        self._kernels = kernels
        self._bound: dict[ir.Node, Kernel] = {}
        self._weights: dict[ir.Value, OrtValue] = {}
        self._last_uses = {graph: _last_uses(graph) for graph in model.graphs()}
        self._values: dict[ir.Value, OrtValue] = {}
        self._borrowed: list[OrtValue] = []  # whose memory is an array's, and may be shared
        self._watch: Watcher | None = None

    def run(self, inputs: Mapping[str, Array], watch: Watcher | None = None) -> Arrays:
        graph = self._graph
        self._watch = watch
        try:
            given = [self._as_type_of(value, inputs[str(value.name)]) for value in graph.inputs]
            outputs = {}
            for value, tensor in zip(graph.outputs, self._run_graph(graph, given), strict=True):
                outputs[str(value.name)] = self._kernels.to_array(tensor).copy()
            return outputs
        finally:
            self._values.clear()
            self._borrowed.clear()

    def _from_array(self, array: Array) -> OrtValue:
        self._borrowed.append(self._kernels.from_array(array))
        return self._borrowed[-1]

    def _run_graph(self, graph: ir.Graph, inputs: Sequence[OrtValue]) -> list[OrtValue]:
        self._store(graph.inputs, inputs)
        for node in graph:
            self._store(node.outputs, self._run_node(node))
            for value in self._last_uses[graph].get(node, ()):
                del self._values[value]
        return [self.read(value) for value in graph.outputs]

    def read(self, value: ir.Value | None) -> OrtValue | None:
        """Weights, or a tensor that is still needed, as are the inputs of a watched node."""
        if value is None:
            return None
        if value.const_value is None or not value.is_initializer():
            return self._values[value]
        if value not in self._weights:
            self._weights[value] = self._kernels.from_array(value.const_value.numpy())
        return self._weights[value]

    def _store(self, values: Sequence[ir.Value], computed: Sequence[OrtValue | None]) -> None:
        for value, tensor in zip(values, computed, strict=False):
            self._values[value] = tensor
            if self._watch and tensor is not None and tensor.is_tensor():
                replacement = self._watch(value, self._kernels.to_array(tensor))
                if replacement is not None:
                    self._values[value] = self._as_type_of(value, replacement)

    def _as_type_of(self, value: ir.Value, array: Array) -> OrtValue:
        dtype = value.dtype.numpy() if value.dtype else array.dtype
        return self._from_array(array.astype(dtype, copy=False))

    def _run_node(self, node: ir.Node) -> list[OrtValue | None]:
        inputs = list(map(self.read, node.inputs))
        if node.op_type == "If":
            taken = "then_branch" if self._scalar(inputs[0]) else "else_branch"
            return self._run_graph(node.attributes[taken].as_graph(), [])
        if node.op_type == "Loop":
            return self._loop(node, inputs)
        if node.op_type == "Scan":
            return self._scan(node, inputs)
        if node not in self._bound:
            self._bound[node] = self._kernels.bind(node, inputs)
        return self._bound[node](inputs)

    def _scalar(self, value: OrtValue) -> int:
        return int(self._kernels.to_array(value).item())

    def _loop(self, node: ir.Node, inputs: list[OrtValue | None]) -> list[OrtValue | None]:
        (body,) = subgraphs(node)
        count, condition, *states = inputs
        turns = self._most_turns + 1 if count is None else self._scalar(count)
        goes_on = self._from_array(np.array(True)) if condition is None else condition
        rows: list[list[OrtValue]] = []
        while len(rows) < turns and self._scalar(goes_on):
            if len(rows) == self._most_turns:
                raise CannotRun(f"the loop '{node.name}' goes on for over {len(rows):,} turns")
            turn = self._from_array(np.array(len(rows), np.int64))
            goes_on, *outputs = self._run_graph(body, [turn, goes_on, *states])
            states = outputs[: len(states)]
            rows.append(outputs[len(states) :])
        self.longest_loop = max(self.longest_loop, len(rows))
        stacked = []
        for index, value in enumerate(body.outputs[1 + len(states) :]):
            stacked.append(self._stack(value, [row[index] for row in rows]))
        return states + stacked

    def _scan(self, node: ir.Node, inputs: list[OrtValue | None]) -> list[OrtValue | None]:
        def attribute(name: str, index: int) -> int:
            values = node.attributes.get_ints(name)
            return values[index] if values else 0

        (body,) = subgraphs(node)
        state_count = len(inputs) - node.attributes["num_scan_inputs"].as_int()
        states = inputs[:state_count]
        sequences = []
        for index, tensor in enumerate(inputs[state_count:]):
            axis = attribute("scan_input_axes", index)
            array = np.moveaxis(self._kernels.to_array(tensor), axis, 0)
            sequences.append(array[::-1] if attribute("scan_input_directions", index) else array)
        rows = []
        for items in zip(*sequences, strict=True):
            sliced = [self._from_array(np.array(item)) for item in items]
            outputs = self._run_graph(body, [*states, *sliced])
            states = outputs[:state_count]
            rows.append(outputs[state_count:])
        stacked = []
        for index, value in enumerate(body.outputs[state_count:]):
            column = [row[index] for row in rows]
            if attribute("scan_output_directions", index):
                column.reverse()
            stacked.append(self._stack(value, column, attribute("scan_output_axes", index)))
        return states + stacked

    def _stack(self, value: ir.Value, items: list[OrtValue], axis: int = 0) -> OrtValue:
        if items:
            stacked = np.stack(list(map(self._kernels.to_array, items)), axis)
        else:
            shape = [0]
            for size in value.shape or ():
                shape.append(size if isinstance(size, int) else 0)
            stacked = np.zeros(shape, value.dtype.numpy() if value.dtype else np.float32)
        return self._from_array(stacked)


def _last_uses(graph: ir.Graph) -> dict[ir.Node, list[ir.Value]]:
    """For each node, the tensors of its graph that nothing needs after it."""
    last_user: dict[ir.Value, ir.Node] = {}
    for node in graph:
        last_user |= dict.fromkeys(node.outputs, node)
        for inner in within(node):
            used = list(inner.inputs)
            for body in subgraphs(inner):
                used.extend(body.outputs)
            for value in used:
                if value is not None and value in last_user:
                    last_user[value] = node
    freed: dict[ir.Node, list[ir.Value]] = {}
    for value, node in last_user.items():
        if not value.is_graph_output():
            freed.setdefault(node, []).append(value)
    return freed
