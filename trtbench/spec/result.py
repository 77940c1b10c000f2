"""What was measured. These dataclasses are the result file, key for key.

Units are in the names. A figure that the source could not give is None, and absent from the file.
Released names stay: add fields with defaults, and never rename or remove one.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from trtbench.errors import TrtbenchError, WrongOutputs
from trtbench.spec import gate
from trtbench.spec import metrics as registry
from trtbench.spec.backends import is_on_cpu
from trtbench.spec.warnings import Code, Notice

SCHEMA = "trtbench.result/1"
LONGEST_MS = 1e12  # past this a figure is damage, and sums of such figures overflow
COUNTED_MEMORY = ("weights", "activations", "io", "cache", "context")  # the parts of the total

Interval = tuple[float, float]
Verdict = Literal["regressed", "improved", "same", "inconclusive"]
Aspect = Literal["precision", "shape", "fusion", "kernel", "name"]
Bound = Literal["compute", "memory", "latency"]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One metric's samples. `interval` bounds the median, and needs several processes.

    `p999` is the 99.9th percentile, which only the metrics of requests have.
    """

    count: int | None = None
    min: float | None = None
    median: float | None = None
    mean: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    p999: float | None = None
    max: float | None = None
    cv_percent: float | None = None
    interval: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """An ONNX model's `nodes` were converted `to` a type by a `tool`, but for the `fp32_nodes`.

    `fp32_reasons` counts those by why they were kept. `fp16_weights` is a share of the weights.
    The `rescaled_nodes` are products in FP16 whose results are scaled up in FP32.
    """

    to: str
    tool: str
    nodes: int
    fp32_nodes: list[str] = field(default_factory=list)
    fp32_reasons: dict[str, int] | None = None
    rescaled_nodes: list[str] | None = None
    fp16_weights: float | None = None


@dataclass(frozen=True, kw_only=True)
class AppliedRewrite:
    """A change that was made to an ONNX model before it was built, to this many `nodes`."""

    name: str
    nodes: int


@dataclass(frozen=True, kw_only=True)
class BuildCheck:
    """How an FP16 build was held to its original, and a `summary` of that in words.

    It was checked `on` the `cpu`, as a converted model, and on the `gpu`, as an engine. If on
    neither, it is unchecked. The samples are the user's, or else they were generated.
    """

    on: list[str] = field(default_factory=list)
    given_samples: int = 0
    generated_samples: int = 0
    summary: str


