"""How an ONNX model becomes an engine."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from trtbench.errors import InputError
from trtbench.units import SIZES, format_bytes, parse_bytes, parse_ints, parse_pair, parse_word, parse_words

from .declaration import Flag, Settings, setting
from .rewrites import EXACT_REWRITES
from .shapes import Shapes, parse_shapes
from .tensor_types import io_format, parse_layer_types, types_of

Precision = Literal["fp32", "fp16", "bf16", "fp8", "int8", "int4", "best"]
BuilderFlag = Literal[
    "refit", "strip-plan", "exclude-lean-runtime", "direct-io", "distributive-independence",
    "disable-compilation-cache", "error-on-timing-cache-miss", "monitor-memory",
    "disable-timing-cache",
]  # fmt: skip

QUANTISED_TYPES: tuple[Precision, ...] = ("int8", "fp8", "int4")
_TACTICS = ("cublas", "cublas_lt", "cudnn", "edge_mask_convolutions", "jit_convolutions")

_build = partial(setting, group="building", needs="builder", replay=True, comparability="shown", rebuild=True)
_tuning = partial(_build, group="builder")  # the rarer options, which the help lists apart


def precision_alternatives(texts: Sequence[str]) -> list[list[str]]:
    """The precisions of each case, from all that `--precision` was given.

    A list allows all its types in one build. FP32 is always allowed, so a list that names it can
    only be meant as a sweep. `+` joins the types of one case.
    """
    cases = []
    for text in texts:
        for joined in text.split(","):
            cases.append([parse_word(word) for word in joined.split("+")])
    if ["fp32"] in cases:
        return cases
    return [list(itertools.chain(*cases))]


def _sizes(text: str) -> list[int]:
    return list(map(parse_bytes, text.split(",")))


def _dla_pool(text: str) -> tuple[str, int]:
    pool, size = parse_pair(text)
    return parse_word(pool), parse_bytes(size)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class BuildSettings(Settings):
    """The builder's options. The shape lists each have one entry for every profile, in order."""

    min_shapes: tuple[Shapes, ...] = _build(
        (), Flag("--min-shapes", "Smallest shapes. Repeat the shape flags for more profiles.",
                 "SHAPES", parse_shapes, repeats=True))
    opt_shapes: tuple[Shapes, ...] = _build(
        (), Flag("--opt-shapes", "Shapes to tune for.", "SHAPES", parse_shapes, repeats=True))
    max_shapes: tuple[Shapes, ...] = _build(
        (), Flag("--max-shapes", "Largest shapes.", "SHAPES", parse_shapes, repeats=True))
    precision: tuple[Precision, ...] = _build(
        (), Flag("--precision", "Allow fp16, bf16, fp8, int8, int4 or the best there is. The "
                 "model is converted or quantised to it. A list with fp32 sweeps.",
                 "TYPE,...", repeats=True, sweeps="precision", show="+".join))
    weights_only: bool = _build(
        False, Flag("--weights-only", "Quantise the weights alone, which needs no samples."))
    layer_precisions: Mapping[str, str] = _build(
        {}, Flag("--layer-precisions", "Nodes that keep a type, as '/head/*:fp32'.",
                 "NAME:TYPE,...", parse_layer_types, repeats=True))
    rewrites: tuple[str, ...] = _build(
        (), Flag("--rewrite", "Write some nodes with other operators that compute the same: "
                 f"{', '.join(EXACT_REWRITES)}.", "NAME,...", parse_words, repeats=True),
        choices=lambda: tuple(EXACT_REWRITES))
    check: bool = _build(
        True, Flag("--no-check", "Do not hold a build to the original model, and let classic "
                   "TensorRT invent INT8 ranges."),
        replay=False, comparability="ignored")
    strongly_typed: bool = _build(
        False, Flag("--strongly-typed", "Take each type from the model, as TensorRT 11 and TensorRT-RTX always do."))
    tf32: bool = _build(
        True, Flag("--no-tf32", "Keep FP32 arithmetic exact. TensorRT-RTX ignores it."))
    workspace_bytes: int | None = _build(
        None, Flag("--workspace", "Workspace limit, as 2GiB. A list sweeps.", "SIZE,...", _sizes,
                   sweeps="workspace", show=format_bytes),
        within=SIZES)
    shared_memory_bytes: int | None = _build(
        None, Flag("--shared-memory", "Shared memory limit for a kernel. A list sweeps.",
                   "SIZE,...", _sizes, sweeps="shared-memory", show=format_bytes),
        within=SIZES)
    opt_level: int | None = _build(
        None, Flag("--opt-level", "Builder effort, 0 to 5. A list sweeps.", "N,...", parse_ints, sweeps="opt-level"),
        within=(0, 5))
    max_aux_streams: int | None = _build(
        None, Flag("--max-aux-streams", "Streams for parallel branches. A list sweeps.", "N,...",
                   parse_ints, sweeps="aux-streams"),
        within=(0, 64))
    layer_details: bool = _build(
        True, Flag("--no-layer-details", "Do without the layers' types and ONNX nodes, which take a second build."))
    embed_layer_details: bool = _build(
        False, Flag("--embed-layer-details", "Put those in the engine, for --layers on another "
                    "machine. It then launches more slowly."))
    allow_weight_streaming: bool = _build(
        False, Flag("--allow-weight-streaming", "Needed for --weight-budget."))
    version_compatible: bool = _build(
        False, Flag("--version-compatible", "Needed for the lean and dispatch runtimes."))
    mark_debug: tuple[str, ...] = _build(
        (), Flag("--mark-debug", "A tensor for --debug-tensors, or 'unfused'. May repeat.", "NAME", repeats=True))
    timing_cache: str | None = _build(
        None, Flag("--timing-cache", "TensorRT's timing cache. Default: in your cache folder.", "FILE", file="cache"),
        replay=False, comparability="ignored")
    use_timing_cache: bool = _build(
        True, Flag("--no-timing-cache", "Time every kernel afresh."),
        replay=False, comparability="ignored")

    input_formats: tuple[str, ...] = _tuning(
        (), Flag("--input-formats", "As fp16:chw, for all inputs or for each in order.",
                 "TYPE:FORMAT,...", parse_words, repeats=True))
    output_formats: tuple[str, ...] = _tuning(
        (), Flag("--output-formats", "The same for the outputs.", "TYPE:FORMAT,...", parse_words, repeats=True))
    layer_output_types: Mapping[str, str] = _tuning(
        {}, Flag("--layer-output-types", "The types of some layers' outputs.", "NAME:TYPE,...",
                 parse_layer_types, repeats=True))
    precision_constraints: Literal["obey", "prefer"] | None = _tuning(
        None, Flag("--precision-constraints", "Whether layers' types are a must (obey, the "
                   "default) or a wish.", "obey|prefer", parse_word))
    calibration_cache: str | None = _tuning(
        None, Flag("--calibration-cache", "INT8 ranges from an earlier calibration.", "FILE", file="read"),
        replay=False)
    sparsity: Literal["enable", "force"] | None = _tuning(
        None, Flag("--sparsity", "Use sparse kernels where the weights allow, or zero half of the "
                   "weights so that they do. A list sweeps.", "enable|force", parse_words, sweeps="sparsity"))
    tactic_sources: tuple[str, ...] = _tuning(
        (), Flag("--tactic-sources", "Add or drop sources of kernels: +cublas,-cudnn.", "+NAME,...",
                 parse_words, repeats=True),
        choices=lambda: tuple(sign + name for sign in "+-" for name in _TACTICS))
    tiling_level: int | None = _tuning(
        None, Flag("--tiling-level", "Effort on tiling for the L2 cache, 0 to 3. A list sweeps.",
                   "N,...", parse_ints, sweeps="tiling-level"),
        within=(0, 3))
    hardware_compatibility: Literal["ampere+", "same-compute-capability"] | None = _tuning(
        None, Flag("--hardware-compatibility", "Other GPUs to run on: ampere+ or "
                   "same-compute-capability.", "LEVEL", parse_word))
    compute_capabilities: tuple[str, ...] = _tuning(
        (), Flag("--compute-capabilities", "TensorRT-RTX's targets: 86,120, or current.", "N,...",
                 parse_words, repeats=True))
    serialized_plugins: tuple[str, ...] = _tuning(
        (), Flag("--serialize-plugin", "Put this plugin library in the engine. May repeat.", "LIB",
                 repeats=True, file="read"),
        replay=False, comparability="ignored")
    dla_memory: Mapping[str, int] = _tuning(
        {}, Flag("--dla-memory", "A DLA's pool: sram, local or global, as sram=1MiB. May repeat.",
                 "POOL=SIZE", _dla_pool, repeats=True),
        choices=lambda: ("sram", "local", "global"))
    builder_flags: tuple[BuilderFlag, ...] = _tuning(
        (), Flag("--builder-flags", "More of TensorRT's flags, such as refit or direct-io.",
                 "NAME,...", parse_words, repeats=True))

    def __post_init__(self) -> None:
        super().__post_init__()
        profile_counts = {len(shape_list) for shape_list in self.shape_lists if shape_list}
        if len(profile_counts) > 1:
            raise InputError(
                "--min-shapes, --opt-shapes and --max-shapes are given unequal numbers of times.",
                "Give each of them once for every profile, or leave it out.",
            )
        if self.timing_cache and not self.use_timing_cache:
            raise InputError("--timing-cache and --no-timing-cache contradict each other.")
        # These are parsed only to refuse what is malformed.
        for text in (*self.input_formats, *self.output_formats):
            io_format(text)
        for text in self.layer_output_types.values():
            types_of(text)
        if any(len(types_of(text)) > 1 for text in self.layer_precisions.values()):
            raise InputError("--layer-precisions takes one type for each name.")
        if self.calibration_cache and not self.allows("int8"):
            raise InputError("--calibration-cache needs --precision int8.")
        if self.weights_only and not self.quantised_types:
            raise InputError("--weights-only needs --precision int8, fp8 or int4.")
        if self.weights_only and self.calibration_cache:
            raise InputError("--weights-only has no use for --calibration-cache.")

    @property
    def lower_precisions(self) -> list[Precision]:
        return [precision for precision in self.precision if precision != "fp32"]

    @property
    def quantised_types(self) -> list[Precision]:
        """Those that were asked for by name."""
        return [precision for precision in QUANTISED_TYPES if precision in self.precision]

    @property
    def half_type(self) -> Literal["fp16", "bf16"] | None:
        """The 16-bit type that was asked for. Given both, a model is converted to FP16."""
        if self.allows("fp16"):
            return "fp16"
        return "bf16" if "bf16" in self.precision else None

    @property
    def changes_arithmetic(self) -> bool:
        """Whether it asks for something that the build's check holds to the original."""
        return bool(self.lower_precisions or self.rewrites)

    def at_full_precision(self) -> "BuildSettings":
        """The same build without its lower precisions, to see what those gain."""
        return replace(self, precision=(), layer_precisions={}, layer_output_types={},
                       precision_constraints=None, calibration_cache=None, weights_only=False)

    def allows(self, precision: Precision) -> bool:
        is_among_best = "best" in self.precision and precision in ("fp16", "bf16", "int8")
        return is_among_best or precision in self.precision

    @property
    def shape_lists(self) -> tuple[tuple[Shapes, ...], ...]:
        return self.min_shapes, self.opt_shapes, self.max_shapes

    @property
    def profiles(self) -> int:
        """How many optimisation profiles the engine gets."""
        return max(1, *map(len, self.shape_lists))
# fmt: on
