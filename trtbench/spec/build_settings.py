"""How an ONNX model becomes an engine."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from trtbench.errors import InputError
from trtbench.spec.declaration import Flag, Settings, setting
from trtbench.spec.shapes import Shapes, parse_shapes
from trtbench.units import SIZES, parse_bytes, parse_int, parse_words

Precision = Literal["fp16", "bf16", "fp8", "int8", "int4"]

_build = partial(
    setting, group="building", needs="builder", replay=True, likeness="shown", rebuild=True
)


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
        (), Flag("--precision", "Allow fp16, bf16, fp8, int8 or int4 (TensorRT 10 and earlier).",
                 "TYPE,...", parse_words, repeats=True))
    strongly_typed: bool = _build(
        False, Flag("--strongly-typed", "Take each type from the model, as TensorRT 11 and "
                    "TensorRT-RTX always do."))
    tf32: bool = _build(
        True, Flag("--no-tf32", "Keep FP32 arithmetic exact. TensorRT-RTX ignores it."))
    workspace_bytes: int | None = _build(
        None, Flag("--workspace", "Workspace limit, as 2GiB.", "SIZE", parse_bytes), within=SIZES)
    shared_memory_bytes: int | None = _build(
        None, Flag("--shared-memory", "Shared memory limit for a kernel.", "SIZE", parse_bytes),
        within=SIZES)
    opt_level: int | None = _build(
        None, Flag("--opt-level", "Builder effort, 0 to 5.", "N", parse_int), within=(0, 5))
    max_aux_streams: int | None = _build(
        None, Flag("--max-aux-streams", "Streams for parallel branches.", "N", parse_int),
        within=(0, 64))
    layer_details: bool = _build(
        True, Flag("--no-layer-details", "Keep layer types and ONNX nodes out of the engine."))
    allow_weight_streaming: bool = _build(
        False, Flag("--allow-weight-streaming", "Needed for --weight-budget."))
    version_compatible: bool = _build(
        False, Flag("--version-compatible", "Needed for the lean and dispatch runtimes."))
    mark_debug: tuple[str, ...] = _build(
        (), Flag("--mark-debug", "A tensor for --debug-tensors, or 'unfused'. May repeat.", "NAME",
                 repeats=True))
    timing_cache: str | None = _build(
        None, Flag("--timing-cache", "TensorRT's timing cache. Default: in your cache folder.",
                   "FILE", file="cache"),
        replay=False, likeness="ignored")
    use_timing_cache: bool = _build(
        True, Flag("--no-timing-cache", "Time every kernel afresh."),
        replay=False, likeness="ignored")

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = {len(part) for part in (self.min_shapes, self.opt_shapes, self.max_shapes)}
        if len(counts - {0}) > 1:
            raise InputError(
                "--min-shapes, --opt-shapes and --max-shapes are given unequal numbers of times.",
                "Give each of them once for every profile, or leave it out.",
            )
        if self.timing_cache and not self.use_timing_cache:
            raise InputError("--timing-cache and --no-timing-cache contradict each other.")

    @property
    def profiles(self) -> int:
        return max(1, *map(len, (self.min_shapes, self.opt_shapes, self.max_shapes)))
# fmt: on
