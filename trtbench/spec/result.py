"""What was measured. These dataclasses are the result file, key for key.

Units are in the names. A figure that the source could not give is None, and absent from the file.
Released names stay: add fields with defaults, and never rename or remove one.
The JSON Schema takes its descriptions from the docstrings and from the comments marked `#:`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from trtbench.errors import TrtbenchError, WrongOutputs

from . import gate
from . import metrics as registry
from .backends import is_on_cpu
from .diagnosis import Diagnosis
from .tuning import Candidate, Tuning
from .warnings import Code, Notice

SCHEMA = "trtbench.result/1"
LONGEST_MS = 1e12  # past this a figure is damage, and sums of such figures overflow
COUNTED_MEMORY = ("weights", "activations", "io", "cache", "context")  # the parts of the total

Interval = tuple[float, float]
Verdict = Literal["regressed", "improved", "same", "inconclusive"]
Aspect = Literal["precision", "shape", "fusion", "kernel", "name"]
Bound = Literal["compute", "memory", "latency"]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The statistics of one metric's samples."""

    count: int | None = None  # of samples
    min: float | None = None  # the least sample
    median: float | None = None  # the typical sample
    mean: float | None = None  # the arithmetic mean
    p90: float | None = None  # the 90th percentile
    p95: float | None = None  # the 95th
    p99: float | None = None  # the 99th
    p999: float | None = None  #: the 99.9th percentile, which only the metrics of requests have
    max: float | None = None  # the greatest sample
    cv_percent: float | None = None  # the standard deviation over the mean
    interval: Interval | None = None  #: bounds the median, and needs several processes


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """The conversion of an ONNX model's nodes to another type."""

    to: str  # the type
    tool: str  # what converted them
    nodes: int  #: how many were converted
    fp32_nodes: list[str] = field(default_factory=list)  #: those that were not converted
    fp32_reasons: dict[str, int] | None = None  #: counts those by why they were kept
    rescaled_nodes: list[str] | None = None  #: FP16 products whose results are scaled up in FP32
    fp16_weights: float | None = None  #: a share of the weights


@dataclass(frozen=True, kw_only=True)
class Quantisation:
    """The Q/DQ nodes that a build put round an ONNX model's products."""

    to: str  #: `int8`, `fp8` or `int4`
    weights_only: bool = False  # or else their activations are quantised too
    nodes: list[str] = field(default_factory=list)  #: the products that were quantised
    wide_nodes: dict[str, str] = field(default_factory=dict)  #: the others, each with the reason
    blocks: list[list[str]] = field(default_factory=list)  #: products that go together, or not
    errors: dict[str, float] = field(default_factory=dict)  #: estimated shares of their results
    share: float = 0.0  #: of the products' weights that were quantised


@dataclass(frozen=True, kw_only=True)
class AppliedRewrite:
    """A change that was made to an ONNX model before it was built."""

    name: str  # the rewrite's
    nodes: int  #: how many it changed


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """A task metric of the outputs, held to its bound. Each item of a batch is a sample."""

    metric: str  #: `cosine`, `top1`, `top5`, `boxes` or FILE.py:FUNCTION
    output: str | None = None  #: absent for a function that takes them all
    value: float | None = None  #: with labels, `new_score` over `reference_score`
    interval: Interval | None = None  #: bounds the value at 95%, and needs several samples
    bound: float  #: the least value that passes
    passed: bool  #: whether the value keeps the bound. It never does with a `problem`
    problem: str | None = None  #: why there is no value, such as NaN
    samples: int = 0  # how many were judged
    more_samples: int | None = None  #: about how many more would settle a close call
    worst_samples: list[str] = field(default_factory=list)  #: the worst first
    new_score: float | None = None  #: by the labels
    reference_score: float | None = None  #: by the labels
    outputs: list[str] = field(default_factory=list)  #: all that the metric read
    reading: str | None = None  #: how it took them, where that had to be worked out
    scores: dict[str, float] = field(default_factory=dict)  #: by sample, as `name` or `name[item]`
    reference_scores: dict[str, float] | None = None  #: the same for the reference, by the labels

    @property
    def label(self) -> str:
        """The metric and its output, as the flag names them."""
        return f"{self.metric}@{self.output}" if self.output else self.metric

    @property
    def is_close_call(self) -> bool:
        """Whether other samples like these could well give the other verdict."""
        return self.interval is not None and self.interval[0] < self.bound <= self.interval[1]


