"""What a worker is asked and what it answers. Each is one line of JSON, so nothing is unpickled.

The classes have no methods that they do not use, since making those delays every command's start.
"""

import typing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .description import Contents, Finding, Tensor
from .instruments import Instrument
from .investigation import DebugTask, EngineTrial, Step, TrialFailure, TrialStage
from .plan import Header, Plan
from .problem import Problem
from .result import Accuracy, Engine, Environment, Fingerprint, Reading, Run
from .settings import Flavour, RunSettings
from .shapes import Shapes
from .traffic import RequestMix, Served, Traffic
from .trial import LayerStep
from .warnings import Notice

T = TypeVar("T")


@dataclass(eq=False, repr=False, kw_only=True)
class Message:
    """A line from a worker. One with any of the first four fields may come at any time."""

    log: str | None = None  # a line of the runtime's log
    notice: Notice | None = None  # a warning
    in_use: list[Instrument] | None = None  # the optional instruments that it is using now
    waiting: str | None = None  # that another command has the GPU
    problem: Problem | None = None  # the error that answers a request
    value: Any = None  # or else its answer


@dataclass(eq=False, repr=False, kw_only=True)
class Schedule:
    """A pass as the parent knows it: when it runs, and for how long."""

    name: str  # by which a block of it is asked for
    doing: str  # its words in the progress
    order: int  # passes run from the lowest up
    order_alone: int | None = None  # its order outside a comparison, if that differs
    metrics: tuple[str, ...] = ()  # those that it gives samples of
    share: float = 0.0  # of the time; with none, it runs only when it is named
    fewest: int = 1  # the least samples that it takes
    precision: float | None = None  # how well it tries to know its median
    stretch: float = 1.0  # how many times its share it may go on for that
    warms_up: bool = False  # the first pass that has this is used to warm up
    settles: bool = False  # that warm-up goes on at length, until its times settle
    counting: bool = False  # it gives the throughput
    yields: dict[str, int] = field(default_factory=dict)  # samples for each count, if several

    def turns(self, samples: int, metric: str | None = None) -> int:
        """The count that gives this many samples: of a `metric`, or of each."""
        per_count = self.yields.get(metric or "", min(self.yields.values(), default=1))
        return -(-samples // per_count)

    @property
    def keys(self) -> tuple[str, ...]:
        """Those of all the figures that it gives."""
        if self.counting:
            return (*self.metrics, "throughput_per_s", "samples_per_s", "tokens_per_s")
        return self.metrics


@dataclass(eq=False, repr=False, kw_only=True)
class Loaded:
    """What a worker says of a model that it has loaded."""

    run: Run  # all that loading reveals
    passes: list[Schedule]  # those that apply to it
    request_s: float  # how long one whole request took, which sizes the first blocks
    allocates_per_inference: bool  # if so, counting its memory would disturb its timing
    batches: tuple[int, int]  # the least and the most samples that it can run at once
    has_energy: bool = False  # its GPU may have an energy counter
    launch_us: float | None = None  # what an empty kernel costs in this process


@dataclass(eq=False, repr=False, kw_only=True)
class Block:
    """One stretch of one pass."""

    samples: dict[str, list[float]] = field(default_factory=dict)  # by metric
    stream_latency_ms: list[list[float]] = field(default_factory=list)  # for each stream
    slices: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by `slice_key`
    inferences: int = 0  # those that a pass which gives the throughput has made
    busy_ms: float = 0.0  # the time that they took
    seconds: float = 0.0  # the whole block's, with its lead-in
    lead_in: int = 0  # first requests that were made and not kept
    reading: Reading | None = None  # of the sensors, right after it


@dataclass(eq=False, repr=False, kw_only=True)
class Unavailable:
    """A pass that turns out to be impossible here. Its figures are then absent."""

    notice: Notice  # which says why


@dataclass(eq=False, repr=False, kw_only=True)
class Energy:
    """A reading of the card's energy counter."""

    joules: float | None = None  # None if it cannot be read
    inferences: int = 0  # those that the throughput pass has made so far


@dataclass(eq=False, repr=False, kw_only=True)
class Footprint:
    """A worker's share of the GPU's memory, or of the host's."""

    used: int  # the bytes that it takes
    free: int  # those that are still free


@dataclass(eq=False, repr=False, kw_only=True)
class StageSource:
    """One model of a pipeline, or a lone one that is run call by call."""

    name: str = ""  # a lone one has none
    source: Plan | str  # an engine's plan, or else the model's path
    settings: RunSettings  # with its share of the command's
    repeat: int = 1  # how often it runs in one request
    links: tuple[tuple[str, str], ...] = ()  # an input and its `stage.output`; may be patterns


class Request(Generic[T]):
    """What a worker can be asked. `T` is the type of the answer."""

    @classmethod
    def answer_type(cls) -> Any:
        return typing.get_args(vars(cls)["__orig_bases__"][0])[0]


@dataclass(frozen=True)
class Preload(Request[bool]):
    """A request to do the imports of a load, and no more. The answer is whether it can fork."""

    provider: str | None = None  # that of the loads to come
    runtime: Flavour | None = None  # the TensorRT that they ask for
    header: Header | None = None  # that of their plan


@dataclass(eq=False, repr=False)
class Fork(Request[int]):
    """A request for a new worker. The answer is its process ID."""

    channel: int  # the socket on which its stdin, stdout and stderr wait


@dataclass(eq=False, repr=False)
class Reap(Request[int | None]):
    """A request for the exit code of a worker that this one forked, or None while it lives."""

    pid: int  # that worker's process ID
    kill: bool  # it first


@dataclass(eq=False, repr=False)
class Load(Request[Loaded]):
    """A request to load a model, and to make it ready to be timed."""

    source: Plan | str  # an engine's plan, or else the model's path
    settings: RunSettings  # how to run it
    without: tuple[Instrument, ...]  # the instruments to leave out
    probes_launches: bool = False  # it first measures what a launch costs in this process
    stages: tuple[StageSource, ...] = ()  # if there are any, they are what it runs
    only_compiles: bool = False  # other commands that compile may have the GPU too, for now
    rank: int = 0  # of a multi-device engine
    barrier: str | None = None  # the file that the ranks share


@dataclass(eq=False, repr=False)
class ClaimGpu(Request[bool]):
    """A request for the GPU alone, after a load that only compiled. False if others have come."""


@dataclass(eq=False, repr=False)
class CheckGpus(Request[None]):
    """A request to fail, with what the plan needs, unless every rank has its GPU."""

    plan: Plan  # of a multi-device engine
    settings: RunSettings  # which name its GPUs


@dataclass(eq=False, repr=False)
class LinkedShapes(Request[list[Shapes]]):
    """A request for the shapes that a stage gets from the earlier ones, for each sample."""

    stages: tuple[StageSource, ...]  # the earlier ones
    next: StageSource  # the stage, which is not loaded
    inputs: tuple[Tensor, ...]  # its inputs


@dataclass(eq=False, repr=False)
class TakeBlock(Request[Unavailable | Block]):
    """A request to time one block of a pass."""

    name: str  # the pass's
    count: int  # of inferences
    warming: bool  # its samples will not be kept
    workers: int | None = None  # ours that are on the GPU, if the sensors are to be read after it
    site: int = 0  # each after 0 is another place in the GPU's memory to run from


@dataclass(eq=False, repr=False)
class LoadColocated(Request[Loaded]):
    """A request for one more model, which no pass times. It serves its traffic beside the first."""

    source: Plan | str  # an engine's plan, or else the model's path
    settings: RunSettings  # how to run it


@dataclass(eq=False, repr=False)
class PrepareBatch(Request[None]):
    """A request to warm one size of batch."""

    model: int  # its index among the loads
    size: int  # in samples
    last: bool  # no size follows
    buckets: tuple[int, ...] = ()  # the lengths to warm it at, if requests are padded to such


@dataclass(eq=False, repr=False)
class DescribeRequests(Request[RequestMix | None]):
    """A request that loads no model. The answer is None unless requests have their own samples."""

    inputs: tuple[Tensor, ...]  # the model's
    settings: RunSettings  # which name the samples or the trace


@dataclass(eq=False, repr=False)
class TimeShape(Request[float]):
    """A request for the seconds that one batch of requests takes."""

    size: int  # its requests
    length: int  # to which they are padded


@dataclass(eq=False, repr=False)
class Serve(Request[Served]):
    """A request to serve traffic. The answer is for the first model."""

    traffics: list[Traffic]  # for each model that is loaded
    pools: bool = True  # the answer has the samples too


@dataclass(eq=False, repr=False)
class ReadSensors(Request[Reading | None]):
    """A request for the GPU's clocks, power and other processes."""

    workers: int  # ours that are on the GPU


@dataclass(eq=False, repr=False)
class MeasureFootprint(Request[dict[str, Footprint]]):
    """A request for the worker's footprints on the `gpu` and the `host`, where each is known."""


@dataclass(eq=False, repr=False)
class ReadEnergy(Request[Energy]):
    """A request for the card's energy counter."""


@dataclass(eq=False, repr=False)
class Infer(Request[dict[str, Fingerprint]]):
    """A request to run once, and to look the outputs over."""

    path: str | None = None  # an .npz file to save them in


@dataclass(eq=False, repr=False)
class DescribeLayers(Request[Any]):
    """A request for the runtime's own document of the layers."""


@dataclass(eq=False, repr=False)
class CountMemory(Request[None]):
    """A request to take now the memory that `Finish` gives, before a tracer adds its own."""


@dataclass(eq=False, repr=False)
class PrepareLayers(Request[None]):
    """A request for one step of timing the layers, which `Finish` then need not take."""

    step: LayerStep  # they come in order
    iterations: int  # how many inferences to trace


@dataclass(eq=False, repr=False)
class Finish(Request[Run]):
    """A request for the run, with its memory and any layers. No inference can follow it."""

    layer_iterations: int = 0  # with none, no layer is timed
    layer_details: bool = True  # or else layers have only their names and times
    tries_graph: bool = False  # it finds what a CUDA graph would gain
    reads_use: bool = False  # it reads how much of the GPU is in use
    tries_names: bool = False  # it finds what the engine's detailed layer information costs


@dataclass(eq=False, repr=False, kw_only=True)
class Build(Request[Engine]):
    """A request to write an engine. The answer has how its model was rewritten and checked."""

    model: str  # the ONNX file
    target: str  # the engine's file, or for the CPU the model's
    scratch: str = ""  # an empty folder, for rewritten models and engines on trial
    settings: RunSettings  # its shapes, its samples and the builder's options
    linked: tuple[Shapes, ...] = ()  # what earlier stages of a pipeline give it, for each sample
    is_for_a_run: bool = True  # or else it is for the user to keep
    refuses: bool = True  # or else an engine that fails its check is written, with a warning
    may_quantise: bool = True  # or else INT8, FP8 and INT4 mean what they do to trtexec
    save_onnx: str | None = None  # where to write the model that the builder got
    only_compiles: bool = False  # it times nothing, so other such commands may have the GPU too


@dataclass(eq=False, repr=False)
class Exported:
    """What a worker says of a module that it has exported."""

    inputs: tuple[str, ...]  # the examples as `--input` values, for inputs that were given none
    input_count: int  # of the module
    is_blank: bool  # each example holds one value throughout, as `torch.zeros` does


@dataclass(eq=False, repr=False)
class Export(Request[Exported]):
    """A request to save a PyTorch module's examples, and perhaps to export it."""

    model: str  # FILE.py:FUNCTION
    settings: RunSettings  # its shapes and its samples
    folder: str  # for the examples, and for what the export must compute
    target: str | None = None  # the ONNX file


@dataclass(eq=False, repr=False)
class RunLoader(Request[None]):
    """A request to run the user's data loader, and to save each sample that it gives."""

    loader: str  # FILE.py or FILE.py:FUNCTION
    folder: str  # an empty one, for the samples


@dataclass(eq=False, repr=False)
class JudgeOutputs(Request[list[Accuracy]]):
    """A request for the task metrics of saved outputs. A metric may be the user's Python."""

    settings: RunSettings  # which name the metrics, the labels and the samples
    new: str  # an .npz file
    reference: str  # another
    by_sample: bool  # their arrays are named SAMPLE/OUTPUT


@dataclass(eq=False, repr=False)
class StartSearch(Request[Step]):
    """A request to begin the search of `debug`. The answer is its first step."""

    task: DebugTask  # what the user asked
    scratch: str  # an empty folder


@dataclass(eq=False, repr=False)
class AdvanceSearch(Request[Step]):
    """A request for that search's next step."""

    failure: TrialFailure | None = None  # of the trial that the last step asked for


@dataclass(eq=False, repr=False)
class TryEngine(Request[None]):
    """A request for one stage of such a trial."""

    trial: EngineTrial  # the same for each
    stage: TrialStage  # they come in order


@dataclass(eq=False, repr=False)
class Inspect(Request[Contents]):
    """A request for a model's tensors and, of an engine, its profiles and layers."""

    source: Plan | str  # an engine's plan, or else the model's path
    settings: RunSettings  # how to load it


@dataclass(eq=False, repr=False)
class Identify(Request[Environment]):
    """A request for the library that would load a model."""

    settings: RunSettings  # which may name a runtime or a provider
    header: Header | None = None  # that of its plan
    with_device: bool = False  # the answer has the machine too


@dataclass(eq=False, repr=False)
class ListGpus(Request[list[Environment]]):
    """A request for the name and UUID of each GPU that CUDA shows, by its index."""


@dataclass(eq=False, repr=False)
class Examine(Request[list[Finding]]):
    """A request for what `doctor` is to say of one part."""

    part: str  # `gpu`, `extras`, or one that a backend declares


REQUESTS = {kind.__name__: kind for kind in Request.__subclasses__()}
