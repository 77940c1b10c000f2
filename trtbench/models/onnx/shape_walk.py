"""Following shapes through an ONNX graph, node by node.

Exporters compute the shapes for Reshape in the graph, and onnx's inference does not follow that
far. So each node is inferred alone, and is evaluated if its operands are known and small.
"""

import contextlib
import warnings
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
from trtbench.models.onnx.flops import MULTIPLY_ADDS, SHAPED_AS, SHAPES, WEIGHTS, Call
from trtbench.models.onnx.tensors import ELEMENT_TYPES
from trtbench.spec.model_work import ModelWork, NodeWork, total
from trtbench.spec.result import LayerTensor
from trtbench.spec.shapes import Shape, fits, misfit

_MOST_EVALUATED = 1024  # elements
_INT32, _INT64, _BOOL = 6, 7, 9
_PREFIXES = {"": "", "ai.onnx": "", "com.microsoft": "ms."}


@dataclass(frozen=True)
class _Value:
    """`data` is a serialised tensor, and `other` the serialised type of what is no tensor.

    A `constant` depends on no input, and is made of the stored tensors named in `sources`.
    """

    kind: int = 0
    shape: Shape | None = None
    data: bytes | None = None
    other: bytes | None = None
    constant: bool = False
    sources: frozenset[int] = frozenset()

    @property
    def whole(self) -> Shape | None:
        return None if self.shape is None or -1 in self.shape else self.shape

    @property
    def number(self) -> int | None:
        if not self.data or self.kind not in (_INT32, _INT64, _BOOL) or prod(self.shape or ()) != 1:
            return None
        with contextlib.suppress(ValueError):
            return int(numpy_helper.to_array(onnx.TensorProto.FromString(self.data)).item())
        return None

    @property
    def bare(self) -> "_Value":
        return _Value(self.kind, self.shape, self.data, self.other)

    def named(self, name: str) -> LayerTensor:
        shape = [-1] if self.shape is None else list(self.shape)
        return LayerTensor(shape=shape, dtype=ELEMENT_TYPES.get(self.kind), name=name)


_Scope = dict[str, _Value]
_UNKNOWN = _Value()


def _typed(kind: Any, sizes: Mapping[str, int]) -> _Value:
    if not kind.HasField("tensor_type"):
        return _Value(other=kind.SerializeToString() or None)
    own = kind.tensor_type
    dims = (
        x.dim_value if x.HasField("dim_value") else sizes.get(x.dim_param, -1)
        for x in own.shape.dim
    )
    return _Value(own.elem_type, tuple(max(x, -1) for x in dims) if own.HasField("shape") else None)


def _holding(array: Any) -> _Value:
    tensor = numpy_helper.from_array(np.asarray(array))
    return _Value(tensor.data_type, tuple(tensor.dims), tensor.SerializeToString())


def _total(nodes: Iterable[NodeWork]) -> int | None:
    return total(node.flops for node in nodes)


@dataclass(frozen=True)
class Step:
    """A node, with what is known of its operands by their slots, and its outputs' shapes."""

    node: Any
    operands: Mapping[int, _Value]
    outputs: list[Shape | None]

    @property
    def operation(self) -> str:
        return _operation(self.node)

    @property
    def constant_slots(self) -> list[int]:
        return [slot for slot, operand in self.operands.items() if operand.constant]

    def shape(self, slot: int) -> Shape | None:
        return self.operands.get(slot, _UNKNOWN).whole

    def integers(self, slot: int) -> Shape | None:
        operand = self.operands.get(slot, _UNKNOWN)
        if not operand.data or operand.kind not in (_INT32, _INT64):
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


def _steps(walk: "_Walk", graph: Any, outer: _Scope) -> Iterator[Step]:
    scope, declared = outer | walk.initializers(graph), _declared(graph)
    for node in graph.node:
        operands = {slot: scope.get(name, _UNKNOWN) for slot, name in enumerate(node.input) if name}
        if node.op_type == "If":
            condition = operands.get(0, _UNKNOWN).number
            for branch in node.attribute:
                if condition is None or bool(condition) == (branch.name == "then_branch"):
                    yield from _steps(walk, branch.g, scope)
        walk.node(node, scope, declared)
        yield Step(node, operands, [scope[name].whole for name in node.output])


