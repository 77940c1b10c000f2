"""Generations, pipelines and folders of samples."""

import math
from collections.abc import Iterator, Sequence

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.spec import metrics
from trtbench.spec.result import Dataset, Generation, Result, Run, Slice, StageChange, Summary
from trtbench.units import format_bytes, format_change, format_ms, format_number, plural

from .cells import bytes_cell, figure, limit_state, number_cell, share_cell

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


def _time(measured: Slice | Run, metric: str, statistic: str = "median") -> str:
    return figure(getattr(measured.metrics.get(metric, Summary()), statistic))


def token_line(run: Run) -> Iterator[Line]:
    if not run.generation:
        return
    noun = "token" if run.generation.chosen_by else "step"
    facts = []
    if run.tokens_per_s:
        facts.append(f"{format_number(run.tokens_per_s)} {noun}s/s")
    if ms := run.median("first_token_ms"):
        facts.append(f"the first after {format_ms(ms)}")
    if ms := run.median("inter_token_ms"):
        facts.append(f"then one every {format_ms(ms)}")
    yield Line(", ".join(facts), "strong", f"{noun.title()}s")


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


def _generation(run: Run, generation: Generation) -> Iterator[Part]:
    text = plural(generation.new_tokens, "token" if generation.chosen_by else "step")
    if generation.prompt_tokens:
        text += f" after a prompt of {generation.prompt_tokens:,}"
    if generation.past_tokens:
        text += f" and a context of {generation.past_tokens:,}"
    if (run.batch or 1) > 1:
        text += f", for each of {run.batch:,} sequences"
    yield Line(f"{text}. {_STEPS[generation.chosen_by]}", label="Request")
    tensors = f"{plural(generation.cache_tensors, 'tensor')} {_CACHES[generation.cache]}"
    yield Line(f"{format_bytes(generation.cache_bytes)} at the end, in {tensors}", label="Cache")
    stretches = [stretch for stretch in generation.by_context if stretch.metrics]
    if len(stretches) > 4:  # at most four, evenly spaced, and ending with the last
        step = math.ceil(len(stretches) / 4)
        stretches = [*stretches[::step][:-1], stretches[-1]]
    if len(stretches) > 1:
        row = ["Next token", *(_time(stretch, "inter_token_ms") for stretch in stretches)]
        yield Table(words("Context") + figures(*(stretch.name for stretch in stretches)), [row])


def stage_table(run: Run) -> Table:
    whole = run.metrics.get("latency_ms", Summary()).mean
    rows: list[list[str | Line]] = []
    for stage in run.stages:
        calls = stage.generation.new_tokens if stage.generation else stage.repeat
        mean = stage.metrics.get("latency_ms", Summary()).mean
        memory = stage.memory_bytes
        rows.append([
            stage.name,
            f"{calls:,}",
            *(_time(stage, metric) for metric in ("gap_ms", "gpu_ms", "latency_ms")),
            _time(stage, "latency_ms", "p99"),
            f"{mean / whole:.0%}" if mean and whole else "",
            format_bytes(sum(memory.values())) if memory and not run.on_cpu else "",
        ])  # fmt: skip
    titles = figures("calls", "gap before", "GPU time", "latency", "p99", "share", "memory")
    return Table(names("Stage, ms") + titles, rows).without_empty_columns()


def _dataset(dataset: Dataset) -> Iterator[Part]:
    text = f"{dataset.samples:,} in turn, of {plural(dataset.shapes, 'shape')}"
    if dataset.batches:
        text = f"{dataset.samples:,} in {plural(dataset.batches, 'batch', 'batches')}"
        text += f", of whose work {dataset.padding_share or 0:.0%} is padding"
    ms = dataset.shape_change_ms
    if ms is not None:
        cost = format_ms(ms) if ms > 0 else "nothing that shows"
        text += f". A change of shape costs {cost}"
    yield Line(text, label="Samples")
    rows = []
    for shape in dataset.by_shape:
        times = [_time(shape, metric) for metric in ("gpu_ms", "latency_ms", "first_token_ms")]
        rows.append([shape.name, f"{shape.samples:,}", *times])
    if len(rows) > 1:
        counted = "batches" if dataset.batches else "samples"
        columns = names("Shape") + figures(counted, "GPU time", "latency", "first token")
        yield Table(columns, rows).without_empty_columns()


def token_table(result: Result, runs: Sequence[Run], labels: Sequence[str]) -> Iterator[Part]:
    rows = []
    for run, label in zip(runs, labels, strict=True):
        rows.append([
            label,
            number_cell(run.tokens_per_s),
            _time(run, "first_token_ms"),
            _time(run, "inter_token_ms"),
            _time(run, "inter_token_ms", "p99"),
            format_bytes(run.generation.cache_bytes) if run.generation else "",
            bytes_cell(run.total_memory_bytes),
            limit_state(result, run),
        ])  # fmt: skip
    titles = figures("tokens/s", "first", "next", "p99", "Cache", "Memory")
    yield Table(words("Run") + titles + words("Limit"), rows).without_empty_columns()
    steps = dict.fromkeys(_STEPS[run.generation.chosen_by] for run in runs if run.generation)
    yield Line(f"Medians in ms, to the first token and to each next one. {' '.join(steps)}", "faint")


def stage_change_parts(result: Result) -> Iterator[Part]:
    for name, changes in by_case(result.stage_changes).items():
        yield GAP
        yield Line(f"Stages of {name}, by {metrics.metric(changes[0].metric).noun}", "heading")
        columns = names("ms") + figures("base", "new", "change", "interval", "share")
        rows = list(map(_change_row, changes))
        yield Table(columns + words("verdict"), rows).without_empty_columns()


def _change_row(row: StageChange) -> list[str | Line]:
    change = bounds = ""
    verdict = Line("added" if row.base_ms is None else "removed")
    if row.base_ms and row.new_ms and row.interval and row.verdict:
        percent, low, high = format_change(row.new_ms / row.base_ms, row.interval)
        change = f"{percent}%"
        bounds = f"{low} to {high}%"
        verdict = Line(row.verdict, VERDICT_TONES[row.verdict])
    share = share_cell(row.share)
    return [row.stage, figure(row.base_ms), figure(row.new_ms), change, bounds, share, verdict]
