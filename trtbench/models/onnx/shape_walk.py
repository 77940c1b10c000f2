"""Following shapes through an ONNX graph, node by node, and counting its work."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from trtbench.errors import InputError
from trtbench.models.onnx.flops import WEIGHTS
from trtbench.models.onnx.inference import Inference
from trtbench.models.onnx.values import BOOL, INT32, INT64, UNKNOWN, Scope, Value, of_array, of_type
from trtbench.spec.model_work import ModelWork, NodeWork, total
from trtbench.spec.shapes import Shape, fits, misfit

_PREFIXES = {"": "", "ai.onnx": "", "com.microsoft": "ms."}


def _total(nodes: Iterable[NodeWork]) -> int | None:
    return total(node.flops for node in nodes)


@dataclass(frozen=True)
class Step:
    """A node, with what is known of its operands by their slots, and its outputs' shapes."""

    node: Any
    operands: Mapping[int, Value]
    outputs: list[Shape | None]

    @property
    def operation(self) -> str:
        return _operation(self.node)

    @property
    def constant_slots(self) -> list[int]:
        return [slot for slot, operand in self.operands.items() if operand.constant]

    def shape(self, slot: int) -> Shape | None:
        return self.operands.get(slot, UNKNOWN).whole

    def integers(self, slot: int) -> Shape | None:
        operand = self.operands.get(slot, UNKNOWN)
        if not operand.data or operand.kind not in (INT32, INT64):
            return None
        with contextlib.suppress(ValueError):
            array = numpy_helper.to_array(onnx.TensorProto.FromString(operand.data))
            return tuple(array.ravel().tolist())
        return None

    def attribute(self, name: str, default: Any) -> Any:
        values = (helper.get_attribute_value(x) for x in self.node.attribute if x.name == name)
        return next(values, default)


def _operation(node: Any) -> str:
    return _PREFIXES.get(node.domain, f"{node.domain}.") + str(node.op_type)


def parsed(path: Path, data: bytes) -> Any:
    """The model in a skeleton, with its functions inlined."""
    try:
        model = onnx.ModelProto.FromString(data)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf and onnx's C++ have no base class in common
        raise InputError(f"{path} is not a valid ONNX model: {error}") from None
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model.")
    return model


def model_work(model: Any, shapes: Mapping[str, Sequence[int]]) -> ModelWork:
    walk = _Walk(model, {})
    nodes, _ = walk.graph(model.graph, _inputs(model, shapes, walk))
    return ModelWork(nodes, _total(nodes), sum(walk.stored[index] for index in walk.parameters))


def steps(
    model: Any, shapes: Mapping[str, Sequence[int]], inferred: dict[Any, Any] | None = None
) -> Iterator[Step]:
    """The nodes, with those of branches that may run. Each is worked out as it is asked for.

    Walks of one model are quicker if they share one `inferred`.
    """
    walk = _Walk(model, {} if inferred is None else inferred)
    return _steps(walk, model.graph, _inputs(model, shapes, walk))


def _steps(walk: "_Walk", graph: Any, outer: Scope) -> Iterator[Step]:
    scope, declared = outer | walk.initializers(graph), _declared(graph)
    for node in graph.node:
        operands = {slot: scope.get(name, UNKNOWN) for slot, name in enumerate(node.input) if name}
        if node.op_type == "If":
            condition = operands.get(0, UNKNOWN).number
            for branch in node.attribute:
                if condition is None or bool(condition) == (branch.name == "then_branch"):
                    yield from _steps(walk, branch.g, scope)
        walk.node(node, scope, declared)
        yield Step(node, operands, [scope[name].whole for name in node.output])


def _declared(graph: Any) -> dict[str, Any]:
    return {x.name: x.type for x in (*graph.value_info, *graph.output)}


def _inputs(model: Any, shapes: Mapping[str, Sequence[int]], walk: "_Walk") -> Scope:
    scope = Scope()
    for value in model.graph.input:
        scope[value.name] = own = of_type(value.type, {})
        if (given := shapes.get(value.name)) is None:
            continue
        fixed = given if own.shape is None else own.shape
        if fits(given, fixed):
            scope[value.name] = replace(own, shape=tuple(given))
            dims = zip(value.type.tensor_type.shape.dim, given, strict=False)
            walk.sizes |= {dim.dim_param: size for dim, size in dims if dim.dim_param}
        elif own.kind in (INT32, INT64) and own.shape in ((len(given),), (1,) * (len(given) - 1)):
            # The shape that is given for a shape tensor is its values.
            array = np.array(given, helper.tensor_dtype_to_np_dtype(own.kind))
            scope[value.name] = of_array(array.reshape(own.shape))
        else:
            raise misfit(value.name, given, fixed)
    return scope


