"""A suite from its file to its saved baseline, through its runs and their verdicts."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trtbench import codec
from trtbench.compare import comparison
from trtbench.compare.stored import as_sources, load
from trtbench.errors import InputError, TrtbenchError, expected
from trtbench.files import disk, result_json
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
from trtbench.suite.baseline import BaselineFile, Drops
from trtbench.suite.jobs import make_jobs, run_suite_job
from trtbench.suite.judging import Measured
from trtbench.suite.selection import Selection
from trtbench.suite.suite_file import Overrides, as_overrides, read_suite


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
    own = Suite(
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
            result = own.run(harness, codec.coerce(str | None, ray, "ray"))
        return dataclasses.replace(result, warnings=[*result.warnings, *own.save(result)])
    finally:
        journal.clear()


class Suite:
    """All that it reads is checked as it is made, before any time goes into measuring."""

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
        self._own_files, self.chosen = [file, *baseline], self._selection.chosen
        self._past = load(baseline) if baseline else None
        if self._past:
            self._selection.check_overlap(self._past, ", ".join(map(str, baseline)))
        self._saved = None
        if save_baseline:
            disk.check_writable(save_baseline)
            drops: Drops = "nothing" if baseline else "settings" if patterns else "removed"
            self._saved = BaselineFile(save_baseline, file, self.entries, "all" if prune else drops)
            self._saved.read()
            self._own_files.append(save_baseline)
            folders = filter(os.path.isdir, baseline)
            check_not_read([save_baseline], as_sources(folders, RunSettings()))
        self._check_written()

    def _check_written(self) -> None:
        """A case may expect the outputs that an earlier one saves. No other input is written."""
        written: set[Path] = set()
        for entry in self.chosen:
            if (expected := entry.settings[0].expect) and Path(expected).resolve() not in written:
                self._own_files.append(Path(expected))
            written |= {path.resolve() for path in written_by(entry.settings[0])}
        sources = ((path, dataclasses.replace(own, expect=None)) for path, own in self.sources())
        check_not_read(written, sources)

    def sources(self) -> Iterator[Source]:
        yield from as_sources(self._own_files, RunSettings())
        for entry in self.entries:
            models = [*entry.models, *filter(None, [entry.base])]
            yield from ((model, settings) for model in models for settings in entry.settings)

    def run(self, harness: Harness, ray: str | None) -> Result:
        with contextlib.ExitStack() as stack:
            cluster, saving = None, bool(self._saved)
            if ray is not None:
                from trtbench.measure.pools.ray.connection import connected

                each = [entry.settings[0] for entry in self.chosen]
                cluster = stack.enter_context(connected(ray, each, harness))
            return run_suite(harness, self._selection, self._past, saving, cluster)

    def save(self, result: Result) -> list[Notice]:
        if not self._saved or not result.runs:
            return []
        if self._past and result.exit_code:  # or the same job would pass when it is tried again
            message = (
                f"{self._saved.path} is unchanged, since the gate did not pass. "
                "To accept a change, save with no --baseline."
            )
            return [notice("baseline-kept", message)]
        return self._saved.save(result, result_json.render)


def run_suite(
    harness: Harness,
    selection: Selection,
    baseline: Result | None,
    saving: bool = False,
    cluster: Pool | None = None,
) -> Result:
    """A job that is `saving` the first baseline is not expected to have one."""
    jobs, failures, chosen = list[Job](), list[Failure](), selection.chosen
    spread = bool(cluster) or any(x.gpu_kind or x.settings[0].devices for x in chosen)
    for entry in chosen:
        if not entry.models:
            failures.append(comparison.vanished(entry.name, entry.verdict))
            continue
        try:
            jobs += make_jobs(harness, entry, spread, saving)
        except TrtbenchError as error:
            failures.append(Failure.of(entry.name, error))
    check_apart([case for job in jobs for case in job.cases[: 1 if job.expands else None]])

    def finish(outcomes: list[Outcome]) -> Result:
        measured = Measured(selection, jobs, outcomes, failures)
        result = measured.against(baseline) if baseline else measured.alone(saving)
        if selection.patterns or any(failure.exit_code for failure in result.failures):
            return dataclasses.replace(result, runs=as_partial(result.runs))
        return result

    return run_jobs(
        harness, jobs, finish, run_suite_job, cluster, _past(baseline) if baseline else None
    )


def _past(baseline: Result) -> dict[str, Run]:
    runs = {run.name: run for run in baseline.runs}
    return {x.name: runs[name] for x in baseline.sweeps for name in x.runs if name in runs} | runs
