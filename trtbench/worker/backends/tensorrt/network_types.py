"""The types in a parsed network: set where TensorRT takes orders, and checked where it does not."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files.calibration import read_ranges
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.shapes import by_name
from trtbench.spec.tensor_types import io_formats, types_of

from .flavour import TensorRT, dtype_name

QUANTISE = (
    "`trtbench build` adds Q/DQ nodes to a float model when --input gives it real samples, and so "
    "does NVIDIA's Model Optimizer."
)
_INVENTED_RANGE = 4.0


def _layers(network: Any) -> list[Any]:
    return [network.get_layer(index) for index in range(network.num_layers)]


def _outputs(owner: Any) -> list[Any]:
    tensors = (owner.get_output(index) for index in range(owner.num_outputs))
    return [tensor for tensor in tensors if tensor is not None]


def inputs_of(network: Any) -> list[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def computed_in(network: Any) -> list[Any]:
    """The tensors that the network's layers write."""
    tensors = []
    for layer in _layers(network):
        tensors += _outputs(layer)
    return tensors


def set_formats(trt: TensorRT, network: Any, options: BuildSettings, weakly_typed: bool) -> None:
    """Set the formats of the inputs and outputs and, in a weakly typed network, their types."""
    for tensors, texts, flag in (
        (inputs_of(network), options.input_formats, "--input-formats"),
        (_outputs(network), options.output_formats, "--output-formats"),
    ):
        wanted = io_formats(texts, [tensor.name for tensor in tensors], flag)
        for tensor, (dtype, formats) in zip(tensors, wanted.values(), strict=False):
            if dtype and weakly_typed:
                tensor.dtype = trt.dtype(dtype, flag)
            allowed = 0
            for text in formats:
                name = "LINEAR" if text == "chw" else text.upper()
                allowed |= 1 << int(trt.require(trt.api.TensorFormat, name, flag))
            tensor.allowed_formats = allowed


def check_precisions(trt: TensorRT, network: Any, options: BuildSettings) -> None:
    """Refuse, or warn of, the precisions that the model of a strongly typed network lacks."""
    present = {dtype_name(tensor.dtype) for tensor in computed_in(network)}
    absent = [name for name in options.lower_precisions if name not in (*present, "fp16", "best")]
    why = f"{trt.title} takes every type from the model"
    if trt.has_precision_flags:
        why += " in a strongly typed build"
    halves = sorted(present & {"fp16", "bf16"})
    if options.precision == ("fp32",) and halves:
        raise InputError(
            f"--precision fp32 cannot be honoured: {why}, and this one computes in {halves[0]}.",
            "Export the model in FP32, or leave out --precision.",
        )
    if options.calibration_cache:
        message = f"--calibration-cache cannot be honoured: {why}, and INT8 needs Q/DQ nodes."
        raise InputError(message, QUANTISE)
    quantised = [f"--precision {name}" for name in absent if name != "bf16"]
    if quantised:
        raise InputError(
            f"{' and '.join(quantised)} cannot be honoured: {why}, and this one has no Q/DQ nodes of that type.",
            QUANTISE,
        )
    lacks_bf16 = bool(absent) and (options.allows("fp16") or "fp16" in present)
    if lacks_bf16 and not options.allows("fp16"):
        raise InputError(
            f"--precision bf16 cannot be honoured: {why}, and this one computes in fp16.",
            "Export the model in FP32 or BF16.",
        )
    if lacks_bf16 or ("best" in options.precision and "int8" not in present):
        flag = "--precision bf16" if lacks_bf16 else "--precision best"
        trt.log.warn("no-effect", f"{flag} gives no more than FP16 here: {why}.")


def keep_in_fp32(trt: TensorRT, network: Any, config: Any, options: BuildSettings, names: Collection[str]) -> None:
    """Pin these nodes to FP32 in a weakly typed network. A node's main layer has its name."""
    if not names:
        return
    for layer in _layers(network):
        if layer.name in names and all(map(_holds_reals, _outputs(layer))):
            layer.precision = trt.api.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.api.DataType.FLOAT)
            _constrain(trt, config, options)


def _constrain(trt: TensorRT, config: Any, options: BuildSettings) -> None:
    """Make the builder heed the types that layers are given."""
    if options.precision_constraints == "prefer":
        config.set_flag(trt.api.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    else:
        config.set_flag(trt.api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)


def set_precisions(
    trt: TensorRT, network: Any, config: Any, options: BuildSettings, compute_capability: str, may_invent: bool
) -> bool:
    """Tell the builder of a weakly typed network which precisions it may choose, and where.

    It says whether it gave the tensors ranges, by which the builder may quantise them. If it
    `may_invent` them, it needs no calibration.
    """
    names = set[str](options.lower_precisions)
    if "best" in names:
        names |= _best(trt, compute_capability)
    for name in names - {"best"}:
        config.set_flag(getattr(trt.api.BuilderFlag, name.upper()))
    if options.layer_precisions or options.layer_output_types or options.precision_constraints:
        _constrain(trt, config, options)
    for layer, text in _named(network, options.layer_precisions):
        layer.precision = trt.dtype(text, "--layer-precisions")
    for layer, text in _named(network, options.layer_output_types):
        types = types_of(text)
        if len(types) not in (1, layer.num_outputs):
            raise InputError(
                f"--layer-output-types gives {len(types)} types for the layer '{layer.name}', "
                f"which has {layer.num_outputs}."
            )
        for index in range(layer.num_outputs):
            dtype = trt.dtype(types[index % len(types)], "--layer-output-types")
            layer.set_output_type(index, dtype)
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
    """Each layer that is named in `given`, with its type.

    A pattern passes over the layers that work on indices or shapes, which have no precision.
    """
    if not given:
        return
    layers = _layers(network)
    wanted = by_name(given, [layer.name for layer in layers if layer.name], "layer")
    for layer in layers:
        if layer.name not in wanted:
            continue
        if all(map(_holds_reals, _outputs(layer))) or layer.name in given:
            yield layer, wanted[layer.name]


def _set_ranges(trt: TensorRT, network: Any, cache: str | None, may_invent: bool) -> bool:
    """Give the tensors their INT8 ranges, and say whether it did. Q/DQ nodes need none."""
    kinds = trt.api.LayerType
    if any(layer.type in (kinds.QUANTIZE, kinds.DEQUANTIZE) for layer in _layers(network)):
        if cache:
            trt.log.warn("no-effect", "--calibration-cache did nothing: the model has Q/DQ nodes.")
        return False
    tensors = [*inputs_of(network), *computed_in(network)]
    if cache:
        ranges = read_ranges(Path(cache))
        for tensor in inputs_of(network):
            if _holds_reals(tensor) and tensor.name not in ranges:
                raise InputError(f"The calibration cache {cache} is for another model: it lacks '{tensor.name}'.")
        if not any(tensor.name in ranges for tensor in tensors):
            raise InputError(f"The calibration cache {cache} names none of this model's tensors.")
    elif not may_invent:
        raise InputError(
            "The model has no Q/DQ nodes and no calibration, so an INT8 engine would compute nonsense.",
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


def _holds_reals(tensor: Any) -> bool:
    """Whether it holds real numbers, which have a precision, and not indices or a shape."""
    is_real = dtype_name(tensor.dtype) in ("fp32", "fp16", "bf16", "int8")
    return is_real and not tensor.is_shape_tensor
