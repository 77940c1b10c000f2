"""An ONNX model on one of ONNX Runtime's providers."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.control_inputs import control_inputs_of
from trtbench.models.onnx.graph import read_model
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec.description import Range, Tensor
from trtbench.spec.result import Environment, Method, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name
from trtbench.worker.runtime.interface import LoadedModel, Runner, Usage
from trtbench.worker.runtime.layout import NUMPY_DTYPES
from trtbench.worker.runtime.stream import WorkStream
from trtbench.worker.runtime.worker_context import WorkerContext

from .providers import Provider
from .runners import BoundRunner, CpuRunner
from .session import Session


class SessionModel(LoadedModel):
    """An ONNX model. A provider takes its stream and its profile with a session, so it has many."""

    captures_itself = True

    def __init__(self, worker: WorkerContext, path: Path) -> None:
        self.path = path
        self.provider = Provider(worker.settings, worker.warn)
        if worker.uses_gpu:
            worker.gpu.use()
        super().__init__(worker, tensors_of(path, worker.settings))
        self.has_limits = self.provider.name.startswith("tensorrt")
        # A GPU's provider captures its graph on the second run, and replays it on the third.
        self.start_runs = 3 if worker.uses_gpu else 0
        self.allows_graph = True
        self._sessions: dict[str, Session] = {}  # by their options

    def runner(self, stream: WorkStream, usage: Usage) -> Runner:
        if usage.moves or usage.shapes != 1:
            self.allows_graph = False
            self.provider.settings = replace(self.settings, cuda_graph=False, require_graph=False)
        ranges = self._ranges(usage)
        options = self.provider.options(stream.address, ranges)
        is_new = repr(options) not in self._sessions
        if is_new:
            first = next(iter(self._sessions.values()), None)
            session = Session(self.provider, self.path, self.worker, options, len(ranges), first)
            self._sessions[repr(options)] = session
        session = self._sessions[repr(options)]
        runner: Runner
        if usage.is_fixed and not stream.is_gpu:
            runner = CpuRunner(self, stream, session)
        else:
            runner = BoundRunner(self, stream, session, usage.is_fixed)
        if is_new:
            runner.cold_start_ms = session.cold_start_ms
        return runner

    def _ranges(self, usage: Usage) -> list[dict[str, Range]]:
        """Those of the dynamic inputs, for each profile of a session.

        The one to run goes first: the TensorRT-RTX provider runs no other, whatever it is told.
        """
        chosen = usage.profiles[0]
        profiles = [chosen]
        if usage.is_fixed:
            profiles += [profile for profile in range(self.profiles) if profile != chosen]
        dynamic = [tensor for tensor in self.inputs if -1 in tensor.shape]
        ranges = []
        for profile in profiles:
            ranges.append({tensor.name: tensor.profiles[profile] for tensor in dynamic})
        return ranges

    def describe(self) -> Run:
        version = self.provider.ort.__version__
        return Run(
            name="",
            environment=Environment(runtime="onnxruntime", runtime_version=version),
            method=Method(provider=self.provider.name),
        )

    def control_inputs(self) -> Collection[str]:
        with self.provider.checked(f"read {self.path}", InputError):
            graph = read_model(self.path).graph
        return control_inputs_of(graph)


def tensors_of(path: Path, settings: RunSettings) -> list[Tensor]:
    """ONNX marks no shape tensors. They are the integer vectors to which --shapes gives values."""
    tensors = onnx_tensors(path)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    for tensor in inputs:
        if tensor.dtype not in NUMPY_DTYPES:
            raise InputError(f"--provider does not support the input '{tensor.name}', of type {tensor.dtype}.")
    given = by_name(settings.sized_shapes(), [tensor.name for tensor in inputs])
    marked = []
    for tensor in inputs:
        values = given.get(tensor.name, tensor.shape)
        holds_them = values != tensor.shape and tensor.shape in ((len(values),), ())
        is_shape_tensor = holds_them and tensor.dtype in ("int32", "int64")
        marked.append(replace(tensor, is_shape_tensor=is_shape_tensor))
    marked += [tensor for tensor in tensors if tensor.mode == "output"]
    return with_onnx_batch_axes(path, marked, settings)
