"""Running a model on the CPU node by node, so that every tensor can be seen, in any subgraph."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.backends.onnxruntime.node_session import OrtValue
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernel, Kernels
from trtbench.worker.rewrites.dataflow import subgraphs, within

# It is shown a tensor that was just computed, and may give another to take its place.
Watcher = Callable[[ir.Value, Array], Array | None]

_MOST_TURNS = 100_000  # of one loop, which made-up inputs could keep going for ever


class Interpreter:
    """One model on the CPU. A tensor is freed after its last use."""

    def __init__(self, model: ir.Model, kernels: Kernels, most_turns: int = _MOST_TURNS) -> None:
        self._most_turns = most_turns
        self.longest_loop = 0  # in turns, so far
        self._graph, self._kernels = model.graph, kernels
        self._bound: dict[ir.Node, Kernel] = {}
        self._weights: dict[ir.Value, OrtValue] = {}
        self._last_uses = {graph: _last_uses(graph) for graph in model.graphs()}
        self._values: dict[ir.Value, OrtValue] = {}
        self._borrowed: list[OrtValue] = []  # whose memory is an array's, and may be shared
        self._watch: Watcher | None = None

    def run(self, inputs: Mapping[str, Array], watch: Watcher | None = None) -> dict[str, Array]:
        graph, kernels, self._watch = self._graph, self._kernels, watch
        try:
            given = [self._as_type_of(value, inputs[str(value.name)]) for value in graph.inputs]
            outputs = zip(graph.outputs, self._run_graph(graph, given), strict=True)
            return {str(value.name): kernels.to_array(output).copy() for value, output in outputs}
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
        return [self._load(value) for value in graph.outputs]

    def _load(self, value: ir.Value | None) -> OrtValue | None:
        if value is None or value.const_value is None or not value.is_initializer():
            return self._values[value] if value else None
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
        inputs = list(map(self._load, node.inputs))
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
        (body,), (count, condition, *states) = subgraphs(node), inputs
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
        scanned = body.outputs[1 + len(states) :]
        return states + [self._stack(x, [row[i] for row in rows]) for i, x in enumerate(scanned)]

    def _scan(self, node: ir.Node, inputs: list[OrtValue | None]) -> list[OrtValue | None]:
        def setting(name: str, index: int) -> int:
            values = node.attributes.get_ints(name)
            return values[index] if values else 0

        (body,) = subgraphs(node)
        count = len(inputs) - node.attributes["num_scan_inputs"].as_int()
        states, sequences = inputs[:count], []
        for index, value in enumerate(inputs[count:]):
            array = np.moveaxis(self._kernels.to_array(value), setting("scan_input_axes", index), 0)
            sequences.append(array[::-1] if setting("scan_input_directions", index) else array)
        rows = []
        for items in zip(*sequences, strict=True):
            sliced = [self._from_array(np.array(item)) for item in items]
            outputs = self._run_graph(body, [*states, *sliced])
            states = outputs[:count]
            rows.append(outputs[count:])
        for index, value in enumerate(body.outputs[count:]):
            ordered = rows[::-1] if setting("scan_output_directions", index) else rows
            column = [row[index] for row in ordered]
            states.append(self._stack(value, column, setting("scan_output_axes", index)))
        return states

    def _stack(self, value: ir.Value, items: list[OrtValue], axis: int = 0) -> OrtValue:
        if items:
            stacked = np.stack(list(map(self._kernels.to_array, items)), axis)
        else:
            sizes = [size if isinstance(size, int) else 0 for size in value.shape or ()]
            stacked = np.zeros((0, *sizes), value.dtype.numpy() if value.dtype else np.float32)
        return self._from_array(stacked)


def _last_uses(graph: ir.Graph) -> dict[ir.Node, list[ir.Value]]:
    """For each node, the tensors of its graph that nothing needs after it."""
    last: dict[ir.Value, ir.Node] = {}
    for node in graph:
        last |= dict.fromkeys(node.outputs, node)
        for inner in within(node):
            handed_out = [value for body in subgraphs(inner) for value in body.outputs]
            for value in (*inner.inputs, *handed_out):
                if value is not None and value in last:
                    last[value] = node
    freed: dict[ir.Node, list[ir.Value]] = {}
    for value, node in last.items():
        if not value.is_graph_output():
            freed.setdefault(node, []).append(value)
    return freed
