"""Giving a model's inputs and outputs the types of `--input-formats` and `--output-formats`."""

from collections.abc import Mapping

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.tensor_types import io_formats
from trtbench.worker.backends.tensorrt.network_types import QUANTISE
from trtbench.worker.rewrites import ChangedNodes
from trtbench.worker.rewrites.casts import Casts

_ONNX_NAMES = {"fp32": "FLOAT", "fp16": "FLOAT16", "bf16": "BFLOAT16", "fp8": "FLOAT8E4M3FN"}


def onnx_type(name: str) -> ir.DataType:
    return ir.DataType[_ONNX_NAMES.get(name, name.upper())]


def wanted_types(model: ir.Model, options: BuildSettings) -> dict[str, ir.DataType]:
    """Those that differ from the model's. An input that is also an output counts as an input."""
    wanted = {}
    for values, texts, flag in (
        (model.graph.outputs, options.output_formats, "--output-formats"),
        (model.graph.inputs, options.input_formats, "--input-formats"),
    ):
        types = {str(value.name): value.dtype for value in values}
        for name, (dtype, _) in io_formats(texts, list(types), flag).items():
            if not dtype or onnx_type(dtype) == types[name]:
                continue
            if dtype in ("int8", "int4", "fp8"):
                message = f"{flag} cannot make '{name}' {dtype}: that needs a scale."
                raise InputError(message, QUANTISE)
            wanted[name] = onnx_type(dtype)
    return wanted


def retype(model: ir.Model, options: Mapping[str, ir.DataType]) -> ChangedNodes:
    """Cast at the edges, to these types by name, and leave the rest of the graph as it is."""
    graph, casts = model.graph, Casts(model)
    for value in graph.inputs:
        if value.name and value.name in options and value.dtype is not None:
            uses, inner_type = value.uses(), value.dtype
            value.type = ir.TensorType(options[value.name])
            if uses:
                inner = casts.before(graph[0], value, inner_type)
                for reader, position in uses:
                    reader.replace_input_with(position, inner)
    for index in range(len(graph.outputs)):
        output = graph.outputs[index]
        if (dtype := options.get(str(output.name))) and dtype != output.dtype:
            casts.retype_output(graph, index, dtype)
    return casts.added
