"""The types in a parsed network: set where TensorRT takes orders, and checked where it does not."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files.calibration import read_ranges
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.shapes import by_name
from trtbench.spec.tensor_types import io_formats, types_of
from trtbench.worker.backends.tensorrt.flavour import TensorRT, dtype_name

QUANTISE = (
    "Quantise the model with NVIDIA's Model Optimizer (nvidia-modelopt), which adds Q/DQ nodes."
)
_INVENTED_RANGE = 4.0


def _layers(network: Any) -> list[Any]:
    return [network.get_layer(index) for index in range(network.num_layers)]


def _outputs(owner: Any) -> list[Any]:
    """Of a network or of a layer."""
    each = (owner.get_output(index) for index in range(owner.num_outputs))
    return [tensor for tensor in each if tensor is not None]


def inputs_of(network: Any) -> list[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def computed_in(network: Any) -> list[Any]:
    return [tensor for layer in _layers(network) for tensor in _outputs(layer)]


def set_formats(trt: TensorRT, network: Any, options: BuildSettings, weakly_typed: bool) -> None:
    """In a strongly typed network, the model has been given the types already."""
    for tensors, texts, flag in (
        (inputs_of(network), options.input_formats, "--input-formats"),
        (_outputs(network), options.output_formats, "--output-formats"),
    ):
        wanted = io_formats(texts, [tensor.name for tensor in tensors], flag)
        for tensor, (dtype, formats) in zip(tensors, wanted.values(), strict=False):
            if dtype and weakly_typed:
                tensor.dtype = trt.dtype(dtype, flag)
            names = {"LINEAR" if each == "chw" else each.upper() for each in formats}
            bits = (1 << int(trt.require(trt.api.TensorFormat, name, flag)) for name in names)
            tensor.allowed_formats = sum(bits)


def check_precisions(trt: TensorRT, network: Any, options: BuildSettings) -> None:
    """A strongly typed network can only have the precisions that its model has."""
    present = {dtype_name(tensor.dtype) for tensor in computed_in(network)}
    absent = [name for name in options.precision if name not in (*present, "fp16", "best")]
    why = f"{trt.title} takes every type from the model"
    why += " in a strongly typed build" * trt.has_precision_flags
    if options.calibration_cache:
        message = f"--calibration-cache cannot be honoured: {why}, and INT8 needs Q/DQ nodes."
        raise InputError(message, QUANTISE)
    if quantised := [f"--precision {name}" for name in absent if name != "bf16"]:
        raise InputError(
            f"{' and '.join(quantised)} cannot be honoured: {why}, and this one has no Q/DQ nodes "
            "of that type.",
            QUANTISE,
        )
    if absent and not options.allows("fp16"):
        raise InputError(
            f"--precision bf16 cannot be honoured: {why}, and only FP16 can be converted to.",
            "Export the model in BF16.",
        )
    if absent or ("best" in options.precision and "int8" not in present):
        flag = "--precision bf16" if absent else "--precision best"
        trt.log.warn("no-effect", f"{flag} gives no more than FP16 here: {why}.")


def keep_in_fp32(
    trt: TensorRT, network: Any, config: Any, options: BuildSettings, names: Collection[str]
) -> None:
    """In a weakly typed network. The parser names each node's main layer after the node."""
    for layer in _layers(network) if names else ():
        if layer.name in names and all(map(_is_scaled, _outputs(layer))):
            layer.precision = trt.api.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.api.DataType.FLOAT)
            _constrain(trt, config, options)


def _constrain(trt: TensorRT, config: Any, options: BuildSettings) -> None:
    flags, prefer = trt.api.BuilderFlag, options.precision_constraints == "prefer"
    config.set_flag(
        flags.PREFER_PRECISION_CONSTRAINTS if prefer else flags.OBEY_PRECISION_CONSTRAINTS
    )