def _declared(graph: Any) -> dict[str, Any]:
    return {x.name: x.type for x in (*graph.value_info, *graph.output)}


def _inputs(model: Any, shapes: Mapping[str, Sequence[int]], walk: "_Walk") -> _Scope:
    scope = _Scope()
    for value in model.graph.input:
        scope[value.name] = own = _typed(value.type, {})
        if (given := shapes.get(value.name)) is None:
            continue
        fixed = given if own.shape is None else own.shape
        if fits(given, fixed):
            scope[value.name] = replace(own, shape=tuple(given))
            dims = zip(value.type.tensor_type.shape.dim, given, strict=False)
            walk.sizes |= {dim.dim_param: size for dim, size in dims if dim.dim_param}
        elif own.kind in (_INT32, _INT64) and own.shape in ((len(given),), (1,) * (len(given) - 1)):
            # The shape that is given for a shape tensor is its values.
            array = np.array(given, helper.tensor_dtype_to_np_dtype(own.kind))
            scope[value.name] = _holding(array.reshape(own.shape))
        else:
            raise misfit(value.name, given, fixed)
    return scope


class _Walk:
    def __init__(self, model: Any, inferred: dict[object, list[_Value]]) -> None:
        self.sizes: dict[str, int] = {}
        self.stored: list[int] = []  # the elements of each stored tensor
        self.parameters: set[int] = set()
        self._opsets = {
            x.domain if x.domain != "ai.onnx" else "": x.version for x in model.opset_import
        }
        self._inferred = inferred  # a model's blocks repeat one another

    def graph(self, graph: Any, scope: _Scope) -> tuple[list[NodeWork], list[_Value]]:
        scope, declared = scope | self.initializers(graph), _declared(graph)
        nodes = [work for node in graph.node for work in self.node(node, scope, declared)]
        return nodes, [scope.get(x.name, _UNKNOWN) for x in graph.output]

    def initializers(self, graph: Any) -> _Scope:
        scope = {x.name: self._store(x, x.dims, bool(x.dims)) for x in graph.initializer}
        for each in graph.sparse_initializer:
            scope[each.values.name] = replace(self._store(each.values, each.dims, True), data=None)
        return scope

    def _store(self, tensor: Any, dims: Sequence[int], counts: bool) -> _Value:
        self.stored.append(prod(dims) if counts else 0)
        has_data = any(x.name.endswith("_data") for x, _ in tensor.ListFields()) or not prod(dims)
        data = None
        if has_data and not tensor.data_location:  # which says that the data is in another file
            (copy := onnx.TensorProto()).CopyFrom(tensor)
            copy.ClearField("name")
            data = copy.SerializeToString()
        own = frozenset([len(self.stored) - 1])
        return _Value(tensor.data_type, tuple(dims), data, None, True, own)

    def node(self, node: Any, scope: _Scope, declared: Mapping[str, Any]) -> list[NodeWork]:
        operation = _operation(node)
        names = {slot: name for slot, name in enumerate(node.input) if name}
        operands = {slot: scope.get(name, _UNKNOWN) for slot, name in names.items()}
        attributes = {x.name: x for x in node.attribute}
        inner: list[NodeWork] = []
        flops: int | None = 0
        if operation == "Constant" and "value" in attributes:
            tensor = attributes["value"].t
            outputs = [self._store(tensor, tensor.dims, prod(tensor.dims) > 1)]
        elif bodies := {name: x.g for name, x in attributes.items() if x.HasField("g")}:
            if operation == "If" and bodies.keys() == {"then_branch", "else_branch"}:
                inner, flops, outputs = self._if(bodies, operands.get(0, _UNKNOWN), scope)
            else:
                flops, outputs = self._loop(node, next(iter(bodies.values())), operands, scope)
        else:
            flops, outputs = self._plain(operation, node, operands)
            if not outputs:
                outputs = [
                    _typed(declared.get(x, onnx.TypeProto()), self.sizes) for x in node.output
                ]
            sources = self._weights(operation, operands, attributes)
            if all(x.constant for x in operands.values()) and not operation.startswith("Random"):
                outputs = [replace(x, constant=True, sources=sources) for x in outputs]
            else:
                self.parameters |= sources
        scope.update(zip(node.output, outputs + [_UNKNOWN] * len(node.output), strict=False))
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
        self, operation: str, operands: Mapping[int, _Value], attributes: Mapping[str, Any]
    ) -> frozenset[int]:
        """An int32 tensor is a weight only as a quantised bias."""
        scales = operation.lower().endswith("quantizelinear")
        slots = (0,) if scales else WEIGHTS.get(operation, operands)
        indices = (_INT64, _BOOL) if scales or operation in WEIGHTS else (_INT32, _INT64, _BOOL)
        if operation == "ms.MatMulNBits" and attributes.keys() >= {"K", "N"}:  # they are packed
            for index in operands.get(1, _UNKNOWN).sources:
                self.stored[index] = attributes["K"].i * attributes["N"].i
        own = (x.sources for slot, x in operands.items() if slot in slots and x.kind not in indices)
        return frozenset[int]().union(*own)

    def _plain(
        self, operation: str, node: Any, operands: Mapping[int, _Value]
    ) -> tuple[int | None, list[_Value]]:
        """There are no outputs if the operator is not known."""
        first = operands.get(0, _UNKNOWN)
        is_standard = "." not in operation and onnx.defs.has(operation)
        if is_standard and operation not in SHAPES and operation not in MULTIPLY_ADDS:
            return 0, self._infer(operation, node, operands)
        attributes = {
            x.name: helper.get_attribute_value(x) for x in node.attribute if not x.ref_attr_name
        }
        numbers = {slot: n for slot, x in operands.items() if (n := x.number) is not None}
        call = Call({slot: x.whole for slot, x in operands.items()}, None, attributes, numbers)
        outputs, flops = [], None
        if operation in SHAPES:
            shape = None
            with contextlib.suppress(LookupError, ValueError, TypeError, ZeroDivisionError):
                shape = SHAPES[operation](call)
            retypes = "quantizelinear" in operation.lower() or "Embed" in operation
            outputs = [_Value(0 if retypes else first.kind, shape)]
            if "LayerNormalization" in operation:  # the sum before it, which the next block reads
                outputs += [_UNKNOWN] * (1 if retypes else 2) + outputs
        elif operation in SHAPED_AS:
            like, slots = SHAPED_AS[operation]
            own = [operands.get(slot, _UNKNOWN).shape for slot in slots]
            for index, flag in enumerate(("transA", "transB") if like == "MatMul" else ()):
                if attributes.get(flag) and (shape := own[index]):
                    own[index] = shape[:-2] + shape[-2:][::-1]
            if not any(map(attributes.get, ("transBatchA", "transBatchB", "channels_last"))):
                found = self._infer(like, node, {i: _Value(1, x) for i, x in enumerate(own)})
                outputs = [_Value(0 if "ToFloat" in operation else first.kind, found[0].shape)]
        elif is_standard:
            outputs = self._infer(operation, node, operands)
        if operation not in MULTIPLY_ADDS:
            return 0 if outputs else None, outputs
        with contextlib.suppress(LookupError, ValueError, TypeError):
            call = replace(call, output=outputs[0].whole if outputs else None)
            flops = (count := MULTIPLY_ADDS[operation](call)) and 2 * count
        return flops, outputs

    def _infer(self, operation: str, node: Any, operands: Mapping[int, _Value]) -> list[_Value]:
        own = {slot: x.bare for slot, x in operands.items()}
        attributes = (x.SerializeToString() for x in node.attribute)
        key = (operation, len(node.output), *attributes, *own.items())
        if key not in self._inferred:
            self._inferred[key] = [_UNKNOWN] * max(len(node.output), 1)
            # A node that onnx rejects, with whatever error, has outputs that are not known.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._work_out(operation, node, own, self._inferred[key])
        return self._inferred[key]

    def _work_out(
        self, operation: str, node: Any, operands: Mapping[int, _Value], found: list[_Value]
    ) -> None:
        """Fills `found`, so that the shapes are kept where the evaluation fails."""
        if operation in ("Shape", "Size") and (shape := operands[0].shape) is not None:
            bounds = {x.name: x.i for x in node.attribute}
            if -1 not in (part := shape[bounds.get("start") : bounds.get("end")]):
                found[0] = _holding(np.array(part if operation == "Shape" else prod(part), "int64"))
                return
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
        model.opset_import.add(version=self._opsets.get("", 1))
        inputs = [f"i{x}" if x in operands else "" for x in range(max(operands, default=-1) + 1)]
        outputs = [f"o{index}" for index in range(len(found))]
        graph = model.graph
        graph.node.add(op_type=operation, input=inputs, output=outputs, attribute=node.attribute)
        for slot, x in operands.items():
            if x.data:
                graph.initializer.add(name=inputs[slot]).MergeFromString(x.data)
            elif x.other:
                graph.input.add(name=inputs[slot]).type.MergeFromString(x.other)
            else:
                dims = x.shape and [size if size >= 0 else None for size in x.shape]
                graph.input.append(helper.make_tensor_value_info(inputs[slot], x.kind or 1, dims))
        types = {x.name: x.type for x in onnx.shape_inference.infer_shapes(model).graph.value_info}
        found[:] = (_typed(types[x], {}) if x in types else _UNKNOWN for x in outputs)
        is_small = all(x.whole is not None and prod(x.whole) <= _MOST_EVALUATED for x in found)
        is_random = operation.startswith(("Random", "Bernoulli", "Multinomial"))
        if not graph.input and not is_random and (is_small or operation == "NonZero"):
            from onnx.reference import ReferenceEvaluator

            arrays = ReferenceEvaluator(model).run(outputs, {})
            kinds = [helper.tensor_dtype_to_np_dtype(x.kind) for x in found]
            found[:] = [_holding(np.asarray(*each)) for each in zip(arrays, kinds, strict=True)]

    def _if(
        self, bodies: Mapping[str, Any], condition: _Value, scope: _Scope
    ) -> tuple[list[NodeWork], int | None, list[_Value]]:
        """Both branches are walked, since the weights of both are the model's."""
        no, yes = (self.graph(bodies[name], scope) for name in ("else_branch", "then_branch"))
        if condition.number is not None:
            nodes, outputs = yes if condition.number else no
            return nodes, 0, outputs
        pairs = zip(no[1], yes[1], strict=False)
        outputs = [_Value(x.kind, x.shape if x.shape == y.shape else None) for x, y in pairs]
        return [], flops if (flops := _total(no[0])) == _total(yes[0]) else None, outputs

    def _loop(
        self, node: Any, body: Any, operands: Mapping[int, _Value], scope: _Scope
    ) -> tuple[int | None, list[_Value]]:
        """It is settled if its turns are known, and none changes the shape of its state."""
        self.parameters |= self._weights(node.op_type, operands, {})
        given = [_Value(x.kind, x.shape, None, x.other) for x in operands.values()]
        attributes = {x.name: x for x in node.attribute}
        turns, lead, states, starts = None, 0, [], [_UNKNOWN] * len(body.input)
        if node.op_type == "Loop":
            lead, states = 1, given[len(operands.keys() & {0, 1}) :]
            starts = [_Value(_INT64, ()), _holding(True), *states]
            if 0 in operands and (1 not in operands or operands[1].number):
                turns = operands[0].number
        elif node.op_type == "Scan" and (scans := attributes.get("num_scan_inputs")):
            states = given[: -scans.i]
            axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else []
            starts = list(states)
            for x, axis in zip(given[len(states) :], [*axes, *[0] * len(given)], strict=False):
                shape = list(x.shape or ())
                turns = shape.pop(axis) if -len(shape) <= axis < len(shape) else None
                starts.append(_Value(x.kind, None if turns is None else tuple(shape)))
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
            _Value(x.kind, None if x.shape is None else (turns, *x.shape))
            for x in ends[len(states) :]
            if "scan_output_axes" not in attributes
        ]
        return flops and flops * turns, states + stacked
