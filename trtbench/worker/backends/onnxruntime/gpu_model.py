"""An ONNX model on one of ONNX Runtime's GPU providers, bound to our own stream and buffers."""

import dataclasses
import functools
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, MachineError
from trtbench.files.dtypes import Array
from trtbench.spec.result import Layer, LayerProfile, Run
from trtbench.spec.shapes import Shapes
from trtbench.units import plural
from trtbench.worker.backends.onnxruntime.providers import NAMES, Provider
from trtbench.worker.backends.onnxruntime.session_model import SessionModel, dtype_of, layers_of
from trtbench.worker.cuda.driver import Stream
from trtbench.worker.cuda.gpu import Gpu
from trtbench.worker.runtime.buffers import Bindings
from trtbench.worker.runtime.lane import Lane
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.model import GpuModel


class _SessionLane(Lane):
    """A provider takes its stream when its session is made, so each lane has a session."""

    session: Any
    options: dict[str, str]

    def __init__(self, model: "GpuSession", stream: Stream, bindings: Bindings, how: Any) -> None:
        super().__init__(stream, bindings)
        self._model, self._provider, self._how = model, model.provider, how

    def _take_shapes(self, shapes: Shapes) -> None:
        self.bind(*self._model.try_shapes(self.session, shapes))

    def _selector(self, shapes: Shapes) -> Callable[[], None]:
        return functools.partial(setattr, self, "_io", self._io)

    def bind(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Buffers for tensors like these."""
        self._io, device = self.session.io_binding(), self._provider.settings.device
        with self._provider.checked("bind the inputs and outputs"):
            for arrays, group, bind in (
                (inputs, self.inputs, self._io.bind_input),
                (outputs, self.outputs, self._io.bind_output),
            ):
                for name, array in arrays.items():
                    address = self._fit(group, name, Layout(dtype_of(array), array.shape)).address
                    known_as = self._provider.input_name(name) if arrays is inputs else name
                    bind(known_as, "cuda", device, array.dtype.type, list(array.shape), address)
        for name in inputs.keys() - self._given:
            self.inputs[name].write(inputs[name])

    def enqueue(self) -> None:
        try:
            self.session.run_with_iobinding(self._io, self._how)
        except Exception as error:
            raise self._provider.failure("run the model", error, MachineError) from None


class GpuSession(SessionModel, GpuModel):
    lanes: list[_SessionLane]

    def __init__(self, provider: Provider, path: Path, gpu: Gpu) -> None:
        super().__init__(provider, path)
        self.provider, self._gpu, self.lanes = provider, gpu, []
        self._outputs: dict[str, Array] = {}

    def start(self) -> None:
        self._report_fallback()
        for _ in range(3):  # a provider captures its graph on the second run, and replays the third
            for lane in self.lanes:
                lane.infer()

    def _run_options(self, bound: bool) -> Any:
        how = self._provider.run_options(bound)
        if len(self._ranges) > 1:
            how.add_run_config_entry("nv_profile_index", "0")
        return how

    def try_shapes(self, session: Any, shapes: Shapes) -> tuple[dict[str, Array], dict[str, Array]]:
        """Inputs of these shapes, and their outputs. Only running tells the outputs' shapes."""
        self._inputs = self._values(shapes)
        outputs = self._run_on_host(session, self._run_options(bound=False))
        self._gpu.use()
        return self._inputs, outputs

    def lane(self, stream: Stream, bindings: Bindings) -> _SessionLane:
        provider = self._provider
        lane = _SessionLane(self, stream, bindings, self._run_options(bound=True))
        lane.options = provider.options(lane.stream.address, self._ranges)
        if not provider.captures_any_run(lane.options):
            lane.session = self._started_session(lane.options)
        else:
            if not self._outputs:  # a session with no graph finds them, and is then dropped
                self._started_session(provider.for_host_runs(lane.options))
            lane.session = provider.session(self._path, lane.options)
        self._gpu.use()
        lane.bind(self._inputs, self._outputs)
        self.lanes.append(lane)
        return lane

    def _started_session(self, options: dict[str, str]) -> Any:
        """A session that has run once, on NumPy's arrays, to give the `_outputs`."""
        start = time.perf_counter()
        session = self._provider.session(self._path, options)
        loaded = time.perf_counter()
        self._outputs = self._run_on_host(session, self._run_options(bound=False))
        self._cold_start_ms.setdefault("session", (loaded - start) * 1e3)
        self._cold_start_ms.setdefault("first_inference", (time.perf_counter() - loaded) * 1e3)
        return session

    def _assignments(self) -> list[tuple[str, str]]:
        """Each node's provider and operator. Before 1.24 only the profiler tells."""
        lane = self.lanes[0]
        if hasattr(lane.session, "get_provider_graph_assignment_info"):
            parts = lane.session.get_provider_graph_assignment_info()
            return [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]
        events = self._profiled_nodes(lane.options, 1, self._run_options(bound=False))
        return [(event["args"]["provider"], event["args"]["op_name"]) for event in events]

    def _report_fallback(self) -> None:
        provider, nodes = self._provider, self._assignments()
        on_cpu = Counter(operator for where, operator in nodes if where == NAMES["cpu"])
        if not on_cpu:
            return
        listed = ", ".join(f"{operator} x{count}" for operator, count in on_cpu.most_common(8))
        if on_cpu.total() == len(nodes):
            raise InputError(
                f"{provider.title} takes none of the model's nodes ({listed}).",
                "--provider cpu times it on the CPU.",
            )
        provider.warn(
            "cpu-fallback",
            f"{plural(on_cpu.total(), 'node')} of {len(nodes):,} fell back to the CPU: {listed}. "
            "Data that crosses to the CPU makes the GPU wait. Replace those operators if you can.",
        )

    def describe(self) -> Run:
        run = super().describe()
        method = dataclasses.replace(
            run.method,
            graph="runtime" if self._provider.settings.wants_graph else "off",
            opt_profile=self._profile,
        )
        return dataclasses.replace(run, method=method)

    def memory_bytes(self) -> dict[str, int]:
        return {"io": sum(lane.io_bytes for lane in self.lanes)}

    def layers(self, iterations: int, hold: object) -> tuple[list[Layer], LayerProfile]:
        self._provider.warn(
            "host-layer-times",
            "ONNX Runtime times each node on the host, and a TensorRT provider shows as one node. "
            "For GPU times by layer, leave out --provider.",
        )
        how = self._run_options(bound=False)
        return layers_of(self._profiled_nodes(self.lanes[0].options, iterations, how), iterations)
