"""What is tried on a model once its figures are taken, so that it cannot disturb them."""

import math
import statistics
import time
from collections.abc import Callable

from trtbench.spec.result import GpuUse

from .cuda import gpm
from .passes.context import PassContext
from .passes.throughput import Throughput
from .runtime.worker_context import WorkerContext
from .workloads.ready_model import ReadyModel

_BLOCK_S = 0.01
_TRIAL_S = 0.015
_LONGEST_REQUEST_S = 0.5
_WORTH_SAVING = 0.05


def _back_to_back(context: PassContext, is_done: Callable[[], bool]) -> tuple[int, float]:
    """How many inferences ran, and how many ran in a second while blocks of them were under way."""
    timed = Throughput(context)
    count = min(max(round(_BLOCK_S / max(context.model.turn_s, 1e-6)), 2), 1000)
    timed.sample(1)  # a graph's first launch uploads it
    blocks = [timed.sample(count)]
    while not is_done():
        blocks.append(timed.sample(count))
    inferences = sum(block.inferences for block in blocks)
    return inferences, 1e3 * inferences / max(sum(block.busy_ms for block in blocks), 1e-9)


def graph_throughput(context: PassContext, worker: WorkerContext) -> float | None:
    """The throughput that a model with no graph would have with one."""
    if not worker.instruments.allows("trial"):
        return None
    with worker.instruments.using("trial"), context.model.trying_graphs() as captured:
        if not captured:
            return None
        end = time.perf_counter() + _TRIAL_S
        _, per_s = _back_to_back(context, lambda: time.perf_counter() >= end)
        return float(f"{per_s:.6g}")


def gpu_use(context: PassContext, worker: WorkerContext) -> GpuUse | None:
    """How much of the card is in use while the model runs back to back."""
    if not worker.instruments.allows("gpm") or worker.gpu.is_integrated:
        return None
    with worker.instruments.using("gpm"):
        return gpm.use_during(worker.gpu.uuid, lambda is_done: _back_to_back(context, is_done)[0])


def try_names_only(model: ReadyModel, worker: WorkerContext) -> None:
    """Say what an engine's detailed layer information costs a program that leaves it on."""
    if not worker.detail_switches or worker.settings.wants_graph:
        return
    cost = "can slow its launches"
    if model.turn_s < _LONGEST_REQUEST_S:
        times: dict[bool, list[float]] = {True: [], False: []}
        for keeps_details in (False, True, True, False, False, True):
            for switch in worker.detail_switches:
                switch(keeps_details)
            model.request()
            for _ in range(min(math.ceil(_BLOCK_S / max(model.turn_s, 1e-6)), 100)):
                start = time.perf_counter()
                model.request()
                times[keeps_details].append(time.perf_counter() - start)
        saved = 1 - statistics.median(times[False]) / statistics.median(times[True])
        if saved < _WORTH_SAVING:
            return
        cost = f"takes {saved:.0%} of a request's time"
    worker.warn(
        "detailed-engine",
        f"The engine's detailed layer information {cost}, here as in a plain program. One line "
        "saves that: context.nvtx_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY. To time it so, "
        "add --nvtx names.",
    )