def set_precisions(
    trt: TensorRT,
    network: Any,
    config: Any,
    options: BuildSettings,
    compute_capability: str,
    may_invent: bool,
) -> bool:
    """For a weakly typed network, in which the builder may choose each layer's precision.

    It says whether it gave the tensors ranges, by which the builder may quantise them. If it
    `may_invent` them, it needs no calibration.
    """
    flags, names = trt.api.BuilderFlag, set[str](options.precision)
    if "best" in names:
        names |= _best(trt, compute_capability)
    for name in names - {"best"}:
        config.set_flag(getattr(flags, name.upper()))
    if options.layer_precisions or options.layer_output_types or options.precision_constraints:
        _constrain(trt, config, options)
    for layer, text in _named(network, options.layer_precisions):
        layer.precision = trt.dtype(text, "--layer-precisions")
    for layer, text in _named(network, options.layer_output_types):
        if len(types := types_of(text)) not in (1, layer.num_outputs):
            raise InputError(
                f"--layer-output-types gives {len(types)} types for the layer '{layer.name}', "
                f"which has {layer.num_outputs}."
            )
        for index in range(layer.num_outputs):
            layer.set_output_type(
                index, trt.dtype(types[index % len(types)], "--layer-output-types")
            )
    ends = (*inputs_of(network), *_outputs(network))
    if "int8" in names or any(dtype_name(tensor.dtype) == "int8" for tensor in ends):
        return _set_ranges(trt, network, options.calibration_cache, may_invent)
    if options.calibration_cache:
        trt.log.warn("no-effect", "--calibration-cache did nothing: this GPU's best has no INT8.")
    return False


def _best(trt: TensorRT, compute_capability: str) -> set[str]:
    """The precisions that trtexec's --best allows on such a GPU."""
    names = {"fp16"}
    if compute_capability != "10.3":
        names.add("int8")
    if int(compute_capability.partition(".")[0]) >= 8 and hasattr(trt.api.BuilderFlag, "BF16"):
        names.add("bf16")
    return names


def _named(network: Any, given: Mapping[str, str]) -> Iterator[tuple[Any, str]]:
    """A pattern passes over the layers that work on indices or shapes, which have no precision."""
    layers = _layers(network) if given else []
    wanted = by_name(given, [layer.name for layer in layers if layer.name], "layer")
    for layer in (layer for layer in layers if layer.name in wanted):
        if all(map(_is_scaled, _outputs(layer))) or layer.name in given:
            yield layer, wanted[layer.name]


def _set_ranges(trt: TensorRT, network: Any, cache: str | None, may_invent: bool) -> bool:
    kinds = trt.api.LayerType
    if any(layer.type in (kinds.QUANTIZE, kinds.DEQUANTIZE) for layer in _layers(network)):
        if cache:
            trt.log.warn("no-effect", "--calibration-cache did nothing: the model has Q/DQ nodes.")
        return False
    tensors = [*inputs_of(network), *computed_in(network)]
    if cache:
        ranges = read_ranges(Path(cache))
        if unknown := [
            t.name for t in inputs_of(network) if _is_scaled(t) and t.name not in ranges
        ]:
            raise InputError(
                f"The calibration cache {cache} is for another model: it lacks '{unknown[0]}'."
            )
        if not any(tensor.name in ranges for tensor in tensors):
            raise InputError(f"The calibration cache {cache} names none of this model's tensors.")
    elif not may_invent:
        raise InputError(
            "The model has no Q/DQ nodes and no calibration, so an INT8 engine would compute "
            "nonsense.",
            f"{QUANTISE} For an engine that is only to be timed, add --no-check.",
        )
    else:
        ranges = {tensor.name: _INVENTED_RANGE for tensor in tensors}
        trt.log.warn(
            "outputs-meaningless",
            "The model has no Q/DQ nodes, so its INT8 ranges were invented. The engine can be "
            f"timed, but its outputs mean nothing. {QUANTISE}",
        )
    for tensor in tensors:
        if size := ranges.get(tensor.name):
            tensor.set_dynamic_range(-size, size)
    return True


def _is_scaled(tensor: Any) -> bool:
    return (
        dtype_name(tensor.dtype) in ("fp32", "fp16", "bf16", "int8") and not tensor.is_shape_tensor
    )
