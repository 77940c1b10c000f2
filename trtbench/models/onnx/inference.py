"""Working out one ONNX node's outputs and FLOPs from its operands.

Exporters compute the shapes for Reshape in the graph, and onnx's inference does not follow that
far. So each node is inferred alone, and is evaluated if its operands are known and small.
"""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from trtbench.models.onnx.flops import MULTIPLY_ADDS, SHAPED_AS, SHAPES, Call
from trtbench.models.onnx.values import UNKNOWN, Value, of_array, of_type

_MOST_EVALUATED = 1024  # elements


class Inference:
    def __init__(self, model: Any, inferred: dict[object, list[Value]]) -> None:
        self._opsets = {
            x.domain if x.domain != "ai.onnx" else "": x.version for x in model.opset_import
        }
        self._inferred = inferred  # a model's blocks repeat one another

    def flops_and_outputs(
        self, operation: str, node: Any, operands: Mapping[int, Value]
    ) -> tuple[int | None, list[Value]]:
        """There are no outputs if the operator is not known."""
        first = operands.get(0, UNKNOWN)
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
            outputs = [Value(0 if retypes else first.kind, shape)]
            if "LayerNormalization" in operation:  # the sum before it, which the next block reads
                outputs += [UNKNOWN] * (1 if retypes else 2) + outputs
        elif operation in SHAPED_AS:
            like, slots = SHAPED_AS[operation]
            own = [operands.get(slot, UNKNOWN).shape for slot in slots]
            for index, flag in enumerate(("transA", "transB") if like == "MatMul" else ()):
                if attributes.get(flag) and (shape := own[index]):
                    own[index] = shape[:-2] + shape[-2:][::-1]
            if not any(map(attributes.get, ("transBatchA", "transBatchB", "channels_last"))):
                found = self._infer(like, node, {i: Value(1, x) for i, x in enumerate(own)})
                outputs = [Value(0 if "ToFloat" in operation else first.kind, found[0].shape)]
        elif is_standard:
            outputs = self._infer(operation, node, operands)
        if operation not in MULTIPLY_ADDS:
            return 0 if outputs else None, outputs
        with contextlib.suppress(LookupError, ValueError, TypeError):
            call = replace(call, output=outputs[0].whole if outputs else None)
            flops = (count := MULTIPLY_ADDS[operation](call)) and 2 * count
        return flops, outputs

    def _infer(self, operation: str, node: Any, operands: Mapping[int, Value]) -> list[Value]:
        own = {slot: x.bare for slot, x in operands.items()}
        attributes = (x.SerializeToString() for x in node.attribute)
        key = (operation, len(node.output), *attributes, *own.items())
        if key not in self._inferred:
            self._inferred[key] = [UNKNOWN] * max(len(node.output), 1)
            # A node that onnx rejects, with whatever error, has outputs that are not known.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._work_out(operation, node, own, self._inferred[key])
        return self._inferred[key]

    def _work_out(
        self, operation: str, node: Any, operands: Mapping[int, Value], found: list[Value]
    ) -> None:
        """Fills `found`, so that the shapes are kept where the evaluation fails."""
        if operation in ("Shape", "Size") and (shape := operands[0].shape) is not None:
            bounds = {x.name: x.i for x in node.attribute}
            if -1 not in (part := shape[bounds.get("start") : bounds.get("end")]):
                found[0] = of_array(np.array(part if operation == "Shape" else prod(part), "int64"))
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
        found[:] = (of_type(types[x], {}) if x in types else UNKNOWN for x in outputs)
        is_small = all(x.whole is not None and prod(x.whole) <= _MOST_EVALUATED for x in found)
        is_random = operation.startswith(("Random", "Bernoulli", "Multinomial"))
        if not graph.input and not is_random and (is_small or operation == "NonZero"):
            from onnx.reference import ReferenceEvaluator

            arrays = ReferenceEvaluator(model).run(outputs, {})
            kinds = [helper.tensor_dtype_to_np_dtype(x.kind) for x in found]
            found[:] = [of_array(np.asarray(*each)) for each in zip(arrays, kinds, strict=True)]
