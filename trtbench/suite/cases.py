"""`suite`: run the chosen cases of a suite file, and hold them to their baseline."""

import dataclasses
import fnmatch
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trtbench.compare import case_identity, comparison, pairing
from trtbench.compare.conclusion import conclude
from trtbench.compare.pairing import Pair
from trtbench.errors import InputError, TrtbenchError, suggest
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_apart, check_models
from trtbench.measure.case_making import cases_by_model
from trtbench.measure.case_names import case_names, model_names
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.pools import Pool
from trtbench.models.build_folders import builds_in
from trtbench.run.jobs import as_partial, gathered, jobs_of, run_jobs
from trtbench.spec.result import Failure, Placement, Result, Run, Sweep, Unjudged
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice
from trtbench.suite.baseline import cases_by_suite
from trtbench.suite.jobs import run_suite_job
from trtbench.suite.suite_file import Entry
from trtbench.units import listed

_NO_BASE = "no file matches its base"


@dataclasses.dataclass(frozen=True)
class Selection:
    """What one job runs of a suite's `entries`. Shards take turns, to spread out alike cases."""

    entries: Sequence[Entry]
    patterns: Sequence[str]
    shard: tuple[int, int]

    def __post_init__(self) -> None:
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise InputError(
                f"There is no shard {self.shard[0]}/{self.shard[1]}.", "I/N counts from 1 to N."
            )
        names = [entry.name for entry in self.entries]
        for pattern in self.patterns:
            if not any(_matches(name, pattern) for name in names):
                raise InputError(f"--filter '{pattern}' matches no case.", suggest(pattern, names))

    def passes(self, name: str) -> bool:
        """Whether the filter lets it through."""
        return not self.patterns or any(_matches(name, pattern) for pattern in self.patterns)

    @functools.cached_property
    def chosen(self) -> list[Entry]:
        filtered = [entry for entry in self.entries if self.passes(entry.name)]
        return filtered[self.shard[0] - 1 :: self.shard[1]]

    def check_overlap(self, baseline: Result, path: str) -> None:
        """A job that has nothing to compare must not end as if it had passed."""
        names = {run.name for run in baseline.runs} | {sweep.name for sweep in baseline.sweeps}
        if names.isdisjoint(entry.name for entry in self.entries):
            raise InputError(
                f"{path} has no case in common with this suite.",
                "Make a baseline for it with --save-baseline.",
            )
        filtered = [entry for entry in self.entries if self.passes(entry.name)]
        if not any(entry.name in names or entry.base for entry in filtered):
            raise InputError(
                f"There is nothing to judge: {path} lacks {listed([x.name for x in filtered])}, "
                "and --filter leaves no other case.",
                "If a case is new or was renamed, save its baseline with no --baseline.",
            )


def _matches(name: str, pattern: str) -> bool:
    return pattern in name or fnmatch.fnmatchcase(name, pattern)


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
            jobs += _jobs(harness, entry, spread, saving)
        except TrtbenchError as error:
            failures.append(Failure.of(entry.name, error))
    check_apart([case for job in jobs for case in job.cases[: 1 if job.expands else None]])

    def finish(outcomes: list[Outcome]) -> Result:
        measured = _Measured(selection, jobs, outcomes, failures)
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


def _jobs(harness: Harness, entry: Entry, spread: bool, saving: bool) -> list[Job]:
    models = dict(zip(model_names(entry.models, entry.name), entry.models, strict=True))
    gates, is_saved = entry.verdict.gate, saving and not entry.verdict.force

    def case(name: str, model: Path, settings: RunSettings) -> Case:
        return Case(name, model, settings, gates, is_saved=is_saved)

    for settings in entry.settings:
        sides = builds_in(entry.base) + builds_in(entry.models[0]) if entry.base else entry.models
        check_models(sides, settings)
    if entry.base:
        each = zip(case_names(entry.name, entry.settings), entry.settings, strict=True)
        cases = [case(name, entry.models[0], settings) for name, settings in each]
        live = Job(group=entry.name, cases=[], base=entry.base, verdict=entry.verdict)
        jobs = [dataclasses.replace(live, cases=[own]) for own in cases]
    elif spread and any(x.load.together or x.opt_profile == "all" for x in entry.settings):
        cases = [case(*model, x) for model in models.items() for x in entry.settings]
        jobs = [Job(group=entry.name, cases=cases, expands=True)]
    else:
        groups = cases_by_model(harness, models, entry.settings).values()
        cases = [
            dataclasses.replace(x, gates=gates, is_saved=is_saved) for own in groups for x in own
        ]
        jobs = jobs_of(entry.name, cases, spread)
    return [dataclasses.replace(job, gpu_kind=entry.gpu_kind) for job in jobs]


