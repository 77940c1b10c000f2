"""A call, which is one launch of a runner, and a request, which is its launches and copies."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from .buffer import Copy
from .interface import Launch, Runner
from .layout import Layouts

if TYPE_CHECKING:
    from trtbench.worker.cuda.driver import Event
    from trtbench.worker.cuda.graph import CudaGraph
    from trtbench.worker.workloads.ready_model import Timings

    from .stream import WorkStream

Launcher = Callable[[Launch], None]  # makes the launch that it is given, and may time or watch it


class Call:
    """A runner with one set of shapes and addresses. `launch` is `enqueue`, or its graph's."""

    def __init__(self, runner: Runner, layouts: Layouts, addresses: Mapping[str, int]) -> None:
        self.runner = runner
        self.addresses = addresses
        self._shapes = {name: layouts[name].shape for name in addresses if name in runner.shaped}
        self.graph: CudaGraph | None = None
        self.launch: Launch = self.enqueue

    @property
    def identity(self) -> object:
        """It is equal for calls that are alike."""
        return self.runner, *self._shapes.values(), *self.addresses.items()

    def bind(self) -> None:
        """Tell the runner what differs from its last call."""
        runner = self.runner
        before = runner.bound
        if before is None or before._shapes != self._shapes:
            for name, shape in self._shapes.items():
                runner.set_shape(name, shape)
        if before is None or before.addresses != self.addresses:
            for name, address in self.addresses.items():
                runner.set_address(name, address)
        runner.bound = self

    def enqueue(self) -> None:
        if self.runner.bound is not self:
            self.bind()
        self.runner.launch()

    def use_graph(self, graph: "CudaGraph | None") -> None:
        self.graph = graph
        self.launch = graph.launch if graph else self.enqueue


class Request:
    """All that one sample needs on one stream: its copies in, its `launch`, and its copies out.

    This is what passes time. On a GPU each of the three only queues its work.
    """

    launch: Launch

    def __init__(self, stream: "WorkStream") -> None:
        self.stream = stream
        self.input_consumed: Event | None = None  # recorded once a launch has read its inputs
        self._copies_in: list[Copy] = []
        self._copies_out: list[Copy] = []
        self._own_downloads: list[Callable[[WorkStream], None]] = []  # of the runner's own outputs

    def upload(self, stream: "WorkStream") -> None:
        for target, source, size in self._copies_in:
            stream.copy_in(target, source, size)

    def download(self, stream: "WorkStream") -> None:
        for target, source, size in self._copies_out:
            stream.copy_out(target, source, size)
        for download in self._own_downloads:
            download(stream)

    def queue(self) -> None:
        self.upload(self.stream)
        self.launch()
        self.download(self.stream)

    def run(self) -> None:
        """Make the whole request, and wait for it."""
        self.queue()
        self.stream.synchronize()

    def run_with(self, launchers: Sequence[Launcher]) -> None:
        """The same, with each stage's launches made by its own launcher."""
        self.upload(self.stream)
        launchers[0](self.launch)
        self.download(self.stream)
        self.stream.synchronize()

    def add_details(self, timings: "Timings", latency_ms: float) -> None:
        """Add the times of its stages and tokens, from the `run` that has just taken this long."""
