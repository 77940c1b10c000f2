"""Building an engine from an ONNX model."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, suggest
from trtbench.files.disk import utf8_path
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, by_name
from trtbench.spec.warnings import Code
from trtbench.worker.runtime.build_profiles import choose_profiles, flags_give_every_size
from trtbench.worker.runtime.worker_context import WorkerContext

from .build_options import TimingCache, configure
from .dimension_names import network_name
from .engine import load_plugins
from .flavour import TensorRT, dtype_name
from .multi_device import allow_ranks
from .network_types import check_precisions, computed_in, inputs_of, keep_in_fp32, set_formats, set_precisions

_QUANTISE = "Use the float model, or quantise it statically in the Q/DQ format, as symmetric INT8."
# What the parser's errors hold, and the remedy. No plugin exists for ONNX Runtime's own operators.
_UNREADABLE = (
    (
        r"\b(?:DynamicQuantize\w+|(?:MatMul|Conv)Integer\w*|QAttention)\b",
        f"The model was made by ONNX Runtime's dynamic quantisation, whose operators TensorRT lacks. {_QUANTISE}",
    ),
    (
        r"\b(?:QLinear\w+|QGemm|MatMulNBits)\b",
        f"The model has ONNX Runtime's quantised operators, which TensorRT lacks. {_QUANTISE}",
    ),
    (
        r"operator: (?:Deq|Q)uantizeLinear",
        f"TensorRT takes only zero points of 0, and no UINT8 weights or INT32 biases. {_QUANTISE}",
    ),
    (
        r"\bGroupQueryAttention\b",
        "ONNX Runtime GenAI's attention needs a plugin that only its provider has. Run the model "
        "with --provider, or export it with Optimum.",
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


class EngineBuilder:
    """A builder of engines of one `model`, each from that file or from a rewritten copy of it.

    `linked` has the shapes that earlier stages of a pipeline give it. Unless it `is_for_a_run`,
    an engine is for the user to keep, and --input sets only those sizes that no flag does.
    """

    def __init__(
        self,
        trt: TensorRT,
        worker: WorkerContext,
        model: Path,
        cache_key: Sequence[object],
        linked: Sequence[Shapes],
        is_for_a_run: bool,
    ) -> None:
        if not hasattr(trt.api, "Builder"):
            raise InputError(f"{trt.title} has no builder.", "Use --runtime tensorrt or rtx.")
        options = worker.settings.build
        self.model = model
        self._trt = trt
        self._worker = worker
        self._options = options
        self._cache_key = cache_key
        self._linked = linked
        self._is_for_a_run = is_for_a_run
        load_plugins(trt, (*worker.settings.plugins, *options.serialized_plugins))
        self._builder = trt.make("Builder")
        needs_strong_types = options.strongly_typed or options.allow_weight_streaming
        self.weakly_typed = trt.has_precision_flags and not needs_strong_types
        self.has_int8_ranges = False  # whether TensorRT quantised the last engine by itself
        self.inputs: list[Tensor] = []  # with their profiles, once a model has been read
        self._lacked_flag: str | None = None  # which would have given a size that was guessed
        self._config()  # so that a wrong option is refused before any time is spent

    @property
    def can_be_strongly_typed(self) -> bool:
        flags = self._trt.api.NetworkDefinitionCreationFlag
        return not self.weakly_typed or hasattr(flags, "STRONGLY_TYPED")

    @property
    def has_int8_conv(self) -> bool:
        """TensorRT-RTX 1.6 fails to compile one, wherever its Q/DQ nodes are."""
        return not self._trt.compiles_at_load

    def take_types_from_model(self, options: BuildSettings) -> None:
        """Build strongly typed from now on, and expect of a model only these `options`' types."""
        self.weakly_typed = False
        self._options = options

    def read(self, source: Path) -> None:
        """Parse a model to find the `inputs`, and build nothing."""
        self._network(source, self._options)

    def build(self, source: Path, fp32_layers: Collection[str] = (), probes: bool = False) -> Any:
        """The plan's bytes. A model with `probes` has more outputs than the flags speak of."""
        return self._build(source, fp32_layers, probes, self._embeds_details)

    @property
    def _embeds_details(self) -> bool:
        """Whether the engine itself holds its layers' details.

        They slow the launches of a program that does not turn them off, as a run does.
        """
        options = self._options
        return options.embed_layer_details or (options.layer_details and self._is_for_a_run)

    @property
    def needs_twin(self) -> bool:
        """Whether the layers' details are to come from a second build, by `twin`."""
        # With no timing cache, classic TensorRT would pick other kernels for it.
        is_repeatable = self._trt.compiles_at_load or self._options.use_timing_cache
        return self._options.layer_details and not self._embeds_details and is_repeatable

    def twin(self, source: Path, fp32_layers: Collection[str] = ()) -> Any:
        """The same engine, with its layers' details."""
        return self._build(source, fp32_layers, probes=False, detailed=True)

    def _build(self, source: Path, fp32_layers: Collection[str], probes: bool, detailed: bool) -> Any:
        trt = self._trt
        options = self._options
        config = self._config()
        if detailed:
            config.profiling_verbosity = trt.api.ProfilingVerbosity.DETAILED
        if probes:
            options = replace(options, output_formats=(), mark_debug=())
        network, parser = self._network(source, options)
        _serialize_plugins(trt, parser, config, options)
        _add_profiles(trt, self._builder, config, self.inputs)
        if name := network_name(self.inputs, self._lacked_flag):
            network.name = name
        _mark_debug(trt, network, options.mark_debug)
        allow_ranks(trt.api, network, config)
        if self._is_for_a_run and self._worker.settings.buckets and trt.is_before_10:
            # Each bucket has contexts of its own, as it has a model of its own in Triton.
            config.set_preview_feature(trt.api.PreviewFeature.PROFILE_SHARING_0806, True)
        if self.weakly_typed:
            with trt.checked("take the types", InputError):
                keep_in_fp32(trt, network, config, options, fp32_layers)
                may_invent = self._is_for_a_run or not options.check
                self.has_int8_ranges = set_precisions(
                    trt, network, config, options, self._worker.gpu.compute_capability, may_invent
                )
        timings = TimingCache(trt, config, options, self._cache_key)
        plan = self._builder.build_serialized_network(network, config)
        if plan is None:
            changed = "" if source == self.model else ", as it was changed for this build"
            raise trt.log.failure(f"{trt.title} could not build {self.model}{changed}.", InputError)
        timings.save()
        return memoryview(plan)

    def _config(self) -> Any:
        config = self._builder.create_builder_config()
        configure(self._trt, self._builder, config, self._worker.settings, self.weakly_typed)
        return config

    def _network(self, source: Path, options: BuildSettings) -> tuple[Any, Any]:
        """The parsed network and its parser, which owns the weights until the build is over."""
        trt = self._trt
        network = self._builder.create_network(trt.network_flags(self.weakly_typed))
        parser = trt.api.OnnxParser(network, trt.logger)
        _parse(trt, parser, source, self.model, options)
        with trt.checked("take the types", InputError):
            set_formats(trt, network, options, self.weakly_typed)
            if not self.weakly_typed:
                check_precisions(trt, network, options)
        if not self.inputs:
            self.inputs = self._inputs_with_profiles(network)
        return network, parser

    def _inputs_with_profiles(self, network: Any) -> list[Tensor]:
        settings = self._worker.settings

        def warn(code: Code, message: str, flag: str | None = None) -> None:
            self._trt.log.warn(code, message, flag)
            if flag and not self._is_for_a_run:  # a later run could not tell
                self._lacked_flag = flag

        tensors = _describe_tensors(network, self.model, settings)
        if not self._is_for_a_run and flags_give_every_size(tensors, settings):
            if settings.inputs and not settings.build.changes_arithmetic:
                warn("no-effect", "--input did nothing: it sets no size, and nothing is checked.")
            settings = replace(settings, inputs=())
        profiles = choose_profiles(tensors, settings, warn, self._linked)
        inputs = []
        for tensor in tensors:
            if tensor.mode == "input":
                ranges = [profile[tensor.name] for profile in profiles]
                inputs.append(replace(tensor, profiles=ranges))
        return inputs


