"""Single ONNX nodes, computed by ONNX Runtime on the CPU."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime
from onnx import TensorProto, helper

from trtbench.files.dtypes import Array
from trtbench.text import clipped
from trtbench.worker.rewrites.dataflow import MOVES, PRODUCTS

OrtValue = Any  # a tensor or a sequence, of types that NumPy may lack

_IR_VERSION = 10  # the newest that every supported ONNX Runtime loads
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


class CannotRun(Exception):
    """A model cannot be computed: it has a plugin, say, or its inputs do not suit it."""


class Kernels:
    """A session for each kind of node. One in FP16 computes in FP32, and rounds its results.

    That is what a GPU does. ONNX Runtime, given the whole model, would skip the rounding.
    """

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._sessions: dict[bytes, Any] = {}

    def from_array(self, array: Array) -> OrtValue:
        if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
            return onnxruntime.OrtValue.ortvalue_from_numpy(
                array if array.flags.c_contiguous else array.copy()
            )
        constant = ir.node("Constant", [], {"value": ir.tensor(array, name="value")})
        constant.outputs[0].name = "value"
        return self.bind(constant, [])([])[0]

    def to_array(self, value: OrtValue) -> Array:
        """A view, which may not outlive the value. A type that NumPy lacks comes as FP32."""
        if value.element_type() >= TensorProto.BFLOAT16:
            cast = ir.node("Cast", [ir.Value(name="value")], {"to": TensorProto.FLOAT})
            cast.outputs[0].name = "cast"
            (value,) = self.bind(cast, [value])([value])
        array: Array = value.numpy()
        return array

    def bind(self, node: ir.Node, inputs: Sequence[OrtValue | None]) -> "Kernel":
        """For inputs of the types that these have."""
        model = self._model_of(node, inputs).SerializeToString()
        if model not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            # There are many sessions, and each would keep its memory and its spinning threads.
            options.enable_cpu_mem_arena = False
            options.intra_op_num_threads = 0 if node.op_type in PRODUCTS else 1
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            with _computing(node):
                session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            self._sessions[model] = session
        return Kernel(self._sessions[model], node)

    def _model_of(self, node: ir.Node, inputs: Sequence[OrtValue | None]) -> Any:
        widens = node.op_type not in MOVES and node.op_type != "Shape"
        declared, nodes, names = [], [], []
        for index, (value, given) in enumerate(zip(node.inputs, inputs, strict=True)):
            name = "" if given is None else f"in{index}"
            if given is not None and given.is_tensor():
                declared.append(helper.make_tensor_value_info(name, given.element_type(), None))
                if widens and given.element_type() in _HALVES:
                    nodes.append(_cast(name, f"wide{index}", TensorProto.FLOAT))
                    name = f"wide{index}"
            elif given is not None and value is not None:
                declared.append(ir.serde.serialize_value(ir.Value(name=name, type=value.type)))
            names.append(name)
        proto = helper.make_node(node.op_type, names, [], domain=node.domain)
        proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
        nodes.append(proto)
        outputs = []
        for index, output in enumerate(node.outputs):
            name = f"out{index}" if output.name else ""
            rounds = name and widens and output.dtype is not None and output.dtype in _HALVES
            proto.output.append(f"exact{index}" if rounds else name)
            if rounds:
                nodes.append(_cast(f"exact{index}", name, int(output.dtype or 0)))
            if name:
                outputs.append(onnx.ValueInfoProto(name=name))
        opsets = [
            helper.make_opsetid(x, self._opsets.get(x, 1)) for x in dict.fromkeys(("", node.domain))
        ]
        graph = helper.make_graph(nodes, "node", declared, outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


class Kernel:
    """One node's session. An input or an output that the node leaves out is None."""

    def __init__(self, session: Any, node: ir.Node) -> None:
        self._session, self._node = session, node
        self._outputs = [f"out{i}" if output.name else "" for i, output in enumerate(node.outputs)]

    def __call__(self, inputs: Sequence[OrtValue | None]) -> list[OrtValue | None]:
        feed = {f"in{index}": value for index, value in enumerate(inputs) if value is not None}
        with _computing(self._node):
            computed = iter(self._session.run_with_ort_values([*filter(None, self._outputs)], feed))
        return [next(computed) if name else None for name in self._outputs]


@contextlib.contextmanager
def _computing(node: ir.Node) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no base of their own
        reason = re.split(r"Status Message: | : [A-Z_]+ : ", str(error))[-1].partition("\n")[0]
        subject = f"'{node.name}' ({node.op_type})" if node.name else "the model"
        message = f"ONNX Runtime cannot compute {subject}: {clipped(reason.strip(), 200)}"
        raise CannotRun(message.rstrip(". ")) from None


def _cast(source: str, target: str, dtype: int) -> Any:
    return helper.make_node("Cast", [source], [target], to=dtype)
