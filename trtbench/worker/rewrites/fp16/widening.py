"""An FP16 export in FP32, which is its reference: the export itself may overflow."""

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT

from .conversion import HALF

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision")


def widened(model: ir.Model) -> ir.Model:
    """A copy in which all FP16 is FP32, but for the inputs. A model with none is not copied."""
    if not any(value.dtype == HALF for value in model_file.values_in(model)):
        return model
    wide = model.clone()
    half_inputs = [value for value in wide.graph.inputs if value.dtype == HALF]
    for value in model_file.values_in(wide):
        if value.dtype != HALF or value in half_inputs:
            continue
        is_sequence = isinstance(value.type, ir.SequenceType)
        value.type = ir.SequenceType(ir.TensorType(FLOAT)) if is_sequence else ir.TensorType(FLOAT)
        if value.const_value is not None:
            value.const_value = _in_fp32(value.const_value)
    for node in wide.graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == HALF:
                node.attributes[name] = ir.AttrTensor(name, _in_fp32(attribute.value))
            elif name in _TYPE_ATTRIBUTES and attribute.value == int(HALF):
                node.attributes[name] = ir.AttrInt64(name, int(FLOAT))
    casts = Casts(wide)
    for value in half_inputs:
        casts.for_readers(value, FLOAT)
    return wide


def _in_fp32(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)
