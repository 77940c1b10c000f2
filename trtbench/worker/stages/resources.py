"""What all the samples of one stage share: its model, its memory and its graphs."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from trtbench.errors import GpuMemoryError, MachineError
from trtbench.models.decoder.shapes import Decoder
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, all_matching
from trtbench.spec.warnings import Warn
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.model import fall_back
from trtbench.worker.runtime.network import Network, Runner, Values
from trtbench.worker.runtime.place import Place, Slot
from trtbench.worker.stages.calls import Call

_MOST_GRAPHS = 256


class Port(NamedTuple):
    """An output, where a later stage reads it."""

    layout: Layout
    slot: Slot


class StageResources:
    """Later stages read the `wanted` outputs. State that is `carried` lasts from one request to the
    next, and `turn` counts those requests. The stage's samples have this many `shapes`.
    """

    def __init__(
        self,
        name: str,
        network: Network,
        settings: RunSettings,
        place: Place,
        warn: Warn,
        wanted: Collection[str],
    ) -> None:
        self.name, self.network, self.settings = name, network, settings
        self.place, self.warn, self.wanted = place, warn, wanted
        self.decoder = Decoder(network.tensors, settings)
        self.inputs, self.outputs = list(self.decoder.inputs.values()), self.decoder.outputs
        names = [tensor.name for tensor in network.tensors]
        self._resident = all_matching(settings.resident, names, "input or output")
        self.carried, self.turn = not name and bool(settings.feed) and not settings.generates, 0
        self.shapes = 1
        self.graph = "runtime" if settings.context.rtx_graph else "off"
        self._slots: dict[Hashable, Slot] = {}
        self._state: set[Slot] = set()
        self._layouts: dict[Hashable, Mapping[str, Layout]] = {}
        self._calls: dict[object, Call] = {}

    def copies(self, name: str) -> bool:
        return self.place.is_gpu and self.settings.transfers and name not in self._resident

    def slot(self, key: Hashable, size: int, on_host: bool = False, is_state: bool = False) -> Slot:
        if key not in self._slots:
            self._slots[key] = Slot(self.place, on_host)
        slot = self._slots[key]
        slot.size = max(slot.size, size)
        if is_state:
            self._state.add(slot)
        return slot

    def filled(self, key: Hashable, data: Callable[[], bytes], on_host: bool) -> Slot:
        """Values that never change. Samples that have the same ones share them."""
        if key not in self._slots:
            slot = self.slot(key, len(own := data()), on_host)
            slot.host.bytes[:] = own
            if slot.is_on_gpu:
                self.place.copy_in(slot.address, slot.host.address, slot.size)
        return self._slots[key]

    def layouts(self, runner: Runner, shapes: Shapes, values: Values) -> Mapping[str, Layout]:
        if (key := (runner, *shapes.items())) not in self._layouts:
            self._layouts[key] = runner.layouts(shapes, values)
        return self._layouts[key]

    def call(self, runner: Runner, layouts: Mapping[str, Layout], at: Mapping[str, Slot]) -> Call:
        """Calls that are alike are one, and so share a graph."""
        call = Call(runner, layouts, {name: slot.address for name, slot in at.items()})
        return self._calls.setdefault(call.identity, call)

    def capture(self, calls: Sequence[Call], reshapes: bool) -> None:
        """Each has run, so its addresses hold values that it can run on again."""
        try:
            if reshapes:
                raise MachineError("The context grows, so every step has new shapes.")
            if len(calls) > _MOST_GRAPHS:
                raise MachineError(f"The samples would take over {_MOST_GRAPHS} graphs.")
            graphs = list(map(self._graph_of, calls))
        except GpuMemoryError:
            raise
        except MachineError as error:
            what = f"The stage '{self.name}'" if self.name else "This run"
            fall_back(error.message, self.settings, self.warn, what)
            self.graph = "fell-back"
            return
        for call, graph in zip(calls, graphs, strict=True):
            call.launch = graph
        self.graph = "runtime" if self.settings.provider else "captured"

    def _graph_of(self, call: Call) -> Callable[[], None]:
        call.enqueue()
        self.place.wait()
        return call.runner.captured()

    def memory_bytes(self) -> dict[str, int]:
        every = sum(slot.used_bytes for slot in self._slots.values())
        state = sum(slot.used_bytes for slot in self._state)
        own = {"io": every - state} if self.place.is_gpu else {}
        return self.network.memory_bytes() | own | ({"cache": state} if self._state else {})
