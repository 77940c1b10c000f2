"""Working out one ONNX node's outputs and FLOPs from its operands.

Exporters compute the shapes for Reshape in the graph, and onnx's inference does not follow that
far. So each node is inferred alone, and is evaluated if its operands are known and small.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .flops import MULTIPLY_ADDS, SHAPED_AS, SHAPES, Call
from .values import FLOAT, UNKNOWN, Operands, Value, of_array, of_type

_MOST_EVALUATED = 1024  # elements


class Inference:
    def __init__(self, model: Any, inferred: dict[object, list[Value]]) -> None:
        self._opset = 1
        for opset in model.opset_import:
            if opset.domain in ("", "ai.onnx"):
                self._opset = opset.version
        self._inferred = inferred  # a cache, since a model's blocks repeat one another

    def flops_and_outputs(self, operation: str, node: Any, operands: Operands) -> tuple[int | None, list[Value]]:
        """The FLOPs are None if they are not known. An unknown operator has no outputs."""
        is_standard = "." not in operation and onnx.defs.has(operation)
        if is_standard and operation not in SHAPES and operation not in MULTIPLY_ADDS:
            return 0, self._infer(operation, node, operands)
        call = _call(node, operands)
        outputs = []
        if operation in SHAPES:
            outputs = _by_formula(operation, call, operands)
        elif operation in SHAPED_AS:
            outputs = self._as_standard(operation, node, call, operands)
        elif is_standard:
            outputs = self._infer(operation, node, operands)
        if operation not in MULTIPLY_ADDS:
            return (0 if outputs else None), outputs
        if outputs:
            call = replace(call, output=outputs[0].known_shape)
        multiply_adds = None
        with suppress(LookupError, ValueError, TypeError):
            multiply_adds = MULTIPLY_ADDS[operation](call)
        return (None if multiply_adds is None else 2 * multiply_adds), outputs

    def _as_standard(self, operation: str, node: Any, call: Call, operands: Operands) -> list[Value]:
        """The output of an operator in SHAPED_AS, by that of the standard one."""
        standard, slots = SHAPED_AS[operation]
        shapes = [operands.get(slot, UNKNOWN).shape for slot in slots]
        if standard == "MatMul":
            for index, flag in enumerate(("transA", "transB")):
                if call.attributes.get(flag) and (shape := shapes[index]):
                    shapes[index] = shape[:-2] + shape[-2:][::-1]
        if any(map(call.attributes.get, ("transBatchA", "transBatchB", "channels_last"))):
            return []
        floats = {slot: Value(FLOAT, shape) for slot, shape in enumerate(shapes)}
        dtype = 0 if "ToFloat" in operation else operands.get(0, UNKNOWN).dtype
        return [Value(dtype, self._infer(standard, node, floats)[0].shape)]

    def _infer(self, operation: str, node: Any, operands: Operands) -> list[Value]:
        bare = {slot: operand.bare for slot, operand in operands.items()}
        attributes = (attribute.SerializeToString() for attribute in node.attribute)
        key = (operation, len(node.output), *attributes, *bare.items())
        if key not in self._inferred:
            self._inferred[key] = [UNKNOWN] * max(len(node.output), 1)
            # A node that onnx rejects, with whatever error, has outputs that are not known.
            with suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._work_out(operation, node, bare, self._inferred[key])
        return self._inferred[key]

    def _work_out(self, operation: str, node: Any, operands: Operands, outputs: list[Value]) -> None:
        """Fill `outputs` in place, so that the shapes are kept where the evaluation fails."""
        if operation in ("Shape", "Size") and (shape := operands[0].shape) is not None:
            bounds = {attribute.name: attribute.i for attribute in node.attribute}
            sizes = shape[bounds.get("start") : bounds.get("end")]
            if -1 not in sizes:
                answer = sizes if operation == "Shape" else prod(sizes)
                outputs[0] = of_array(np.array(answer, "int64"))
                return
        names = [f"o{index}" for index in range(len(outputs))]
        model = self._one_node_model(operation, node, operands, names)
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        values = {value.name: of_type(value.type, {}) for value in inferred}
        outputs[:] = [values.get(name, UNKNOWN) for name in names]
        if model.graph.input or operation.startswith(("Random", "Bernoulli", "Multinomial")):
            return
        if all(map(_is_small, outputs)) or operation == "NonZero":
            from onnx.reference import ReferenceEvaluator

            arrays = ReferenceEvaluator(model).run(names, {})
            dtypes = [helper.tensor_dtype_to_np_dtype(output.dtype) for output in outputs]
            pairs = zip(arrays, dtypes, strict=True)
            outputs[:] = [of_array(np.asarray(array, dtype)) for array, dtype in pairs]

    def _one_node_model(self, operation: str, node: Any, operands: Operands, outputs: list[str]) -> Any:
        """A model of this node alone. Only operands whose values are not known are its inputs."""
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
        model.opset_import.add(version=self._opset)
        graph = model.graph
        inputs = [""] * (max(operands, default=-1) + 1)
        for slot, operand in operands.items():
            name = inputs[slot] = f"i{slot}"
            if operand.data:
                graph.initializer.add(name=name).MergeFromString(operand.data)
            elif operand.other_type:
                graph.input.add(name=name).type.MergeFromString(operand.other_type)
            else:
                dims = None
                if operand.shape is not None:
                    dims = [size if size >= 0 else None for size in operand.shape]
                dtype = operand.dtype or FLOAT
                graph.input.append(helper.make_tensor_value_info(name, dtype, dims))
        graph.node.add(op_type=operation, input=inputs, output=outputs, attribute=node.attribute)
        return model


def _is_small(value: Value) -> bool:
    return value.known_shape is not None and prod(value.known_shape) <= _MOST_EVALUATED


def _call(node: Any, operands: Operands) -> Call:
    attributes = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            attributes[attribute.name] = helper.get_attribute_value(attribute)
    numbers = {}
    for slot, operand in operands.items():
        if (number := operand.number) is not None:
            numbers[slot] = number
    shapes = {slot: operand.known_shape for slot, operand in operands.items()}
    return Call(shapes, None, attributes, numbers)


def _by_formula(operation: str, call: Call, operands: Operands) -> list[Value]:
    """The outputs of an operator in SHAPES."""
    shape = None
    with suppress(LookupError, ValueError, TypeError, ZeroDivisionError):
        shape = SHAPES[operation](call)
    changes_type = "quantizelinear" in operation.lower() or "Embed" in operation
    output = Value(0 if changes_type else operands.get(0, UNKNOWN).dtype, shape)
    if "LayerNormalization" not in operation:
        return [output]
    # Its last output is the sum before it, which the next block reads.
    return [output, UNKNOWN, output] if changes_type else [output, UNKNOWN, UNKNOWN, output]
