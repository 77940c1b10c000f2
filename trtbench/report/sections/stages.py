"""Generations, pipelines and folders of samples."""

from collections.abc import Iterator, Sequence

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.report.sections.cells import figure, limit_state
from trtbench.spec import metrics
from trtbench.spec.result import Dataset, Generation, Result, Run, Slice, StageChange, Summary
from trtbench.units import format_bytes, format_change, format_ms, format_number, plural

_CACHES = {"growing": "that grow", "in-place": "written in place", "fixed": "of a fixed size"}
_STEPS = {
    "host": "A step writes its inputs, runs, and takes the largest score on the host.",
    "model": "A step writes its inputs, runs, and fetches the token that the model chose.",
    None: "A step copies its inputs in, runs, and fetches the outputs that are not fed back.",
}
KERNELS = {
    "none": "Kernels are not specialised, since each new shape would compile for seconds.",
    "lazy": "Kernels are specialised in the background, so times may drift.",
}


def _median(own: Slice | Run, metric: str, statistic: str = "median") -> str:
    return figure(getattr(own.metrics.get(metric, Summary()), statistic))


def token_line(run: Run) -> Iterator[Line]:
    if own := run.generation:
        noun = "token" if own.chosen_by else "step"
        facts = (
            run.tokens_per_s and f"{format_number(run.tokens_per_s)} {noun}s/s",
            (ms := run.median("first_token_ms")) and f"the first after {format_ms(ms)}",
            (ms := run.median("inter_token_ms")) and f"then one every {format_ms(ms)}",
        )
        yield Line(", ".join(fact for fact in facts if fact), "strong", f"{noun.title()}s")


def staged_parts(run: Run) -> Iterator[Part]:
    if run.stages:
        yield stage_table(run)
        yield Line("Gaps: the time outside every stage, which is copies and waits.", "faint")
    if run.generation:
        yield from _generation(run, run.generation)
    if run.dataset:
        yield from _dataset(run.dataset)
    if kernels := KERNELS.get(run.method.specialization or ""):
        yield Line(kernels, "faint")


def _generation(run: Run, own: Generation) -> Iterator[Part]:
    after = f" after a prompt of {own.prompt_tokens:,}" if own.prompt_tokens else ""
    after += f" and a context of {own.past_tokens:,}" * bool(own.past_tokens)
    batch = f", for each of {run.batch:,} sequences" if (run.batch or 1) > 1 else ""
    count = plural(own.new_tokens, "token" if own.chosen_by else "step")
    yield Line(f"{count}{after}{batch}. {_STEPS[own.chosen_by]}", label="Request")
    tensors = f"{plural(own.cache_tensors, 'tensor')} {_CACHES[own.cache]}"
    yield Line(f"{format_bytes(own.cache_bytes)} at the end, in {tensors}", label="Cache")
    if len(course := [each for each in own.by_context if each.metrics]) > 1:
        shown = course[:: -(-len(course) // 4)][:-1] + course[-1:] if course[4:] else course
        row = ["Next token", *(_median(each, "inter_token_ms") for each in shown)]
        yield Table(words("Context") + figures(*(each.name for each in shown)), [row])


def stage_table(run: Run) -> Table:
    whole = run.metrics.get("latency_ms", Summary()).mean
    rows: list[list[str | Line]] = []
    for stage in run.stages:
        calls = stage.generation.new_tokens if stage.generation else stage.repeat
        mean, memory = stage.metrics.get("latency_ms", Summary()).mean, stage.memory_bytes
        rows.append([
            stage.name,
            f"{calls:,}",
            *(_median(stage, metric) for metric in ("gap_ms", "gpu_ms", "latency_ms")),
            _median(stage, "latency_ms", "p99"),
            f"{mean / whole:.0%}" if mean and whole else "",
            format_bytes(sum(memory.values())) if memory and not run.on_cpu else "",
        ])  # fmt: skip
    titles = figures("calls", "gap before", "GPU time", "latency", "p99", "share", "memory")
    return Table(names("Stage, ms") + titles, rows).without_empty_columns()


def _dataset(own: Dataset) -> Iterator[Part]:
    cost = ""
    if (ms := own.shape_change_ms) is not None:
        cost = f". A change of shape costs {format_ms(ms) if ms > 0 else 'nothing that shows'}"
    yield Line(f"{own.samples:,} in turn, of {plural(own.shapes, 'shape')}{cost}", label="Samples")
    rows = [
        [
            x.name,
            f"{x.samples:,}",
            *(_median(x, m) for m in ("gpu_ms", "latency_ms", "first_token_ms")),
        ]
        for x in own.by_shape
    ]
    if rows[1:]:
        columns = names("Shape") + figures("samples", "GPU time", "latency", "first token")
        yield Table(columns, rows).without_empty_columns()


def token_table(result: Result, runs: Sequence[Run], labels: Sequence[str]) -> Iterator[Part]:
    rows = [
        [
            label,
            format_number(run.tokens_per_s) if run.tokens_per_s else "",
            _median(run, "first_token_ms"),
            _median(run, "inter_token_ms"),
            _median(run, "inter_token_ms", "p99"),
            format_bytes(run.generation.cache_bytes) if run.generation else "",
            format_bytes(memory) if (memory := run.total_memory_bytes) else "",
            limit_state(result, run),
        ]
        for run, label in zip(runs, labels, strict=True)
    ]
    titles = figures("tokens/s", "first", "next", "p99", "Cache", "Memory")
    yield Table(words("Run") + titles + words("Limit"), rows).without_empty_columns()
    steps = dict.fromkeys(_STEPS[run.generation.chosen_by] for run in runs if run.generation)
    yield Line(
        f"Medians in ms, to the first token and to each next one. {' '.join(steps)}", "faint"
    )


def stage_change_parts(result: Result) -> Iterator[Part]:
    for name, own in by_case(result.stage_changes).items():
        yield GAP
        yield Line(f"Stages of {name}, by {metrics.metric(own[0].metric).noun}", "heading")
        columns = names("ms") + figures("base", "new", "change", "interval", "share")
        yield Table(columns + words("verdict"), list(map(_change_row, own))).without_empty_columns()


def _change_row(row: StageChange) -> list[str | Line]:
    change = bounds = ""
    verdict = Line("added" if row.base_ms is None else "removed")
    if row.base_ms and row.new_ms and row.interval and row.verdict:
        ratio, low, high = format_change(row.new_ms / row.base_ms, row.interval)
        change, bounds = f"{ratio}%", f"{low} to {high}%"
        verdict = Line(row.verdict, VERDICT_TONES[row.verdict])
    share = "" if row.share is None else f"{round(row.share, 2) + 0.0:.0%}"
    return [row.stage, figure(row.base_ms), figure(row.new_ms), change, bounds, share, verdict]
