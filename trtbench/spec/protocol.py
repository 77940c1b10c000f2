"""What a worker is asked and what it answers. Each is one line of JSON, so nothing is unpickled."""

import typing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from trtbench.models.engine.plan import Header, Plan
from trtbench.spec.description import Contents, Finding, Tensor
from trtbench.spec.instruments import Instrument
from trtbench.spec.problem import Problem
from trtbench.spec.result import Engine, Environment, Fingerprint, Reading, Run
from trtbench.spec.settings import Flavour, RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.traffic import Served, Traffic
from trtbench.spec.trial import LayerStep
from trtbench.spec.warnings import Notice

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Message:
    """A log line, a notice or the instruments now `in_use`, which may come at any time.

    One that is `waiting` says that another command has the GPU. Any other answers a request.
    """

    log: str | None = None
    notice: Notice | None = None
    in_use: list[Instrument] | None = None
    waiting: str | None = None
    problem: Problem | None = None
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A pass as the parent knows it: when it runs, and for how long.

    Passes run in `order`, each for its `share` of the time; one with none runs only when it is
    named. Outside a comparison it is timed in its `order_alone`, if it has one. It takes at least
    `fewest` samples of its `metrics`, and may go on for `stretch` times its share to know its
    median to `precision`. The first pass that `warms_up` is used for that, at length if it
    `settles`. One that is `counting` gives the throughput.
    Each of its turns `yields` several samples of some metrics.
    """

    name: str
    doing: str
    order: int
    order_alone: int | None = None
    metrics: tuple[str, ...] = ()
    share: float = 0.0
    fewest: int = 1
    precision: float | None = None
    stretch: float = 1.0
    warms_up: bool = False
    settles: bool = False
    counting: bool = False
    yields: dict[str, int] = field(default_factory=dict)

    def turns(self, samples: int, metric: str | None = None) -> int:
        """How many give this many samples: of a `metric`, or of each."""
        return -(-samples // self.yields.get(metric or "", min(self.yields.values(), default=1)))

    @property
    def keys(self) -> tuple[str, ...]:
        return self.metrics + ("throughput_per_s", "samples_per_s", "tokens_per_s") * self.counting


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """`request_s` is how long one whole request took, which sizes the first blocks.

    `batches` are the least and the most samples that it can run at once.
    """

    run: Run
    passes: list[Schedule]
    request_s: float
    allocates_per_inference: bool
    batches: tuple[int, int]
    has_energy: bool = False
    launch_us: float | None = None


@dataclass(frozen=True, kw_only=True)
class Block:
    """One stretch of one pass. The throughput pass gives `inferences` in `busy_ms`.

    Its `seconds` include those of `lead_in` more requests, which were not kept. `slices` has the
    samples of the run's parts, by `slice_key`.
    """

    samples: dict[str, list[float]] = field(default_factory=dict)
    stream_latency_ms: list[list[float]] = field(default_factory=list)
    slices: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    inferences: int = 0
    busy_ms: float = 0.0
    seconds: float = 0.0
    lead_in: int = 0
    reading: Reading | None = None


@dataclass(frozen=True, kw_only=True)
class Unavailable:
    """A pass that turns out to be impossible here. Its figures are then absent."""

    notice: Notice


@dataclass(frozen=True, kw_only=True)
class Energy:
    """The card's energy counter, and the inferences that the throughput pass has made so far."""

    joules: float | None = None
    inferences: int = 0


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The bytes that a worker takes of the GPU's memory or the host's, and those still free."""

    used: int
    free: int


@dataclass(frozen=True, kw_only=True)
class StageSource:
    """One model of a pipeline or, with no `name`, a lone one that is run call by call.

    `links` has pairs of an input and a `stage.output`, either of which may be a pattern.
    """

    name: str = ""
    source: Plan | str
    settings: RunSettings
    repeat: int = 1
    links: tuple[tuple[str, str], ...] = ()


class Request(Generic[T]):
    """`T` is the type of the answer."""

    @classmethod
    def answer_type(cls) -> Any:
        return typing.get_args(vars(cls)["__orig_bases__"][0])[0]


@dataclass(frozen=True)
class Preload(Request[bool]):
    """Do the imports of a load, and leave the GPU alone. Answers whether it is safe to fork."""

    provider: str | None = None
    runtime: Flavour | None = None
    header: Header | None = None


@dataclass(frozen=True)
class Fork(Request[int]):
    """The ID of a new worker, whose stdin, stdout and stderr wait on the socket `channel`."""

    channel: int


@dataclass(frozen=True)
class Reap(Request[int | None]):
    """The exit code of a worker that this one forked, or None while it lives."""

    pid: int
    kill: bool


@dataclass(frozen=True)
class Load(Request[Loaded]):
    """`source` is a plan or, for a provider, the path of an ONNX model.

    With `probes_launches`, it first measures what a launch costs in this process. If there are
    `stages`, they are what it runs. It is this `rank` of those that share the file `barrier`.
    """

    source: Plan | str
    settings: RunSettings
    without: tuple[Instrument, ...]
    probes_launches: bool = False
    stages: tuple[StageSource, ...] = ()
    rank: int = 0
    barrier: str | None = None


@dataclass(frozen=True)
class CheckGpus(Request[None]):
    """Fail, with what the plan needs, unless every rank has its GPU."""

    plan: Plan
    settings: RunSettings


@dataclass(frozen=True)
class LinkedShapes(Request[list[Shapes]]):
    """What these stages give to the `inputs` of the `next`, for each sample. Nothing is timed."""

    stages: tuple[StageSource, ...]
    next: StageSource
    inputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class TakeBlock(Request[Unavailable | Block]):
    """`count` inferences. Given the number of our `workers`, the sensors are read after them.

    Each `placement` after 0 is another place in the GPU's memory to run from.
    """

    name: str
    count: int
    warming: bool
    workers: int | None = None
    placement: int = 0


@dataclass(frozen=True)
class LoadColocated(Request[Loaded]):
    """One more model, which is timed by no pass, and serves its traffic beside the first."""

    source: Plan | str
    settings: RunSettings


@dataclass(frozen=True)
class PrepareBatch(Request[None]):
    """Warm one size of batch. `model` counts the loads, and `last` says that no size follows."""

    model: int
    size: int
    last: bool


@dataclass(frozen=True)
class Serve(Request[Served]):
    """The traffic of each model that is loaded. The answer is for the first."""

    each: list[Traffic]
    pools: bool = True


@dataclass(frozen=True)
class ReadSensors(Request[Reading | None]):
    workers: int


@dataclass(frozen=True)
class MeasureFootprint(Request[dict[str, Footprint]]):
    """For `gpu` and `host`, where each can be told."""


@dataclass(frozen=True)
class ReadEnergy(Request[Energy]):
    pass


@dataclass(frozen=True)
class Infer(Request[dict[str, Fingerprint]]):
    """Run once and look the outputs over. They are saved too, if there is a `path`."""

    path: str | None = None


@dataclass(frozen=True)
class DescribeLayers(Request[Any]):
    """The runtime's own document."""


