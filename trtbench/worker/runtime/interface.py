"""All that a backend writes: a module that loads a model, the loaded model, and its runner.

Buffers, graphs, streams, batches, samples, generation and pipelines are the same for every backend.
"""

import abc
import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from trtbench.errors import InputError
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.description import Tensor
from trtbench.spec.result import Environment, Layer, LayerProfile, Method, Run
from trtbench.spec.shapes import Shape, Shapes
from trtbench.spec.trial import LayerStep

from .layout import Layout, Layouts, dtype_of
from .worker_context import WorkerContext

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from trtbench.worker.cuda.driver import DeviceBuffer, Event
    from trtbench.worker.cuda.graph import CudaGraph
    from trtbench.worker.cuda.stream_hold import StreamHold

    from .calls import Call
    from .stream import WorkStream

GraphState = Literal["off", "captured", "fell-back", "runtime"]
InputValues = Callable[[str, Layout], Array]  # gives an input's values, by its name
Launch = Callable[[], None]
LayerTimes = tuple[list[Layer], LayerProfile]


class BackendModule(Protocol):
    """The `backend` module of a backend's package. It may also have these functions:

    `preload(flavour, header)` imports what a load needs, and leaves the GPU alone.
    `identify(worker, header)` gives the `Environment` of the library that would load a model.
    `examine(part)` yields the `Finding`s of each part that the backend declares to `doctor`.
    """

    def load(self, worker: WorkerContext, source: Any) -> "LoadedModel":
        """`source` is an engine's `Plan`, or else the model's path."""


class Usage(NamedTuple):
    """How a runner will be used. A runtime that has no use for this can ignore it."""

    profiles: tuple[int, ...]  # any of these would do, and the first is best
    shapes: int | None = 1  # how many sets of shapes it will get, or None for ever new ones
    moves: bool = False  # whether its tensors' addresses change from call to call
    is_fixed: bool = False  # whether it is all that runs on its stream, on one sample
    is_warmed: bool = False  # whether it is worth its while to compile every one of those shapes


class LoadedModel(abc.ABC):
    """A model that a runtime has loaded. Only `runner` must be written."""

    is_built = False  # whether its profiles were settled when it was built, as an engine's are
    has_limits = False  # whether it refuses shapes outside its profiles
    runs_to_find_layouts = True  # or else its runners work them out
    captures_itself = False  # whether --cuda-graph is left to the runtime
    start_runs = 2  # the requests that a fixed sample takes to reach its steady state

    def __init__(self, worker: WorkerContext, tensors: list[Tensor]) -> None:
        self.worker = worker
        self.settings = worker.settings
        self.tensors = tensors
        self.profiles = 1
        self.cold_start_ms: dict[str, float] = {}  # by step of the load

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.mode == "input"]

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.mode == "output"]

    @abc.abstractmethod
    def runner(self, stream: "WorkStream", usage: Usage) -> "Runner":
        """An execution context on this stream. It may be one that it has given before."""

    def choose_profiles(self, linked: Sequence[Shapes] = ()) -> None:
        """Give its inputs the ranges that the settings and the samples need, if it has none.

        `linked` has the shapes that earlier stages of a pipeline give it, for each sample.
        """
        if self.is_built:
            return
        from .build_profiles import choose_profiles

        planned = choose_profiles(self.tensors, self.settings, self.worker.warn, linked)
        self.profiles = len(planned)
        for index, tensor in enumerate(self.tensors):
            if tensor.mode == "input":
                ranges = [profile[tensor.name] for profile in planned]
                self.tensors[index] = replace(tensor, profiles=ranges)

    def describe(self) -> Run:
        """What it alone knows of the run, such as its library."""
        provider = self.settings.provider
        return Run(name="", environment=Environment(runtime=provider), method=Method(provider=provider))

    def control_inputs(self) -> Collection[str]:
        """The inputs whose values may decide how much work it does."""
        return ()

    def own_graph(self) -> GraphState:
        """Whether the runtime launches a graph even without --cuda-graph."""
        return "off"

    def keep_compiled(self, compiling_ms: float = math.inf) -> None:  # noqa: B027
        """Save the kernels that it has compiled in about this time, for the next process."""

    def allocations(self) -> int:
        """How often it has called on Python for memory."""
        return 0

    def memory_bytes(self) -> dict[str, int]:
        """The `activations`, `weights` and `context` of all its runners, as far as it can tell."""
        return {}

    def temporary_bytes(self, run: Callable[[], object]) -> int | None:
        """The peak of what it allocates and frees during `run`, if it can tell."""
        return None


