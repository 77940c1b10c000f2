"""Which figures of a pair are compared, and which of them can fail."""

from dataclasses import dataclass, replace

from trtbench.errors import InputError
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.gate import GROSS_THRESHOLD, WAIT_THRESHOLD
from trtbench.spec.metrics import GATES, TOKENS, Figure, gate_figures

from .pairing import Pair

REQUEST = Figure("request_ms", "median")
_WORTH_SAYING = 0.25
_OF_A_BATCH = ("gpu", "latency", "throughput")


@dataclass(frozen=True)
class Measure:
    figure: Figure  # a metric and its statistic
    threshold: float  # the fraction past which it has changed
    gated: bool = False  # whether it can fail the comparison
    fails_past: float | None = None  # a guard: a change surely past this fails, gated or not
    shown: bool = True  # if not, it has a row only when it has regressed and no gate has


def measures_of(pair: Pair, settings: CompareSettings, layers: bool) -> list[Measure]:
    """The figures to compare: those of the gates, and those that are shown beside them."""
    runs = [*pair.base, *pair.new]
    gates = settings.gate
    if not any(run.metrics for run in runs) and all(run.layer_profile for run in runs):
        return []  # trtexec's profiles hold layers and nothing else
    shown = []
    if layers:
        shown.append("gpu")  # the time that they are to explain
    if "memory" in gates:
        shown.append("engine-memory")
    shown.append("latency")
    if all(run.load for run in runs):
        shown.append("p99")
    is_gated: dict[Figure, bool] = {}
    if any(overloads(pair)):  # whatever the gate
        is_gated[REQUEST] = True
    for gate in (*gates, *shown):
        if figure := _shared_figure(pair, gate):
            is_gated[figure] = is_gated.get(figure, False) or gate in gates
        elif gate in gates:
            remedy = "Choose another --gate, or measure both sides with trtbench."
            raise InputError(
                f"The two sides of '{pair.name}' have no {gate} figure in common.",
                "p99 needs 100 samples or more." if gate.endswith("p99") else remedy,
            )
    # The whole's time would hide a slower prefill behind the steps, or the steps behind it.
    for key in TOKENS:
        figure = Figure(key, "median")
        if all(map(figure.of, runs)):
            is_gated[figure] = is_gated.get(figure) or "gpu" in gates or "latency" in gates
    measures = {figure: Measure(figure, settings.threshold, gated) for figure, gated in is_gated.items()}
    if settings.gates_waits:
        _add_guards(pair, measures, settings.threshold)
    return list(measures.values())


def overloads(pair: Pair) -> tuple[bool, bool]:
    """Whether the base was overloaded, and whether the new side was."""
    if not all(run.load for run in (*pair.base, *pair.new)):
        return False, False
    return pair.base[-1].overloaded, any(run.overloaded for run in pair.new)


def _shared_figure(pair: Pair, gate: str) -> Figure | None:
    runs = [*pair.base, *pair.new]
    figures = gate_figures(gate)
    served = all(run.load for run in runs)
    if served and figures[0].metric.of_requests:
        # A run that gave up may be too short for a tail.
        figures = [REQUEST] if any(overloads(pair)) else figures[:1]
    elif gate == "gpu" and all(run.method.shared_with for run in runs):
        figures = [REQUEST]
    elif gate in _OF_A_BATCH and len({run.dataset and run.dataset.mean_batch for run in runs}) > 1:
        figures = [Figure("samples_per_s")]  # buckets make more batches, so one stands for less work
    shared = next((figure for figure in figures if all(map(figure.of, runs))), None)
    if not shared or (shared.key == "memory_bytes" and len({run.on_cpu for run in runs}) > 1):
        return None  # the host's memory is no match for the GPU's
    is_plain_median = shared.statistic == "median" and gate in GATES and not shared.metric.of_requests
    if is_plain_median and all(run.mixes_shapes for run in runs):
        return Figure(shared.key, "mean")  # the median says nothing of the longest samples
    return shared


def _add_guards(pair: Pair, measures: dict[Figure, Measure], threshold: float) -> None:
    """Watch the waits and the memory, which can get far worse while the GPU's time holds."""
    served = all(run.load for run in (*pair.base, *pair.new))
    guards: dict[str, float | None] = {"latency": WAIT_THRESHOLD, "memory": None}
    if served or not pair.new[-1].on_cpu:  # there the host's stalls make the tail
        guards["p99"] = GROSS_THRESHOLD if served else None
    if not pair.new[-1].on_cpu:  # and a rate is only the latency again, with more noise
        guards["throughput"] = GROSS_THRESHOLD
    for gate, least in guards.items():
        if not (figure := _shared_figure(pair, gate)):
            continue
        measure = measures.get(figure, Measure(figure, max(threshold, _WORTH_SAYING), shown=False))
        if least and not measure.gated:
            measure = replace(measure, fails_past=max(threshold, least))
            if figure == REQUEST:
                measure = replace(measure, gated=True, threshold=max(threshold, least))
        measures[figure] = measure
