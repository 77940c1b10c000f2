"""Following shapes through an ONNX graph, node by node, and counting its work."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from trtbench.errors import InputError
from trtbench.spec.model_work import ModelWork, NodeWork, total
from trtbench.spec.shapes import Shape, fits, misfit

from .flops import WEIGHTS
from .inference import Inference
from .values import BOOL, INT32, INT64, UNKNOWN, Operands, Scope, Value, of_array, of_type

_PREFIXES = {"": "", "ai.onnx": "", "com.microsoft": "ms."}


def _total(nodes: Iterable[NodeWork]) -> int | None:
    return total(node.flops for node in nodes)


@dataclass(frozen=True)
class Step:
    """A node that a walk has reached, with what is known of its tensors."""

    node: Any  # the NodeProto
    operands: Operands  # what it reads
    outputs: list[Shape | None]  # their shapes, where those are wholly known

    @property
    def operation(self) -> str:
        return _operation(self.node)

    @property
    def constant_slots(self) -> list[int]:
        return [slot for slot, operand in self.operands.items() if operand.constant]

    def shape(self, slot: int) -> Shape | None:
        return self.operands.get(slot, UNKNOWN).known_shape

    def integers(self, slot: int) -> Shape | None:
        """The values of an operand, if they are known integers."""
        operand = self.operands.get(slot, UNKNOWN)
        if not operand.data or operand.dtype not in (INT32, INT64):
            return None
        with contextlib.suppress(ValueError):
            array = numpy_helper.to_array(onnx.TensorProto.FromString(operand.data))
            return tuple(array.ravel().tolist())
        return None

    def attribute(self, name: str, default: Any) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                return helper.get_attribute_value(attribute)
        return default


def _operands(node: Any, scope: Scope) -> Operands:
    return {slot: scope.get(name, UNKNOWN) for slot, name in enumerate(node.input) if name}


def _operation(node: Any) -> str:
    return _PREFIXES.get(node.domain, f"{node.domain}.") + str(node.op_type)


def parsed(path: Path, data: bytes) -> Any:
    """The model in a skeleton, with its functions inlined."""
    try:
        model = onnx.ModelProto.FromString(data)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except Exception as error:  # protobuf and onnx's C++ have no base class in common
        raise InputError(f"{path} is not a valid ONNX model: {error}") from None
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model.")
    return model


def model_work(model: Any, shapes: Mapping[str, Sequence[int]]) -> ModelWork:
    walk = _Walk(model, {})
    nodes, _ = walk.graph(model.graph, _inputs(model, shapes, walk))
    parameters = sum(walk.stored[index] for index in walk.parameters)
    return ModelWork(nodes, _total(nodes), parameters)


def steps(model: Any, shapes: Mapping[str, Sequence[int]], inferred: dict[Any, Any] | None = None) -> Iterator[Step]:
    """The nodes, with those of branches that may run. Each is worked out as it is asked for.

    Walks of one model are quicker if they share one `inferred`.
    """
    walk = _Walk(model, {} if inferred is None else inferred)
    return _steps(walk, model.graph, _inputs(model, shapes, walk))


def _steps(walk: "_Walk", graph: Any, outer: Scope) -> Iterator[Step]:
    scope = outer | walk.initializers(graph)
    declared = _declared(graph)
    for node in graph.node:
        operands = _operands(node, scope)
        if node.op_type == "If":
            condition = operands.get(0, UNKNOWN).number
            for branch in node.attribute:
                if condition is None or bool(condition) == (branch.name == "then_branch"):
                    yield from _steps(walk, branch.g, scope)
        walk.node(node, scope, declared)
        yield Step(node, operands, [scope[name].known_shape for name in node.output])


def _declared(graph: Any) -> dict[str, Any]:
    return {value.name: value.type for value in (*graph.value_info, *graph.output)}


def _inputs(model: Any, shapes: Mapping[str, Sequence[int]], walk: "_Walk") -> Scope:
    """The model's inputs at these shapes. The walk learns the sizes of their named dimensions."""
    scope = Scope()
    for value in model.graph.input:
        declared = scope[value.name] = of_type(value.type, {})
        if (given := shapes.get(value.name)) is None:
            continue
        fixed = given if declared.shape is None else declared.shape
        if fits(given, fixed):
            scope[value.name] = replace(declared, shape=tuple(given))
            dims = zip(value.type.tensor_type.shape.dim, given, strict=False)
            walk.sizes |= {dim.dim_param: size for dim, size in dims if dim.dim_param}
        elif declared.dtype in (INT32, INT64) and declared.shape in ((len(given),), (1,) * (len(given) - 1)):
            # The shape that is given for a shape tensor is its values.
            array = np.array(given, helper.tensor_dtype_to_np_dtype(declared.dtype))
            scope[value.name] = of_array(array.reshape(declared.shape))
        else:
            raise misfit(value.name, given, fixed)
    return scope


