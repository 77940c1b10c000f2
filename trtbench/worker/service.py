"""The answer to each request. Imports are late, so that a worker pays only for what it uses."""

import contextlib
import functools
import importlib
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from trtbench.errors import NoGpuError
from trtbench.spec import protocol
from trtbench.spec.backends import BY_PROVIDER, is_on_cpu
from trtbench.spec.description import Contents, Finding
from trtbench.spec.instruments import Instrument
from trtbench.spec.investigation import Step
from trtbench.spec.result import Accuracy, Engine, Environment, Fingerprint, Reading, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.traffic import RequestMix, Served
from trtbench.spec.warnings import Code, Warn

from .rank_barrier import RankBarrier
from .runtime.instruments import Announce, Instruments
from .runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from .rewrites.diagnosis.engine_trial import TrialRunner
    from .runtime.interface import LoadedModel
    from .stages.stage import LoadModel
    from .workloads.closed_loop import ClosedLoopWorkload

# What a load imports as it goes, whichever runtime it uses.
_NEEDED = ("trtbench.worker.workloads.closed_loop", "trtbench.worker.workloads.fixed_model")
_NEEDED_ON_A_GPU = (
    "trtbench.worker.cuda.markers",
    "trtbench.worker.cuda.stream_hold",
    "trtbench.worker.runtime.graphs",
    "trtbench.worker.workloads.activation_sites",
    "trtbench.worker.cuda.gpu",
    "trtbench.worker.cuda.sensors",
    "cuda.bindings.nvml",
    "numpy.random",
    "platformdirs",
)


def _runtime(provider: str | None) -> Any:
    """The backend's module, which is a `BackendModule`."""
    package = BY_PROVIDER[provider].package
    return importlib.import_module(f"trtbench.worker.backends.{package}.backend")


def _load_model(worker: WorkerContext, source: Any) -> "LoadedModel":
    return cast("LoadedModel", _runtime(worker.settings.provider).load(worker, source))


def _fixed_workload(worker: WorkerContext, source: Any, probes_launches: bool = False) -> "ClosedLoopWorkload":
    model = _load_model(worker, source)
    from .workloads.closed_loop import ClosedLoopWorkload
    from .workloads.fixed_model import FixedModel

    if worker.settings.load.trace or worker.settings.buckets or worker.settings.pad:
        from .batching.library import library_of

        if library_of(model.inputs, worker.settings):  # only the model tells if lengths apply
            stage = protocol.StageSource(source=source, settings=worker.settings)
            return _staged_workload(worker, [stage], lambda worker, source: model)
    return ClosedLoopWorkload(FixedModel(model, probes_launches), worker)


def _staged_workload(
    worker: WorkerContext, sources: Sequence[protocol.StageSource], load: "LoadModel" = _load_model
) -> "ClosedLoopWorkload":
    from .stages.stage import plan_stages
    from .workloads.batched_model import BatchedModel
    from .workloads.closed_loop import ClosedLoopWorkload
    from .workloads.staged_model import StagedModel

    stages = plan_stages(sources, worker, load)
    if library := stages[0].library:
        return ClosedLoopWorkload(BatchedModel(stages[0], library, worker), worker)
    return ClosedLoopWorkload(StagedModel(stages, worker), worker)


