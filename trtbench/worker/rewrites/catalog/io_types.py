"""Giving a model's inputs and outputs the types of `--input-formats` and `--output-formats`."""

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.tensor_types import io_formats
from trtbench.worker.backends.tensorrt.network_types import QUANTISE
from trtbench.worker.rewrites import ChangedNodes, RewriteOptions
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.fp16.selection import half_outputs

_ONNX_NAMES = {"fp32": "FLOAT", "fp16": "FLOAT16", "bf16": "BFLOAT16", "fp8": "FLOAT8E4M3FN"}


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    """Cast at the edges, and leave the rest of the graph as it is."""
    types = _wanted_types(model, options.settings)
    if options.converts:
        # These are left to the conversion, so that its check sees an output that overflows.
        for name in half_outputs(model, options.settings):
            types.pop(name, None)
    graph = model.graph
    casts = Casts(model)
    for value in graph.inputs:
        if value.name and value.name in types and value.dtype is not None:
            casts.for_readers(value, value.dtype)
            value.type = ir.TensorType(types[value.name])
    for index in range(len(graph.outputs)):
        output = graph.outputs[index]
        dtype = types.get(str(output.name))
        if dtype and dtype != output.dtype:
            casts.retype_output(graph, index, dtype)
    return casts.added


def _wanted_types(model: ir.Model, settings: BuildSettings) -> dict[str, ir.DataType]:
    """The types that differ from the model's. An input that is an output too counts as an input."""
    wanted = {}
    for values, texts, flag in (
        (model.graph.outputs, settings.output_formats, "--output-formats"),
        (model.graph.inputs, settings.input_formats, "--input-formats"),
    ):
        types = {str(value.name): value.dtype for value in values}
        for name, (dtype, _) in io_formats(texts, list(types), flag).items():
            if not dtype or _onnx_type(dtype) == types[name]:
                continue
            if dtype in ("int8", "int4", "fp8"):
                message = f"{flag} cannot make '{name}' {dtype}: that needs a scale."
                raise InputError(message, QUANTISE)
            wanted[name] = _onnx_type(dtype)
    return wanted


def _onnx_type(name: str) -> ir.DataType:
    return ir.DataType[_ONNX_NAMES.get(name, name.upper())]
