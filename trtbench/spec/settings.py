"""What to measure and how. Settings are checked when they are made and never change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from trtbench import units
from trtbench.errors import InputError, expected
from trtbench.units import COUNT, parse_int, parse_seconds, parse_word

from . import backends, dimensions
from .accuracy_goal import Goal, check_goals, parse_goal
from .build_settings import BuildSettings
from .check_settings import Limits, Tolerance, check_setting
from .context_settings import ContextSettings
from .declaration import Flag, Settings, setting
from .roles import Role
from .shapes import NamedShapes, Shapes, parse_choices
from .traffic_settings import LoadSettings

Flavour = Literal["tensorrt", "rtx", "lean", "dispatch"]
LogLevel = Literal["error", "warning", "info", "verbose"]

MOST_BUCKETS = 32
MOST_TOKENS = 1 << 20
_YEAR_S = 365 * 86400


def _profiles(text: str) -> list[int] | list[str]:
    return ["all"] if parse_word(text) == "all" else units.parse_ints(text)


def _devices(text: str) -> tuple[int, ...] | str:
    return "all" if parse_word(text) == "all" else tuple(units.parse_ints(text))


def _patterns(text: str) -> list[str]:
    return [pattern.strip().strip("'\"") for pattern in text.split(",")]


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(key, value.strip()) for key, value in map(units.parse_pair, text.split(","))]


def _buckets(text: str) -> list[tuple[int, ...]]:
    """One case of a sweep."""
    return [() if parse_word(text) == "none" else tuple(units.parse_ints(text))]


def _fillers(text: str) -> list[tuple[str, float]]:
    fillers = []
    for name, value in _pairs(text):
        try:
            fillers.append((name, float(value)))
        except ValueError:
            raise InputError(f"'{value}' is not a number.", "Write input_ids=1.") from None
    return fillers


def _goal(text: str) -> str:
    parse_goal(text)
    return text


# These leave out `comparability`, so that each new setting has to choose its own.
_work = partial(setting, group="workload", needs=None, replay=True, rebuild=False)
_generating = partial(setting, group="generation", needs=None, replay=True, rebuild=True)
_timing = partial(setting, group="measuring", needs=None, replay=True, rebuild=False)
_loading = partial(setting, group="runtime", needs="engine", replay=False, rebuild=False)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """One way to run a model."""

    name: str | None = _loading(
        None, Flag("--name", "The run's name in results. Default: the file's.", "TEXT"),
        group="name", needs=None, comparability="ignored")

    shapes: NamedShapes = _work(
        {}, Flag("--shapes", "Input shapes: x:1x3x224x224,mask:1x128. Left out, the profile's opt. "
                 "Alternatives sweep: ids:1/8x128/512.", "SHAPES", parse_choices, repeats=True),
        rebuild=True, comparability="as-run")
    dims: Mapping[str, int | dimensions.Span] = _work(
        {}, Flag("--dim", "A named dimension's size, as past=128. A list sweeps, and 1..8..64 "
                 "makes an ONNX model's profile.", "NAME=SIZE", dimensions.parse_dims,
                 repeats=True, sweeps="dim", show=dimensions.format_size),
        rebuild=True, comparability="as-run")
    opt_profile: int | Literal["all"] | None = _work(
        None, Flag("--opt-profile", "Optimisation profile; 'all' sweeps. Default: the one that "
                   "fits best.", "N|all", _profiles, repeats=True, sweeps="profile"),
        needs="engine", within=(0, COUNT), comparability="as-run")
    batch: int | None = _work(
        None, Flag("--batch", "The size of the dynamic batch axis. A list sweeps.", "N,...",
                   units.parse_ints, repeats=True, sweeps="batch"),
        rebuild=True, within=(1, COUNT), comparability="as-run")
    buckets: tuple[int, ...] = _work(
        (), Flag("--buckets", "Pad each sample up to the next of these lengths, each of which has "
                 "its own queue. Repeat it to sweep.", "N,...", _buckets, repeats=True,
                 sweeps="buckets", show=lambda sizes: ",".join(map(str, sizes)) or "none"),
        rebuild=True, comparability="shown")
    pad: Mapping[str, float] = _work(
        {}, Flag("--pad", "What an input is padded with. Default: 0. May repeat.", "NAME=VALUE",
                 _fillers, repeats=True),
        comparability="shown")
    inputs: tuple[str, ...] = _work(
        (), Flag("--input", "NAME=file.npy, NAME=raw.bin, NAME=1.5, NAME=0..100, all.npz, a "
                 "folder, or loader.py. Default: seeded random values.", "NAME=VALUE", repeats=True),
        comparability="shown", rebuild=True)
    seed: int = _work(
        0, Flag("--seed", "Seed of the random inputs. Default: 0.", "N", parse_int),
        comparability="shown", within=(0, 2**63))
    cuda_graph: bool = _work(
        False, Flag("--cuda-graph", "Capture the inference in a CUDA graph."), needs="gpu",
        comparability="as-run")
    require_graph: bool = _work(
        False, Flag("--require-graph", "The same, but fail if it cannot be captured."), needs="gpu",
        comparability="as-run")
    transfers: bool = _work(
        True, Flag("--no-transfers", "Leave out the copies to and from the GPU."), needs="gpu",
        comparability="as-run")
    resident: tuple[str, ...] = _work(
        (), Flag("--resident", "Inputs and outputs that stay on the GPU, as 'past*,present*'.",
                 "PATTERN,...", _patterns, repeats=True),
        comparability="refused")
    prompt_tokens: int | None = _generating(
        None, Flag("--prompt-tokens", "Generate after a prompt this long. Default: 128. A list "
                   "sweeps.", "N,...", units.parse_ints, repeats=True, sweeps="prompt"),
        within=(1, MOST_TOKENS), comparability="as-run")
    new_tokens: int | None = _generating(
        None, Flag("--new-tokens", "Generate this many tokens. Default: 128. A list sweeps.",
                   "N,...", units.parse_ints, repeats=True, sweeps="new"),
        within=(1, MOST_TOKENS), comparability="as-run")
    feed: Mapping[str, str] = _generating(
        {}, Flag("--feed", "An output that becomes the next step's input. A usual cache needs "
                 "none. May repeat.", "OUT=IN,...", _pairs, repeats=True),
        comparability="shown")
    roles: Mapping[str, Role] = _generating(
        {}, Flag("--role", "What a decoder's input is for, if its name does not say: tokens, "
                 "embeddings, mask, positions, start, total, last, has-past, cache, state, "
                 "encoder-cache, encoder-mask or data. May repeat.", "NAME=ROLE,...", _pairs, repeats=True),
        comparability="shown")
    streams: int = _work(
        1, Flag("--streams", "Contexts running at once. A list sweeps.", "N,...", units.parse_ints,
                repeats=True, sweeps="streams"),
        needs="streams", within=(1, 256), comparability="as-run")
    flush_l2: bool = _work(
        False, Flag("--flush-l2", "Empty the L2 cache before each request."),
        group="advanced", needs="gpu", comparability="as-run")
    idle_s: float = _work(
        0.0, Flag("--idle", "Wait this long before each request.", "TIME", parse_seconds),
        group="advanced", within=(0, 3600), comparability="as-run")
    context: ContextSettings = field(default_factory=ContextSettings)  # each execution context's
    load: LoadSettings = field(default_factory=LoadSettings)  # traffic that comes at its own pace

    warmup_s: float | None = _timing(
        None, Flag("--warmup", "Default: until times settle.", "TIME", parse_seconds),
        within=(0, _YEAR_S), comparability="ignored")
    duration_s: float | None = _timing(
        None, Flag("--duration", "Measuring time, shared among the passes. Default: until the "
                   "median is known well.", "TIME", parse_seconds),
        within=(0, _YEAR_S), comparability="ignored")
    iterations: int | None = _timing(
        None, Flag("--iterations", "Samples in each pass.", "N", parse_int), within=(1, COUNT),
        comparability="ignored")
    rounds: int | None = _timing(
        None, Flag("--rounds", "Fresh processes; several give intervals. Default: 1, or 10 or "
                   "more to compare engines.", "N", parse_int),
        within=(1, 1000), comparability="ignored")
    layers: bool = _timing(
        False, Flag("--layers", "Time each layer, in a pass of its own."), replay=False,
        comparability="ignored")
    layer_method: Literal["cupti", "profiler"] | None = _timing(
        None, Flag("--layer-method", "cupti or profiler. Default: cupti if installed.", "NAME", parse_word),
        needs="engine", replay=False, comparability="as-run")

    limits: Limits = field(default_factory=Limits)  # the bounds that it must keep
    save_outputs: str | None = check_setting(
        None, Flag("--save-outputs", "Write the outputs to an .npz file.", "FILE", file="written"),
        group="outputs")
    expect: str | None = check_setting(
        None, Flag("--expect", "Exit 1 unless the outputs match this .npz file.", "FILE", file="read"),
        group="outputs")
    tolerance: Tolerance = field(default_factory=Tolerance)  # how closely outputs must match
    accuracy: tuple[str, ...] = check_setting(
        (), Flag("--accuracy", "Judge outputs by a metric, not value by value: cosine, top1, top5, "
                 "boxes or FILE.py:FUNCTION, as top1=0.99. May repeat.", "METRIC[@OUT]=BOUND", _goal, repeats=True),
        group="accuracy", rebuild=True)
    labels: str | None = check_setting(
        None, Flag("--labels", "The samples' right answers, as .npy, .npz, text or CSV. A metric "
                   "is then the new score over the reference's.", "FILE", file="read"),
        group="accuracy", rebuild=True)

    runtime: Flavour | None = _loading(
        None, Flag("--runtime", "tensorrt, rtx, lean or dispatch. Default: what the engine needs, "
                   "or for a build the first installed.", "NAME", parse_word),
        comparability="as-run", rebuild=True)
    device: int = _loading(
        0, Flag("--device", "GPU index. Default: 0.", "N", parse_int),
        needs="gpu", rebuild=True, within=(0, COUNT), comparability="ignored")
    devices: tuple[int, ...] | Literal["all"] | None = _loading(
        None, Flag("--devices", "Spread the cases, or a multi-device engine's ranks, over these "
                   "GPUs.", "N,...|all", _devices),
        group="devices", needs="gpu", comparability="ignored")
    ranks: int | None = _loading(
        None, Flag("--ranks", "Run a multi-device engine on this many GPUs.", "N", parse_int),
        group="devices", replay=True, within=(1, 64), comparability="as-run")
    share_gpu: bool = _loading(
        False, Flag("--share-gpu", "Do not take turns with other trtbench commands on the GPU."),
        needs=None, comparability="ignored")
    plugins: tuple[str, ...] = _loading(
        (), Flag("--plugin", "Load a plugin library. May repeat.", "LIB", repeats=True, file="read"),
        rebuild=True, comparability="ignored")
    timeout_s: float | None = _loading(
        None, Flag("--timeout", "Stop a worker that has worked this long.", "TIME", parse_seconds),
        needs=None, within=(0.001, _YEAR_S), comparability="ignored")
    log_level: LogLevel | None = _loading(
        None, Flag("--log-level", "Show TensorRT's log: error, warning, info or verbose.", "LEVEL", parse_word),
        needs=None, comparability="ignored")
    log_file: str | None = _loading(
        None, Flag("--log-file", "Write that log here, verbose by default.", "FILE", file="log"),
        comparability="ignored")
    pick: str | None = _loading(
        None, Flag("--pick", "Which plan, in a file that holds several.", "NAME|N"),
        group="engine file", needs="plan", rebuild=True, comparability="ignored")
    allow_host_code: bool = _loading(
        False, Flag("--allow-host-code", "Trust code that is inside the engine."),
        group="engine file", comparability="ignored")
    runtime_cache: str | None = _loading(
        None, Flag("--runtime-cache", "TensorRT-RTX's kernel cache. Default: in your cache folder.",
                   "FILE", file="cache"),
        group="runtime cache", comparability="ignored")
    use_runtime_cache: bool = _loading(
        True, Flag("--no-runtime-cache", "Compile its kernels afresh."), group="runtime cache",
        comparability="ignored")
    use_engine_cache: bool = _loading(
        True, Flag("--no-engine-cache", "Build an ONNX model afresh, and do not keep its engine."),
        group="runtime cache", needs=None, comparability="ignored")
    provider: str | None = _loading(
        None, Flag("--provider", "Run the ONNX model with ONNX Runtime: cpu, cuda, tensorrt or "
                   "tensorrt-rtx. For MODEL.py:FUNCTION: torch, torch-compile or cpu.", "NAME", parse_word),
        group="provider", needs="provider", replay=True, comparability="as-run",
        choices=backends.providers)
    provider_options: Mapping[str, str] = _loading(
        {}, Flag("--provider-option", "Pass an option to the provider. May repeat.", "KEY=VALUE",
                 units.parse_pair, repeats=True),
        group="provider", needs="provider", replay=True, comparability="shown")
    build: BuildSettings = field(default_factory=BuildSettings)  # for an ONNX model's engine

    def __post_init__(self) -> None:
        sizes = self.dims.values() if isinstance(self.dims, Mapping) else ()
        if any(isinstance(size, list) for size in sizes):
            raise InputError(
                "A list in dims could be a sweep or a range.",
                "To sweep, give run() a list of settings. A range is a tuple: (min, opt, max).")
        super().__post_init__()
        object.__setattr__(self, "buckets", tuple(sorted(set(self.buckets))))
        if not all(1 <= size <= COUNT for size in self.buckets) or self.buckets[MOST_BUCKETS:]:
            raise InputError(f"--buckets takes up to {MOST_BUCKETS} lengths, each at least 1.")
        self._check_clashes()
        if self.provider_options and not self.provider:
            raise InputError("--provider-option needs --provider.")
        self._check_devices()
        dimensions.check_dims(self.dims)
        check_goals(self.goals, bool(self.labels))

    def _check_clashes(self) -> None:
        consumed = self.context.input_consumed
        uncached = not self.use_runtime_cache
        serving = "--together" if self.load.together else "--rate"
        generates_on_demand = self.load.is_open and self.generates
        for clash, flags in (
            (self.wants_graph and self.context.rtx_graph, "--cuda-graph and --rtx-graph"),
            (self.wants_graph and consumed, "--cuda-graph and --input-consumed"),
            (consumed and not self.transfers, "--input-consumed and --no-transfers"),
            (self.runtime_cache and uncached, "--runtime-cache and --no-runtime-cache"),
            (self.batch and self.load.max_batch, "--batch and --max-batch"),
            (self.buckets and self.load.together, "--buckets and --together"),
            (self.buckets and generates_on_demand, "--buckets and generation under --rate"),
            (self.load.names_lengths and self.generates, "--arrivals-length and generation"),
            (self.device and self.devices, "--device and --devices"),
            (self.load.serves and self.flush_l2, f"--flush-l2 and {serving}"),
            (self.load.serves and self.idle_s, f"--idle and {serving}"),
            (self.load.serves and consumed, f"--input-consumed and {serving}"),
            (self.ranks and self.load.serves, f"--ranks and {serving}"),
            (self.ranks and self.streams > 1, "--ranks and --streams"),
            (self.ranks and self.wants_layers, "--ranks and --layers"),
            (self.ranks and self.context.rtx_graph, "--ranks and --rtx-graph"),
            (self.ranks and self.context.debug_tensors, "--ranks and --debug-tensors"),
            (self.ranks and self.provider, "--ranks and --provider"),
        ):
            if clash:
                raise InputError(f"{flags} cannot be used together.")

    def _check_devices(self) -> None:
        if isinstance(self.devices, tuple):
            has_repeats = len(set(self.devices)) < len(self.devices)
            if not self.devices or min(self.devices) < 0 or has_repeats:
                raise InputError("--devices takes 'all', or GPUs' indices from 0, each once.")
        count = len(self.held_devices)
        if self.ranks and count < self.ranks:
            raise InputError(
                f"--ranks {self.ranks} needs as many GPUs, but --devices lists {count}.")

    def sizes(self, bound: int = 1) -> dict[str, int]:
        """The named dimensions' sizes, with each range at its min (0), opt (1) or max (2)."""
        return dimensions.at_bound(self.dims, bound)

    def sized_shapes(self, bound: int = 1) -> Shapes:
        """`shapes`, with those sizes in place of the dimensions' names."""
        return dimensions.sized(self.shapes, self.sizes(bound))

    @property
    def goals(self) -> list[Goal]:
        """What `accuracy` asks for."""
        return list(dict.fromkeys(map(parse_goal, self.accuracy)))

    @property
    def checks_values(self) -> bool:
        """Whether outputs are held to the elementwise tolerance, which `accuracy` replaces."""
        return not self.accuracy or self.tolerance.is_given

    @property
    def backend(self) -> backends.Backend:
        return backends.BY_PROVIDER[self.provider]

    @property
    def held_devices(self) -> tuple[int, ...]:
        """The indices of the GPUs that one trial holds, by rank."""
        if self.ranks and isinstance(self.devices, tuple):
            return self.devices[: self.ranks]
        return tuple(range(self.device, self.device + (self.ranks or 1)))

    @property
    def generates(self) -> bool:
        return bool(self.prompt_tokens or self.new_tokens or self.roles)

    @property
    def largest_batch(self) -> int | None:
        """The batch size that the model is loaded with, if that is given by a number."""
        return self.load.max_batch or self.batch

    @property
    def wants_graph(self) -> bool:
        return self.cuda_graph or self.require_graph

    @property
    def wants_layers(self) -> bool:
        return self.layers or self.layer_method is not None
# fmt: on


def as_sweep(given: RunSettings | Sequence[RunSettings] | None) -> list[RunSettings]:
    """The settings that a caller of the API gave, as a list of one or more."""
    sweep = given if isinstance(given, Sequence) else [given or RunSettings()]
    return [expected(settings, RunSettings, "RunSettings") for settings in sweep] or [RunSettings()]
