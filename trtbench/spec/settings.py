"""What to measure and how. Settings are checked when they are made and never change."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from trtbench import codec
from trtbench.errors import InputError
from trtbench.units import parse_bytes, parse_fraction

PathLike = str | os.PathLike[str]
Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
Flavour = Literal["tensorrt", "rtx", "lean", "dispatch"]
Provider = Literal["cpu", "cuda", "tensorrt", "tensorrt-rtx"]
Precision = Literal["fp16", "bf16", "fp8", "int8", "int4"]
LogLevel = Literal["error", "warning", "info", "verbose"]
Gate = Literal["gpu", "latency", "p99", "throughput", "memory", "engine-memory"]

T = TypeVar("T")
S = TypeVar("S", bound="_Checked")

_INT32_MAX = 2**31 - 1
_YEAR_S = 365 * 86400


def _within(default: Any, least: float, most: float = _INT32_MAX) -> Any:
    return field(default=default, metadata={"range": (least, most)})


def _size() -> Any:
    return _within(None, 0, 2**62)


@dataclass(frozen=True, kw_only=True)
class _Checked:
    """Checks every field's type and range, and turns lists into tuples and paths into text."""

    def __post_init__(self) -> None:
        cls: type = type(self)
        for item in dataclasses.fields(self):
            hint = codec.hints(cls)[item.name]
            value = codec.coerce(hint, getattr(self, item.name), item.name)
            object.__setattr__(self, item.name, value)
            if "range" in item.metadata and isinstance(value, int | float):
                least, most = item.metadata["range"]
                if not least <= value <= most:
                    bound = f"at least {least:g}" if value < least else f"at most {most:,}"
                    raise InputError(f"{item.name} must be {bound}, not {value:,}.")


@dataclass(frozen=True, kw_only=True)
class BuildSettings(_Checked):
    """How an ONNX model becomes an engine. The Nth entry of each shape list is profile N."""

    min_shapes: tuple[Shapes, ...] = ()
    opt_shapes: tuple[Shapes, ...] = ()
    max_shapes: tuple[Shapes, ...] = ()
    workspace_bytes: int | None = _size()
    shared_memory_bytes: int | None = _size()
    precision: tuple[Precision, ...] = ()
    strongly_typed: bool = False
    tf32: bool = True
    opt_level: int | None = _within(None, 0, 5)
    max_aux_streams: int | None = _within(None, 0, 64)
    layer_details: bool = True
    allow_weight_streaming: bool = False
    version_compatible: bool = False
    mark_debug: tuple[str, ...] = ()
    timing_cache: str | None = None
    use_timing_cache: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            len({len(part) for part in (self.min_shapes, self.opt_shapes, self.max_shapes)} - {0})
            > 1
        ):
            raise InputError(
                "--min-shapes, --opt-shapes and --max-shapes are given unequal numbers of times.",
                "Give each of them once for every profile, or leave it out.",
            )
        if self.timing_cache and not self.use_timing_cache:
            raise InputError("--timing-cache and --no-timing-cache contradict each other.")


