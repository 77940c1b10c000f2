"""What the worker needs from a runtime and from a model that it has loaded."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from trtbench.errors import MachineError
from trtbench.files.dtypes import Array
from trtbench.models.engine.plan import Header, Plan
from trtbench.spec.description import Finding
from trtbench.spec.result import Environment, Layer, LayerProfile, Run
from trtbench.spec.settings import Flavour, RunSettings
from trtbench.spec.trial import LayerStep
from trtbench.spec.warnings import Warn
from trtbench.worker.runtime.profiles import Batching
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from trtbench.worker.cuda.driver import Stream
    from trtbench.worker.cuda.stream_hold import StreamHold
    from trtbench.worker.runtime.buffers import Bindings
    from trtbench.worker.runtime.lane import Lane
    from trtbench.worker.runtime.network import Network
    from trtbench.worker.runtime.place import Place


def fall_back(why: str, settings: RunSettings, warn: Warn, what: str = "This run") -> None:
    """Go on without the graph that was asked for, if that is allowed."""
    message = f"The CUDA graph could not be captured. {why}"
    if settings.require_graph:
        raise MachineError(message, "Leave out --require-graph to run without.") from None
    warn("graph-fallback", f"{message}\n{what} has no graph. --require-graph makes that an error.")


class Model(abc.ABC):
    allocates_per_inference = False  # if so, counting its memory would disturb its timing
    settings: RunSettings

    @property
    @abc.abstractmethod
    def batching(self) -> Batching: ...

    @abc.abstractmethod
    def sender(self, lane: int, size: int) -> Callable[[], None]:
        """Warm a batch of this size, and give what starts one. On the CPU that waits for it."""

    def restore_batch(self) -> None:  # noqa: B027
        """Go back to the shapes that it was loaded with, after any sender has been made or used."""

    def keep_compiled(self) -> None:  # noqa: B027
        """Save the kernels that new shapes have needed, for the next process."""

    @abc.abstractmethod
    def describe(self) -> Run:
        """All of the run that loading reveals."""

    @abc.abstractmethod
    def request(self) -> None:
        """One whole inference, waited for."""

    @abc.abstractmethod
    def outputs(self) -> dict[str, Array]: ...

    def take_first_tokens_ms(self) -> Sequence[float]:
        """For each batch that was sent since the last call, if it generates."""
        return ()

    def each_output(self) -> Iterable[tuple[str, Array]]:
        """To look over, where those of many samples might not fit in memory together."""
        return self.outputs().items()

    def without_sample(self, name: str) -> str:
        """An output's own name."""
        return name

    @abc.abstractmethod
    def layers(
        self, iterations: int, hold: "StreamHold | None"
    ) -> tuple[list[Layer], LayerProfile]:
        """It comes after the timing and the memory, since it may leave a profiler attached."""

    def prepare_layers(self, step: LayerStep, iterations: int, hold: "StreamHold | None") -> None:  # noqa: B027
        """Do now a part of what `layers` would do. The steps come in order, or not at all."""

    def at_site(self, number: int) -> contextlib.AbstractContextManager[None]:
        """Within this the first lane runs from another place in memory, if it can be moved."""
        return contextlib.nullcontext()

    def memory_bytes(self) -> dict[str, int]:
        """It comes after the timing."""
        return {}

    def last_memory_bytes(self) -> dict[str, int]:
        """What can be asked only when no inference is to follow."""
        return {}

    def layer_json(self) -> Any:
        """The runtime's own description of its layers, for the shapes that were run."""
        return None


class GpuModel(Model):
    """Its caller makes its lanes, and then starts it."""

    lanes: "Sequence[Lane]"

    @abc.abstractmethod
    def lane(self, stream: "Stream", bindings: "Bindings") -> "Lane":
        """One more execution context. Tensors that `bindings` lacks are added to it."""

    @abc.abstractmethod
    def start(self) -> None:
        """Run the first inferences, and capture the graphs."""

    def trying_graphs(self) -> contextlib.AbstractContextManager[bool]:
        """Within this its lanes, which have no graph, launch one if it gives True."""
        return contextlib.nullcontext(False)

    def request(self) -> None:
        self.lanes[0].request()
        self.lanes[0].stream.synchronize()

    def outputs(self) -> dict[str, Array]:
        return self.lanes[0].infer()

    def sender(self, lane: int, size: int) -> Callable[[], None]:
        own = self.batching
        shapes = own.at(size) if own.least < own.most else None
        return self.lanes[lane].sender(shapes, self.settings.transfers)

    def restore_batch(self) -> None:
        for lane in self.lanes if self.batching.least < self.batching.most else ():
            lane.shrink(self.batching.shapes)
            lane.enqueue()
            lane.stream.synchronize()


class Runtime(Protocol):
    """The module that a Backend names."""

    def preload(self, flavour: Flavour | None, header: Header | None) -> None:
        """Import what a load of such a plan needs, and leave the GPU alone."""

    def load(self, worker: WorkerContext, source: Plan | str) -> Model:
        """`source` is a plan or, for a provider, the path of an ONNX model."""

    def open_network(self, worker: WorkerContext, source: Plan | str, place: "Place") -> "Network":
        """The same, for a caller that gives it its shapes and memory call by call."""

    def identify(self, worker: WorkerContext, header: Header | None) -> Environment:
        """The library that would load a plan with this header."""

    def examine(self, part: str) -> Iterator[Finding]: ...
