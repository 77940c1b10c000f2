"""Building an engine from an ONNX model."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, suggest
from trtbench.files.disk import for_library, write_bytes
from trtbench.runtime.build_profiles import plan_profiles
from trtbench.runtime.tensorrt.cache import CacheFile
from trtbench.runtime.tensorrt.engine import load_plugins
from trtbench.runtime.tensorrt.flavour import TensorRT, dtype_name
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings

_QUANTISE = "Use the float model, or quantise it statically in the Q/DQ format."
# What the parser's errors hold, and the remedy. No plugin exists for ONNX Runtime's own operators.
_UNREADABLE = (
    (
        r"\b(?:DynamicQuantize\w+|(?:MatMul|Conv)Integer\w*|QAttention)\b",
        "The model was made by ONNX Runtime's dynamic quantisation, whose operators TensorRT "
        f"lacks. {_QUANTISE}",
    ),
    (
        r"\b(?:QLinear\w+|QGemm|MatMulNBits)\b",
        f"The model has ONNX Runtime's quantised operators, which TensorRT lacks. {_QUANTISE}",
    ),
    (
        r"\b(?:Fused(?:Conv|Gemm|MatMul)|(?:Skip|Embed)LayerNormalization|(?:Bias|Fast)Gelu)\b",
        "The model was optimised by ONNX Runtime, into operators of its own. Use it as exported.",
    ),
    (
        "",
        "If an operator needs a plugin, add --plugin LIB. "
        "Weights that are stored in other files must lie beside the model.",
    ),
)


def build_engine(
    trt: TensorRT, model: Path, target: Path, settings: RunSettings, cache_key: Sequence[object]
) -> None:
    if not hasattr(trt.api, "Builder"):
        raise InputError(f"{trt.title} has no builder.", "Use --runtime tensorrt or rtx.")
    load_plugins(trt, settings.plugins)
    options = settings.build
    builder = trt.make("Builder")
    weakly_typed = trt.has_precision_flags and not (
        options.strongly_typed or options.allow_weight_streaming
    )
    network = builder.create_network(trt.network_flags(weakly_typed))
    parser = trt.api.OnnxParser(network, trt.logger)  # owns the weights until the build is over
    _parse(trt, parser, model)
    config = builder.create_builder_config()
    _add_profiles(trt, builder, network, config, settings)
    _mark_debug(trt, network, options.mark_debug)
    _set_precision(trt, config, options, weakly_typed)
    with trt.checked("take the build options", InputError):
        _configure(trt, config, options)
        if (core := settings.context.dla_core) is not None:
            _use_dla(trt, builder, config, core)
            if weakly_typed and "int8" not in options.precision:  # a DLA has no FP32
                config.set_flag(trt.api.BuilderFlag.FP16)
    timings = _TimingCache(trt, config, options, cache_key)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise trt.log.failure(f"{trt.title} could not build {model}.", InputError)
    write_bytes(target, memoryview(plan))
    timings.save()


def _parse(trt: TensorRT, parser: Any, model: Path) -> None:
    if parser.parse_from_file(for_library(model)):
        return
    if parser.num_errors:
        trt.log.errors.clear()
        trt.log.errors.extend(str(parser.get_error(i)) for i in range(parser.num_errors))
    logged = "\n".join(trt.log.errors)
    remedy = next(remedy for sign, remedy in _UNREADABLE if re.search(sign, logged))
    raise trt.log.failure(f"{trt.title} cannot read the ONNX model {model}.", InputError, remedy)


def _add_profiles(
    trt: TensorRT, builder: Any, network: Any, config: Any, settings: RunSettings
) -> None:
    tensors = [network.get_input(i) for i in range(network.num_inputs)]
    inputs = [
        Tensor(
            name=tensor.name,
            mode="input",
            dtype=dtype_name(tensor.dtype),
            shape=tuple(tensor.shape),
            is_shape_tensor=bool(tensor.is_shape_tensor),
        )
        for tensor in tensors
    ]
    symbols = {
        tensor.name: [tensor.get_dimension_name(axis) or "" for axis in range(len(tensor.shape))]
        for tensor in tensors
        if not tensor.is_shape_tensor
    }
    dynamic = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tensor.shape]
    for ranges in plan_profiles(inputs, symbols, settings, trt.log.warn):
        profile = builder.create_optimization_profile()
        with trt.checked("take the profile", InputError):
            for tensor in dynamic:
                allowed = ranges[tensor.name]
                setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
                setter(tensor.name, allowed.min, allowed.opt, allowed.max)
            if dynamic:
                config.add_optimization_profile(profile)


def _mark_debug(trt: TensorRT, network: Any, names: Sequence[str]) -> None:
    if not names:
        return
    layers = map(network.get_layer, range(network.num_layers))
    outputs = (layer.get_output(i) for layer in layers for i in range(layer.num_outputs))
    tensors = {tensor.name: tensor for tensor in outputs if tensor is not None}
    for name in names:
        if name in tensors:
            trt.require(network, "mark_debug", "--mark-debug")(tensors[name])
        elif name == "unfused":
            trt.require(network, "mark_unfused_tensors_as_debug_tensors", "--mark-debug unfused")()
        else:
            raise InputError(f"The model has no tensor named '{name}'.", suggest(name, tensors))


def _set_precision(trt: TensorRT, config: Any, options: BuildSettings, weakly_typed: bool) -> None:
    if options.precision and not weakly_typed:
        when = " in a strongly typed build" if trt.has_precision_flags else ""
        raise InputError(
            f"{trt.title} has no --precision{when}: it takes each type from the model.",
            "Export or convert the ONNX model in the precision that you want.",
        )
    for name in options.precision:
        config.set_flag(trt.require(trt.api.BuilderFlag, name.upper(), f"--precision {name}"))


def _configure(trt: TensorRT, config: Any, options: BuildSettings) -> None:
    api = trt.api
    if options.layer_details:
        config.profiling_verbosity = api.ProfilingVerbosity.DETAILED
    if not options.tf32:
        config.clear_flag(api.BuilderFlag.TF32)
        if trt.compiles_at_load and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            trt.log.warn(
                "no-effect",
                "--no-tf32 does nothing on TensorRT-RTX 1.6, which takes the flag but still "
                "computes FP32 matrix products and convolutions in TF32. For exact FP32, set "
                "NVIDIA_TF32_OVERRIDE=0 both where the engine is built and where it runs.",
            )
    for size, pool, flag in (
        (options.workspace_bytes, "WORKSPACE", "--workspace"),
        (options.shared_memory_bytes, "TACTIC_SHARED_MEMORY", "--shared-memory"),
    ):
        if size is not None:
            config.set_memory_pool_limit(trt.require(api.MemoryPoolType, pool, flag), size)
    for wanted, name, flag in (
        (options.allow_weight_streaming, "WEIGHT_STREAMING", "--allow-weight-streaming"),
        (options.version_compatible, "VERSION_COMPATIBLE", "--version-compatible"),
    ):
        if wanted:
            config.set_flag(trt.require(api.BuilderFlag, name, flag))
    for value, name, flag in (
        (options.opt_level, "builder_optimization_level", "--opt-level"),
        (options.max_aux_streams, "max_aux_streams", "--max-aux-streams"),
    ):
        if value is not None:
            trt.require(config, name, flag)
            setattr(config, name, value)


def _use_dla(trt: TensorRT, builder: Any, config: Any, core: int) -> None:
    if core >= (cores := getattr(builder, "num_DLA_cores", 0)):
        raise InputError(f"There is no DLA core {core}: this device has {cores}.")
    config.default_device_type = trt.api.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(trt.api.BuilderFlag.GPU_FALLBACK)


class _TimingCache:
    def __init__(
        self, trt: TensorRT, config: Any, options: BuildSettings, key: Sequence[object]
    ) -> None:
        self._config = config
        self._file: CacheFile | None = None
        if trt.compiles_at_load:
            if options.timing_cache:
                trt.log.warn(
                    "no-effect",
                    "--timing-cache did nothing: TensorRT-RTX times no kernels as it builds. "
                    "Its counterpart is --runtime-cache.",
                )
        elif options.use_timing_cache:
            self._file = CacheFile("timing", options.timing_cache, key, trt.log.warn)
            self._cache: Any = None
            self._file.load(self._attach)
            trt.log.errors.clear()
            if self._cache is None:
                self._attach(b"")

    def _attach(self, data: bytes) -> bool:
        cache = self._config.create_timing_cache(data)
        if cache is None or not self._config.set_timing_cache(cache, False):
            return False
        self._cache = cache
        return True

    def _merge(self, theirs: bytes) -> bytes:
        if (other := self._config.create_timing_cache(theirs)) is not None:
            self._cache.combine(other, False)
        return bytes(self._cache.serialize())

    def save(self) -> None:
        if self._file and self._cache is not None:
            self._file.save(bytes(self._cache.serialize()), self._merge)