class _Walk:
    """One pass over a model at given shapes, which keeps count of its parameters."""

    def __init__(self, model: Any, inferred: dict[object, list[Value]]) -> None:
        self.sizes: dict[str, int] = {}  # of named dimensions
        self.stored: list[int] = []  # the elements of each stored tensor
        self.parameters: set[int] = set()  # which of those are weights
        self._inference = Inference(model, inferred)

    def graph(self, graph: Any, outer: Scope) -> tuple[list[NodeWork], list[Value]]:
        """The work of a graph's nodes, and its outputs."""
        scope = outer | self.initializers(graph)
        declared = _declared(graph)
        nodes = []
        for node in graph.node:
            nodes += self.node(node, scope, declared)
        return nodes, [scope.get(output.name, UNKNOWN) for output in graph.output]

    def initializers(self, graph: Any) -> Scope:
        scope = Scope()
        for tensor in graph.initializer:
            scope[tensor.name] = self._store(tensor, tensor.dims, counts=bool(tensor.dims))
        for sparse in graph.sparse_initializer:
            value = self._store(sparse.values, sparse.dims, counts=True)
            scope[sparse.values.name] = replace(value, data=None)
        return scope

    def _store(self, tensor: Any, dims: Sequence[int], counts: bool) -> Value:
        """Note a stored tensor. Only one that `counts` can add to the parameters."""
        self.stored.append(prod(dims) if counts else 0)
        has_data = any(field.name.endswith("_data") for field, _ in tensor.ListFields())
        is_external = bool(tensor.data_location)
        data = None
        if (has_data or not prod(dims)) and not is_external:
            copy = onnx.TensorProto()
            copy.CopyFrom(tensor)
            copy.ClearField("name")
            data = copy.SerializeToString()
        sources = frozenset([len(self.stored) - 1])
        return Value(tensor.data_type, tuple(dims), data, constant=True, sources=sources)

    def node(self, node: Any, scope: Scope, declared: Mapping[str, Any]) -> list[NodeWork]:
        """Add a node's outputs to `scope`. Its work comes after that of a branch that it takes."""
        operation = _operation(node)
        operands = _operands(node, scope)
        attributes = {attribute.name: attribute for attribute in node.attribute}
        bodies = {name: body.g for name, body in attributes.items() if body.HasField("g")}
        branch: list[NodeWork] = []
        flops: int | None = 0
        if operation == "Constant" and "value" in attributes:
            tensor = attributes["value"].t
            outputs = [self._store(tensor, tensor.dims, counts=prod(tensor.dims) > 1)]
        elif operation == "If" and bodies.keys() == {"then_branch", "else_branch"}:
            branch, flops, outputs = self._if(bodies, operands.get(0, UNKNOWN), scope)
        elif bodies:
            flops, outputs = self._loop(node, next(iter(bodies.values())), operands, scope)
        else:
            flops, outputs = self._inference.flops_and_outputs(operation, node, operands)
            if not outputs:
                types = [declared.get(name, onnx.TypeProto()) for name in node.output]
                outputs = [of_type(onnx_type, self.sizes) for onnx_type in types]
            sources = self._weights(operation, operands, attributes)
            is_constant = all(operand.constant for operand in operands.values())
            if is_constant and not operation.startswith("Random"):
                outputs = [replace(output, constant=True, sources=sources) for output in outputs]
            else:
                self.parameters |= sources
        scope.update(zip(node.output, outputs + [UNKNOWN] * len(node.output), strict=False))
        return [*branch, _node_work(node, flops, operands, scope)]

    def _weights(self, operation: str, operands: Operands, attributes: Mapping[str, Any]) -> frozenset[int]:
        """The stored tensors that a node takes as weights."""
        # An int32 tensor is a weight only as a quantised bias.
        is_qdq = operation.lower().endswith("quantizelinear")
        slots = (0,) if is_qdq else WEIGHTS.get(operation, operands)
        index_types = (INT64, BOOL) if is_qdq or operation in WEIGHTS else (INT32, INT64, BOOL)
        if operation == "ms.MatMulNBits" and attributes.keys() >= {"K", "N"}:  # they are packed
            for index in operands.get(1, UNKNOWN).sources:
                self.stored[index] = attributes["K"].i * attributes["N"].i
        sources = frozenset[int]()
        for slot, operand in operands.items():
            if slot in slots and operand.dtype not in index_types:
                sources |= operand.sources
        return sources

    def _if(
        self, bodies: Mapping[str, Any], condition: Value, scope: Scope
    ) -> tuple[list[NodeWork], int | None, list[Value]]:
        """The nodes of the branch taken, the If's own FLOPs, and its outputs."""
        # Both branches are walked, since the weights of both are the model's.
        else_nodes, else_outputs = self.graph(bodies["else_branch"], scope)
        then_nodes, then_outputs = self.graph(bodies["then_branch"], scope)
        if condition.number:
            return then_nodes, 0, then_outputs
        if condition.number == 0:
            return else_nodes, 0, else_outputs
        # Either may be taken, so only what they agree on is known.
        outputs = []
        for first, second in zip(else_outputs, then_outputs, strict=False):
            outputs.append(Value(first.dtype, first.shape if first.shape == second.shape else None))
        flops = _total(else_nodes)
        return [], (flops if flops == _total(then_nodes) else None), outputs

    def _loop(self, node: Any, body: Any, operands: Operands, scope: Scope) -> tuple[int | None, list[Value]]:
        """A loop's FLOPs and outputs, known if its count is and its state keeps its shape."""
        self.parameters |= self._weights(node.op_type, operands, {})
        iterations, states, body_inputs = _loop_start(node, body, operands)
        names = [value.name for value in body.input]
        nodes, ends = self.graph(body, scope | dict(zip(names, body_inputs, strict=False)))
        flops = _total(nodes)
        if node.op_type == "Loop":  # whose body's first output says whether to go on
            if 1 in operands and not (ends and ends[0].number):
                iterations = None
            ends = ends[1:]
        unsettled_flops = 0 if flops == 0 else None
        for state, end in zip(states, ends, strict=False):
            if state.shape != end.shape or state.other_type != end.other_type:
                return unsettled_flops, []
        if iterations is None or iterations < 0:
            return unsettled_flops, states
        outputs = list(states)
        if all(attribute.name != "scan_output_axes" for attribute in node.attribute):
            for end in ends[len(states) :]:  # these are stacked, one for each iteration
                shape = None if end.shape is None else (iterations, *end.shape)
                outputs.append(Value(end.dtype, shape))
        return (None if flops is None else flops * iterations), outputs


