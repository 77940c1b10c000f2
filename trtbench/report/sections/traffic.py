"""Runs under traffic: one in full, several side by side, and models that shared a GPU."""

from collections.abc import Iterator, Sequence

from trtbench.capacity.sentence import batcher_text
from trtbench.report.page import Line, Part, Table, figures, words
from trtbench.spec import metrics
from trtbench.spec.price import cost_text
from trtbench.spec.result import Load, Result, Run
from trtbench.units import format_bytes, format_number, plural

from .cells import bytes_cell, figure, limit_state, number_cell

_STATISTICS = ("median", "mean", "p90", "p95", "p99", "p999", "max")
_MEANING = "Request: from when it was due until its answer"


def _energy(traffic: Load) -> str:
    return number_cell((traffic.energy_per_request_j or 0) * 1e3, 3)


def traffic_parts(run: Run, traffic: Load) -> Iterator[Part]:
    """What one run was offered, how long its requests took, and what it served."""
    if traffic.offered_per_s:
        offered = f"{number_cell(traffic.offered_per_s, 3)} requests/s ({traffic.arrivals}), "
        offered += batcher_text(traffic)
        if traffic.padded_to:
            offered += f", padded to {traffic.padded_to:,}"
        if traffic.buckets:
            offered += f", in buckets of {', '.join(map(str, traffic.buckets))}"
    else:
        offered = f"full batches of {traffic.max_batch:,}, back to back"
    yield Line(offered, label="Traffic")

    rows: list[list[str | Line]] = []
    for metric in metrics.in_order(run.metrics):
        if metric.of_requests:
            summary = run.metrics[metric.key]
            median, *others = (figure(getattr(summary, name)) for name in _STATISTICS)
            rows.append([metric.label, Line(median, "strong"), *others])
    columns = words("ms") + figures(*map(metrics.statistic_label, _STATISTICS))
    yield Table(columns, rows).without_empty_columns()
    yield Line(f"{_MEANING}, which is its queue and its service.", "faint")

    yield from bucket_table(traffic)

    facts = [f"{number_cell(traffic.achieved_per_s, 3)} requests/s"]
    if traffic.overloaded:
        facts.append("overloaded")
    if traffic.max_batch > 1:
        facts.append(f"{format_number(traffic.mean_batch, 2)} a batch")
    if traffic.padding_share:
        facts.append(f"{traffic.padding_share:.0%} padding")
    facts.append(f"{'CPU' if run.on_cpu else 'GPU'} busy {traffic.busy:.0%}")
    if traffic.energy_per_request_j:
        facts.append(f"{_energy(traffic)} mJ a request")
    yield Line(", ".join(facts), "bad" if traffic.overloaded else "strong", "Served")
    if cost := cost_text(run):
        yield Line(cost, "strong", "Cost")
    count = plural(traffic.requests, "request")
    late_us = format_number(traffic.late_p99_ms * 1e3, 2)
    yield Line(f"{count}. Our loop was up to {late_us} us late at p99.", "faint")


def bucket_table(traffic: Load) -> Iterator[Table]:
    buckets, requests = traffic.by_bucket or [], traffic.requests
    if len(buckets) < 2:
        return
    rows: list[list[str | Line]] = []
    for bucket in buckets:
        request = bucket.metrics["request_ms"]
        times = (request.median, request.p90, request.p99, bucket.metrics["service_ms"].median)
        rows.append([bucket.name, f"{(bucket.samples or 0) / requests:.1%}", *map(figure, times)])
    columns = words("Bucket, ms") + figures("requests", "median", "p90", "p99", "service")
    yield Table(columns, rows).without_empty_columns()


def choice_lines(traffic: Load) -> Iterator[Line]:
    """What the buckets of `capacity` gain, and how to build its engine."""
    padded = traffic.padded_to_longest
    if padded and traffic.buckets == [padded.length]:
        yield Line("None: its one bucket pads to the longest.", label="Gain")
    elif padded:
        text = f"Padded to the longest, {padded.length:,}, it "
        if padded.capacity_per_s:
            text += f"holds {number_cell(padded.capacity_per_s, 3)} requests/s."
        else:
            text += f"serves at most {number_cell(padded.ceiling_per_s, 3)} requests/s."
        gain = (traffic.capacity_per_s or 0) / (padded.capacity_per_s or padded.ceiling_per_s)
        if gain and (padded.capacity_per_s or gain > 1):
            bound = "" if padded.capacity_per_s else "at least "
            text += f" The buckets hold {bound}{format_number(gain, 2)} times that."
        yield Line(text, label="Gain")
    if traffic.build_command:
        yield Line("This builds the engine that was measured:")
        yield Line(traffic.build_command, "command")


def traffic_table(result: Result, runs: Sequence[Run], labels: Sequence[str]) -> Iterator[Part]:
    """A row for each run. Co-located models show memory for energy, which cannot be told apart."""
    co_located = any(run.method.shared_with for run in runs)
    has_energy = False
    rows = []
    for run, label in zip(runs, labels, strict=True):
        traffic = run.load
        assert traffic
        request = run.metrics["request_ms"]
        energy = "" if co_located else _energy(traffic)
        has_energy |= bool(energy)
        rows.append([
            label,
            number_cell(traffic.achieved_per_s, 3),
            figure(request.median),
            figure(request.p99),
            format_number(traffic.mean_batch, 2) if traffic.max_batch > 1 else "",
            f"{traffic.busy:.0%}",
            energy,
            number_cell(traffic.cost_per_million, 3),
            bytes_cell(run.total_memory_bytes) if co_located else "",
            limit_state(result, run),
        ])  # fmt: skip
    titles = figures("served/s", "median", "p99", "batch", "busy", "mJ", "cost", "Memory")
    yield Table(words("Run") + titles + words("Limit"), rows).without_empty_columns()
    note = "In ms, from when a request was due until its answer."
    if has_energy:
        note += " mJ: for each request."
    if any(map(cost_text, runs)):
        note += " Cost: of a million requests, or of a million tokens of a generation."
    yield Line(note, "faint")
    yield from _sharing(runs)


def _sharing(runs: Sequence[Run]) -> Iterator[Part]:
    """What sharing a GPU costs, where each model ran once alone and once shared."""
    by_name = {run.name: run for run in runs}
    groups = set()  # of the models that ran together
    bytes_alone = []
    bytes_shared = 0
    for shared in runs:
        name = shared.name.removesuffix(" shared")
        alone = by_name.get(f"{name} alone")
        if not shared.method.shared_with or not alone:
            continue
        groups.add(frozenset([name, *shared.method.shared_with]))
        bytes_alone.append(alone.total_memory_bytes or 0)
        bytes_shared = max(bytes_shared, shared.total_memory_bytes or 0)
        ms_alone = alone.median("request_ms")
        ms_shared = shared.median("request_ms")
        if ms_alone and ms_shared and not (alone.overloaded or shared.overloaded):
            text = f"{name}'s median is {ms_shared / ms_alone:.2f} times its own alone."
            yield Line(text, label="Shared")
    if len(groups) == 1 and bytes_shared and all(bytes_alone):
        apart = format_bytes(sum(bytes_alone))
        text = f"{format_bytes(bytes_shared)} together, against {apart} in a process each."
        yield Line(text, label="Memory")
