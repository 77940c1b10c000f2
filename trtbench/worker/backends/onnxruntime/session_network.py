"""An ONNX model as a stage, on any provider, bound to its caller's memory."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import MachineError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.result import Environment, Layer, LayerProfile, Method, Run
from trtbench.spec.shapes import Shape, Shapes
from trtbench.worker.backends.onnxruntime.providers import Provider
from trtbench.worker.backends.onnxruntime.session_model import (
    dtype_of,
    layers_of,
    profiled_nodes,
    run_on_host,
    tensors_of,
)
from trtbench.worker.runtime.build_profiles import plan_profiles
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.network import Network, Runner, Values
from trtbench.worker.runtime.place import Place
from trtbench.worker.runtime.worker_context import WorkerContext


class _Runner(Runner):
    """Only running tells the outputs' shapes, and a tensor is bound with its shape and address."""

    def __init__(self, network: "SessionNetwork", session: Any, options: dict[str, str]) -> None:
        self._network, self._session, self._options = network, session, options
        self._provider, self._io = network.provider, session.io_binding()
        self._tensors = self.shaped = {tensor.name: tensor for tensor in network.tensors}
        self._shapes: dict[str, Shape] = {}
        self._addresses: dict[str, int] = {}
        self._stale: set[str] = set()
        self._outputs = [tensor.name for tensor in network.tensors if tensor.mode == "output"]
        self._device = ("cuda", self._provider.settings.device) if network.on_gpu else ("cpu", 0)
        self._how = self._provider.run_options(bound=True)
        self.set_shape, self.set_address = self._set_shape, self._set_address
        for name in self._outputs:  # which fixes their order
            self._io.bind_output(name)

    def _set_shape(self, name: str, shape: Shape) -> None:
        self._shapes[name] = shape
        self._stale.add(name)

    def _set_address(self, name: str, address: int) -> None:
        self._addresses[name] = address
        self._stale.add(name)

    def _run_on_host(self, session: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        how = self._provider.run_options(bound=False)
        outputs = run_on_host(self._provider, self._network.path, session, inputs, how)
        self._network.use_gpu()
        return outputs

    def layouts(self, shapes: Shapes, values: Values) -> dict[str, Layout]:
        found = {
            x.name: Layout(x.dtype, x.shape if x.is_shape_tensor else shapes[x.name])
            for x in self._network.tensors
            if x.mode == "input"
        }
        inputs = {name: values(name, layout) for name, layout in found.items()}
        provider, session = self._provider, self._session
        if provider.captures_any_run(self._options):
            session = provider.session(self._network.path, provider.for_host_runs(self._options))
        outputs = self._run_on_host(session, inputs).items()
        return found | {name: Layout(dtype_of(array), array.shape) for name, array in outputs}

    def launch(self) -> None:
        io = self._io
        try:
            for name in self._stale:
                tensor = self._tensors[name]
                bind = io.bind_input if tensor.mode == "input" else io.bind_output
                kind = dtypes.numpy_dtype(tensor.dtype).type
                known_as = self._provider.input_name(name) if tensor.mode == "input" else name
                bind(known_as, *self._device, kind, self._shapes[name], self._addresses[name])
            self._stale.clear()
            for name in self._outputs:
                if name not in self._addresses:  # or it would keep the last one's shape
                    io.bind_output(name)
            self._session.run_with_iobinding(io, self._how)
        except Exception as error:
            raise self._provider.failure("run the model", error, MachineError) from None

    def own_outputs(self) -> dict[str, Array]:
        pairs = zip(self._outputs, self._io.get_outputs(), strict=True)
        return {name: value.numpy().copy() for name, value in pairs if name not in self._addresses}

    def captured(self) -> Callable[[], None]:
        if self._network.graphless:
            raise MachineError(
                "A provider's graph keeps one shape and one address for each tensor."
            )
        return self.launch

    def layers(
        self, launch: Callable[[], None], iterations: int, hold: object
    ) -> tuple[list[Layer], LayerProfile]:
        network, inputs = self._network, {}
        for tensor in (tensor for tensor in network.tensors if tensor.mode == "input"):
            layout = Layout(tensor.dtype, self._shapes[tensor.name])
            host = network.place.host_memory(layout.size_bytes)
            network.place.copy_out(host.address, self._addresses[tensor.name], layout.size_bytes)
            network.place.wait()
            inputs[tensor.name] = layout.unpack(host.bytes)
        events = profiled_nodes(
            self._provider,
            network.path,
            self._options,
            iterations,
            lambda session: self._run_on_host(session, inputs),
        )
        return layers_of(events, iterations)


class SessionNetwork(Network):
    def __init__(self, worker: WorkerContext, path: Path, place: Place) -> None:
        self._worker, self.path, self.place, self.on_gpu = worker, path, place, place.is_gpu
        self.provider = Provider(worker.settings, worker.warn)
        self.tensors = tensors_of(path, worker.settings)
        self.has_limits = self.provider.name.startswith("tensorrt")
        self.graphless = False
        self._sessions: dict[str, Any] = {}
        self._runners: dict[tuple[int, int | None], _Runner] = {}
        self._session_ms = 0.0

    def use_gpu(self) -> None:
        if self.on_gpu:
            self._worker.gpu.use()

    def expect(self, linked: Sequence[Shapes]) -> None:
        planned = plan_profiles(self.tensors, self._worker.settings, self._worker.warn, linked)
        self.profiles = len(planned)
        self.tensors = [
            dataclasses.replace(x, profiles=[own[x.name] for own in planned])
            if x.mode == "input"
            else x
            for x in self.tensors
        ]

    def runner(self, profile: int, shapes: int | None, moves: bool) -> Runner:
        """A TensorRT provider runs one profile, so it takes a session for each."""
        if (profile, shapes) not in self._runners:
            if moves or shapes != 1:
                self.graphless = True
                plain = dataclasses.replace(
                    self.provider.settings, cuda_graph=False, require_graph=False
                )
                self.provider.settings = plain
            ranges = {
                x.name: x.profiles[profile] for x in self.tensors if x.profiles and -1 in x.shape
            }
            stream = getattr(self.place, "stream", None)
            options = self.provider.options(stream.address if stream else 0, [ranges])
            if (key := repr(options)) not in self._sessions:
                start = time.perf_counter()
                self._sessions[key] = self.provider.session(self.path, options)
                self._session_ms += (time.perf_counter() - start) * 1e3
                self.use_gpu()
            self._runners[profile, shapes] = _Runner(self, self._sessions[key], options)
        return self._runners[profile, shapes]

    def describe(self) -> Run:
        version = self.provider.ort.__version__
        return Run(
            name="",
            environment=Environment(runtime="onnxruntime", runtime_version=version),
            method=Method(provider=self.provider.name),
            cold_start_ms={"session": self._session_ms},
        )