class _LoopStart(NamedTuple):
    """What is known of a Loop or a Scan before its body runs."""

    iterations: int | None  # unless the body stops it sooner
    states: list[Value]  # what each iteration hands to the next
    body_inputs: list[Value]  # in the first iteration


def _loop_start(node: Any, body: Any, operands: Operands) -> _LoopStart:
    inputs = [replace(operand.bare, data=None) for operand in operands.values()]
    attributes = {attribute.name: attribute for attribute in node.attribute}
    iterations = None
    if node.op_type == "Loop":  # a count and a condition come first, and both are optional
        states = inputs[len(operands.keys() & {0, 1}) :]
        if 0 in operands and (1 not in operands or operands[1].number):
            iterations = operands[0].number
        return _LoopStart(iterations, states, [Value(INT64, ()), of_array(True), *states])
    if node.op_type != "Scan" or "num_scan_inputs" not in attributes:
        return _LoopStart(None, [], [UNKNOWN] * len(body.input))
    states = inputs[: -attributes["num_scan_inputs"].i]
    axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else []
    body_inputs = list(states)
    for index, scanned in enumerate(inputs[len(states) :]):
        axis = axes[index] if index < len(axes) else 0
        shape = list(scanned.shape or ())
        iterations = shape.pop(axis) if -len(shape) <= axis < len(shape) else None
        body_inputs.append(Value(scanned.dtype, None if iterations is None else tuple(shape)))
    return _LoopStart(iterations, states, body_inputs)


def _node_work(node: Any, flops: int | None, operands: Operands, scope: Scope) -> NodeWork:
    inputs, constants = [], []
    for slot, operand in operands.items():
        tensor = operand.as_layer_tensor(node.input[slot])
        if operand.constant:
            constants.append(tensor)
        else:
            inputs.append(tensor)
    outputs = [scope[name].as_layer_tensor(name) for name in node.output if name]
    return NodeWork(node.name, node.op_type, flops, inputs, constants, outputs)