class _Measured:
    """What the jobs gave, before it is judged. A live comparison needs no baseline."""

    def __init__(
        self,
        selection: Selection,
        jobs: Sequence[Job],
        outcomes: Sequence[Outcome],
        failures: Sequence[Failure],
    ) -> None:
        self._selection = selection
        self._chosen = {entry.name: entry for entry in selection.chosen}
        self._entries = {failure.name: self._chosen[failure.name] for failure in failures}
        self._live: list[comparison.PairToJudge] = []
        members: defaultdict[str, dict[str, bool]] = defaultdict(dict)  # whether each has a run
        for job, outcome in zip(jobs, outcomes, strict=True):
            entry, names = self._chosen[job.group], {x.name: False for x in outcome.failures}
            members[job.group] |= (names := names | {run.name: True for run in outcome.runs})
            self._entries |= dict.fromkeys(names, entry)
            if job.base and outcome.runs:
                pair = Pair(job.cases[0].name, outcome.base_runs, outcome.runs, True)
                pair = dataclasses.replace(pair, sequential=outcome.sequential)
                layers = job.settings.wants_layers
                self._live.append(comparison.PairToJudge(pair, entry.verdict, layers))
        whole = gathered(outcomes)
        self._result = dataclasses.replace(
            whole,
            is_suite=True,
            runs=[run for run in whole.runs if not self._entries[run.name].base],
            failures=[*failures, *whole.failures],
            sweeps=[
                Sweep(name=group, runs=[name for name in own if own[name]], strict=True)
                for group, own in members.items()
                if len(own) > 1
            ],
            placements=[
                Placement(name=name, case=name.replace(f" on {kind}", "", 1), gpu_kind=kind)
                for name, entry in self._entries.items()
                if (kind := entry.gpu_kind)
            ],
        )

    def _unjudged(self, runs: Iterable[Run], why: str) -> list[Unjudged]:
        return [comparison.unjudged(x.name, why, self._entries[x.name].verdict) for x in runs]

    def alone(self, saving: bool) -> Result:
        result, stored = self._result, (x for x in self._chosen.values() if not x.base)
        idle = ", ".join(dict.fromkeys(flag for entry in stored for flag in entry.verdict_flags))
        said = notice("no-baseline", f"Without --baseline, {idle} can change nothing.")
        asked = (x for x in result.runs if self._entries[x.name].verdict_flags and not saving)
        unjudged = self._unjudged(asked, "no --baseline was given")
        lonely = (run for run in result.runs if self._entries[run.name].lacks_base)
        unjudged = [*{x.name: x for x in unjudged + self._unjudged(lonely, _NO_BASE)}.values()]
        warnings = [*result.warnings, *[said] * bool(idle and not saving)]
        result = dataclasses.replace(result, unjudged=unjudged, warnings=warnings)
        if self._live:
            return self._compared(self._live, result)
        return dataclasses.replace(result, conclusion=conclude(result))

    def _compared(self, cases: Sequence[comparison.PairToJudge], rest: Result) -> Result:
        groups = len(self._selection.entries)  # so that shards and filters change no verdict
        return comparison.compare_cases(cases, rest, keep_going=True, groups=groups)

    def _vanished(self, names: Iterable[str], baseline: Result) -> Iterator[Failure]:
        """A case that has left the suite is reported once, by the first shard."""
        selection, owners = self._selection, case_identity.owners(baseline)
        failed = {failure.name for failure in self._result.failures}
        in_suite = {entry.name for entry in selection.entries}
        foreign = (own for own in cases_by_suite(baseline).values() if own.isdisjoint(in_suite))
        elsewhere = in_suite.union(*foreign)
        for name in names:
            if not failed.isdisjoint((name, owner := owners.get(name, name))):
                continue
            if owner in self._chosen:
                yield comparison.vanished(name, self._chosen[owner].verdict)
            elif selection.shard[0] == 1 and owner not in elsewhere and selection.passes(owner):
                yield comparison.vanished(name, selection.entries[0].suite_verdict)

    def against(self, baseline: Result) -> Result:
        result, ours = self._result, self._chosen
        baseline = case_identity.renamed_like(baseline, result)
        owners = case_identity.owners(baseline)
        live = {name for name, entry in ours.items() if entry.base}
        past = [run for run in baseline.runs if owners.get(run.name, run.name) not in live]
        found = pairing.pair_by_name(past, {"": result.runs}, strict=True)
        rest = dataclasses.replace(
            result,
            runs=found.added,
            failures=[*result.failures, *self._vanished(found.vanished, baseline)],
            unjudged=self._unjudged(found.added, "it has no baseline"),
            warnings=[*result.warnings, *comparison.unmatched(found)],
        )
        cases = [
            comparison.PairToJudge(
                pair,
                self._entries[pair.name].verdict,
                all(run.layers for run in (*pair.base[-1:], pair.new[-1])),
            )
            for pair in found.pairs
        ]
        return self._compared([*cases, *self._live], rest)
