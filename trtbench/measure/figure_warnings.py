"""What a run's figures say about their own worth, and what to do about it."""

import shlex
import statistics
from collections.abc import Collection, Iterable, Iterator

from trtbench.models.decoder.links import usual_links
from trtbench.spec.result import Run
from trtbench.spec.shapes import folded, matches
from trtbench.spec.warnings import Code, Notice, notice
from trtbench.units import format_ms, format_number, plural

_LAUNCH_BOUND = 0.8  # enqueue time as a share of GPU time
_LAUNCHES_IN_A_STEP = 0.5  # the same of a step, which also has its copies and its wait
_LATE_SHARE, _LATE_MS = 0.1, 0.05  # of the tail, and in all, past which our lateness matters
_GAINS = 1.05
_DRIFT = {"gpu_ms": 0.02, "latency_ms": 0.15}


def is_launch_bound(run: Run) -> bool:
    if step := run.median("inter_token_ms"):
        return (run.median("enqueue_ms") or 0) > _LAUNCHES_IN_A_STEP * step
    enqueue = run.median("enqueue_ms")
    gpu = run.median("gpu_ms") or run.median("pipelined_gpu_ms")
    return bool(enqueue and gpu and enqueue > _LAUNCH_BOUND * gpu)


def warnings_of(run: Run) -> list[Notice]:
    notices = []
    for check in (_traffic, _bottlenecks, _state, _disturbances, _drift):
        notices += [notice(code, message) for code, message in check(run)]
    return notices


def _traffic(run: Run) -> Iterator[tuple[Code, str]]:
    if not (load := run.load):
        return
    cure = "A quieter host helps"
    if run.method.graph == "off" and ((run.method.streams or 1) > 1 or run.method.shared_with):
        cure = "One thread launches for every stream, so --cuda-graph helps"
    elif load.max_batch == 1 and load.overloaded:
        cure = "Batching helps"
    if load.overloaded:
        offered, achieved = load.offered_per_s or 0, load.achieved_per_s
        message = (
            f"{format_number(offered)} requests/s came and {format_number(achieved)} were served. "
            "The queue kept growing, so the latencies only tell how long the run lasted."
        )
        remedy = "Lower --rate, raise --max-batch, or let `trtbench capacity` find what it holds."
        if achieved >= offered * (1 - load.late_share):
            yield "overloaded", message
            yield (
                "loop-late",
                f"trtbench's own loop was late for up to {load.late_share:.0%} of the time, so the "
                f"model itself may hold this rate. {cure}.",
            )
        else:
            yield "overloaded", f"{message} {remedy}"
        return
    summary = run.metrics["request_ms"]
    tail_ms = summary.p99 or summary.max or 0
    if load.late_share > _LATE_SHARE and load.late_share * tail_ms > _LATE_MS:
        yield (
            "loop-late",
            f"trtbench's own loop was late, which made up to {load.late_share:.0%} of the slowest "
            f"requests' latency. That part is not the model's. {cure}.",
        )


def _bottlenecks(run: Run) -> Iterator[tuple[Code, str]]:
    if run.median("gpu_ms") and is_launch_bound(run):  # an enqueue that waits is not at fault
        may_capture = run.method.graph == "off" and not run.warns_of("graph-trial-failed")
        remedy = "Try --cuda-graph." if may_capture else "Try a larger batch."
        tried = run.graph_throughput_per_s
        if tried and run.throughput_per_s:
            gain = tried / run.throughput_per_s
            remedy = f"--cuda-graph gives {format_number(tried)} a second, {gain:.1f} times this."
            if gain <= _GAINS:
                remedy = "A graph gave no more. Try a larger batch."
        yield "launch-bound", f"Launching takes about as long as the GPU's work, or more. {remedy}"
    if run.generation and is_launch_bound(run):
        grows = run.generation.cache == "growing"
        remedy = "A cache of a fixed size would allow a graph." if grows else "Try --cuda-graph."
        yield ("launch-bound", f"Launching takes most of each step, so the host sets the pace. {remedy}")
    gpu = run.median("gpu_ms") or run.median("pipelined_gpu_ms")
    copy = max(run.median("h2d_ms") or 0, run.median("d2h_ms") or 0)
    if gpu and copy >= gpu:
        yield (
            "copy-bound",
            "A copy takes longer than the GPU's work. Use smaller input and output types, "
            "or --no-transfers if the data stays on the GPU.",
        )