@dataclass(frozen=True, kw_only=True)
class BuildCheck:
    """The check of a build against its original."""

    #: `cpu`, as a converted model, and `gpu`, as an engine. If neither, it is unchecked
    on: list[str] = field(default_factory=list)
    given_samples: int = 0  #: how many were the user's
    generated_samples: int = 0  # how many were made up
    summary: str  #: the check, in words
    accuracy: list[Accuracy] | None = None  #: the metrics that it was held to


@dataclass(frozen=True, kw_only=True)
class Engine:
    """The file that was run."""

    path: str | None = None  # as the user named it
    size_bytes: int | None = None  # of the plan, without its wrapper
    sha256: str | None = None  # of the same bytes
    tensorrt_version: str | None = None  # the release that built it
    wrapper: str | None = None  # the format that holds the plan, such as `triton`
    profiles: int | None = None  # how many optimization profiles it has
    aux_streams: int | None = None  # how many auxiliary streams it uses
    conversion: Conversion | None = None  # if it was converted for this run
    quantisation: Quantisation | None = None  # if it was quantised for this run
    rewrites: list[AppliedRewrite] = field(default_factory=list)  # made before the build
    check: BuildCheck | None = None  # of a converted model's outputs


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The machine and the libraries."""

    gpu: str | None = None  # the product's name
    gpu_uuid: str | None = None  # the card's own id
    compute_capability: str | None = None  # such as `9.0`
    gpu_memory_bytes: int | None = None  # the card's total
    driver: str | None = None  # NVIDIA's version number
    cuda: str | None = None  # the version that the driver supports
    runtime: str | None = None  #: a flavour of TensorRT, or `onnxruntime`
    runtime_version: str | None = None  # its release
    cpu: str | None = None  # the product's name
    platform: str | None = None  # such as `Linux x86_64`
    python: str | None = None  # its version
    sm_count: int | None = None  # the GPU's multiprocessors
    board: str | None = None  #: a Jetson's, since all Orins have one GPU name
    power_mode: str | None = None  #: a Jetson's, from nvpmodel
    l2_bytes: int | None = None  # the size of the GPU's L2 cache
    host: str | None = None  #: the machine's name


@dataclass(frozen=True, kw_only=True)
class Method:
    """The way that a run was really made, which can differ from what its settings asked for."""

    tool: str = "trtbench"  # or `trtexec`, for a run from its log
    graph: Literal["off", "captured", "fell-back", "runtime"] | None = None  # its CUDA graph
    transfers: bool | None = None  # whether inputs and outputs were copied
    streams: int | None = None  # how many ran at once
    opt_profile: int | None = None  # the optimization profile's index
    provider: str | None = None  # as --provider names it
    flush_l2: bool | None = None  # whether the L2 cache was emptied between inferences
    idle_ms: float | None = None  # the pause between inferences
    command: str | None = None  # trtexec's command line
    #: the models that ran at the same time, in the same process
    shared_with: tuple[str, ...] | None = None
    specialization: str | None = None  #: TensorRT-RTX's, where trtbench may have chosen it
    #: the most other cases that ran on its host at once, each on another GPU or other cores
    company: int | None = None
    cores: tuple[int, ...] | None = None  #: those that its processes were held to

    @property
    def has_graph(self) -> bool:
        return self.graph in ("captured", "runtime")


@dataclass(frozen=True, kw_only=True)
class Slice:
    """The figures of a part of a run: a stretch of the context, a shape, a stage or a bucket."""

    name: str  # which part
    metrics: dict[str, Summary] = field(default_factory=dict)  # by key
    samples: int | None = None  #: how many of a folder's have the shape


@dataclass(frozen=True, kw_only=True)
class LoadPoint:
    """The latency of requests at one rate, as a search for capacity measured it on its way."""

    offered_per_s: float  # the rate
    requests: int  # how many were served
    median_ms: float  # of their latency
    p99_ms: float | None = None  # of the same
    overloaded: bool  # whether the queue kept growing
    passed: bool  # whether the limits held


@dataclass(frozen=True, kw_only=True)
class Route:
    """A queue in which samples wait to be put together, and what serves it."""

    bucket: int | None = None  #: absent if it takes every request
    opt_profile: int  # the optimization profile's index
    shapes: dict[str, list[int]]  #: of a full batch at its longest, by the inputs' names
    #: by input, the axes along which a request is padded
    padded_axes: dict[str, list[int]] = field(default_factory=dict)
    fillers: dict[str, float] = field(default_factory=dict)  #: what with, where that is not 0
    #: the inputs and outputs whose first dimension is not the batch
    unbatched: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PaddedToLongest:
    """What the same requests give if each is padded to the longest. It was not confirmed."""

    length: int  # of the longest
    ceiling_per_s: float  #: the rate of full batches, back to back
    #: the highest rate that kept the limits; absent if none did, or it was too slow to search
    capacity_per_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Load:
    """The traffic that a run served."""

    arrivals: str  #: `poisson`, `constant`, `closed`, or `trace` and a digest of its stamps
    offered_per_s: float | None = None  #: absent if a full batch was always waiting
    achieved_per_s: float  # the rate of answers
    requests: int  # how many were served
    overloaded: bool  # whether the queue kept growing
    max_batch: int  # the most requests in a batch
    max_delay_ms: float  # the longest wait for a batch to fill
    mean_batch: float  # its mean number of requests
    padded_to: int | None = None  #: smaller batches ran at this size
    busy: float  #: the share of the time with a batch in service
    energy_per_request_j: float | None = None  # by the card's counter
    #: bounds how late trtbench's own loop was to start a batch and to see it end
    late_p99_ms: float
    #: that lateness as a share of the tail's latency, or of an overloaded stream's time
    late_share: float
    #: the rate while full batches went back to back, if most did
    ceiling_per_s: float | None = None
    capacity_per_s: float | None = None  #: from `capacity`: the highest rate that kept the limits
    gpus_needed: int | None = None  #: for a rate given to `capacity`. Each is offered its share
    curve: list[LoadPoint] | None = None  #: what `capacity` measured
    unbatched_inputs: list[str] | None = None  #: their first dimension does not grow with the batch
    buckets: list[int] | None = None  #: the lengths to which requests were padded
    #: the requests of each bucket that had any, whose number is its `samples`
    by_bucket: list[Slice] | None = None
    padding_share: float | None = None  #: of the batches' work, counted by their lengths
    padded_to_longest: PaddedToLongest | None = None  #: what `capacity` holds its buckets against
    build_command: str | None = None  #: makes the engine whose profiles `capacity` chose
    cost_per_million: float | None = None  #: requests, or new tokens of a generation
    cost_per_hour: float | None = None  #: of one GPU, or of `gpus_needed`
    currency: str | None = None  #: as --price has it
    routes: list[Route] | None = None  #: one for each bucket that the model takes, or one for all


@dataclass(frozen=True, kw_only=True)
class Generation:
    """A prefill that gives the first new token, and a step for each of the others."""

    #: absent with no input for tokens, or a folder of unlike prompts
    prompt_tokens: int | None = None
    new_tokens: int  # for each sequence
    cache: Literal["growing", "in-place", "fixed"]  # how the model keeps its past
    cache_tensors: int  # how many hold it
    cache_bytes: int  #: what the `cache_tensors` hold at the end
    #: who picks each token. The host takes the largest score
    chosen_by: Literal["host", "model"] | None = None
    opt_profiles: list[int] = field(default_factory=list)  # the optimization profiles that ran
    by_context: list[Slice] = field(default_factory=list)  #: named by the context's length
    past_tokens: int = 0  #: the context that the cache starts with


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A folder of samples."""

    samples: int  # how many it has
    shapes: int  #: how many different ones they have
    digest: str  #: of those shapes, in order
    by_shape: list[Slice] = field(default_factory=list)  # the figures at each
    #: how much longer a request took than its repeat, after another shape
    shape_change_ms: float | None = None
    #: how many its samples made, if they were put together. `by_shape` then counts those
    batches: int | None = None
    mean_batch: float | None = None  # their mean number of samples
    padding_share: float | None = None  #: of their work, counted by their lengths


