"""trtexec's files, joined into runs that have their samples."""

import dataclasses

from trtbench.layers.advice import with_advice
from trtbench.layers.roofline import with_work
from trtbench.spec.result import Process, Run, Summary
from trtbench.stats import summary
from trtbench.trtexec_logs.figures import COPIES
from trtbench.trtexec_logs.joining import RunFiles, described_run, group_parts, leader
from trtbench.trtexec_logs.parts import RunPart


def runs_of(parts: list[RunPart]) -> dict[RunPart, Run]:
    """Each run, under the part that leads it."""
    return {
        leader(group): with_advice(with_work(_with_samples(described_run(group), group)))
        for group in group_parts(parts)
    }


def _with_samples(run: Run, group: RunFiles) -> Run:
    export = group["times"].times if "times" in group else None
    if export is None:
        return run
    times = export.after_warm_up(leader(group).warm_up_in(export))
    samples = times.samples()
    transfers = run.method.transfers
    if transfers is None:
        transfers = not samples.keys().isdisjoint(COPIES)
    samples = {m: v for m, v in samples.items() if transfers or m not in COPIES}
    process = Process(
        metrics={m: summary.summarize(v) for m, v in samples.items()},
        samples={m: summary.thinned(v, summary.STORED_SAMPLES) for m, v in samples.items()},
    )
    rate = run.throughput_per_s or times.throughput_per_s()
    throughput = summary.rounded(rate) if rate else None
    return dataclasses.replace(
        run,
        method=dataclasses.replace(run.method, transfers=transfers),
        metrics=run.metrics
        | {m: _as_logged(s, run.metrics.get(m)) for m, s in process.metrics.items()},
        throughput_per_s=throughput,
        samples_per_s=summary.rounded(rate * run.batch) if rate and run.batch else None,
        processes=[dataclasses.replace(process, throughput_per_s=throughput)],
    )


def _as_logged(computed: Summary, logged: Summary | None) -> Summary:
    """trtexec picks its percentiles its own way, and the figures that it printed stand."""
    printed = {
        name: value for name, value in vars(logged or Summary()).items() if value is not None
    }
    return dataclasses.replace(computed, **printed)