@dataclass(frozen=True)
class CountMemory(Request[None]):
    """Take the memory that `Finish` gives now, before a tracer adds its own."""


@dataclass(frozen=True)
class PrepareLayers(Request[None]):
    """One step of timing the layers, which `Finish` then need not take."""

    step: LayerStep
    iterations: int


@dataclass(frozen=True)
class Finish(Request[Run]):
    """The run's description, with its memory and any layers. No inference can follow it.

    Without `layer_details`, layers have only their names and times.
    It first `tries_names` in place of detailed layer information, `tries_graph` and `reads_use`, if
    asked.
    """

    layer_iterations: int = 0
    layer_details: bool = True
    tries_graph: bool = False
    reads_use: bool = False
    tries_names: bool = False


@dataclass(frozen=True, kw_only=True)
class Build(Request[Engine]):
    """Write an engine. The answer has how its model was rewritten and checked."""

    model: str
    target: str
    scratch: str = ""  # an empty folder, for rewritten models and engines on trial
    settings: RunSettings
    linked: tuple[Shapes, ...] = ()  # what earlier stages of a pipeline give it, for each sample
    is_for_a_run: bool = True  # or else it is for the user to keep
    refuses: bool = True  # or else an engine that fails its check is written, with a warning
    save_onnx: str | None = None  # where to write the model that the builder got


@dataclass(frozen=True)
class Inspect(Request[Contents]):
    plan: Plan | str
    settings: RunSettings


@dataclass(frozen=True)
class Identify(Request[Environment]):
    """The library that would load a plan with this `header` and, `with_device`, its machine."""

    settings: RunSettings
    header: Header | None = None
    with_device: bool = False


@dataclass(frozen=True)
class ListGpus(Request[list[Environment]]):
    """The name and UUID of each GPU that CUDA shows, by its index."""


@dataclass(frozen=True)
class Examine(Request[list[Finding]]):
    part: str


REQUESTS = {kind.__name__: kind for kind in Request.__subclasses__()}