def _copied(run: Run) -> Iterator[tuple[Iterable[str], Iterable[str], Collection[str]]]:
    """Each model's inputs and outputs, and those of them that stay on the GPU."""
    for stage in run.stages:
        if not stage.generation:
            yield stage.shapes, stage.output_shapes, stage.resident
    if not run.stages and not run.generation:
        feed = run.settings.get("feed", {})
        names = [*run.shapes, *run.output_shapes]
        resident: set[str] = set()
        for pattern in (*run.settings.get("resident", ()), *feed, *feed.values()):
            resident.update(matches(pattern, names))
        yield run.shapes, run.output_shapes, resident


def _state(run: Run) -> Iterator[tuple[Code, str]]:
    """A cache that crosses PCIe both ways can take longer than the step itself."""
    if not run.method.transfers:
        return
    is_input: dict[str, bool] = {}  # of each copied tensor that looks like a state
    all_names: list[str] = []
    for inputs, outputs, resident in _copied(run):
        all_names += [*inputs, *outputs]
        for fed, output in usual_links(inputs, outputs).items():
            is_input |= {name: name == fed for name in (fed, output) if name not in resident}
    if is_input:
        patterns = ",".join(folded(is_input, all_names))
        yield (
            "state-copied",
            "Tensors that look like a cache or a state are copied to and from the GPU in every "
            f"request. If yours stay there, add --resident {shlex.quote(patterns)}. To time whole "
            "generations, use --new-tokens.",
        )


def _disturbances(run: Run) -> Iterator[tuple[Code, str]]:
    readings = []
    for process in run.processes:
        readings += process.readings
    causes: set[str] = set()
    for reading in readings:
        causes.update(reading.throttling)
    if causes:
        clocks = [reading.sm_clock_mhz for reading in readings if reading.sm_clock_mhz]
        clock = f" (clock {min(clocks)} to {max(clocks)} MHz)" if len(set(clocks)) > 1 else ""
        is_jetson = run.environment.board or run.environment.power_mode
        lock = "jetson_clocks" if is_jetson else "nvidia-smi -lgc"
        throttled_by = " and ".join(sorted(causes))
        yield (
            "throttled",
            f"The GPU was throttled by {throttled_by}{clock}. For the sustained speed use "
            f"--duration 30s; for steadier figures lock the clocks with {lock}.",
        )
    if others := max((reading.other_processes or 0 for reading in readings), default=0):
        yield (
            "shared-gpu",
            f"{plural(others, 'other process', 'other processes')} had this GPU open, which can "
            "slow every figure. Stop them, or pick a free GPU with --device.",
        )


def _drift(run: Run) -> Iterator[tuple[Code, str]]:
    """Whether the first and last thirds of a pass disagree, in most of the run's processes."""
    if run.mixes_shapes:
        return
    metric = "gpu_ms" if "gpu_ms" in run.metrics else "latency_ms"
    ends = []
    for process in run.processes:
        samples = process.samples.get(metric, [])
        third = len(samples) // 3
        if third >= 3:
            ends.append((statistics.median(samples[:third]), statistics.median(samples[-third:])))
    drifted = [pair for pair in ends if max(pair) > min(pair) * (1 + _DRIFT[metric])]
    if 2 * len(drifted) > len(ends):
        early, late = map(format_ms, drifted[0])
        yield (
            "unsettled",
            f"Times had not settled: they moved from {early} to {late} while being measured. "
            "Try a longer --warmup or --duration.",
        )
