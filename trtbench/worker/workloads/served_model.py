"""A model under traffic, alone or beside its neighbours."""

import dataclasses
import gc
import threading
import time
from collections.abc import Callable, Sequence

from trtbench.files.traces.trace import Trace, read_trace
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.traffic import Served, Traffic
from trtbench.spec.traffic_settings import PATTERNS
from trtbench.stats import arrivals, request_times
from trtbench.stats.summary import rounded
from trtbench.worker.batcher import Queue, Server, serve
from trtbench.worker.runtime.model import GpuModel, Model

_SPIN_S = 0.005  # a sleep can overrun by a millisecond, and leaves the host slow for a while
_WARM_UP_S = 0.05
_COMPILES_S, _UNSAVED_S = 0.5, 20.0  # a size that took longer was compiled; how much may be lost


class ServedModel:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._lanes = model.lanes if isinstance(model, GpuModel) else []
        self._sends: list[dict[int, Callable[[], None]]] = [{} for _ in self._lanes] or [{}]
        self._compiling_s = 0.0

    def prepare(self, size: int, last: bool) -> None:
        """Warm one size of batch on every lane."""
        start = time.perf_counter()
        for lane, sends in enumerate(self._sends):
            sends[size] = self.model.sender(lane, size)
        self.model.restore_batch()
        if (seconds := time.perf_counter() - start) > _COMPILES_S:
            self._compiling_s += seconds
        if self._compiling_s > (0 if last else _UNSAVED_S):
            self.model.keep_compiled()
            self._compiling_s = 0.0

    def servers(self, traffic: Traffic) -> list[Server]:
        """A batch under the least that the model takes is padded to that."""
        least, sizes = self.model.batching.least, range(1, traffic.max_batch + 1)
        askers = [lane.stream.is_idle for lane in self._lanes] or [lambda: True]
        return [
            Server({size: own[run] for size in sizes if (run := max(size, least)) in own}, is_done)
            for own, is_done in zip(self._sends[: traffic.streams], askers, strict=False)
        ]

    def settle(self) -> None:
        for lane in self._lanes:
            lane.stream.synchronize()


def _trace(traffic: Traffic) -> Trace | None:
    if traffic.arrivals in PATTERNS:
        return None
    return read_trace(traffic.arrivals, traffic.form, traffic.seed[0])


def _due(traffic: Traffic) -> "request_times.Floats | None":
    if not traffic.rate_per_s:
        return None
    trace = _trace(traffic)
    return arrivals.due_times(traffic, trace.seconds if trace else None)


def _label(traffic: Traffic) -> str:
    if not traffic.rate_per_s:
        return "closed"
    if not (trace := _trace(traffic)):
        return traffic.arrivals
    if traffic.count < len(trace.seconds):
        return f"{trace.label}, first {traffic.count}"
    return trace.label


def measure(
    models: Sequence[ServedModel],
    each: Sequence[Traffic],
    energy_j: Callable[[], float | None],
) -> Served:
    """The first model's figures. The others serve their own traffic for as long as it does."""
    traffic, dues = each[0], list(map(_due, each))

    def run(
        traffics: Sequence[Traffic], own_dues: "Sequence[request_times.Floats | None]"
    ) -> Queue:
        queues = [
            Queue(model.servers(own), None if due is None else due.data, own, endless=bool(i))
            for i, (model, own, due) in enumerate(zip(models, traffics, own_dues, strict=True))
        ]
        if isinstance(models[0].model, GpuModel):
            serve(queues, lambda: queues[0].is_over, _SPIN_S)
        else:
            # A thread that spins would keep the others from Python, so none does, even alone.
            _serve_in_threads(queues, 0.0 if models[0].model.settings.load.together else _SPIN_S)
        for model in models:
            model.settle()
        queues[0].timeline.first_token_ms = models[0].model.take_first_tokens_ms()
        return queues[0]

    gc.disable()
    try:
        run([_warm_up(traffic), *each[1:]], [None, *dues[1:]])
        before, start = energy_j(), time.perf_counter()
        queue = run(each, dues)
        seconds, after = time.perf_counter() - start, energy_j()
    finally:
        gc.enable()
    for model in models:
        model.model.restore_batch()
    found = request_times.served(queue.timeline, dues[0], traffic, _label(traffic))
    # Traffic ends with its last answer, which may come a little before its time is up.
    length_s = seconds if found.load.overloaded else max(seconds, traffic.seconds or 0)
    metered = before is not None and after and length_s >= ENERGY_NEEDS_S and len(models) == 1
    least = models[0].model.batching.least
    load = dataclasses.replace(
        found.load,
        unbatched_inputs=_unbatched_inputs(models[0].model) or None,
        padded_to=least if least > 1 and traffic.rate_per_s else None,
        energy_per_request_j=rounded(((after or 0) - (before or 0)) / found.load.requests) or None
        if metered
        else None,
    )
    return dataclasses.replace(found, load=load)


def _unbatched_inputs(model: Model) -> list[str]:
    batching = model.batching
    return [name for name in batching.shapes if batching.axes and batching.axes.get(name) != 0]


def _warm_up(traffic: Traffic) -> Traffic:
    return dataclasses.replace(traffic, rate_per_s=None, count=1, seconds=_WARM_UP_S)


def _serve_in_threads(queues: Sequence[Queue], spin_s: float) -> None:
    """On the CPU a batch holds its thread until it ends, so each model has one of its own."""
    over, errors = threading.Event(), list[Exception]()

    def compete(queue: Queue) -> None:
        try:
            serve([queue], over.is_set, spin_s)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=compete, args=(each,), daemon=True) for each in queues[1:]]
    for thread in threads:
        thread.start()
    try:
        serve(queues[:1], lambda: queues[0].is_over, spin_s)
    finally:
        over.set()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
