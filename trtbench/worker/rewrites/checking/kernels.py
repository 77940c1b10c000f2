"""Single ONNX nodes, computed on the CPU."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from trtbench.files.dtypes import Array
from trtbench.text import clipped
from trtbench.worker.backends.onnxruntime.node_session import NodeSession, OrtValue, reason_of, wrap_array
from trtbench.worker.rewrites.dataflow import MOVES, PRODUCTS

_IR_VERSION = 10  # the newest that every supported ONNX Runtime loads
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


class CannotRun(Exception):
    """The error of a model that cannot be computed: it has a plugin, say, or unsuitable inputs."""


class Kernels:
    """A session for each kind of node. One in FP16 computes in FP32, and rounds its results.

    That is what a GPU does. ONNX Runtime, given the whole model, would skip the rounding.
    """

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._sessions: dict[bytes, NodeSession] = {}

    def from_array(self, array: Array) -> OrtValue:
        is_of_ml_dtypes = array.dtype.isbuiltin == 2  # and 0 for any type with a byte order
        if array.dtype.kind in "biuf" and not is_of_ml_dtypes:
            return wrap_array(array)
        constant = ir.node("Constant", [], {"value": ir.tensor(array, name="value")})
        constant.outputs[0].name = "value"
        kernel = self.bind(constant, [])
        return kernel([])[0]

    def to_array(self, value: OrtValue) -> Array:
        """A view, which may not outlive the value. A type that NumPy lacks comes as FP32."""
        if value.element_type() >= TensorProto.BFLOAT16:
            cast = ir.node("Cast", [ir.Value(name="value")], {"to": TensorProto.FLOAT})
            cast.outputs[0].name = "cast"
            kernel = self.bind(cast, [value])
            (value,) = kernel([value])
        array: Array = value.numpy()
        return array

    def bind(self, node: ir.Node, inputs: Sequence[OrtValue | None]) -> "Kernel":
        model = self._model_of(node, inputs).SerializeToString()
        if model not in self._sessions:
            with _computing(node):
                self._sessions[model] = NodeSession(model, uses_all_cores=node.op_type in PRODUCTS)
        return Kernel(self._sessions[model], node)

    def _model_of(self, node: ir.Node, inputs: Sequence[OrtValue | None]) -> Any:
        """A model of this node alone. Its names are fixed, so that like nodes give like models."""
        widens = node.op_type not in MOVES and node.op_type != "Shape"
        # ONNX Runtime cannot even move BF16 in some operators.
        widens |= any(value and value.dtype == ir.DataType.BFLOAT16 for value in node.inputs)
        proto = helper.make_node(node.op_type, [], [], domain=node.domain)
        proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
        nodes, model_inputs, model_outputs = [], [], []

        for index, (value, given) in enumerate(zip(node.inputs, inputs, strict=True)):
            name = "" if given is None else f"in{index}"
            if given is not None and given.is_tensor():
                model_inputs.append(helper.make_tensor_value_info(name, given.element_type(), None))
                if widens and given.element_type() in _HALVES:
                    nodes.append(_cast(name, f"wide{index}", TensorProto.FLOAT))
                    name = f"wide{index}"
            elif given is not None and value is not None:
                model_inputs.append(ir.serde.serialize_value(ir.Value(name=name, type=value.type)))
            proto.input.append(name)
        nodes.append(proto)

        for index, output in enumerate(node.outputs):
            if not output.name:
                proto.output.append("")
                continue
            name = f"out{index}"
            model_outputs.append(onnx.ValueInfoProto(name=name))
            if widens and output.dtype is not None and output.dtype in _HALVES:
                proto.output.append(f"exact{index}")
                nodes.append(_cast(f"exact{index}", name, int(output.dtype)))
            else:
                proto.output.append(name)

        domains = dict.fromkeys(("", node.domain))
        opsets = [helper.make_opsetid(domain, self._opsets.get(domain, 1)) for domain in domains]
        graph = helper.make_graph(nodes, "node", model_inputs, model_outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


class Kernel:
    """One node's session. An input or an output that the node leaves out is None."""

    def __init__(self, session: NodeSession, node: ir.Node) -> None:
        self._session = session
        self._node = node
        self._positions = [index for index, output in enumerate(node.outputs) if output.name]
        self._output_names = [f"out{index}" for index in self._positions]

    def __call__(self, inputs: Sequence[OrtValue | None]) -> list[OrtValue | None]:
        feed = {f"in{index}": value for index, value in enumerate(inputs) if value is not None}
        with _computing(self._node):
            computed = self._session.run(self._output_names, feed)
        outputs: list[OrtValue | None] = [None] * len(self._node.outputs)
        for index, value in zip(self._positions, computed, strict=False):
            outputs[index] = value
        return outputs


@contextlib.contextmanager
def _computing(node: ir.Node) -> Iterator[None]:
    """Turn an error in the body into a CannotRun that names the node."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no base of their own
        subject = f"'{node.name}' ({node.op_type})" if node.name else "the model"
        message = f"ONNX Runtime cannot compute {subject}: {clipped(reason_of(error), 200)}"
        raise CannotRun(message.rstrip(". ")) from None


def _cast(source: str, target: str, dtype: int) -> Any:
    return helper.make_node("Cast", [source], [target], to=dtype)