class Runner(abc.ABC):
    """One execution context on one stream. It is told shapes and addresses, and then launched.

    Only `launch` and either `run_once` or `layouts` must be written. An output that is given no
    address is the runner's own. So a runtime that allocates its outputs leaves them out of
    `layouts`, and writes `own_outputs`.
    """

    def __init__(self, model: LoadedModel, stream: "WorkStream") -> None:
        self.model = model
        self.stream = stream
        # The tensors whose shapes it must be told.
        self.shaped: Collection[str] = {tensor.name for tensor in model.tensors}
        self.shapes: dict[str, Shape] = {}
        self.addresses: dict[str, int] = {}
        self.changed: set[str] = set()  # the tensors that `launch` has yet to bind anew
        self.bound: Call | None = None  # for its caller, to note what it was last told
        self.cold_start_ms: dict[str, float] = {}  # by step of its set-up
        self.specialization: str | None = None  # how its kernels are fitted to its shapes
        self.input_consumed: Event | None = None  # recorded once a launch has read its inputs

    def set_shape(self, name: str, shape: Shape) -> None:
        self.shapes[name] = shape
        self.changed.add(name)

    def set_address(self, name: str, address: int) -> None:
        self.addresses[name] = address
        self.changed.add(name)

    @abc.abstractmethod
    def launch(self) -> None:
        """Queue one inference, or on the CPU make it. This is the timed path."""

    def run_once(self, inputs: Arrays) -> Arrays:
        """One inference from and to NumPy's arrays, which shows the outputs' shapes."""
        raise NotImplementedError

    def layouts(self, shapes: Shapes, values: InputValues) -> Layouts:
        """Take these input shapes, and give the layout of each tensor that can have an address."""
        layouts = {}
        for tensor in self.model.inputs:
            shape = tensor.shape if tensor.is_shape_tensor else shapes[tensor.name]
            layouts[tensor.name] = Layout(tensor.dtype, shape)
        inputs = {name: values(name, layout) for name, layout in layouts.items()}
        for name, array in self.run_once(inputs).items():
            if dtype := dtype_of(array):
                layouts[name] = Layout(dtype, array.shape)
        for name, layout in layouts.items():
            self.set_shape(name, layout.shape)
        return layouts

    def prepare(self) -> None:  # noqa: B027
        """End its set-up. If its usage is fixed, it has been told its shapes and addresses."""

    def report_consumed(self, event: "Event | None") -> bool:
        """Have launches record this event once they have read their inputs, if it can do that.

        None ends it.
        """
        return False

    def own_outputs(self) -> Arrays:
        """Those of the last launch, which has ended."""
        return {}

    def download(self, name: str, stream: "WorkStream") -> None:  # noqa: B027
        """Queue the copy to the host of one of its own outputs."""

    def own_output_bytes(self) -> int:
        """What its own outputs take on the GPU."""
        return 0

    def capturing(self) -> contextlib.AbstractContextManager[None]:
        """Its launch is captured within this, which raises MachineError if it cannot be."""
        return contextlib.nullcontext()

    def capture(self, work: Launch) -> "CudaGraph | None":
        """The graph of `work`, if its runtime must do the capturing. It may raise MachineError."""
        return None

    def run_debug_aids(  # noqa: B027
        self, upload: Callable[[], None], addresses: Mapping[str, int]
    ) -> None:
        """Those that the settings ask for. `upload` queues the copies of the inputs."""

    def movable_activations(self) -> "DeviceBuffer | None":
        """The memory of its activations, if `use_activations` can give it other memory."""
        return None

    def use_activations(self, memory: "DeviceBuffer") -> None:
        raise NotImplementedError

    def activations_for_profile(self) -> int | None:
        """The bytes that its profile needs."""
        return None

    def activations_for_shapes(self) -> int | None:
        """The bytes that its present shapes need. No launch follows this."""
        return None

    def prepare_layers(  # noqa: B027
        self, step: LayerStep, launch: Launch, iterations: int, hold: "StreamHold | None"
    ) -> None:
        """Do now a part of what `layers` would do. The steps come in order, or not at all."""

    def layers(self, launch: Launch, iterations: int, hold: "StreamHold | None") -> LayerTimes:
        """Time the layers of the last launch, which `launch` repeats. No other timing follows."""
        raise InputError(f"--provider {self.model.settings.provider} cannot time layers.")

    def layer_json(self) -> Any:
        """The runtime's own description of its layers, for its present shapes."""
        return None
