"""What `capacity` found, in plain words."""

from trtbench.spec.metrics import Figure, statistic_label
from trtbench.spec.price import cost_text
from trtbench.spec.result import Limit, Load, Run
from trtbench.units import format_number, plural

from .confirmation import holds_traffic


def conclude(best: Run, wanted: float | None, missed_rate: float | None) -> str:
    """The answer, where the user may have `wanted` a rate, and later runs missed the search's."""
    if not best.overloaded and all(limit.passed for limit in best.limits):
        text = _holding(best, wanted)
    elif missed_rate and not holds_traffic(best):
        text = f"No rate could be confirmed: {_shortfall(best)}."
    else:
        text = f"No setting keeps the limits: {_shortfall(best)}."
    if missed_rate:
        text += (
            f" The search had found {_count(missed_rate)} requests/s, which later runs did not "
            "hold, so on a steadier machine it may hold more."
        )
    return text


def _rate(run: Run) -> str:
    assert run.load and run.load.offered_per_s
    return f"{_count(run.load.offered_per_s)} requests/s"


def _holding(best: Run, wanted: float | None) -> str:
    load = best.load
    assert load
    if best.on_cpu:
        subject = "This CPU"
        how = batcher_text(load)
    else:
        device = best.environment.board or best.environment.gpu or "GPU"
        subject = f"One {device.removeprefix('NVIDIA ')}"
        how = f"{batcher_text(load)}, {plural(best.method.streams or 1, 'stream')}"
    if load.buckets:
        how = f"buckets of {','.join(map(str, load.buckets))}, {how}"
    if cost := cost_text(best):
        how += f". That costs {cost}"
    waits = [limit for limit in best.limits if _is_on_requests(limit)]
    holds = f"holds {_rate(best)}"
    if load.capacity_per_s is None:
        if waits:
            holds += f", and {_reached(waits[0])}"
        elif tail := best.metrics["request_ms"].p99:
            holds += f", and p99 is {format_number(tail, 3)} ms"
        return f"{subject} {holds}: {how}."
    if waits:
        holds += f" at {' and '.join(map(_kept, waits))}"
    if wanted and load.gpus_needed and load.gpus_needed > 1:
        many = plural(load.gpus_needed, "such CPU" if best.on_cpu else "GPU")
        subject = subject[0].lower() + subject[1:]
        return f"{_count(wanted)} requests/s take {many}, since {subject} {holds}: {how}."
    return f"{subject} {holds}: {how}."


def _shortfall(best: Run) -> str:
    broken = [limit for limit in best.limits if not limit.passed]
    when = f"even at {_rate(best)}" if any(map(_is_on_requests, broken)) else "at best"
    why = "it is overloaded" if best.overloaded else " and ".join(map(_reached, broken))
    return f"{when}, {why}"


def _is_on_requests(limit: Limit) -> bool:
    return Figure(limit.metric).metric.of_requests


def batcher_text(load: Load) -> str:
    if load.max_batch == 1:
        return "no batching"
    delay = f"{load.max_delay_ms:g} ms delay" if load.max_delay_ms else "no delay"
    return f"batch up to {load.max_batch:,}, {delay}"


def _count(rate: float) -> str:
    return f"{rate:,.10g}"


def _noun(limit: Limit) -> str:
    figure = Figure(limit.metric, limit.statistic)
    if limit.metric == "request_ms":
        return statistic_label(limit.statistic or "median")
    return figure.label.replace(figure.metric.label, figure.metric.noun)


def _kept(limit: Limit) -> str:
    return f"{_noun(limit)} under {limit.bound:g} ms"


def _reached(limit: Limit) -> str:
    if limit.value is None:
        return f"{_noun(limit)} was not measured"
    return f"{_noun(limit)} is {Figure(limit.metric).metric.format(limit.value)}"
