"""A suite from its file to its saved baseline, through its runs and their verdicts."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench import codec
from trtbench.compare import comparison
from trtbench.compare.stored import as_sources, load
from trtbench.errors import InputError, TrtbenchError, expected
from trtbench.files import disk
from trtbench.files.disk import PathLike, as_path, as_paths
from trtbench.measure.case_checks import check_apart
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.journal import Journal
from trtbench.measure.pools import Pool
from trtbench.models.overwriting import Source, check_not_read, written_by
from trtbench.run.jobs import as_partial, run_jobs
from trtbench.spec.result import Failure, Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice

from .baseline import BaselineFile, Drops
from .jobs import make_jobs, run_suite_job
from .judging import Measured
from .selection import Selection
from .suite_file import Overrides, as_overrides, read_suite


def suite(
    file: PathLike,
    overrides: Mapping[str, object] | None = None,
    *,
    baseline: PathLike | Sequence[PathLike] | None = None,
    save_baseline: PathLike | None = None,
    filter: str | Sequence[str] = (),
    shard: tuple[int, int] = (1, 1),
    ray: str | None = None,
    prune: bool = False,
) -> Result:
    """Run a suite file. The keywords are the command's flags, and so is the result's `exit_code`.

    `overrides` has the file's own keys, as in {"threshold": "5%"}, and wins over every case.
    """
    suite = Suite(
        as_path(file),
        as_overrides(expected(overrides or {}, Mapping, "dictionary")),
        codec.coerce(list[str], [filter] if isinstance(filter, str) else filter, "filter"),
        codec.coerce(tuple[int, int], shard, "shard"),
        [] if baseline is None else as_paths(baseline),
        None if save_baseline is None else as_path(save_baseline),
        codec.coerce(bool, prune, "prune"),
    )
    journal = Journal(resuming=False)
    try:
        with Harness(journal=journal if ray is not None else None) as harness:
            result = suite.run(harness, codec.coerce(str | None, ray, "ray"))
        return replace(result, warnings=[*result.warnings, *suite.save(result)])
    finally:
        journal.clear()


class Suite:
    """A suite file, with the cases that are chosen, their baseline, and where to save the next.

    All that it reads is checked as it is made, before any time goes into measuring.
    """

    def __init__(
        self,
        file: Path,
        overrides: Overrides,
        patterns: Sequence[str],
        shard: tuple[int, int],
        baseline: Sequence[Path],
        save_baseline: Path | None,
        prune: bool,
    ) -> None:
        if prune and (baseline or patterns or not save_baseline):
            raise InputError("--prune needs --save-baseline, with no --baseline or --filter.")
        self.entries = read_suite(file, overrides)
        self._selection = Selection(self.entries, patterns, shard)
        self.chosen = self._selection.chosen
        self._files = [file, *baseline]  # those that it reads, besides the cases' own
        self._baseline = load(baseline) if baseline else None
        if self._baseline:
            self._selection.check_overlap(self._baseline, ", ".join(map(str, baseline)))
        self._save_to = None
        if save_baseline:
            disk.check_writable(save_baseline)
            drops = _drops(prune, has_baseline=bool(baseline), is_filtered=bool(patterns))
            self._save_to = BaselineFile(save_baseline, file, self.entries, drops)
            self._save_to.read()  # to refuse now a file that is not ours to replace
            self._files.append(save_baseline)
            folders = filter(os.path.isdir, baseline)
            check_not_read([save_baseline], as_sources(folders, RunSettings()))
        self._check_written()

    def _check_written(self) -> None:
        """Refuse to write over an input. A case may expect outputs that an earlier one saves."""
        written: set[Path] = set()
        for entry in self.chosen:
            settings = entry.settings[0]
            if settings.expect and Path(settings.expect).resolve() not in written:
                self._files.append(Path(settings.expect))
            written |= {path.resolve() for path in written_by(settings)}
        sources = ((path, replace(settings, expect=None)) for path, settings in self.sources())
        check_not_read(written, sources)

    def sources(self) -> Iterator[Source]:
        yield from as_sources(self._files, RunSettings())
        for entry in self.entries:
            yield from itertools.product(entry.models_and_base, entry.settings)

    def run(self, harness: Harness, ray: str | None) -> Result:
        """Measure and judge the chosen cases, on a Ray cluster if `ray` gives its address."""
        if ray is None:
            return self._run(harness, None)
        from trtbench.measure.pools.ray.connection import connected

        with connected(ray, [entry.settings[0] for entry in self.chosen], harness) as cluster:
            return self._run(harness, cluster)

    def _run(self, harness: Harness, cluster: Pool | None) -> Result:
        jobs, failures = self._make_jobs(harness, on_cluster=bool(cluster))

        def finish(outcomes: list[Outcome]) -> Result:
            measured = Measured(self._selection, jobs, outcomes, failures)
            if self._baseline:
                result = measured.against(self._baseline)
            else:
                result = measured.without_baseline(saving=bool(self._save_to))
            if self._selection.patterns or any(failure.exit_code for failure in result.failures):
                return replace(result, runs=as_partial(result.runs))
            return result

        past = _runs_by_name(self._baseline) if self._baseline else None
        return run_jobs(harness, jobs, finish, run_suite_job, cluster, past)

    def _make_jobs(self, harness: Harness, on_cluster: bool) -> tuple[list[Job], list[Failure]]:
        """The jobs of the chosen entries, and a failure for each entry that can have none."""
        names_gpus = any(entry.gpu_kind or entry.settings[0].devices for entry in self.chosen)
        jobs: list[Job] = []
        failures = []
        for entry in self.chosen:
            if not entry.models:
                failures.append(comparison.vanished(entry.name, entry.verdict))
                continue
            try:
                jobs += make_jobs(harness, entry, on_cluster or names_gpus, bool(self._save_to))
            except TrtbenchError as error:
                failures.append(Failure.of(entry.name, error))
        cases = []
        for job in jobs:
            cases += job.cases[:1] if job.expands else job.cases
        check_apart(cases)
        return jobs, failures

    def save(self, result: Result) -> list[Notice]:
        """Save the runs as the baseline if that was asked for, and return what there is to say."""
        if not self._save_to or not result.runs:
            return []
        if self._baseline and result.exit_code:  # or the same job would pass on a second try
            message = (
                f"{self._save_to.path} is unchanged, since the gate did not pass. "
                "To accept a change, save with no --baseline."
            )
            return [notice("baseline-kept", message)]
        return self._save_to.save(result)


def _drops(prune: bool, has_baseline: bool, is_filtered: bool) -> Drops:
    if prune:
        return "all"
    if has_baseline:
        return "nothing"
    return "settings" if is_filtered else "removed"


def _runs_by_name(baseline: Result) -> dict[str, Run]:
    """Each of its runs by name, and one for each of its sweeps."""
    runs = {run.name: run for run in baseline.runs}
    by_sweep = {}
    for sweep in baseline.sweeps:
        for name in sweep.runs:
            if name in runs:
                by_sweep[sweep.name] = runs[name]
    return by_sweep | runs
