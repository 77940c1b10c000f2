"""A model under traffic, alone or beside co-located models."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from trtbench.files.traces.trace import Trace, read_trace
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.traffic import Served, Traffic
from trtbench.spec.traffic_settings import PATTERNS
from trtbench.stats import arrivals
from trtbench.stats.summary import Floats, rounded
from trtbench.worker.batcher import serve

from .ready_model import ReadyModel
from .stretch import CollatedStretch, CopyStreams, Stretch

_SPIN_S = 0.005  # a sleep can overrun by a millisecond, and leaves the host slow for a while
_WARM_UP_S = 0.05
_COMPILES_S = 0.5  # a size that took longer to warm was compiled
_UNSAVED_S = 20.0  # how much compiling may be lost


class ServedModel:
    """A model that takes batches from the batcher."""

    def __init__(self, model: ReadyModel) -> None:
        self.model = model
        # Whether it returns from a send before the batch has ended.
        self.queues_batches = model.is_one_launch and model.requests[0][0].stream.is_gpu
        self._copy_streams: CopyStreams = {}
        self._compiling_s = 0.0

    def prepare(self, size: int, buckets: Sequence[int], last: bool) -> None:
        """Warm one size of batch on every stream, and in every bucket."""
        start = time.perf_counter()
        if self.model.collation:
            self.model.collation.prepare(size, buckets)
        else:
            self.model.prepare_batch(size)
        self._note_compiling(start)
        if self._compiling_s > (0 if last else _UNSAVED_S):
            self.model.keep_compiled()
            self._compiling_s = 0.0

    def time_shape(self, size: int, length: int) -> float:
        """What this compiles is saved once the next sizes have been prepared."""
        assert self.model.collation
        start = time.perf_counter()
        seconds = self.model.collation.time_shape(size, length)
        self._note_compiling(start)
        return seconds

    def _note_compiling(self, start: float) -> None:
        seconds = time.perf_counter() - start
        if seconds > _COMPILES_S:
            self._compiling_s += seconds

    def stretch(self, traffic: Traffic, due: Floats | None, endless: bool) -> Stretch:
        kind = CollatedStretch if self.model.collation else Stretch
        return kind(self.model, self._copy_streams, traffic, due, endless)


def _trace(traffic: Traffic) -> Trace | None:
    if traffic.arrivals in PATTERNS:
        return None
    return read_trace(traffic.arrivals, traffic.form, traffic.seed[0])


def _due(traffic: Traffic) -> Floats | None:
    if not traffic.rate_per_s:
        return None
    trace = _trace(traffic)
    return arrivals.due_times(traffic, trace.seconds if trace else None)


def _label(traffic: Traffic) -> str:
    if not traffic.rate_per_s:
        return "closed"
    trace = _trace(traffic)
    if not trace:
        return traffic.arrivals
    if traffic.count < len(trace.seconds):
        return f"{trace.label}, first {traffic.count}"
    if traffic.count > len(trace.seconds):
        return f"{trace.label}, repeated to {traffic.count}"
    return trace.label


def _serve(models: Sequence[ServedModel], traffics: Sequence[Traffic], dues: Sequence[Floats | None]) -> Stretch:
    """Serve each model's traffic until the first one's is over, and give that one's stretch."""
    first = models[0]
    stretches = [
        model.stretch(traffic, due, endless=model is not first)
        for model, traffic, due in zip(models, traffics, dues, strict=True)
    ]
    if first.queues_batches:
        queues = list(itertools.chain(*(stretch.queues for stretch in stretches)))
        serve(queues, stretches[0].is_over, _SPIN_S)
    else:
        # A thread that spins would keep the others from Python, so none does, even alone.
        _serve_in_threads(stretches, 0.0 if first.model.settings.load.together else _SPIN_S)
    for stretch in stretches:
        stretch.close()
    return stretches[0]


def measure(models: Sequence[ServedModel], traffics: Sequence[Traffic], energy_j: Callable[[], float | None]) -> Served:
    """The first model's figures. The others serve their own traffic for as long as it does."""
    traffic = traffics[0]
    dues = list(map(_due, traffics))
    gc.disable()
    try:
        _serve(models, [_warm_up(traffic), *traffics[1:]], [None, *dues[1:]])
        joules_before = energy_j()
        start = time.perf_counter()
        stretch = _serve(models, traffics, dues)
        seconds = time.perf_counter() - start
        joules_after = energy_j()
    finally:
        gc.enable()
    for model in models:
        model.model.restore_batch()
    served = stretch.served(_label(traffic))
    if not served.load.overloaded:
        # Traffic ends with its last answer, which may come a little before its time is up.
        seconds = max(seconds, traffic.seconds or 0)
    request_j = None
    is_metered = seconds >= ENERGY_NEEDS_S and len(models) == 1
    if is_metered and joules_before is not None and joules_after:
        request_j = rounded((joules_after - joules_before) / served.load.requests)
    collation = models[0].model.collation
    load = replace(
        served.load,
        routes=collation.routes(traffic.buckets) if collation else None,
        unbatched_inputs=_unbatched_inputs(models[0].model) or None,
        energy_per_request_j=request_j or None,
    )
    return replace(served, load=load)


def _unbatched_inputs(model: ReadyModel) -> list[str]:
    batching = model.batching
    return [name for name in batching.shapes if batching.axes and batching.axes.get(name) != 0]


def _warm_up(traffic: Traffic) -> Traffic:
    return replace(traffic, rate_per_s=None, count=1, seconds=_WARM_UP_S)


def _serve_in_threads(stretches: Sequence[Stretch], spin_s: float) -> None:
    """Such a batch holds its thread until it ends, so each model has one of its own."""
    first, *others = stretches
    over = threading.Event()
    errors: list[Exception] = []

    def compete(stretch: Stretch) -> None:
        try:
            serve(stretch.queues, over.is_set, spin_s)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=compete, args=(other,), daemon=True) for other in others]
    for thread in threads:
        thread.start()
    try:
        serve(first.queues, first.is_over, spin_s)
    finally:
        over.set()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
