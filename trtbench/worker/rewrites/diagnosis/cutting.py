"""Cutting some nodes out of a model, as a whole model of their own.

What they read from other nodes becomes an input, or a constant if it is a shape. An `If` keeps
only the outputs that its remaining nodes write, and nodes whose `If` or loop is left out move up.
"""

import contextlib
import gc
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.dataflow import Dataflow, operands, subgraphs, within

_LONGEST_SHAPE = 8


@dataclass(frozen=True)
class _Seen:
    """A tensor as the CPU computed it."""

    shape: tuple[int, ...]  # on the first sample that reached it
    constant: Array | None  # its values, if it may be a shape or scales, which TensorRT must know


class Cutter:
    """A maker of parts of one model, which it runs on the `samples` to learn its shapes."""

    def __init__(self, model: ir.Model, kernels: Kernels, samples: Iterable[Mapping[str, Array]]) -> None:
        self.flow = Dataflow(model)
        self._kernels = kernels
        self._samples = list(samples)
        self.seen: dict[ir.Value, _Seen] = {}

        def watch(value: ir.Value, array: Array) -> None:
            if value not in self.seen:
                is_short = array.ndim < 2 and array.size <= _LONGEST_SHAPE and array.dtype != bool
                self.seen[value] = _Seen(array.shape, array.copy() if is_short else None)

        interpreter = Interpreter(model, kernels)
        for inputs in self._samples:
            with contextlib.suppress(CannotRun):  # all before the node that fails is still of use
                interpreter.run(inputs, watch)
        for node in self.flow.of_kind("If"):  # a branch that never ran gives what the other does
            for branch in subgraphs(node):
                for inner, outer in zip(branch.outputs, node.outputs, strict=True):
                    if outer in self.seen:
                        self.seen.setdefault(inner, self.seen[outer])
        for node in self.flow.nodes:
            for value in node.outputs:
                if value.shape is not None and value.shape.is_static():
                    self.seen.setdefault(value, _Seen(value.shape.numpy(), None))

    def cut(self, nodes: Collection[ir.Node]) -> ir.Model | None:
        """A model of these nodes and any that they cannot do without. None if there can be none."""
        gc.collect()  # a graph is full of cycles, so earlier parts would pile up
        kept = self._with_needed(set(nodes))
        return None if kept is None else _Copy(self, kept).model()

    def operand_like(self, result: ir.Value) -> ir.Value | None:
        """An operand of its node that could take a result's place, having its type and shape."""
        node = result.producer()
        for operand in operands(node) if node and result in self.seen else ():
            is_alike = operand in self.seen and self.seen[operand].shape == self.seen[result].shape
            if is_alike and operand.dtype == result.dtype and operand in self.flow.variable:
                return operand
        return None

    def inputs_for(self, part: ir.Model) -> Arrays:
        """What its inputs held in the whole model, or zeros where the CPU never got to them."""
        wanted = {str(value.name): value for value in part.graph.inputs}
        arrays: Arrays = {}

        def watch(value: ir.Value, array: Array) -> None:
            if value.name in wanted and value.name not in arrays:
                arrays[str(value.name)] = array.copy()

        for inputs in self._samples:
            if len(arrays) < len(wanted):
                with contextlib.suppress(CannotRun):
                    Interpreter(self.flow.model, self._kernels).run(inputs, watch)
        for name, value in wanted.items():
            if name not in arrays and value.shape is not None and value.dtype is not None:
                arrays[name] = np.zeros(value.shape.numpy(), value.dtype.numpy())
        return {name: arrays[name] for name in wanted}

    def _with_needed(self, kept: set[ir.Node]) -> set[ir.Node] | None:
        """Add whole loops, what computes weights, and what writes a tensor of unknown shape."""
        count = -1
        while count < len(kept):
            count = len(kept)
            bound: set[ir.Value] = set(self.flow.model.graph.inputs)
            for node in list(kept):
                if node.op_type != "If":
                    kept.update(within(node))
                    for body in subgraphs(node):
                        bound.update(body.inputs)
            for node in reversed(self.flow.nodes):
                for value in _read_by(node, kept) if node in kept else ():
                    if value in bound or value.is_initializer() or self._can_replace(value):
                        continue
                    producer = value.producer()
                    if producer is None:
                        return None
                    kept.add(producer)
        return kept

    def _can_replace(self, value: ir.Value) -> bool:
        seen = self.seen.get(value)
        if seen is None or not isinstance(value.type, ir.TensorType):
            return False
        return value in self.flow.variable or seen.constant is not None


