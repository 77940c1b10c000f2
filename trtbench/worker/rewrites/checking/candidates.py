"""What is held to the original: a converted model on the CPU, or an engine on the GPU."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Protocol

import onnx_ir as ir

from trtbench.errors import TrtbenchError
from trtbench.files.dtypes import Array
from trtbench.models.engine.plan import Plan
from trtbench.spec.context_settings import ContextSettings
from trtbench.spec.settings import RunSettings
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.samples import Sample, Samples
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from trtbench.worker.backends.tensorrt.inference import Inference

Arrays = dict[str, Array]
See = Callable[[str, Array], None]


class Candidate(Protocol):
    """Running raises CannotRun if it must. That is a fault if the candidate `runs_as_original`."""

    runs_as_original: bool

    def run(self, sample: Sample) -> Arrays: ...

    def can_show(self, value: ir.Value) -> bool:
        """For a tensor of the original."""

    def trace(self, sample: Sample, names: Collection[str], see: See) -> Arrays:
        """Run, and show these inner tensors, each as often as it is computed."""


class OnCpu:
    """A converted model, with every FP16 tensor really rounded."""

    runs_as_original = True

    def __init__(self, model: ir.Model, kernels: Kernels, samples: Samples, turns: int) -> None:
        """`turns` are those of the original's longest loop. One that never converges is cut off."""
        self._interpreter, self._samples = Interpreter(model, kernels, 4 * turns + 100), samples

    def run(self, sample: Sample) -> Arrays:
        return self._interpreter.run(self._samples.arrays(sample))

    def can_show(self, value: ir.Value) -> bool:
        return True

    def trace(self, sample: Sample, names: Collection[str], see: See) -> Arrays:
        def watch(value: ir.Value, array: Array) -> None:
            if value.name in names:
                see(str(value.name), array)

        return self._interpreter.run(self._samples.arrays(sample), watch)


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
        self._worker = worker.for_other_model(_loading(worker.settings))
        self._graph, self._engine, self._samples = graph, engine, samples
        self._build_probed = functools.cache(build_probed)
        self._loaded: dict[str, Inference] = {}

    def run(self, sample: Sample) -> Arrays:
        with _as_cannot_run():
            return self._infer(self._engine, sample)

    def can_show(self, value: ir.Value) -> bool:
        node = value.producer()
        is_tensor = isinstance(value.type, ir.TensorType)
        return node is not None and node.graph is self._graph and is_tensor

    def trace(self, sample: Sample, names: Collection[str], see: See) -> Arrays:
        with _as_cannot_run():
            outputs = self._infer(self._build_probed(frozenset(names)), sample)
        for name in names:
            see(name, outputs[name])
        return outputs

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _infer(self, engine: Plan, sample: Sample) -> Arrays:
        assert sample.profile is not None
        if engine.path not in self._loaded:
            shapes = len({repr(each.shapes) for each in self._samples.all})
            self._loaded[engine.path] = backend.open_for_inference(self._worker, engine, shapes)
        return self._loaded[engine.path].run(sample.profile, self._samples.arrays(sample))


def _loading(settings: RunSettings) -> RunSettings:
    """Only what an engine needs to load. Any code in it is what this build has just put there."""
    build, context = settings.build, settings.context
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
