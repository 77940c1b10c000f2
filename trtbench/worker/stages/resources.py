"""What all the samples of one stage share on one stream: runners, buffers and calls."""

from collections.abc import Callable, Collection, Hashable, Mapping

from trtbench.files.dtypes import Array
from trtbench.models.decoder.shapes import Decoder
from trtbench.spec.description import Range
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, all_matching
from trtbench.worker.runtime.buffer import Buffer, Port
from trtbench.worker.runtime.calls import Call
from trtbench.worker.runtime.interface import InputValues, LoadedModel, Runner, Usage
from trtbench.worker.runtime.layout import Layout, Layouts
from trtbench.worker.runtime.stream import WorkStream


class StageResources:
    """One stage's model on one stream. Later stages read its `wanted` outputs.

    Only a stage of a pipeline has a `name`. It is planned with `settings`, or else its model's.
    """

    def __init__(
        self,
        name: str,
        model: LoadedModel,
        stream: WorkStream,
        wanted: Collection[str],
        settings: RunSettings | None = None,
    ) -> None:
        self.name = name
        self.model = model
        self.stream = stream
        self.wanted = wanted
        self.settings = settings = settings or model.settings
        self.decoder = Decoder(model.tensors, settings)
        self.inputs = model.inputs
        self.outputs = self.decoder.outputs
        # Whether its state lasts from one request to the next, and how many it has lasted for.
        self.carried = not name and bool(settings.feed) and not settings.generates
        self.turn = 0
        self.shapes = 1  # how many sets of shapes its samples have
        self.runners: list[Runner] = []
        names = [tensor.name for tensor in model.tensors]
        self._resident = all_matching(settings.resident, names, "input or output")
        self._runner_for: dict[Usage, Runner] = {}
        self._buffers: dict[Hashable, Buffer] = {}
        self._host_values: dict[Hashable, Buffer] = {}
        self._state: set[Buffer] = set()
        self._layouts: dict[Hashable, Layouts] = {}
        self._calls: dict[object, Call] = {}

    def on(self, stream: WorkStream) -> "StageResources":
        """Those of another stream, which shares only the model and the samples' host memory."""
        other = StageResources(self.name, self.model, stream, self.wanted, self.settings)
        other.shapes = self.shapes
        other._host_values = self._host_values
        return other

    def copies(self, name: str) -> bool:
        """Whether each request copies this tensor to or from the GPU."""
        return self.stream.is_gpu and self.settings.transfers and name not in self._resident

    def runner(self, profile: int, shapes: int | None, moves: bool) -> Runner:
        # Before TensorRT 10 each stream needs a profile of its own, so an engine may have twins.
        profiles = [profile]
        for other in range(self.model.profiles):
            if other != profile and self._ranges(other) == self._ranges(profile):
                profiles.append(other)
        usage = Usage(tuple(profiles), shapes, moves)
        if usage not in self._runner_for:
            self._runner_for[usage] = runner = self.model.runner(self.stream, usage)
            if runner not in self.runners:
                runner.prepare()
                self.runners.append(runner)
        return self._runner_for[usage]

    def _ranges(self, profile: int) -> list[Range]:
        return [tensor.profiles[profile] for tensor in self.inputs]

    def buffer(self, key: Hashable, size: int, on_host: bool = False, is_state: bool = False) -> Buffer:
        """The one that all samples use under this key. It is as large as any of them needs."""
        if key not in self._buffers:
            self._buffers[key] = Buffer(self.stream, on_host, zeroed=True)
        buffer = self._buffers[key]
        buffer.reserve(size)
        if is_state:
            self._state.add(buffer)
        return buffer

    def filled(self, key: Hashable, layout: Layout, values: Callable[[], Array], on_host: bool) -> Buffer:
        """A buffer of values that never change. Samples that have the same ones share it."""
        filled = self._host_values if on_host else self._buffers
        if key not in filled:
            buffer = Buffer(self.stream, on_host, zeroed=True)
            buffer.reserve(layout.size_bytes)
            port = Port(layout, buffer)
            port.write(values())
            port.upload(self.stream)
            filled[key] = buffer
        return filled[key]

    def layouts(self, runner: Runner, shapes: Shapes, values: InputValues) -> Layouts:
        key = (runner, *shapes.items())
        if key not in self._layouts:
            self._layouts[key] = runner.layouts(shapes, values)
            runner.bound = None  # it has been told other shapes
        return self._layouts[key]

    def call(self, runner: Runner, layouts: Layouts, buffers: Mapping[str, Buffer]) -> Call:
        """Calls that are alike are one, and so share a graph."""
        call = Call(runner, layouts, {name: buffer.address for name, buffer in buffers.items()})
        return self._calls.setdefault(call.identity, call)

    def buffer_bytes(self) -> dict[str, int]:
        """The `io` and the `cache` of the result's memory."""
        state = sum(buffer.used_bytes for buffer in self._state)
        memory = {}
        if self.stream.is_gpu:
            memory["io"] = sum(buffer.used_bytes for buffer in self._buffers.values()) - state
        if self._state:
            memory["cache"] = state
        return memory