class Service:
    _workload: "ClosedLoopWorkload"

    def __init__(
        self,
        emit: Callable[[str], None],
        warn: Warn,
        announce: Announce,
        waiting: Callable[[str], None],
        start_afresh: Callable[[], NoReturn],
    ) -> None:
        self._emit = emit
        self._send_warning = warn
        self._announce = announce
        self._waiting = waiting
        self._start_afresh = start_afresh
        self._warned: set[Code] = set()
        self._colocated: list[ClosedLoopWorkload] = []
        self._trial: TrialRunner | None = None

    def _warn(self, code: Code, message: str, flag: str | None = None) -> None:
        self._warned.add(code)
        self._send_warning(code, message, flag)

    def _worker(self, settings: RunSettings, without: tuple[Instrument, ...] = ()) -> WorkerContext:
        instruments = Instruments(without, self._announce)
        return WorkerContext(settings, self._emit, self._warn, instruments, self._waiting)

    @functools.singledispatchmethod
    def answer(self, request: object) -> Any:
        raise NotImplementedError

    @answer.register
    def _preload(self, request: protocol.Preload) -> bool:
        from .fork_server import can_fork
        from .passes import pass_classes

        if preload := getattr(_runtime(request.provider), "preload", None):
            preload(request.runtime, request.header)
        pass_classes()
        names = _NEEDED if is_on_cpu(request.provider) else _NEEDED + _NEEDED_ON_A_GPU
        for name in names:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        return can_fork()

    @answer.register
    def _fork(self, request: protocol.Fork) -> int:
        from .fork_server import fork

        return fork(request.channel, self._start_afresh)

    @answer.register
    def _reap(self, request: protocol.Reap) -> int | None:
        from .fork_server import reap

        return reap(request.pid, request.kill)

    @answer.register
    def _load(self, request: protocol.Load) -> protocol.Loaded:
        without = request.without
        if request.settings.backend.owns_memory:  # which cannot be counted
            without = (*without, "counter")
        worker = self._worker(request.settings, without)
        worker.barrier = RankBarrier(request.barrier, request.rank, len(request.settings.held_devices))
        worker.only_compiles = request.only_compiles
        with worker.instruments.using("counter"):
            if request.stages:
                self._workload = _staged_workload(worker, request.stages)
            else:
                self._workload = _fixed_workload(worker, request.source, request.probes_launches)
        return self._workload.loaded()

    @answer.register
    def _claim_gpu(self, request: protocol.ClaimGpu) -> bool:
        return self._workload.worker.claim_gpu()

    @answer.register
    def _check_gpus(self, request: protocol.CheckGpus) -> None:
        from .backends.tensorrt.multi_device import check_gpus

        check_gpus(request.plan, request.settings)

    @answer.register
    def _linked_shapes(self, request: protocol.LinkedShapes) -> list[Shapes]:
        from .stages.stage import linked_shapes

        worker = self._worker(request.next.settings, ("sensors", "counter"))
        return linked_shapes(request, worker, _load_model)

    @answer.register
    def _block(self, request: protocol.TakeBlock) -> protocol.Block | protocol.Unavailable:
        return self._workload.block(request)

    @answer.register
    def _load_colocated(self, request: protocol.LoadColocated) -> protocol.Loaded:
        worker = self._workload.worker.for_other_model(request.settings)
        worker.instruments = Instruments(("counter", "hold"), lambda in_use: None)
        self._colocated.append(_fixed_workload(worker, request.source))
        return self._colocated[-1].loaded()

    @answer.register
    def _prepare_batch(self, request: protocol.PrepareBatch) -> None:
        workload = (self._workload, *self._colocated)[request.model]
        workload.served.prepare(request.size, request.buckets, request.last)

    @answer.register
    def _requests(self, request: protocol.DescribeRequests) -> RequestMix | None:
        from .batching.request_mix import request_mix

        return request_mix(request.inputs, request.settings)

    @answer.register
    def _time_shape(self, request: protocol.TimeShape) -> float:
        return self._workload.served.time_shape(request.size, request.length)

    @answer.register
    def _serve(self, request: protocol.Serve) -> Served:
        from .workloads.served_model import measure

        first = self._workload
        models = [workload.served for workload in (first, *self._colocated)]
        served = measure(models, request.traffics, lambda: first.energy().joules)
        return served if request.pools else replace(served, pools={}, bucket_pools={})

    @answer.register
    def _sensors(self, request: protocol.ReadSensors) -> Reading | None:
        return self._workload.reading(request.workers)

    @answer.register
    def _footprint(self, request: protocol.MeasureFootprint) -> dict[str, protocol.Footprint]:
        return self._workload.footprint()

    @answer.register
    def _energy(self, request: protocol.ReadEnergy) -> protocol.Energy:
        return self._workload.energy()

    @answer.register
    def _infer(self, request: protocol.Infer) -> dict[str, Fingerprint]:
        from trtbench.accuracy.fingerprints import Sketch
        from trtbench.accuracy.outputs import warn_of_non_finite
        from trtbench.files.arrays import write_npz

        from .launches import LAUNCHES, to_judge

        model, settings = self._workload.model, self._workload.worker.settings
        count = LAUNCHES if settings.backend.uses_gpu and not settings.ranks else 1  # ranks keep in step
        saved, is_unstable = to_judge(model.outputs, count) if request.path else ({}, False)
        if is_unstable:
            self._warn("outputs-unstable", "The outputs differ from launch to launch, so an unusual launch was taken.")
        outputs = saved.items() if request.path else model.each_output()
        sketches: defaultdict[str, Sketch] = defaultdict(Sketch)
        for name, array in outputs:
            output = model.without_sample(name)
            sketches[output].add(array, name.removesuffix(output))
        fingerprints = {name: sketch.fingerprint() for name, sketch in sketches.items()}
        warn_of_non_finite(fingerprints, "inputs-generated" in self._warned, self._warn)
        if request.path:
            write_npz(Path(request.path), saved)
        return fingerprints

    @answer.register
    def _layers(self, request: protocol.DescribeLayers) -> Any:
        return self._workload.model.layer_json()

    @answer.register
    def _count_memory(self, request: protocol.CountMemory) -> None:
        self._workload.with_memory  # noqa: B018

    @answer.register
    def _prepare_layers(self, request: protocol.PrepareLayers) -> None:
        self._workload.prepare_layers(request)

    @answer.register
    def _finish(self, request: protocol.Finish) -> Run:
        return self._workload.finish(request)

    @answer.register
    def _build(self, request: protocol.Build) -> Engine:
        from .build_request import build

        worker = self._worker(request.settings, ("sensors", "counter"))
        worker.only_compiles = request.only_compiles
        return build(worker, request)

    @answer.register
    def _export(self, request: protocol.Export) -> protocol.Exported:
        from .backends.torch.backend import export

        return export(self._worker(request.settings, ("sensors", "counter")), request)

    @answer.register
    def _run_loader(self, request: protocol.RunLoader) -> None:
        from .data_loader import save_samples

        save_samples(request.loader, Path(request.folder))

    @answer.register
    def _judge_outputs(self, request: protocol.JudgeOutputs) -> list[Accuracy]:
        from trtbench.accuracy.task import judge, split_by_sample
        from trtbench.files.arrays import read_npz

        new, reference = read_npz(Path(request.new)), read_npz(Path(request.reference))
        return judge(request.settings, split_by_sample(new, reference, request.by_sample))

    @answer.register
    def _start_search(self, request: protocol.StartSearch) -> Step:
        from .rewrites.diagnosis.session import Session

        self._search = Session(request.task, Path(request.scratch), self._warn)
        return self._search.next_step()

    @answer.register
    def _advance_search(self, request: protocol.AdvanceSearch) -> Step:
        return self._search.advance(request.failure)

    @answer.register
    def _try_engine(self, request: protocol.TryEngine) -> None:
        from .rewrites.diagnosis.engine_trial import TrialRunner

        if self._trial is None:
            worker = self._worker(request.trial.settings, ("sensors", "counter"))
            self._trial = TrialRunner(worker, request.trial)
        self._trial.run(request.stage)

    @answer.register
    def _inspect(self, request: protocol.Inspect) -> Contents:
        if isinstance(request.source, str):
            model = _load_model(self._worker(request.settings, ("sensors",)), request.source)
            tensors = [replace(tensor, example=None) for tensor in model.tensors]
            return Contents(tensors=tensors)
        if request.source.header:  # with no GPU, TensorRT would be imported in vain
            if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # the driver is slow to say the same
                raise NoGpuError("CUDA_VISIBLE_DEVICES hides every GPU.")
            from .cuda.gpu import count_gpus

            count_gpus()
        from .backends.tensorrt import backend

        return backend.inspect(self._worker(request.settings, ("sensors",)), request.source)

    @answer.register
    def _identify(self, request: protocol.Identify) -> Environment:
        worker = self._worker(request.settings, () if request.with_device else ("sensors",))
        library = Environment(runtime=request.settings.provider)
        if identify := getattr(_runtime(request.settings.provider), "identify", None):
            library = identify(worker, request.header)
        return worker.environment(library) if request.with_device else library

    @answer.register
    def _list_gpus(self, request: protocol.ListGpus) -> list[Environment]:
        from .cuda.gpu import Gpu, count_gpus

        gpus = map(Gpu, range(count_gpus()))
        return [Environment(gpu=gpu.name, gpu_uuid=f"GPU-{gpu.uuid}") for gpu in gpus]

    @answer.register
    def _examine(self, request: protocol.Examine) -> list[Finding]:
        from .doctor import examine

        return examine(request.part)