def _parse(trt: TensorRT, parser: Any, source: Path, model: Path, options: BuildSettings) -> None:
    """Parse `source`, which is the user's `model` or a rewritten copy of it."""
    if options.version_compatible or options.hardware_compatibility:
        parser.set_flag(trt.api.OnnxParserFlag.NATIVE_INSTANCENORM)  # the default only from 10.0
    if parser.parse_from_file(utf8_path(source)):
        return
    if parser.num_errors:
        trt.log.errors.clear()
        trt.log.errors.extend(str(parser.get_error(i)) for i in range(parser.num_errors))
    logged = "\n".join(trt.log.errors)
    remedy = next(remedy for sign, remedy in _UNREADABLE if re.search(sign, logged))
    message = f"{trt.title} cannot read the ONNX model {model}"
    if source != model:
        message += ", as it was changed for this build"
        remedy = f"If it builds unchanged, export it in the types that you want. If not: {remedy}"
    raise trt.log.failure(f"{message}.", InputError, remedy)


def _describe_tensors(network: Any, model: Path, settings: RunSettings) -> list[Tensor]:
    """The network's inputs and the model's outputs.

    A dimension has the model's name for it or, if it has none, the one in --shapes.
    """
    described = onnx_tensors(model)
    model_dims = {tensor.name: tensor.dims for tensor in described if tensor.mode == "input"}
    flag_shapes = by_name(settings.shapes, [tensor.name for tensor in inputs_of(network)])

    def dimension_names(tensor: Any) -> tuple[str, ...]:
        if tensor.is_shape_tensor:
            return ()
        names = []
        for in_model, in_flag in itertools.zip_longest(
            model_dims.get(tensor.name, ()), flag_shapes.get(tensor.name, ())
        ):
            if in_model:
                names.append(in_model)
            else:
                names.append(in_flag if isinstance(in_flag, str) else "")
        return tuple(names) if any(names) and len(names) == len(tensor.shape) else ()

    inputs = [
        Tensor(
            name=tensor.name,
            mode="input",
            dtype=dtype_name(tensor.dtype),
            shape=tuple(tensor.shape),
            is_shape_tensor=bool(tensor.is_shape_tensor),
            dims=dimension_names(tensor),
        )
        for tensor in inputs_of(network)
    ]
    outputs = [tensor for tensor in described if tensor.mode == "output"]
    return with_onnx_batch_axes(model, inputs + outputs, settings)


