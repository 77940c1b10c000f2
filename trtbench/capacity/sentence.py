"""What `capacity` found, in one plain sentence."""

from trtbench.spec.metrics import Figure, statistic_label
from trtbench.spec.result import Limit, Load, Run
from trtbench.units import format_number, plural


def conclude(best: Run, wanted: float | None) -> str:
    load = best.load
    assert load and load.offered_per_s
    rate = f"{_count(load.offered_per_s)} requests/s"
    if best.overloaded or not all(limit.passed for limit in best.limits):
        broken = [_found(limit) for limit in best.limits if not limit.passed]
        why = "it is overloaded" if best.overloaded else " and ".join(broken)
        waits = any(Figure(x.metric).metric.of_requests for x in best.limits if not x.passed)
        return f"No setting keeps the limits: {f'even at {rate}' if waits else 'at best'}, {why}."
    device = "CPU" if best.on_cpu else best.environment.board or best.environment.gpu or "GPU"
    one = "This CPU" if best.on_cpu else f"One {device.removeprefix('NVIDIA ')}"
    kept = " and ".join(_kept(x) for x in best.limits if Figure(x.metric).metric.of_requests)
    how = batcher_text(load) + f", {plural(best.method.streams or 1, 'stream')}" * (not best.on_cpu)
    if load.capacity_per_s is None:
        own = [x for x in best.limits if Figure(x.metric).metric.of_requests]
        tail = best.metrics["request_ms"].p99
        reached = _found(own[0]) if own else tail and f"p99 is {format_number(tail, 3)} ms"
        return f"{one} holds {rate}{f', and {reached}' if reached else ''}: {how}."
    holds = f"holds {rate}{f' at {kept}' if kept else ''}"
    if wanted and (load.gpus_needed or 1) > 1:
        many = plural(load.gpus_needed or 1, "such CPU" if best.on_cpu else "GPU")
        one = f"{_count(wanted)} requests/s take {many}, since {one[0].lower()}{one[1:]}"
    return f"{one} {holds}: {how}."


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


def _found(limit: Limit) -> str:
    if limit.value is None:
        return f"{_noun(limit)} was not measured"
    return f"{_noun(limit)} is {Figure(limit.metric).metric.format(limit.value)}"