def _live_outputs(node: ir.Node, kept: Collection[ir.Node]) -> list[int]:
    """The positions of those of an If's outputs that a kept node writes or reads."""
    live = []
    for index, output in enumerate(node.outputs):
        writers = [branch.outputs[index].producer() for branch in subgraphs(node)]
        if any(other in kept for other in (*writers, *output.consumers())):
            live.append(index)
    return live or [0]


def _read_by(node: ir.Node, kept: Collection[ir.Node]) -> list[ir.Value]:
    values = [value for value in node.inputs if value is not None]
    for body in subgraphs(node):
        if node.op_type == "If":
            values += [body.outputs[index] for index in _live_outputs(node, kept)]
        else:
            values += body.outputs
    return values


class _Copy:
    """The making of one part. Its nodes and tensors have the names that they had."""

    def __init__(self, cutter: Cutter, kept: set[ir.Node]) -> None:
        self._whole = cutter.flow.model
        self._seen = cutter.seen
        self._kept = kept
        self._copies: dict[ir.Value, ir.Value] = {}
        self._inputs: list[ir.Value] = []
        self._weights: list[ir.Value] = []

    def model(self) -> ir.Model | None:
        nodes = self._nodes_of(self._whole.graph)
        on_top = set(nodes)
        outputs = []
        for value, copy in self._copies.items():
            is_end = value in self._whole.graph.outputs or not copy.uses()
            if copy.producer() in on_top and copy.name and copy.type and is_end:
                seen = self._seen.get(value)
                copy.shape = ir.Shape([None] * len(seen.shape)) if seen else value.shape
                outputs.append(copy)
        if not outputs:
            return None
        graph = ir.Graph(
            self._inputs,
            outputs,
            nodes=nodes,
            initializers=self._weights,
            opset_imports=dict(self._whole.opset_imports),
            name="reproducer",
        )
        model = ir.Model(graph, ir_version=self._whole.ir_version, producer_name="trtbench")
        passes.RemoveUnusedNodesPass()(model)
        graph.inputs[:] = [value for value in graph.inputs if value.uses()]
        return model

    def _nodes_of(self, graph: ir.Graph) -> list[ir.Node]:
        nodes = []
        for node in graph:
            if node in self._kept:
                nodes.append(self._node(node))
            else:
                for body in subgraphs(node):
                    nodes += self._nodes_of(body)
        return nodes

    def _node(self, node: ir.Node) -> ir.Node:
        live = _live_outputs(node, self._kept) if node.op_type == "If" else None
        attributes = []
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                attribute = ir.AttrGraph(attribute.name, self._body(attribute.as_graph(), live))
            attributes.append(attribute)
        inputs = [None if value is None else self._read(value) for value in node.inputs]
        written = node.outputs if live is None else [node.outputs[index] for index in live]
        outputs = [self._fresh(value) for value in written]
        return ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=node.name)

    def _body(self, body: ir.Graph, live: list[int] | None) -> ir.Graph:
        inputs = [self._fresh(value, value.shape) for value in body.inputs]
        nodes = self._nodes_of(body)
        written_here = set(nodes)
        outputs = []
        for index in range(len(body.outputs)) if live is None else live:
            output = self._read(body.outputs[index])
            if output.producer() not in written_here:  # ONNX lets no body give an outer tensor
                passed = ir.Value(name=f"{output.name}:passed{index}", type=output.type)
                nodes.append(ir.node("Identity", [output], outputs=[passed], name=passed.name))
                output = passed
            outputs.append(output)
        return ir.Graph(inputs, outputs, nodes=nodes, name=body.name)

    def _fresh(self, value: ir.Value, shape: ir.Shape | None = None) -> ir.Value:
        self._copies[value] = ir.Value(name=value.name, type=value.type, shape=shape)
        return self._copies[value]

    def _read(self, value: ir.Value) -> ir.Value:
        if value in self._copies:
            return self._copies[value]
        copy = self._fresh(value, value.shape)
        if value.is_initializer():
            copy.const_value = value.const_value
        elif value not in self._whole.graph.inputs:
            seen = self._seen[value]
            copy.shape = ir.Shape(seen.shape)
            if seen.constant is not None:
                copy.const_value = ir.Tensor(seen.constant, name=value.name)
        (self._inputs if copy.const_value is None else self._weights).append(copy)
        return copy
