"""Raising a model's opset to the first in which its new types are valid ONNX."""

import logging

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, model_file


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    present = model.opset_imports[""]
    needed, ir_version = _versions(options)
    if present >= needed:
        return []
    from onnxscript import version_converter

    logging.getLogger(version_converter.__name__).setLevel(logging.ERROR)  # it tells its method
    notes = {node.name: dict(node.meta) for node in model.graph.all_nodes()}
    shapes = [value.shape and value.shape.copy() for value in model.graph.outputs]
    try:
        version_converter.convert_version(model, needed, fallback=True)
        reason = "one of its operators, such as a plugin, has no newer form"
    except (RuntimeError, ValueError) as error:
        reason = str(error).rstrip(".")
    if model.opset_imports.get("") != needed:
        flag = f"--precision {','.join(options.settings.lower_precisions)}"
        raise InputError(
            f"{flag} needs opset {needed}, and the model cannot leave {present}: {reason}.",
            f"Export it at opset {needed} or later.",
        )
    model.ir_version = max(model.ir_version, ir_version)
    for node in model.graph.all_nodes():
        node.meta.update(notes.get(node.name, {}))
    for value, shape in zip(model.graph.outputs, shapes, strict=True):
        value.shape = shape  # the converter invents names for open dimensions
    model_file.normalise(model)
    return [str(node.name) for node in model.graph.all_nodes()]


def _versions(options: RewriteOptions) -> tuple[int, int]:
    """The least opset, and the version of the file format that goes with it."""
    settings = options.settings
    if settings.half_type == "bf16" and options.converts:
        return 22, 10  # for a convolution or a pool
    if "int4" in settings.quantised_types:
        return 21, 10
    if settings.quantised_types:
        return (19, 9) if settings.half_type else (13, 7)  # for 16-bit scales, or scales by channel
    return 0, 0
