"""Replacing single nodes by others that compute the same, for the rewrites of `--rewrite`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import shape_inference, version_converter
from onnx_ir.passes import common as passes

from trtbench.errors import InputError, MachineError
from trtbench.files.dtypes import Array
from trtbench.spec.rewrites import EXACT_REWRITES, WeightedNode

from . import ChangedNodes, model_file

Operand = ir.Value | Array | Sequence[int]

# The first in which Slice takes computed bounds. A conversion to 11 would change what Resize does.
_OLDEST_OPSET = 10
_TO_THE_END = 2**63 - 1  # as the end of a slice


class Replacement:
    """The writer of the nodes that take one node's place. Their names begin with its name."""

    def __init__(self, builder: Any, node: ir.Node, model: ir.Model) -> None:
        self._builder = builder
        self._name = node.name
        self.model = model
        self._count = 0
        data, _, self.bias = (*node.inputs, None)[:3]
        weights, form = _stored_weights(node), _form_of(node)
        assert data is not None and weights is not None and form is not None
        self.data = data
        self.weights: Array = weights.numpy()
        self.form = form

    def op(self, operation: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """Add a node. An array or a list of integers among its operands becomes a constant."""
        inputs = map(self._value, operands)
        output: ir.Value = getattr(self._builder, operation)(*inputs, **attributes)
        node = output.producer()
        assert node is not None
        node.name = f"{self._name}/{operation}"
        self._count += 1
        output.name = f"{node.name}_output_{self._count}"
        return output

    def pad(self, value: ir.Value, before: Sequence[int], after: Sequence[int]) -> ir.Value:
        """Add this many zeros on each axis."""
        pads = [*before, *after]
        if not any(pads):
            return value
        if self.model.opset_imports[""] == _OLDEST_OPSET:
            return self.op("Pad", value, pads=pads)
        return self.op("Pad", value, pads)

    def cut(self, value: ir.Value, axis: int, start: int, end: int | None = None) -> ir.Value:
        """Slice one axis, as Python does."""
        if not start and end is None:
            return value
        return self.op("Slice", value, [start], [_TO_THE_END if end is None else end], [axis])

    def _value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64)
        return self.op("Constant", value=ir.tensor(np.ascontiguousarray(array)))


def replace_nodes(model: ir.Model, name: str, operation: str, write: Callable[[Replacement], ir.Value]) -> ChangedNodes:
    """Replace each node of this `operation` that the rewrite applies to, in every graph."""
    try:
        from onnxscript.rewriter import pattern
    except ImportError as error:
        advice = "Run: pip install onnxscript (the [onnxruntime] extra)."
        raise MachineError(f"--rewrite needs onnxscript: {error}.", advice) from None

    def applies_to(node: ir.Node) -> bool:
        form = _form_of(node) if node.op_type == operation and not node.domain else None
        return form is not None and EXACT_REWRITES[name].applies_to(form)

    replaced = [str(node.name) for node in model.graph.all_nodes() if applies_to(node)]
    if not replaced:
        return []
    if model.opset_imports[""] < _OLDEST_OPSET:
        _upgrade(model)

    def target(op: Any, data: Any, weights: Any) -> Any:
        return getattr(op, operation)(data, weights, _allow_other_inputs=True, _outputs=["output"])

    def replacement(op: Any, output: ir.Value, **_: Any) -> ir.Value | None:
        node = output.producer()
        assert node is not None
        return write(Replacement(op, node, model)) if node.name in replaced else None

    pattern.RewriteRule(target, replacement).apply_to_model(model)
    passes.RemoveUnusedNodesPass()(model)
    model_file.normalise(model)
    return replaced


def _upgrade(model: ir.Model) -> None:
    """Bring an old model to the opset that the new nodes are written in."""
    try:
        upgraded = version_converter.convert_version(ir.to_proto(model), _OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError) as error:
        raise InputError(
            f"--rewrite needs opset {_OLDEST_OPSET}, to which the model does not convert: {error}",
            "Export it with a later opset.",
        ) from None
    model.graph = ir.from_proto(upgraded).graph
    model_file.normalise(model)


def _stored_weights(node: ir.Node) -> ir.TensorProtocol | None:
    value = node.inputs[1]
    while value is not None and (source := value.producer()) and source.op_type == "Identity":
        value = source.inputs[0]  # as PyTorch exports weights that are equal
    return None if value is None else value.const_value


def _form_of(node: ir.Node) -> WeightedNode | None:
    weights = _stored_weights(node)
    if weights is None or not weights.dtype.is_floating_point():
        return None
    attributes = {}
    for name, attribute in node.attributes.items():
        is_list = attribute.type == ir.AttributeType.INTS
        attributes[name] = tuple(attribute.value) if is_list else attribute.value
    return WeightedNode(node.op_type, tuple(weights.shape.numpy()), attributes)
