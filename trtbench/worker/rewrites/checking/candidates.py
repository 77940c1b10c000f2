"""What is held to the original: a converted model on the CPU, or an engine on the GPU."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import onnx_ir as ir

from trtbench.errors import TrtbenchError
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.context_settings import ContextSettings
from trtbench.spec.plan import Plan
from trtbench.spec.settings import RunSettings
from trtbench.worker.backends.onnxruntime.providers import Provider
from trtbench.worker.backends.onnxruntime.session import Session
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.launches import LAUNCHES, to_judge
from trtbench.worker.rewrites import model_file
from trtbench.worker.runtime.worker_context import WorkerContext

from .interpreter import Interpreter
from .kernels import CannotRun, Kernels
from .samples import Sample, Samples

if TYPE_CHECKING:
    from trtbench.worker.backends.tensorrt.inference import Inference

ShowTensor = Callable[[str, Array], None]  # it is given a tensor's name and its values


class Candidate(Protocol):
    """A model or an engine that is held to the original. Running it may raise CannotRun."""

    runs_as_original: bool  # whether it must run wherever the original does, or else is at fault

    def run(self, sample: Sample) -> Arrays: ...

    def can_show(self, value: ir.Value) -> bool:
        """Whether `trace` can show its counterpart of this tensor of the original."""

    def trace(self, sample: Sample, names: Collection[str], show: ShowTensor) -> Arrays:
        """Run, and show these inner tensors, each as often as it is computed."""


class OnCpu:
    """A converted model, with every FP16 tensor really rounded."""

    runs_as_original = True

    def __init__(self, model: ir.Model, kernels: Kernels, samples: Samples, original_turns: int) -> None:
        # A loop that takes far more turns than the original's longest will never converge.
        self._interpreter = Interpreter(model, kernels, most_turns=4 * original_turns + 100)
        self._samples = samples

    def run(self, sample: Sample) -> Arrays:
        return self._interpreter.run(self._samples.arrays(sample))

    def can_show(self, value: ir.Value) -> bool:
        return True

    def trace(self, sample: Sample, names: Collection[str], show: ShowTensor) -> Arrays:
        def watch(value: ir.Value, array: Array) -> None:
            if value.name in names:
                show(str(value.name), array)

        return self._interpreter.run(self._samples.arrays(sample), watch)


class InSession:
    """A model as ONNX Runtime's CPU provider runs it, once it is saved at `path`.

    Fused kernels hide its inner tensors, so those come from the same model run `by_nodes`.
    """

    runs_as_original = True

    def __init__(self, worker: WorkerContext, model: ir.Model, path: Path, samples: Samples, by_nodes: OnCpu) -> None:
        model_file.save(model, path)
        provider = Provider(worker.settings, worker.warn)
        self._session = Session(provider, path, worker, provider.options(0, [{}]), 1, None)
        self._samples = samples
        self._by_nodes = by_nodes

    def run(self, sample: Sample) -> Arrays:
        with _as_cannot_run():
            return self._session.run_once(self._samples.arrays(sample))

    def can_show(self, value: ir.Value) -> bool:
        return True

    def trace(self, sample: Sample, names: Collection[str], show: ShowTensor) -> Arrays:
        return self._by_nodes.trace(sample, names, show)


class OnGpu:
    """An engine of the model with this top `graph`, which is loaded when it is first run.

    Its inner tensors come from a copy that has them as outputs, which `build_probed` writes.
    """

    runs_as_original = False  # it may be for another GPU, say

    def __init__(
        self,
        worker: WorkerContext,
        graph: ir.Graph,
        engine: Plan,
        samples: Samples,
        build_probed: Callable[[frozenset[str]], Plan],
    ) -> None:
        self._worker = worker.for_other_model(_settings_to_load(worker.settings))
        self._graph = graph
        self._engine = engine
        self._samples = samples
        self._build_probed = functools.cache(build_probed)
        self._loaded: dict[str, Inference] = {}

    def run(self, sample: Sample) -> Arrays:
        launch = functools.partial(self._infer, self._engine, sample)
        with _as_cannot_run():
            if not self._loaded:
                launch()  # which compiles
            return to_judge(launch, 1 + LAUNCHES // len(self._samples.all))[0]

    def can_show(self, value: ir.Value) -> bool:
        node = value.producer()
        is_tensor = isinstance(value.type, ir.TensorType)
        return node is not None and node.graph is self._graph and is_tensor

    def trace(self, sample: Sample, names: Collection[str], show: ShowTensor) -> Arrays:
        with _as_cannot_run():
            outputs = self._infer(self._build_probed(frozenset(names)), sample)
        for name in names:
            show(name, outputs[name])
        return outputs

    def close(self) -> None:
        while self._loaded:
            _, inference = self._loaded.popitem()
            inference.close()

    def _infer(self, engine: Plan, sample: Sample) -> Arrays:
        assert sample.profile is not None
        if engine.path not in self._loaded:
            shape_count = len({repr(other.shapes) for other in self._samples.all})
            inference = backend.open_for_inference(self._worker, engine, shape_count)
            self._loaded[engine.path] = inference
        return self._loaded[engine.path].run(sample.profile, self._samples.arrays(sample))


def _settings_to_load(settings: RunSettings) -> RunSettings:
    """Only what an engine needs to load. Any code in it is what this build has just put there."""
    build = settings.build
    context = settings.context
    return RunSettings(
        runtime=settings.runtime,
        device=settings.held_devices[0],
        share_gpu=settings.share_gpu,
        plugins=settings.plugins,
        allow_host_code=build.version_compatible or bool(build.serialized_plugins),
        use_runtime_cache=settings.use_runtime_cache and not settings.runtime_cache,
        context=ContextSettings(dla_core=context.dla_core, weight_budget=context.weight_budget),
    )


@contextlib.contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        yield
    except TrtbenchError as error:
        raise CannotRun(" ".join(error.message.split()).rstrip(".")) from None
