"""trtexec's files, joined into runs that have their samples."""

from dataclasses import replace

from trtbench.layers.advice import with_advice
from trtbench.layers.roofline import with_work
from trtbench.spec.result import Process, Run, Summary
from trtbench.spec.warnings import notice
from trtbench.stats import summary

from .figures import COPIES
from .joining import RunFiles, described_run, group_parts, leader
from .parts import RunPart


def runs_of(parts: list[RunPart]) -> dict[RunPart, Run]:
    """Each run, under the part that leads it."""
    runs = {}
    for group in group_parts(parts):
        run = _with_samples(described_run(group), group)
        runs[leader(group)] = with_advice(with_work(run))
    return runs


def _with_samples(run: Run, group: RunFiles) -> Run:
    export = group["times"].times if "times" in group else None
    if export is None:
        return run
    warm_up_ms = leader(group).warm_up_in(export)
    times = export.after_warm_up(warm_up_ms)
    if warm_up_ms is None and times is not export:
        message = "The first 200 ms were taken for warm-up. Add the log to be sure."
        run = replace(run, warnings=[*run.warnings, notice("log-start-missing", message)])
    samples = times.samples()
    transfers = run.method.transfers
    if transfers is None:
        transfers = not samples.keys().isdisjoint(COPIES)
    computed = {}
    stored_samples = {}
    metrics = dict(run.metrics)
    for metric, values in samples.items():
        if transfers or metric not in COPIES:
            computed[metric] = summary.summarize(values)
            stored_samples[metric] = summary.thinned(values, summary.STORED_SAMPLES)
            metrics[metric] = _as_logged(computed[metric], run.metrics.get(metric))
    rate = run.throughput_per_s or times.throughput_per_s()
    throughput = summary.rounded(rate) if rate else None
    return replace(
        run,
        method=replace(run.method, transfers=transfers),
        metrics=metrics,
        throughput_per_s=throughput,
        samples_per_s=summary.rounded(rate * run.batch) if rate and run.batch else None,
        processes=[Process(metrics=computed, samples=stored_samples, throughput_per_s=throughput)],
    )


def _as_logged(computed: Summary, logged: Summary | None) -> Summary:
    """The summary, with the figures that trtexec printed: it picks percentiles its own way."""
    if logged is None:
        return computed
    printed = {name: value for name, value in vars(logged).items() if value is not None}
    return replace(computed, **printed)
