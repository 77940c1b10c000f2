"""Runs under load: one in full, several side by side, and models that shared a GPU."""

from collections.abc import Iterator, Sequence

from trtbench.capacity.sentence import batcher_text
from trtbench.report.page import Line, Part, Table, figures, words
from trtbench.report.sections.cells import figure, limit_state
from trtbench.spec import metrics
from trtbench.spec.result import Load, Result, Run
from trtbench.units import format_bytes, format_number, plural

_STATISTICS = ("median", "mean", "p90", "p95", "p99", "p999", "max")
_MEANING = "Request: from when it was due until its answer"


def _rate(rate: float | None) -> str:
    return format_number(rate, 3) if rate else ""


def _energy(load: Load) -> str:
    return format_number(load.energy_per_request_j * 1e3, 3) if load.energy_per_request_j else ""


def traffic_parts(run: Run, load: Load) -> Iterator[Part]:
    padded = f", padded to {load.padded_to:,}" if load.padded_to else ""
    traffic = f"full batches of {load.max_batch:,}, back to back"
    if load.offered_per_s:
        traffic = f"{_rate(load.offered_per_s)} requests/s ({load.arrivals}), "
        traffic += batcher_text(load) + padded
    yield Line(traffic, label="Traffic")
    rows: list[list[str | Line]] = []
    for metric in (each for each in metrics.in_order(run.metrics) if each.of_requests):
        times = [figure(getattr(run.metrics[metric.key], name)) for name in _STATISTICS]
        rows.append([metric.label, Line(times[0], "strong"), *times[1:]])
    columns = words("ms") + figures(*map(metrics.statistic_label, _STATISTICS))
    yield Table(columns, rows).without_empty_columns()
    yield Line(f"{_MEANING}, which is its queue and its service.", "faint")
    facts = (
        f"{_rate(load.achieved_per_s)} requests/s" + ", overloaded" * load.overloaded,
        load.max_batch > 1 and f"{format_number(load.mean_batch, 2)} a batch",
        f"{'CPU' if run.on_cpu else 'GPU'} busy {load.busy:.0%}",
        load.energy_per_request_j and f"{_energy(load)} mJ a request",
    )
    yield Line(", ".join(x for x in facts if x), "bad" if load.overloaded else "strong", "Served")
    late = format_number(load.late_p99_ms * 1e3, 2)
    yield Line(
        f"{plural(load.requests, 'request')}. Our loop was up to {late} us late at p99.", "faint"
    )


def traffic_table(result: Result, runs: Sequence[Run], labels: Sequence[str]) -> Iterator[Part]:
    """Where runs shared a process, memory takes the place of energy, which cannot be told apart."""
    together = any(run.method.shared_with for run in runs)
    rows = []
    for run, label in zip(runs, labels, strict=True):
        assert run.load
        load, request, memory = run.load, run.metrics["request_ms"], run.total_memory_bytes
        rows.append([
            label,
            _rate(load.achieved_per_s),
            figure(request.median),
            figure(request.p99),
            format_number(load.mean_batch, 2) if load.max_batch > 1 else "",
            f"{load.busy:.0%}",
            "" if together else _energy(load),
            format_bytes(memory) if memory and together else "",
            limit_state(result, run),
        ])  # fmt: skip
    titles = figures("served/s", "median", "p99", "batch", "busy", "mJ", "Memory")
    yield Table(words("Run") + titles + words("Limit"), rows).without_empty_columns()
    metered = " mJ: for each request." * any(row[6] for row in rows)
    yield Line(f"In ms, from when a request was due until its answer.{metered}", "faint")
    yield from _sharing(runs)


def _sharing(runs: Sequence[Run]) -> Iterator[Part]:
    """What sharing costs, where each model ran one way."""
    by_name = {run.name: run for run in runs}
    pairs = [
        (name, by_name[f"{name} alone"], run)
        for run in runs
        if run.method.shared_with
        and f"{(name := run.name.removesuffix(' shared'))} alone" in by_name
    ]
    for name, alone, shared in pairs:
        before, after = alone.median("request_ms"), shared.median("request_ms")
        if before and after and not (alone.overloaded or shared.overloaded):
            yield Line(
                f"{name}'s median is {after / before:.2f} times its own alone.", label="Shared"
            )
    if len({frozenset([name, *(run.method.shared_with or ())]) for name, _, run in pairs}) == 1:
        apart = [alone.total_memory_bytes for _, alone, _ in pairs]
        both = max(shared.total_memory_bytes or 0 for *_, shared in pairs)
        if both and all(apart):
            each = format_bytes(sum(filter(None, apart)))
            text = f"{format_bytes(both)} together, against {each} in a process each."
            yield Line(text, label="Memory")
