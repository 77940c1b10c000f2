"""`suite`: run the chosen cases of a suite file, and hold them to their baseline."""

import dataclasses
import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from trtbench.analysis import case_identity, comparison, pairing
from trtbench.analysis.conclusion import conclude
from trtbench.analysis.pairing import Pair
from trtbench.errors import InputError, TrtbenchError, suggest
from trtbench.execute.executor import Executor
from trtbench.execute.job import Case, Job, Outcome, Pool
from trtbench.files.builds import builds_in
from trtbench.files.suite import Entry
from trtbench.plan.cases import case_names, check_apart, check_models, model_names
from trtbench.plan.jobs import gathered, jobs_of, run_jobs
from trtbench.plan.several_models import groups_of
from trtbench.spec.result import Failure, Placement, Result, Run, Sweep, Unjudged
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice

_NO_BASE = "no file matches its base"


def select(
    entries: Sequence[Entry], patterns: Sequence[str], shard: tuple[int, int]
) -> list[Entry]:
    """A pattern matches any part of a name. Shards take turns, so alike cases are spread out."""

    def matches(entry: Entry, pattern: str) -> bool:
        return pattern in entry.name or fnmatch.fnmatchcase(entry.name, pattern)

    for pattern in patterns:
        if not any(matches(entry, pattern) for entry in entries):
            names = [entry.name for entry in entries]
            raise InputError(f"--filter '{pattern}' matches no case.", suggest(pattern, names))
    chosen = [e for e in entries if not patterns or any(matches(e, p) for p in patterns)]
    return chosen[shard[0] - 1 :: shard[1]]


def check_overlap(baseline: Result, entries: Sequence[Entry], path: str) -> None:
    """With another suite's baseline, a shard or a filtered run would compare nothing and pass."""
    names = {run.name for run in baseline.runs} | {sweep.name for sweep in baseline.sweeps}
    if names.isdisjoint(entry.name for entry in entries):
        raise InputError(
            f"{path} has no case in common with this suite.",
            "Make a baseline for it with --save-baseline.",
        )


def run_suite(
    executor: Executor,
    chosen: Sequence[Entry],
    baseline: Result | None,
    others: Sequence[Entry] | None,
    saving: bool = False,
    cluster: Pool | None = None,
) -> Result:
    """`others` are the suite's cases that were not chosen.

    With None, a baseline case that is not run is no concern of this job, since another reports it.
    A job that is `saving` the first baseline is not expected to have one.
    """
    jobs, failures = list[Job](), list[Failure]()
    spread = bool(cluster) or any(x.gpu_kind or x.settings[0].devices for x in chosen)
    for entry in chosen:
        if not entry.models:
            failures.append(comparison.vanished(entry.name, entry.verdict))
            continue
        try:
            jobs += _jobs(executor, entry, spread)
        except TrtbenchError as error:
            failures.append(Failure.of(entry.name, error))
    check_apart([case for job in jobs for case in job.cases[: 1 if job.expands else None]])

    def finish(outcomes: list[Outcome]) -> Result:
        measured = _Measured(chosen, jobs, outcomes, failures)
        return measured.against(baseline, others) if baseline else measured.alone(saving)

    return run_jobs(executor, jobs, finish, cluster, _past(baseline) if baseline else None)


def _past(baseline: Result) -> dict[str, Run]:
    runs = {run.name: run for run in baseline.runs}
    return {x.name: runs[name] for x in baseline.sweeps for name in x.runs if name in runs} | runs


def _jobs(executor: Executor, entry: Entry, spread: bool) -> list[Job]:
    models = dict(zip(model_names(entry.models, entry.name), entry.models, strict=True))

    def case(name: str, model: Path, settings: RunSettings) -> Case:
        return Case(name, model, settings, entry.verdict.gate)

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
        groups = groups_of(executor, models, entry.settings).values()
        cases = [dataclasses.replace(x, gates=entry.verdict.gate) for own in groups for x in own]
        jobs = jobs_of(entry.name, cases, spread)
    return [dataclasses.replace(job, gpu_kind=entry.gpu_kind) for job in jobs]


class _Measured:
    """What the jobs gave, before it is judged. A live comparison needs no baseline."""

    def __init__(
        self,
        chosen: Sequence[Entry],
        jobs: Sequence[Job],
        outcomes: Sequence[Outcome],
        failures: Sequence[Failure],
    ) -> None:
        self._chosen = {entry.name: entry for entry in chosen}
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
        warnings = [*result.warnings, *[said] * bool(idle)]
        result = dataclasses.replace(result, unjudged=unjudged, warnings=warnings)
        if self._live:
            return comparison.compare_cases(self._live, result, keep_going=True)
        return dataclasses.replace(result, conclusion=conclude(result))

    def against(self, baseline: Result, others: Sequence[Entry] | None) -> Result:
        result, ours = self._result, self._chosen
        baseline = case_identity.renamed_like(baseline, result)
        owners = case_identity.owners(baseline)
        live = {name for name, entry in ours.items() if entry.base}
        past = [run for run in baseline.runs if owners.get(run.name, run.name) not in live]
        found = pairing.pair_by_name(past, {"": result.runs}, strict=True)
        failed = {failure.name for failure in result.failures}
        elsewhere, first = {x.name for x in others or ()}, [*ours.values(), *(others or ())][:1]
        vanished = [
            comparison.vanished(name, (ours.get(owner) or first[0]).verdict)
            for name in found.vanished
            if failed.isdisjoint((name, owner := owners.get(name, name)))
            and (owner in ours or (others is not None and owner not in elsewhere))
        ]
        rest = dataclasses.replace(
            result,
            runs=found.added,
            failures=[*result.failures, *vanished],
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
        return comparison.compare_cases([*cases, *self._live], rest, keep_going=True)