class _Walk:
    def __init__(self, model: Any, inferred: dict[object, list[Value]]) -> None:
        self.sizes: dict[str, int] = {}
        self.stored: list[int] = []  # the elements of each stored tensor
        self.parameters: set[int] = set()
        self._inference = Inference(model, inferred)

    def graph(self, graph: Any, scope: Scope) -> tuple[list[NodeWork], list[Value]]:
        scope, declared = scope | self.initializers(graph), _declared(graph)
        nodes = [work for node in graph.node for work in self.node(node, scope, declared)]
        return nodes, [scope.get(x.name, UNKNOWN) for x in graph.output]

    def initializers(self, graph: Any) -> Scope:
        scope = {x.name: self._store(x, x.dims, bool(x.dims)) for x in graph.initializer}
        for each in graph.sparse_initializer:
            scope[each.values.name] = replace(self._store(each.values, each.dims, True), data=None)
        return scope

    def _store(self, tensor: Any, dims: Sequence[int], counts: bool) -> Value:
        self.stored.append(prod(dims) if counts else 0)
        has_data = any(x.name.endswith("_data") for x, _ in tensor.ListFields()) or not prod(dims)
        data = None
        if has_data and not tensor.data_location:  # which says that the data is in another file
            (copy := onnx.TensorProto()).CopyFrom(tensor)
            copy.ClearField("name")
            data = copy.SerializeToString()
        own = frozenset([len(self.stored) - 1])
        return Value(tensor.data_type, tuple(dims), data, None, True, own)

    def node(self, node: Any, scope: Scope, declared: Mapping[str, Any]) -> list[NodeWork]:
        operation = _operation(node)
        names = {slot: name for slot, name in enumerate(node.input) if name}
        operands = {slot: scope.get(name, UNKNOWN) for slot, name in names.items()}
        attributes = {x.name: x for x in node.attribute}
        inner: list[NodeWork] = []
        flops: int | None = 0
        if operation == "Constant" and "value" in attributes:
            tensor = attributes["value"].t
            outputs = [self._store(tensor, tensor.dims, prod(tensor.dims) > 1)]
        elif bodies := {name: x.g for name, x in attributes.items() if x.HasField("g")}:
            if operation == "If" and bodies.keys() == {"then_branch", "else_branch"}:
                inner, flops, outputs = self._if(bodies, operands.get(0, UNKNOWN), scope)
            else:
                flops, outputs = self._loop(node, next(iter(bodies.values())), operands, scope)
        else:
            flops, outputs = self._inference.flops_and_outputs(operation, node, operands)
            if not outputs:
                outputs = [
                    of_type(declared.get(x, onnx.TypeProto()), self.sizes) for x in node.output
                ]
            sources = self._weights(operation, operands, attributes)
            if all(x.constant for x in operands.values()) and not operation.startswith("Random"):
                outputs = [replace(x, constant=True, sources=sources) for x in outputs]
            else:
                self.parameters |= sources
        scope.update(zip(node.output, outputs + [UNKNOWN] * len(node.output), strict=False))
        work = NodeWork(
            node.name,
            node.op_type,
            flops,
            [x.named(names[slot]) for slot, x in operands.items() if not x.constant],
            [x.named(names[slot]) for slot, x in operands.items() if x.constant],
            [scope[name].named(name) for name in node.output if name],
        )
        return [*inner, work]

    def _weights(
        self, operation: str, operands: Mapping[int, Value], attributes: Mapping[str, Any]
    ) -> frozenset[int]:
        """An int32 tensor is a weight only as a quantised bias."""
        scales = operation.lower().endswith("quantizelinear")
        slots = (0,) if scales else WEIGHTS.get(operation, operands)
        indices = (INT64, BOOL) if scales or operation in WEIGHTS else (INT32, INT64, BOOL)
        if operation == "ms.MatMulNBits" and attributes.keys() >= {"K", "N"}:  # they are packed
            for index in operands.get(1, UNKNOWN).sources:
                self.stored[index] = attributes["K"].i * attributes["N"].i
        own = (x.sources for slot, x in operands.items() if slot in slots and x.kind not in indices)
        return frozenset[int]().union(*own)

    def _if(
        self, bodies: Mapping[str, Any], condition: Value, scope: Scope
    ) -> tuple[list[NodeWork], int | None, list[Value]]:
        """Both branches are walked, since the weights of both are the model's."""
        no, yes = (self.graph(bodies[name], scope) for name in ("else_branch", "then_branch"))
        if condition.number is not None:
            nodes, outputs = yes if condition.number else no
            return nodes, 0, outputs
        pairs = zip(no[1], yes[1], strict=False)
        outputs = [Value(x.kind, x.shape if x.shape == y.shape else None) for x, y in pairs]
        return [], flops if (flops := _total(no[0])) == _total(yes[0]) else None, outputs

    def _loop(
        self, node: Any, body: Any, operands: Mapping[int, Value], scope: Scope
    ) -> tuple[int | None, list[Value]]:
        """It is settled if its turns are known, and none changes the shape of its state."""
        self.parameters |= self._weights(node.op_type, operands, {})
        given = [Value(x.kind, x.shape, None, x.other) for x in operands.values()]
        attributes = {x.name: x for x in node.attribute}
        turns, lead, states, starts = None, 0, [], [UNKNOWN] * len(body.input)
        if node.op_type == "Loop":
            lead, states = 1, given[len(operands.keys() & {0, 1}) :]
            starts = [Value(INT64, ()), of_array(True), *states]
            if 0 in operands and (1 not in operands or operands[1].number):
                turns = operands[0].number
        elif node.op_type == "Scan" and (scans := attributes.get("num_scan_inputs")):
            states = given[: -scans.i]
            axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else []
            starts = list(states)
            for x, axis in zip(given[len(states) :], [*axes, *[0] * len(given)], strict=False):
                shape = list(x.shape or ())
                turns = shape.pop(axis) if -len(shape) <= axis < len(shape) else None
                starts.append(Value(x.kind, None if turns is None else tuple(shape)))
        own = {value.name: start for value, start in zip(body.input, starts, strict=False)}
        nodes, ends = self.graph(body, scope | own)
        flops, stops = _total(nodes), lead and 1 in operands and not (ends and ends[0].number)
        ends = ends[lead:]
        if any(
            x.shape != y.shape or x.other != y.other for x, y in zip(states, ends, strict=False)
        ):
            return 0 if flops == 0 else None, []
        if stops or turns is None or turns < 0:
            return 0 if flops == 0 else None, states
        stacked = [
            Value(x.kind, None if x.shape is None else (turns, *x.shape))
            for x in ends[len(states) :]
            if "scan_output_axes" not in attributes
        ]
        return flops and flops * turns, states + stacked