@dataclass(frozen=True, kw_only=True)
class Stage(Slice):
    """One model of a pipeline, with all its repeats. Its `gap_ms` is the time before it starts."""

    engine: Engine = field(default_factory=Engine)  # its file
    repeat: int = 1  # how many times it runs in one request
    graph: str | None = None  # as in Method
    shapes: dict[str, list[int]] = field(default_factory=dict)  # of its inputs
    output_shapes: dict[str, list[int]] = field(default_factory=dict)  # by name
    resident: list[str] = field(default_factory=list)  #: stay on the GPU, as fed tensors do
    memory_bytes: dict[str, int] = field(default_factory=dict)  # by part
    generation: Generation | None = None  # if it generates tokens
    #: each process's figures, if there were several
    by_process: list[dict[str, Summary]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Rank:
    """One process of a multi-device engine."""

    index: int  # among the ranks
    device: int  #: its GPU's index
    gpu: str | None = None  # as in Environment
    gpu_uuid: str | None = None  # likewise
    #: its own median of each metric, with its waits for the other ranks
    median_ms: dict[str, float] = field(default_factory=dict)
    memory_bytes: dict[str, int] = field(default_factory=dict)  # by part


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A captured CUDA graph."""

    nodes: int  # how many it holds
    instantiate_ms: float  # the time to make it ready to launch
    launches: int = 0  # how many times it ran


@dataclass(frozen=True, kw_only=True)
class LayerTensor:
    """A tensor that a layer reads or writes."""

    shape: list[int]  #: a dimension that is not known is -1
    dtype: str | None = None  # such as `fp16`
    name: str | None = None  #: the engine's own, which joins its writer to its readers


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One layer of a model, with its typical time in one inference."""

    name: str  # the runtime's
    ms: float | None = None  #: absent if it was only described
    mean_ms: float | None = None  # the mean, where `ms` is the median
    type: str | None = None  #: the runtime's word for it
    precision: str | None = None  # the type of its data
    reformat: bool = False  # whether it only moves or converts data
    onnx_nodes: list[str] = field(default_factory=list)  # those that it was made from
    kernels: list[str] = field(default_factory=list)  # those that it runs
    inputs: list[LayerTensor] = field(default_factory=list)  # what it reads
    constants: list[LayerTensor] = field(default_factory=list)  # its weights
    outputs: list[LayerTensor] = field(default_factory=list)  # what it writes
    kind: str | None = None  #: a plain word for its type
    flops: int | None = None  #: of convolutions and matrix products, two for a multiply-add
    bytes: int | None = None  #: what it must read and write
    bound: Bound | None = None  # what limits its speed
    roof_ms: float | None = None  #: how long its FLOPs and bytes would take at the card's roofs
    #: its nodes by their modules, if only the metadata has those
    node_paths: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Roofs:
    """The most that this card was measured to do."""

    tflops_per_s: dict[str, float] = field(default_factory=dict)  # by precision
    memory_gb_per_s: float  # the bandwidth of its memory
    l2_gb_per_s: float  # and of its L2 cache
    l2_bytes: int  # that cache's size
    floor_ms: float  #: a trivial kernel's time


@dataclass(frozen=True, kw_only=True)
class Work:
    """The total work of a run's layers. The rates are over the time of the whole."""

    counted: float | None = None  #: the share of the layers' time whose work is counted
    parameters: int | None = None  # how many the model has
    bytes: int | None = None  # read and written
    tflops_per_s: float | None = None  # the rate of arithmetic
    gb_per_s: float | None = None  # the rate of `bytes`
    #: the whole's time at the roofs. A layer with no bound keeps its own
    roof_ms: float | None = None
    roofs: Roofs | None = None  # the card's


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """The shares of the card that were in use while inferences ran back to back, waits included."""

    sms: float | None = None  # of its multiprocessors
    tensor_cores: float | None = None  # of their time
    memory_bandwidth: float | None = None  # of its peak
    inferences_per_s: float | None = None  #: the rate over that time


@dataclass(frozen=True, kw_only=True)
class Advice:
    """Something to try."""

    code: str  #: stable across releases
    evidence: str  # what was seen
    remedy: str  # what to do
    saves_ms: float | None = None  #: the most that it could save
    layers: list[str] = field(default_factory=list)  # those that it is about


@dataclass(frozen=True, kw_only=True)
class Span:
    """One kernel, memset or copy in a typical inference."""

    name: str  # the kernel's, or the operation's
    start_ms: float  # from the start of the inference
    ms: float  # how long it took
    stream: int = 0  # the one that it ran on
    layer: int | None = None  #: an index into the run's layers


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """The way that the layers were timed, and the time that belongs to none of them."""

    method: Literal["cupti", "profiler", "onnxruntime"]  # the instrument
    iterations: int | None = None  # how many inferences it saw
    idle_ms: float | None = None  #: the gaps between kernels as traced, which tracing itself widens
    unattributed_ms: float | None = None  # work that no layer claims
    timeline: list[Span] = field(default_factory=list)  # of one inference


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A reading of the GPU's sensors after a block of samples."""

    metric: str = ""  # the one that was being sampled
    progress: float = 0.0  #: the share of `metric` sampled by then
    sm_clock_mhz: int | None = None  # the multiprocessors' clock
    memory_clock_mhz: int | None = None  # the memory's
    power_w: float | None = None  # what the card drew
    temperature_c: int | None = None  # the GPU's
    throttling: list[str] = field(default_factory=list)  # why its clocks were held down
    other_processes: int | None = None  # how many others were using it


@dataclass(frozen=True, kw_only=True)
class Process:
    """One process's share of a run."""

    metrics: dict[str, Summary] = field(default_factory=dict)  #: of every sample
    throughput_per_s: float | None = None  # inferences
    total_memory_bytes: int | None = None  # as in Run
    engine_memory_bytes: int | None = None  # likewise
    samples: dict[str, list[float]] = field(default_factory=dict)  #: may be thinned
    readings: list[Reading] = field(default_factory=list)  # in order of time
    layer_ms: list[float] | None = None  #: in the layers' order, where several processes timed them
    #: the GPU's time for a trivial kernel, in a comparison with no graph
    launch_us: float | None = None
    samples_per_s: float | None = None  # the throughput times the batch
    tokens_per_s: float | None = None  # of a generation
    wall_s: float | None = None  #: its share of the time to build, load and measure


@dataclass(frozen=True, kw_only=True)
class Limit:
    """An absolute bound on a figure."""

    metric: str  # its key
    statistic: str | None = None  # such as `p99`
    bound: float  # in the metric's unit
    value: float | None = None  # what was measured
    passed: bool  #: whether it held. It never does unmeasured, or in overload


@dataclass(frozen=True, kw_only=True)
class OutputCheck:
    """The check of one output against its reference."""

    name: str  # the output's
    passed: bool  # whether it is close enough
    max_abs_error: float | None = None  # the largest difference
    cosine: float | None = None  # the cosine similarity
    problem: str | None = None  #: why it failed
    samples: int | None = None  # how many were checked
    worst_sample: str | None = None  #: of several, the one that the figures are of
    #: the share of rows whose largest score is in the same place
    top1_agreement: float | None = None
    not_checked: bool | None = None  #: such an output fails too
    only_tolerance: bool | None = None  #: it fails only by the elementwise tolerance


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """An output in brief."""

    values: int  #: how many it has
    nan: int = 0  # how many are NaN
    infinite: int = 0  # how many are infinite
    sums: list[float] = field(default_factory=list)  #: they move when the finite values do
    spread: float = 0.0  #: the length of those values once their mean is taken away


@dataclass(frozen=True, kw_only=True)
class Saved:
    """The record of how a run came to be in a baseline."""

    suite: str  #: its path from the baseline's folder
    by_pattern: bool = False  #: whether a pattern found its model
    #: if it replaced another by passing the gate, the figures from before all such steps, so that
    #: they cannot add up unseen
    accepted: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model, run one way."""

    name: str  # the case's
    created: str | None = None  # when, in ISO 8601
    commit: str | None = None  #: of the git checkout in which the command ran
    branch: str | None = None  # of the same checkout
    engine: Engine = field(default_factory=Engine)  # what ran
    environment: Environment = field(default_factory=Environment)  # where
    settings: dict[str, Any] = field(default_factory=dict)  #: the fields of RunSettings
    method: Method = field(default_factory=Method)  # how it really ran
    shapes: dict[str, list[int]] = field(default_factory=dict)  #: by the inputs' names
    output_shapes: dict[str, list[int]] = field(default_factory=dict)  # by name
    batch: int | None = None  # the requests that one inference serves
    metrics: dict[str, Summary] = field(default_factory=dict)  # by key
    throughput_per_s: float | None = None  # inferences, back to back
    throughput_interval: Interval | None = None  # needs several processes
    samples_per_s: float | None = None  # the throughput times the batch
    energy_per_inference_j: float | None = None  # by the card's counter
    stream_latency_ms: list[Summary] = field(default_factory=list)  # one for each stream
    cold_start_ms: dict[str, float] = field(default_factory=dict)  # by step
    graph: Graph | None = None  # if one was captured
    memory_bytes: dict[str, int] = field(default_factory=dict)  # by part
    layers: list[Layer] = field(default_factory=list)  # if they were asked for
    layer_profile: LayerProfile | None = None  # how those were timed
    limits: list[Limit] = field(default_factory=list)  # each with its outcome
    output_checks: list[OutputCheck] = field(default_factory=list)  # by output
    warnings: list[Notice] = field(default_factory=list)  # about this run
    processes: list[Process] = field(default_factory=list)  # each one's own figures
    original_name: str | None = None  #: kept if a comparison gives it another
    load: Load | None = None  # if it served traffic
    tokens_per_s: float | None = None  # of a generation
    generation: Generation | None = None  # if it generated tokens
    dataset: Dataset | None = None  # if its inputs were a folder
    stages: list[Stage] = field(default_factory=list)  # of a pipeline
    flops: int | None = None  # of one inference
    work: Work | None = None  # the layers' totals
    gpu_use: GpuUse | None = None  # by the card's own counters
    #: if it is launch-bound, from a trial that followed its measurements
    graph_throughput_per_s: float | None = None
    #: those that its profile was tuned for, where they differ from its own
    opt_shapes: dict[str, list[int]] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)  # from its layers
    #: with these, each sample is the slowest rank's, and the memory the largest rank's
    ranks: list[Rank] = field(default_factory=list)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)  #: by the outputs' names
    rejected: bool | None = None  #: it failed its comparison
    partial: bool | None = None  #: its job left out a case
    saved: Saved | None = None  # if it is in a baseline
    accuracy: list[Accuracy] = field(default_factory=list)  # by metric and output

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
    def mean_batch(self) -> float | None:
        """The samples in one inference. The last batch of a folder need not be full."""
        return (self.dataset and self.dataset.mean_batch) or self.batch

    @property
    def mixes_shapes(self) -> bool:
        return bool(self.dataset and (self.dataset.shapes > 1 or self.dataset.by_shape[1:]))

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
        memory = self.memory_bytes
        if "weights" not in memory or self.method.tool != "trtbench":  # a log lacks the rest
            return None
        return sum(memory.get(part, 0) for part in (*COUNTED_MEMORY, "temporary"))

    @property
    def has_output_verdict(self) -> bool:
        """Whether its outputs were held to a reference, by value or by a metric."""
        return bool(self.output_checks or self.accuracy)

    @property
    def outputs_pass(self) -> bool:
        checks_pass = all(check.passed for check in self.output_checks)
        return checks_pass and all(result.passed for result in self.accuracy)

    def warns_of(self, code: Code) -> bool:
        return any(warning.code == code for warning in self.warnings)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The change in one metric of one case."""

    name: str  # the case's
    metric: str  # its key
    statistic: str | None = None  # such as `median`
    base: float  # the old side's figure
    new: float  # the new side's
    ratio: float  #: new over base
    interval: Interval  # bounds the ratio
    verdict: Verdict  # from the interval and the threshold
    threshold: float  #: a fraction
    confidence: float  #: a fraction
    evidence: Literal["rounds", "builds", "jobs", "assumed-noise"]  # what the interval rests on
    count: int  # of those rounds, builds or jobs
    gated: bool  #: if not, it is there to be read, and never `failed`
    failed: bool  # whether it fails the gate
    advice: str | None = None  # what would settle an inconclusive verdict
    #: once surely past this larger change, it is gated with that threshold
    fails_past: float | None = None


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """Something that the sides of a case show of its model. None of these fails it."""

    name: str  #: the case's
    kind: Literal["same-file", "names", "outputs"]  # what was found
    message: str  # the same in words


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Something other than speed that differs between the sides of a case."""

    name: str  #: the case's
    what: str  # such as `batch`
    base: str  # its value on the old side
    new: str  # and on the new


@dataclass(frozen=True, kw_only=True)
class LayerChange:
    """The change in a group of layers that do the same work on both sides."""

    name: str  # the case's
    base_layers: list[str] = field(default_factory=list)  # the old side's, by name
    new_layers: list[str] = field(default_factory=list)  # the new side's
    onnx_nodes: list[str] = field(default_factory=list)  # of both sides
    base_ms: float | None = None  # their time on the old side
    new_ms: float | None = None  # and on the new
    change_ms: float  # new less base
    #: of all the layers' change. Absent where a verdict shows it would be noise
    share: float | None = None
    status: Literal["matched", "fused-differently", "added", "removed"]  # how they pair off
    base_precision: str | None = None  # the type of their data on the old side
    new_precision: str | None = None  # and on the new
    interval_ms: Interval | None = None  #: needs several processes on each side, as `verdict` does
    verdict: Verdict | None = None  # from that interval
    changed: list[Aspect] = field(default_factory=list)  # what differs about them


@dataclass(frozen=True, kw_only=True)
class LayerFinding(LayerChange):
    """A part of a case's change. A case's parts add up to it.

    Its `share` is of that change, and is absent if that is noise.
    """

    #: a `layer` or a `module` that stands out, the `rest` of the layers, or the `remainder`, which
    #: lies in no layer
    kind: Literal["layer", "module", "rest", "remainder"]
    label: str | None = None  #: of a layer or a module
    count: int = 1  #: the layer changes that it sums


@dataclass(frozen=True, kw_only=True)
class StageChange:
    """The change in one stage of a case, which no gate judges."""

    name: str  #: the case's
    stage: str  # its name
    metric: str  # its key
    base_ms: float | None = None  #: absent if only the new side has the stage
    new_ms: float | None = None  #: absent if only the base has it
    change_ms: float  # new less base
    interval: Interval | None = None  #: bounds new over base
    verdict: Verdict | None = None  # from that interval
    share: float | None = None  #: of the case's change, unless that may be noise


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A case that has no run: it could not be measured, or it vanished since the baseline."""

    name: str  # the case's
    message: str  # why
    exit_code: int  # what it would exit with alone
    wrong_outputs: bool | None = None  #: its FP16 engine failed the build's check

    @classmethod
    def of(cls, name: str, error: TrtbenchError) -> "Failure":
        wrong = isinstance(error, WrongOutputs) or None
        return cls(name=name, message=str(error), exit_code=error.exit_code, wrong_outputs=wrong)

    @property
    def has_vanished(self) -> bool:
        return self.exit_code <= 1 and not self.wrong_outputs


@dataclass(frozen=True, kw_only=True)
class Contest:
    """PyTorch's best way against the engine. It is empty if either side has no sound run."""

    winner: str | None = None  #: the faster run's name
    other: str | None = None  #: the best run of the other side
    ratio: float | None = None  #: its latency over the winner's
    interval: Interval | None = None  # bounds the ratio


@dataclass(frozen=True, kw_only=True)
class Unjudged:
    """A case that has a run but got no verdict."""

    name: str  # the case's
    message: str  # why
    failed: bool = False  #: set under --fail-on inconclusive


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Runs of one model that differ in a setting."""

    name: str  # the model's, or the case's
    runs: list[str]  # their names
    #: the fastest within the limits. Under load, the one with the highest rate and, of those, the
    #: lowest latency
    best: str | None = None
    strict: bool = False  #: no search, as in a suite: each run must keep the limits


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The kind of GPU that a suite's case ran on, of those that it named."""

    name: str  #: of the run or the failure
    case: str  # its name in the suite
    gpu_kind: str  # as the suite wrote it


@dataclass(frozen=True, kw_only=True)
class Result:
    """The document that every command gives.

    A comparison, difference or layer change has the `name` of its run in `runs`, and of its
    counterparts in `base_runs`.
    """

    schema: str = SCHEMA  # the format and its version
    trtbench_version: str | None = None  # the release that wrote it
    is_suite: bool = False  # whether `suite` made it
    conclusion: str | None = None  # what was found, in one sentence
    comparisons: list[Comparison] = field(default_factory=list)  # by case and metric
    differences: list[Difference] = field(default_factory=list)  # between the sides' setups
    layer_changes: list[LayerChange] = field(default_factory=list)  # every matched group
    layer_findings: list[LayerFinding] = field(default_factory=list)  # the same in brief
    stage_changes: list[StageChange] = field(default_factory=list)  # of pipelines
    failures: list[Failure] = field(default_factory=list)  # cases with no run
    unjudged: list[Unjudged] = field(default_factory=list)  # cases with no verdict
    warnings: list[Notice] = field(default_factory=list)  # about the whole job
    sweeps: list[Sweep] = field(default_factory=list)  # each with its best run
    placements: list[Placement] = field(default_factory=list)  # if a suite names kinds of GPU
    runs: list[Run]  #: in a comparison, the new side
    base_runs: list[Run] = field(default_factory=list)  #: the old side
    model_changes: list[ModelChange] = field(default_factory=list)  # between the sides
    contest: Contest | None = None  #: from `compare` of one module, whose ways are the runs
    diagnosis: Diagnosis | None = None  # from `debug`, whose result has no runs
    tuning: Tuning | None = None  #: from `tune`, whose winner is the only run
    candidates: list[Candidate] = field(default_factory=list)  #: all that `tune` tried or skipped

    @cached_property
    def best_names(self) -> frozenset[str]:
        """The best run of each sweep that has one."""
        return frozenset(sweep.best for sweep in self.sweeps if sweep.best is not None)

    @cached_property
    def excused_names(self) -> frozenset[str]:
        """The runs of those sweeps."""
        names: set[str] = set()
        for sweep in self.sweeps:
            if sweep.best:
                names.update(sweep.runs)
        return frozenset(names)

    def breaks_limits(self, run: Run) -> bool:
        return gate.breaks_limits(self, run)

    def lacks_a_figure(self, run: Run) -> bool:
        return gate.lacks_a_figure(self, run)

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 if every case ran and passed."""
        return gate.exit_code(self)