@dataclass(frozen=True, kw_only=True)
class Engine:
    """The file that was run."""

    path: str | None = None
    size_bytes: int | None = None
    sha256: str | None = None
    tensorrt_version: str | None = None
    wrapper: str | None = None
    profiles: int | None = None
    aux_streams: int | None = None
    conversion: Conversion | None = None
    rewrites: list[AppliedRewrite] = field(default_factory=list)
    check: BuildCheck | None = None


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The machine and the libraries. `runtime` is a flavour of TensorRT, or `onnxruntime`.

    A Jetson also has its `board` and nvpmodel's `power_mode`, since all Orins have one GPU name.
    `host` is the machine's name.
    """

    gpu: str | None = None
    gpu_uuid: str | None = None
    compute_capability: str | None = None
    gpu_memory_bytes: int | None = None
    driver: str | None = None
    cuda: str | None = None
    runtime: str | None = None
    runtime_version: str | None = None
    cpu: str | None = None
    platform: str | None = None
    python: str | None = None
    sm_count: int | None = None
    board: str | None = None
    power_mode: str | None = None
    l2_bytes: int | None = None
    host: str | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """How the run was really made, which can differ from what its settings asked for.

    `shared_with` names the models that ran at the same time, in the same process.
    `specialization` is TensorRT-RTX's, where trtbench may have chosen it.
    `company` is the most other cases that ran on its host at the same time, each on another GPU or
    other cores. `cores` are those that its processes were held to.
    """

    tool: str = "trtbench"
    graph: Literal["off", "captured", "fell-back", "runtime"] | None = None
    transfers: bool | None = None
    streams: int | None = None
    opt_profile: int | None = None
    provider: str | None = None
    flush_l2: bool | None = None
    idle_ms: float | None = None
    command: str | None = None
    shared_with: tuple[str, ...] | None = None
    specialization: str | None = None
    company: int | None = None
    cores: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class LoadPoint:
    """The latency of requests at one rate, as a search for capacity measured it on its way."""

    offered_per_s: float
    requests: int
    median_ms: float
    p99_ms: float | None = None
    overloaded: bool
    passed: bool


@dataclass(frozen=True, kw_only=True)
class Load:
    """The traffic that a run served. With no `offered_per_s`, a full batch was always waiting.

    `arrivals` is `poisson`, `constant`, `closed`, or `trace` and a digest of its stamps. Batches
    under `padded_to` ran at that size. `busy` is the share of the time with a batch in service.
    `late_p99_ms` bounds how late trtbench's own loop was to start a batch and to see it end, and
    `late_share` is that lateness as a share of the tail's latency, or of an overloaded stream's
    time. `ceiling_per_s` is the rate while full batches went back to back, if most of them did.
    The first dimension of the `unbatched_inputs` does not grow with the batch, as the others' does.

    `capacity` adds the highest rate that kept the limits, and the `curve` that it measured. Given a
    rate, it adds the `gpus_needed`, each of which is offered its share.
    """

    arrivals: str
    offered_per_s: float | None = None
    achieved_per_s: float
    requests: int
    overloaded: bool
    max_batch: int
    max_delay_ms: float
    mean_batch: float
    padded_to: int | None = None
    busy: float
    energy_per_request_j: float | None = None
    late_p99_ms: float
    late_share: float
    ceiling_per_s: float | None = None
    capacity_per_s: float | None = None
    gpus_needed: int | None = None
    curve: list[LoadPoint] | None = None
    unbatched_inputs: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Slice:
    """The figures of a part of a run: a stretch of the context, a shape, or a stage.

    `samples` counts those of a folder that have the shape.
    """

    name: str
    metrics: dict[str, Summary] = field(default_factory=dict)
    samples: int | None = None


@dataclass(frozen=True, kw_only=True)
class Generation:
    """A prefill that gives the first of `new_tokens`, and a step for each of the others.

    A model with no input for tokens has no `prompt_tokens`, nor has a folder of unlike prompts.
    `cache_bytes` is what the `cache_tensors` hold at the end. Each token is `chosen_by` the host,
    as the largest score, or by the model. `by_context` is named by the context's length.
    The cache starts with a context of `past_tokens`.
    """

    prompt_tokens: int | None = None
    new_tokens: int
    cache: Literal["growing", "in-place", "fixed"]
    cache_tensors: int
    cache_bytes: int
    chosen_by: Literal["host", "model"] | None = None
    opt_profiles: list[int] = field(default_factory=list)
    by_context: list[Slice] = field(default_factory=list)
    past_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A folder's `samples`, which have this many `shapes`. `digest` is of those shapes, in order.

    `shape_change_ms` is how much longer a request took than its repeat, after another shape.
    """

    samples: int
    shapes: int
    digest: str
    by_shape: list[Slice] = field(default_factory=list)
    shape_change_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class Stage(Slice):
    """One model of a pipeline, with all its `repeat`s. `gap_ms` is the time before it starts.

    Its `resident` tensors stay on the GPU, as those that are fed do. `by_process` has each
    process's figures, if there were several.
    """

    engine: Engine = field(default_factory=Engine)
    repeat: int = 1
    graph: str | None = None
    shapes: dict[str, list[int]] = field(default_factory=dict)
    output_shapes: dict[str, list[int]] = field(default_factory=dict)
    resident: list[str] = field(default_factory=list)
    memory_bytes: dict[str, int] = field(default_factory=dict)
    generation: Generation | None = None
    by_process: list[dict[str, Summary]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Rank:
    """One process of a multi-device engine, on the GPU whose index is `device`.

    `median_ms` has its own median of each metric, which includes its waits for the other ranks.
    """

    index: int
    device: int
    gpu: str | None = None
    gpu_uuid: str | None = None
    median_ms: dict[str, float] = field(default_factory=dict)
    memory_bytes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A captured CUDA graph."""

    nodes: int
    instantiate_ms: float
    launches: int = 0


@dataclass(frozen=True, kw_only=True)
class LayerTensor:
    """A tensor that a layer reads or writes. A dimension that is not known is -1.

    Its `name` is the engine's own, which joins the layer that writes it to those that read it.
    """

    shape: list[int]
    dtype: str | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One layer's typical time in one inference. `ms` is absent if it was only described.

    `type` is the runtime's word for it, and `kind` a plain one. `flops` counts convolutions and
    matrix products, with two for a multiply-add, and `bytes` is what it must read and write.
    `roof_ms` is how long those would take at the card's roofs. `node_paths` names its nodes by
    their modules, if the model has those only in its metadata.
    """

    name: str
    ms: float | None = None
    mean_ms: float | None = None
    type: str | None = None
    precision: str | None = None
    reformat: bool = False
    onnx_nodes: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    inputs: list[LayerTensor] = field(default_factory=list)
    constants: list[LayerTensor] = field(default_factory=list)
    outputs: list[LayerTensor] = field(default_factory=list)
    kind: str | None = None
    flops: int | None = None
    bytes: int | None = None
    bound: Bound | None = None
    roof_ms: float | None = None
    node_paths: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Roofs:
    """The most that this card was measured to do. `floor_ms` is a trivial kernel's time."""

    tflops_per_s: dict[str, float] = field(default_factory=dict)
    memory_gb_per_s: float
    l2_gb_per_s: float
    l2_bytes: int
    floor_ms: float


@dataclass(frozen=True, kw_only=True)
class Work:
    """What a run's layers come to. They are `counted` in this share of the layers' time.

    The rates are over the time of the whole. `roof_ms` is that time at the `roofs`, where a layer
    that has no bound keeps its own.
    """

    counted: float | None = None
    parameters: int | None = None
    bytes: int | None = None
    tflops_per_s: float | None = None
    gb_per_s: float | None = None
    roof_ms: float | None = None
    roofs: Roofs | None = None


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """The shares of the card that were in use while inferences ran back to back.

    They are of all that time, in which it did `inferences_per_s`, and so include any waits.
    """

    sms: float | None = None
    tensor_cores: float | None = None
    memory_bandwidth: float | None = None
    inferences_per_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Advice:
    """Something to try. `code` is stable, and `saves_ms` is the most that it could save."""

    code: str
    evidence: str
    remedy: str
    saves_ms: float | None = None
    layers: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Span:
    """One kernel, memset or copy in a typical inference. `layer` indexes the run's layers."""

    name: str
    start_ms: float
    ms: float
    stream: int = 0
    layer: int | None = None


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """How the layers were timed, and the time that belongs to none of them.

    `idle_ms` is the gaps between kernels as traced, which tracing itself widens.
    """

    method: Literal["cupti", "profiler", "onnxruntime"]
    iterations: int | None = None
    idle_ms: float | None = None
    unattributed_ms: float | None = None
    timeline: list[Span] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The GPU's sensors after a block. `progress` is the share of `metric` sampled by then."""

    metric: str = ""
    progress: float = 0.0
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_w: float | None = None
    temperature_c: int | None = None
    throttling: list[str] = field(default_factory=list)
    other_processes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Process:
    """One process's share of a run. `metrics` covers every sample; `samples` may be thinned.

    Where several processes timed the run's layers, each has `layer_ms`, in the layers' order.
    In a comparison with no graph, `launch_us` is the GPU's time for a trivial kernel in it.
    `wall_s` is its share of the time that building, loading and measuring took.
    """

    metrics: dict[str, Summary] = field(default_factory=dict)
    throughput_per_s: float | None = None
    total_memory_bytes: int | None = None
    engine_memory_bytes: int | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    layer_ms: list[float] | None = None
    launch_us: float | None = None
    samples_per_s: float | None = None
    tokens_per_s: float | None = None
    wall_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Limit:
    """An absolute bound and whether it held. None holds if it was not measured, or in overload."""

    metric: str
    statistic: str | None = None
    bound: float
    value: float | None = None
    passed: bool


@dataclass(frozen=True, kw_only=True)
class OutputCheck:
    """One output against its reference. `problem` says why it failed.

    Over several `samples`, the figures are those of the `worst_sample`. `top1_agreement` is the
    share of rows whose largest score is in the same place. One that was `not_checked` fails too.
    """

    name: str
    passed: bool
    max_abs_error: float | None = None
    cosine: float | None = None
    problem: str | None = None
    samples: int | None = None
    worst_sample: str | None = None
    top1_agreement: float | None = None
    not_checked: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """An output of this many `values`, in brief. Its `sums` move when the finite values do."""

    values: int
    nan: int = 0
    infinite: int = 0
    sums: list[float] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Saved:
    """How a run came to be in a baseline: from the `suite` at this path from the baseline's folder.

    Its model may have been found `by_pattern`. If it replaced another by passing the gate,
    `accepted` has the figures from before all such steps, so that they cannot add up unseen.
    """

    suite: str
    by_pattern: bool = False
    accepted: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model, run one way. A comparison that gives it another name keeps the `original_name`.

    A launch-bound one has `graph_throughput_per_s`, from a trial that followed its measurements.
    `opt_shapes` are those that its profile was tuned for, where they differ from its own.
    With `ranks`, each sample is the slowest rank's, and the memory is the largest rank's.
    `commit` and `branch` are of the git checkout in which the command ran. `settings` has the
    fields of RunSettings, and shapes and `fingerprints` are by the tensors' names.
    It is `rejected` if it failed its comparison, and `partial` if its job left out a case.
    """

    name: str
    created: str | None = None
    commit: str | None = None
    branch: str | None = None
    engine: Engine = field(default_factory=Engine)
    environment: Environment = field(default_factory=Environment)
    settings: dict[str, Any] = field(default_factory=dict)
    method: Method = field(default_factory=Method)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    output_shapes: dict[str, list[int]] = field(default_factory=dict)
    batch: int | None = None
    metrics: dict[str, Summary] = field(default_factory=dict)
    throughput_per_s: float | None = None
    throughput_interval: Interval | None = None
    samples_per_s: float | None = None
    energy_per_inference_j: float | None = None
    stream_latency_ms: list[Summary] = field(default_factory=list)
    cold_start_ms: dict[str, float] = field(default_factory=dict)
    graph: Graph | None = None
    memory_bytes: dict[str, int] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    layer_profile: LayerProfile | None = None
    limits: list[Limit] = field(default_factory=list)
    output_checks: list[OutputCheck] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    original_name: str | None = None
    load: Load | None = None
    tokens_per_s: float | None = None
    generation: Generation | None = None
    dataset: Dataset | None = None
    stages: list[Stage] = field(default_factory=list)
    flops: int | None = None
    work: Work | None = None
    gpu_use: GpuUse | None = None
    graph_throughput_per_s: float | None = None
    opt_shapes: dict[str, list[int]] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)
    ranks: list[Rank] = field(default_factory=list)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    rejected: bool | None = None
    partial: bool | None = None
    saved: Saved | None = None

    def median(self, metric: str) -> float | None:
        return self.metrics.get(metric, Summary()).median

    @property
    def main_metric(self) -> str | None:
        """The best measure of one inference's cost that this run has."""
        return next((metric for metric in registry.MAIN if self.median(metric)), None)

    @property
    def layers_metric(self) -> str | None:
        """What its layers add up to. Those of a generation are one step's."""
        return "inter_token_ms" if "inter_token_ms" in self.metrics else self.main_metric

    @property
    def mixes_shapes(self) -> bool:
        return bool(self.dataset and self.dataset.shapes > 1)

    @property
    def latency_metric(self) -> str | None:
        return next((metric for metric in registry.LATENCIES if metric in self.metrics), None)

    @property
    def wait_metric(self) -> str | None:
        """What a caller waits: under load if it had any, or else with one request at a time."""
        return next((metric for metric in registry.WAITS if metric in self.metrics), None)

    @property
    def overloaded(self) -> bool:
        return bool(self.load and self.load.overloaded)

    @property
    def is_of_capacity(self) -> bool:
        return bool(self.load and self.load.curve is not None)

    @property
    def on_cpu(self) -> bool:
        return is_on_cpu(self.method.provider)

    @property
    def total_memory_bytes(self) -> int | None:
        """What memory is judged by: the process's total on the GPU, or on the CPU its host peak."""
        return self.memory_bytes.get("host_peak" if self.on_cpu else "total")

    @property
    def engine_memory_bytes(self) -> int | None:
        """What the engine itself takes, without CUDA's overhead, where that can be counted."""
        memory, parts = self.memory_bytes, (*COUNTED_MEMORY, "temporary")
        is_whole = "weights" in memory and self.method.tool == "trtbench"  # a log lacks the rest
        return sum(memory.get(part, 0) for part in parts) if is_whole else None

    def warns_of(self, code: Code) -> bool:
        return any(each.code == code for each in self.warnings)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One metric of one case. `ratio` is new over base; `threshold` and `confidence` are fractions.

    A row that is not `gated` is there to be read, and `failed` is never set on it. One that
    `fails_past` a larger change becomes gated, with that threshold, once it is surely past it.
    """

    name: str
    metric: str
    statistic: str | None = None
    base: float
    new: float
    ratio: float
    interval: Interval
    verdict: Verdict
    threshold: float
    confidence: float
    evidence: Literal["rounds", "builds", "jobs", "assumed-noise"]
    count: int
    gated: bool
    failed: bool
    advice: str | None = None
    fails_past: float | None = None


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """What the sides of the case `name` show of its model. None of these fails it."""

    name: str
    kind: Literal["same-file", "names", "outputs"]
    message: str


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Something other than speed that differs between the sides of the case `name`."""

    name: str
    what: str
    base: str
    new: str


@dataclass(frozen=True, kw_only=True)
class LayerChange:
    """Layers that do the same work on both sides, and what has `changed` about them.

    `interval_ms` and `verdict` need several processes on each side. `share` is their part of all
    the layers' change, and is absent where a verdict shows that it would be noise.
    """

    name: str
    base_layers: list[str] = field(default_factory=list)
    new_layers: list[str] = field(default_factory=list)
    onnx_nodes: list[str] = field(default_factory=list)
    base_ms: float | None = None
    new_ms: float | None = None
    change_ms: float
    share: float | None = None
    status: Literal["matched", "fused-differently", "added", "removed"]
    base_precision: str | None = None
    new_precision: str | None = None
    interval_ms: Interval | None = None
    verdict: Verdict | None = None
    changed: list[Aspect] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class LayerFinding(LayerChange):
    """A part of a case's change, which sums `count` layer changes. A case's parts add up to it.

    It is a `layer` or a `module` that stands out, and has a `label`; the `rest` of the layers; or
    the `remainder`, which lies in no layer. `share` is of the case's change, unless that is noise.
    """

    kind: Literal["layer", "module", "rest", "remainder"]
    label: str | None = None
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class StageChange:
    """One stage of the case `name`, which no gate judges. `interval` bounds new over base.

    `share` is of the case's change, unless that may be noise. A stage that only one side has
    lacks the other's time.
    """

    name: str
    stage: str
    metric: str
    base_ms: float | None = None
    new_ms: float | None = None
    change_ms: float
    interval: Interval | None = None
    verdict: Verdict | None = None
    share: float | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A case that has no run: it could not be measured, or it vanished since the baseline.

    If it has `wrong_outputs`, its FP16 engine failed the build's check.
    """

    name: str
    message: str
    exit_code: int
    wrong_outputs: bool | None = None

    @classmethod
    def of(cls, name: str, error: TrtbenchError) -> "Failure":
        wrong = isinstance(error, WrongOutputs) or None
        return cls(name=name, message=str(error), exit_code=error.exit_code, wrong_outputs=wrong)

    @property
    def has_vanished(self) -> bool:
        return self.exit_code <= 1 and not self.wrong_outputs


@dataclass(frozen=True, kw_only=True)
class Unjudged:
    """A case that has a run but got no verdict. It is `failed` under --fail-on inconclusive."""

    name: str
    message: str
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Runs of one model that differ in a setting. `best` is the fastest within the limits.

    Under load it is the one with the highest rate and, of those, the lowest latency.
    A `strict` one, as in a suite, is no search: each run must keep the limits.
    """

    name: str
    runs: list[str]
    best: str | None = None
    strict: bool = False


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The run or failure `name` is a suite's `case` on one of the kinds of GPU that it named."""

    name: str
    case: str
    gpu_kind: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every command gives. In a comparison `runs` is the new side and `base_runs` the old.

    A comparison, difference or layer change has the `name` of its run in `runs`, and of its
    counterparts in `base_runs`.
    """

    schema: str = SCHEMA
    trtbench_version: str | None = None
    is_suite: bool = False
    conclusion: str | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    layer_changes: list[LayerChange] = field(default_factory=list)
    layer_findings: list[LayerFinding] = field(default_factory=list)
    stage_changes: list[StageChange] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    runs: list[Run]
    base_runs: list[Run] = field(default_factory=list)
    model_changes: list[ModelChange] = field(default_factory=list)

    @cached_property
    def best_names(self) -> frozenset[str]:
        """The best run of each sweep that has one."""
        return frozenset(sweep.best for sweep in self.sweeps if sweep.best is not None)

    @cached_property
    def excused_names(self) -> frozenset[str]:
        """The runs of those sweeps."""
        return frozenset(name for sweep in self.sweeps if sweep.best for name in sweep.runs)

    def breaks_limits(self, run: Run) -> bool:
        return gate.breaks_limits(self, run)

    def lacks_a_figure(self, run: Run) -> bool:
        return gate.lacks_a_figure(self, run)

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 if every case ran and passed."""
        return gate.exit_code(self)
