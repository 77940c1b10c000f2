"""The answer to each request. Imports are late, so that a worker pays only for what it uses."""

import contextlib
import dataclasses
import functools
import importlib
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from trtbench.errors import NoGpuError
from trtbench.spec import protocol
from trtbench.spec.backends import BY_PROVIDER, is_on_cpu
from trtbench.spec.description import Contents, Finding
from trtbench.spec.instruments import Instrument
from trtbench.spec.result import Engine, Environment, Fingerprint, Reading, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.traffic import Served
from trtbench.spec.warnings import Code, Warn
from trtbench.worker.rank_barrier import RankBarrier
from trtbench.worker.runtime.instruments import Announce, Instruments
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from trtbench.worker.runtime.model import Runtime
    from trtbench.worker.runtime.network import Network
    from trtbench.worker.runtime.place import Place
    from trtbench.worker.workloads.closed_loop import ClosedLoopWorkload

# What a load imports as it goes, whichever runtime it uses.
_NEEDED_ON_A_GPU = (
    "trtbench.worker.cuda.gpu",
    "trtbench.worker.cuda.sensors",
    "cuda.bindings.nvml",
    "numpy.random",
    "platformdirs",
)


def _runtime(provider: str | None) -> "Runtime":
    module = f"trtbench.worker.backends.{BY_PROVIDER[provider].package}.backend"
    return cast("Runtime", importlib.import_module(module))


def _open_network(worker: WorkerContext, stage: protocol.StageSource, place: "Place") -> "Network":
    return _runtime(stage.settings.provider).open_network(worker, stage.source, place)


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
        self._emit, self._send_warning, self._start_afresh = emit, warn, start_afresh
        self._warned: set[Code] = set()
        self._announce, self._waiting = announce, waiting
        self._colocated: list[ClosedLoopWorkload] = []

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
        from trtbench.worker.fork_server import can_fork
        from trtbench.worker.workloads.closed_loop import pass_classes

        _runtime(request.provider).preload(request.runtime, request.header)
        pass_classes("cpu" if is_on_cpu(request.provider) else "gpu")
        for name in () if is_on_cpu(request.provider) else _NEEDED_ON_A_GPU:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        return can_fork()

    @answer.register
    def _fork(self, request: protocol.Fork) -> int:
        from trtbench.worker.fork_server import fork

        return fork(request.channel, self._start_afresh)

    @answer.register
    def _reap(self, request: protocol.Reap) -> int | None:
        from trtbench.worker.fork_server import reap

        return reap(request.pid, request.kill)

    @answer.register
    def _load(self, request: protocol.Load) -> protocol.Loaded:
        provider = request.settings.provider  # whose memory is its own, and cannot be counted
        without = request.without
        worker = self._worker(request.settings, (*without, "counter") if provider else without)
        worker.barrier = RankBarrier(
            request.barrier, request.rank, len(request.settings.held_devices)
        )
        with worker.instruments.using("counter"):
            if request.stages:
                from trtbench.worker.workloads.staged import StagedWorkload

                self._workload = StagedWorkload(request.stages, worker, _open_network)
            else:
                model = _runtime(provider).load(worker, request.source)
                from trtbench.worker.workloads.closed_loop import ClosedLoopWorkload

                self._workload = ClosedLoopWorkload(model, worker, request.probes_launches)
        return self._workload.loaded()

    @answer.register
    def _check_gpus(self, request: protocol.CheckGpus) -> None:
        from trtbench.worker.backends.tensorrt.multi_device import check_gpus

        check_gpus(request.plan, request.settings)

    @answer.register
    def _linked_shapes(self, request: protocol.LinkedShapes) -> list[Shapes]:
        from trtbench.worker.workloads.staged import linked_shapes

        worker = self._worker(request.next.settings, ("sensors", "counter"))
        return linked_shapes(request, worker, _open_network)

    @answer.register
    def _block(self, request: protocol.TakeBlock) -> protocol.Block | protocol.Unavailable:
        return self._workload.block(request)

    @answer.register
    def _load_colocated(self, request: protocol.LoadColocated) -> protocol.Loaded:
        from trtbench.worker.workloads.closed_loop import ClosedLoopWorkload

        worker = self._workload.worker.for_other_model(request.settings)
        worker.instruments = Instruments(("counter", "gate"), lambda in_use: None)
        model = _runtime(request.settings.provider).load(worker, request.source)
        self._colocated.append(ClosedLoopWorkload(model, worker))
        return self._colocated[-1].loaded()

    @answer.register
    def _prepare_batch(self, request: protocol.PrepareBatch) -> None:
        workload = (self._workload, *self._colocated)[request.model]
        workload.served.prepare(request.size, request.last)

    @answer.register
    def _serve(self, request: protocol.Serve) -> Served:
        from trtbench.worker.workloads.served_model import measure

        own = self._workload
        models = [each.served for each in (own, *self._colocated)]
        found = measure(models, request.each, lambda: own.energy().joules)
        return found if request.pools else dataclasses.replace(found, pools={})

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

        model, sketches = self._workload.model, defaultdict[str, Sketch](Sketch)
        saved = model.outputs() if request.path else {}
        for name, array in saved.items() if request.path else model.each_output():
            sketches[model.without_sample(name)].add(array)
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
        from trtbench.worker.build_request import build

        return build(self._worker(request.settings, ("sensors", "counter")), request)

    @answer.register
    def _inspect(self, request: protocol.Inspect) -> Contents:
        assert not isinstance(request.plan, str)
        if request.plan.header:  # with no GPU, TensorRT would be imported in vain
            if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # the driver is slow to say the same
                raise NoGpuError("CUDA_VISIBLE_DEVICES hides every GPU.")
            from trtbench.worker.cuda.gpu import count_gpus

            count_gpus()
        from trtbench.worker.backends.tensorrt import backend

        return backend.inspect(self._worker(request.settings, ("sensors",)), request.plan)

    @answer.register
    def _identify(self, request: protocol.Identify) -> Environment:
        worker = self._worker(request.settings, () if request.with_device else ("sensors",))
        library = _runtime(request.settings.provider).identify(worker, request.header)
        return worker.environment(library) if request.with_device else library

    @answer.register
    def _list_gpus(self, request: protocol.ListGpus) -> list[Environment]:
        from trtbench.worker.cuda.gpu import Gpu, count_gpus

        gpus = map(Gpu, range(count_gpus()))
        return [Environment(gpu=gpu.name, gpu_uuid=f"GPU-{gpu.uuid}") for gpu in gpus]

    @answer.register
    def _examine(self, request: protocol.Examine) -> list[Finding]:
        from trtbench.worker.doctor import examine

        return examine(request.part)