def _add_profiles(trt: TensorRT, builder: Any, config: Any, inputs: Sequence[Tensor]) -> None:
    dynamic = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tensor.shape]
    for ranges in zip(*(tensor.profiles for tensor in dynamic), strict=True):
        profile = builder.create_optimization_profile()
        with trt.checked("take the profile", InputError):
            for tensor, allowed in zip(dynamic, ranges, strict=True):
                setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
                setter(tensor.name, allowed.min, allowed.opt, allowed.max)
            config.add_optimization_profile(profile)


def _mark_debug(trt: TensorRT, network: Any, names: Sequence[str]) -> None:
    if not names:
        return
    tensors = {tensor.name: tensor for tensor in computed_in(network)}
    for name in names:
        if name in tensors:
            trt.require(network, "mark_debug", "--mark-debug")(tensors[name])
        elif name == "unfused":
            trt.require(network, "mark_unfused_tensors_as_debug_tensors", "--mark-debug unfused")()
        else:
            raise InputError(f"The model has no tensor named '{name}'.", suggest(name, tensors))


def _serialize_plugins(trt: TensorRT, parser: Any, config: Any, options: BuildSettings) -> None:
    """Put the user's plugins in the engine, and the parser's if the lean runtime may run it."""
    libraries = list(map(utf8_path, options.serialized_plugins))
    with trt.checked("put the plugins in the engine", InputError):
        if options.version_compatible and "exclude-lean-runtime" not in options.builder_flags:
            for library in parser.get_used_vc_plugin_libraries():
                trt.api.get_plugin_registry().load_library(library)
                libraries.append(library)
        if libraries:
            config.plugins_to_serialize = libraries