@dataclass(frozen=True, kw_only=True)
class ContextSettings(_Checked):
    """Options of TensorRT's execution context."""

    allocation: Literal["static", "profile", "shapes"] = "static"
    own_aux_streams: bool = False
    weight_budget: str | None = None
    persistent_l2_bytes: int | None = _size()
    input_consumed: bool = False
    debug_sync: bool = False
    debug_tensors: str | None = None
    nvtx: Literal["none", "names", "detailed"] | None = None
    dla_core: int | None = _within(None, 0)
    rtx_graph: bool = False
    specialization: Literal["eager", "lazy", "none"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.resident_weight_bytes(streamable=0, automatic=0)

    def resident_weight_bytes(self, streamable: int, automatic: int) -> int:
        """How much of the streamable weights `weight_budget` keeps on the GPU."""
        budget = self.weight_budget
        if budget is None:
            return streamable
        if budget == "auto":
            return automatic
        if not budget.endswith("%"):
            return min(parse_bytes(budget), streamable)
        if parse_fraction(budget) > 1:
            raise InputError(f"A weight budget cannot be {budget}.", "Use 0% to 100%.")
        return round(streamable * parse_fraction(budget))


@dataclass(frozen=True, kw_only=True)
class Limits(_Checked):
    """Absolute bounds that a run must keep."""

    gpu_ms: float | None = _within(None, 0)
    latency_ms: float | None = _within(None, 0)
    p99_ms: float | None = _within(None, 0)
    throughput_per_s: float | None = _within(None, 0)
    memory_bytes: int | None = _size()


class _Default(float):
    """A default that can be told from the same number given on purpose."""


_ATOL = _Default(1e-2)


@dataclass(frozen=True, kw_only=True)
class Tolerance(_Checked):
    """How far outputs may be from their reference: |error| <= atol + rtol * |reference|.

    Unless `atol` is given, `scaled` is true, and each output's own scale takes its place.
    """

    atol: float = _within(_ATOL, 0, 1e30)
    rtol: float = _within(1e-2, 0, 1e30)
    min_cosine: float | None = _within(None, -1, 1)
    scaled: bool | None = None

    def __post_init__(self) -> None:
        left_out = self.atol is _ATOL if self.scaled is None else self.scaled
        super().__post_init__()
        object.__setattr__(self, "scaled", left_out and self.atol == _ATOL)


@dataclass(frozen=True, kw_only=True)
class RunSettings(_Checked):
    """One way to run a model. files/flags.py has the flag behind each field."""

    name: str | None = None

    # The work
    shapes: Shapes = field(default_factory=dict)
    batch: int | None = _within(None, 1)
    opt_profile: int | Literal["all"] | None = _within(None, 0)
    inputs: tuple[str, ...] = ()
    seed: int = _within(0, 0, 2**63)
    cuda_graph: bool = False
    require_graph: bool = False
    transfers: bool = True
    streams: int = _within(1, 1, 256)
    flush_l2: bool = False
    idle_s: float = _within(0.0, 0, 3600)
    context: ContextSettings = field(default_factory=ContextSettings)

    # The measuring
    warmup_s: float | None = _within(None, 0, _YEAR_S)
    iterations: int | None = _within(None, 1)
    duration_s: float | None = _within(None, 0, _YEAR_S)
    rounds: int | None = _within(None, 1, 1000)
    layers: bool = False
    layer_method: Literal["cupti", "profiler"] | None = None
    timeout_s: float | None = _within(None, 0.001, _YEAR_S)

    # The checks
    limits: Limits = field(default_factory=Limits)
    expect: str | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    save_outputs: str | None = None

    # The loading
    runtime: Flavour | None = None
    provider: Provider | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    device: int = _within(0, 0)
    pick: str | None = None
    plugins: tuple[str, ...] = ()
    allow_host_code: bool = False
    runtime_cache: str | None = None
    use_runtime_cache: bool = True
    log_level: LogLevel | None = None
    log_file: str | None = None
    build: BuildSettings = field(default_factory=BuildSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        consumed, uncached = self.context.input_consumed, not self.use_runtime_cache
        for clash, flags in (
            (self.wants_graph and self.context.rtx_graph, "--cuda-graph and --rtx-graph"),
            (self.wants_graph and consumed, "--cuda-graph and --input-consumed"),
            (consumed and not self.transfers, "--input-consumed and --no-transfers"),
            (self.runtime_cache and uncached, "--runtime-cache and --no-runtime-cache"),
        ):
            if clash:
                raise InputError(f"{flags} cannot be used together.")
        if self.provider_options and not self.provider:
            raise InputError("--provider-option needs --provider.")

    @property
    def wants_graph(self) -> bool:
        return self.cuda_graph or self.require_graph

    @property
    def wants_layers(self) -> bool:
        return self.layers or self.layer_method is not None


@dataclass(frozen=True, kw_only=True)
class CompareSettings(_Checked):
    """How a difference becomes a verdict. `threshold` and `noise` are fractions: 0.02 is 2%."""

    threshold: float = _within(0.02, 0, 100)
    noise: float | None = _within(None, 0, 100)
    gate: tuple[Gate, ...] = ("gpu",)
    fail_on: Literal["regressed", "inconclusive", "never"] = "regressed"
    force: bool = False
    check_outputs: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gate:
            raise InputError("gate must name at least one metric.")


def changed(settings: _Checked) -> dict[str, Any]:
    """The fields that are not at their defaults, by dotted path: `context.allocation`."""
    found: dict[str, Any] = {}
    defaults = type(settings)()
    for name, value in vars(settings).items():
        if isinstance(value, _Checked):
            found |= {f"{name}.{path}": item for path, item in changed(value).items()}
        elif value != getattr(defaults, name):
            found[name] = value
    return found


def from_paths(cls: type[S], values: Mapping[str, Any]) -> S:
    """The settings that have these values. It undoes `changed`."""
    tree: dict[str, Any] = {}
    for path, value in values.items():
        group, _, name = path.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    return codec.decode(cls, tree)


def expected(value: T, kind: type | tuple[type, ...], noun: str) -> T:
    """An argument of the Python API, once it is known to be of the right type."""
    if not isinstance(value, kind):
        raise InputError(f"Expected a {noun}, not a {type(value).__name__}.")
    return value


def as_paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    each = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    paths = [Path(expected(path, (str, os.PathLike), "path")) for path in each]
    if not paths:
        raise InputError("No file was named.")
    return paths
