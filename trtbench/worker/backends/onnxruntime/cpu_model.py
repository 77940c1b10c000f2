"""An ONNX model on ONNX Runtime's CPU provider."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.files.dtypes import Array
from trtbench.spec.result import Layer, LayerProfile
from trtbench.worker.backends.onnxruntime.providers import Provider
from trtbench.worker.backends.onnxruntime.session_model import SessionModel, layers_of


class CpuSession(SessionModel):
    def __init__(self, provider: Provider, path: Path) -> None:
        super().__init__(provider, path)
        self._options = provider.options(0, self._ranges)
        start = time.perf_counter()
        self._session = provider.session(path, self._options)
        loaded = time.perf_counter()
        self.outputs()
        self._cold_start_ms["session"] = (loaded - start) * 1e3
        self._cold_start_ms["first_inference"] = (time.perf_counter() - loaded) * 1e3

    def request(self) -> None:
        self._run(self._inputs)

    def sender(self, lane: int, size: int) -> Callable[[], None]:
        cut = {x: self._inputs[x].take(range(size), axis) for x, axis in self.batching.axes.items()}
        send = functools.partial(self._run, self._inputs | cut)
        send()
        return send

    def _run(self, inputs: dict[str, Array]) -> None:
        try:
            self._session.run(None, inputs)
        except Exception as error:
            raise self._provider.failure("run the model", error, MachineError) from None

    def outputs(self) -> dict[str, Array]:
        return self._run_on_host(self._session)

    def layers(self, iterations: int, hold: object) -> tuple[list[Layer], LayerProfile]:
        return layers_of(self._profiled_nodes(self._options, iterations), iterations)
