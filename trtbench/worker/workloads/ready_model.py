"""What is measured: one or more loaded models, with a request for each sample on each stream."""

import abc
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import LayerStep
from trtbench.worker.runtime.calls import Request
from trtbench.worker.runtime.interface import LayerTimes, Runner
from trtbench.worker.runtime.profiles import Batching
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from trtbench.worker.batching.collation import Collation
    from trtbench.worker.cuda.stream_hold import StreamHold
    from trtbench.worker.runtime.stream import WorkStream

RequestFor = Callable[[Sequence[int]], Request]  # gives the batch of the samples with these indices


def new_stream(worker: WorkerContext) -> "WorkStream":
    if not worker.uses_gpu:
        from trtbench.worker.runtime.stream import HostStream

        return HostStream()
    if not worker.is_first_stream_taken:
        worker.is_first_stream_taken = True
        return worker.first_stream
    from trtbench.worker.cuda.driver import Stream

    return Stream()


def summed(figures: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The sum under each key."""
    totals: dict[str, Any] = {}
    for mapping in figures:
        for key, value in mapping.items():
            totals[key] = totals.get(key, 0) + value
    return totals


def bytes_of_each_stream(memory: Mapping[str, int], streams: int) -> dict[str, int]:
    """The result's `each_stream`, if there are several and the contexts' memory was counted."""
    if streams == 1 or "context" not in memory:
        return {}
    return {"each_stream": (memory["activations"] + memory["io"] + memory["context"]) // streams}


class Timings:
    """Times by metric: those of the whole run, and those of each slice of it."""

    def __init__(self) -> None:
        self.whole: defaultdict[str, list[float]] = defaultdict(list)
        self.slices: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))


class ReadyModel(abc.ABC):
    """A model that has run, and is ready for passes and traffic.

    `FixedModel` has one sample on fixed buffers, and `StagedModel` is for all else.
    """

    settings: RunSettings
    requests: Sequence[Sequence[Request]]  # by stream, and then by sample
    turn_s: float  # how long one stream took to run every sample once
    batching: Batching
    allocates_per_inference: bool  # if so, counting its memory would disturb its timing
    is_fixed = False  # whether its one sample stays in its buffers
    is_one_launch = True  # whether a request is only copies in, one launch and copies out
    generates = False
    has_fixed_dims = False  # whether no input has a dynamic axis besides its batch
    collation: "Collation | None" = None  # if requests under traffic name samples of their own
    mixes_shapes = False  # whether its samples differ in shape
    launch_us: float | None = None  # what a launch costs in this process, if that was asked
    stage_names: Sequence[str] = ()  # if it is a pipeline
    shape_groups: Sequence[str] = ()  # for each sample of a folder, its row of `dataset.by_shape`
    detail_metrics: Mapping[str, int] = {}  # how many times of each a request's details have

    @abc.abstractmethod
    def describe(self) -> Run:
        """All of the run that loading reveals."""

    @abc.abstractmethod
    def request(self) -> None:
        """One whole request on the first stream, waited for."""

    @abc.abstractmethod
    def outputs(self) -> Arrays: ...

    def each_output(self) -> Iterable[tuple[str, Array]]:
        """The outputs to look over, where those of many samples might not fit in memory at once."""
        return self.outputs().items()

    def without_sample(self, name: str) -> str:
        """An output's own name."""
        return name

    def changes_shape(self, sample: int) -> bool:
        """Whether the sample has other shapes than the one before it."""
        return False

    def prepare_batch(self, size: int) -> None:  # noqa: B027
        """Warm a batch of this size on every stream."""

    @abc.abstractmethod
    def batches(self, stream: int) -> RequestFor:
        """What makes a batch of any size that is prepared, for one stream."""

    @abc.abstractmethod
    def plain_runners(self, stream: int) -> Sequence[Runner]:
        """One stream's runners, if they are launched with no graph."""

    def restore_batch(self) -> None:  # noqa: B027
        """Go back to the shapes that it was loaded with, after batches have been sent."""

    def keep_compiled(self) -> None:  # noqa: B027
        """Save the kernels that new sizes of batch have needed, for the next process."""

    def at_site(self, number: int) -> contextlib.AbstractContextManager[None]:
        """Within this the first stream's activations are elsewhere in memory, if they can move."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def trying_graphs(self) -> contextlib.AbstractContextManager[bool]:
        """Within this its requests, which have no graph, launch one if it gives True."""

    @abc.abstractmethod
    def memory_bytes(self) -> dict[str, int]:
        """The parts of its memory. This comes after the timing."""

    def last_memory_bytes(self) -> dict[str, int]:
        """The parts that can be asked for only when no inference is to follow."""
        return {}

    def prepare_layers(  # noqa: B027
        self, step: LayerStep, iterations: int, hold: "StreamHold | None"
    ) -> None:
        """Do now a part of what `layers` would do. The steps come in order, or not at all."""

    @abc.abstractmethod
    def layers(self, iterations: int, hold: "StreamHold | None") -> LayerTimes:
        """Time its layers. This comes last, since it may leave a profiler attached."""

    def layer_json(self) -> Any:
        """The runtime's own description of its layers, for the shapes that were run."""
        return None
