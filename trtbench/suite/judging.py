"""Holding what a suite's jobs measured to its baseline, or to each case's own base."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trtbench.compare import case_identity, comparison
from trtbench.compare.comparison import PairToJudge
from trtbench.compare.conclusion import conclude
from trtbench.compare.pairing import Pair, pair_by_name
from trtbench.measure.job import Job, Outcome
from trtbench.run.jobs import gathered
from trtbench.spec.result import Failure, Placement, Result, Run, Sweep, Unjudged
from trtbench.spec.warnings import notice

from .baseline import cases_by_suite
from .selection import Selection


class Measured:
    """What the jobs gave, before it is judged. `failures` are the entries that gave no job."""

    def __init__(
        self, selection: Selection, jobs: Sequence[Job], outcomes: Sequence[Outcome], failures: Sequence[Failure]
    ) -> None:
        self._selection = selection
        self._chosen = {entry.name: entry for entry in selection.chosen}
        # By the name of a run or a failure.
        self._entry_of = {failure.name: self._chosen[failure.name] for failure in failures}
        self._live: list[PairToJudge] = []  # the cases with a base, which need no baseline
        for job, outcome in zip(jobs, outcomes, strict=True):
            entry = self._chosen[job.group]
            self._entry_of |= {failure.name: entry for failure in outcome.failures}
            self._entry_of |= {run.name: entry for run in outcome.runs}
            if job.base and outcome.runs:
                name = job.cases[0].name
                pair = Pair(name, outcome.base_runs, outcome.runs, live=True, sequential=outcome.sequential)
                self._live.append(PairToJudge(pair, entry.verdict, job.settings.wants_layers))
        result = gathered(outcomes)
        self._result = replace(
            result,
            is_suite=True,
            runs=[run for run in result.runs if not self._entry_of[run.name].base],
            failures=[*failures, *result.failures],
            sweeps=_sweeps(jobs, outcomes),
            placements=self._placements(),
        )

    def _placements(self) -> list[Placement]:
        placements = []
        for name, entry in self._entry_of.items():
            if entry.gpu_kind:
                case = name.replace(f" on {entry.gpu_kind}", "", 1)
                placements.append(Placement(name=name, case=case, gpu_kind=entry.gpu_kind))
        return placements

    def without_baseline(self, saving: bool) -> Result:
        """The result with only live verdicts. A baseline is not missed while `saving` the first."""
        unjudged = {}
        warnings = list(self._result.warnings)
        if not saving:
            for run in self._result.runs:
                if self._entry_of[run.name].verdict_flags:
                    unjudged[run.name] = self._unjudged(run, "no --baseline was given")
            if idle := ", ".join(self._flags_for_a_baseline()):
                message = f"Without --baseline, {idle} can change nothing."
                warnings.append(notice("no-baseline", message))
        for run in self._result.runs:
            if self._entry_of[run.name].lacks_base:
                unjudged[run.name] = self._unjudged(run, "no file matches its base")
        result = replace(self._result, unjudged=[*unjudged.values()], warnings=warnings)
        if self._live:
            return self._compared(self._live, result)
        return replace(result, conclusion=conclude(result))

    def _flags_for_a_baseline(self) -> list[str]:
        names: list[str] = []
        for entry in self._chosen.values():
            if not entry.base:
                names += entry.verdict_flags
        return list(dict.fromkeys(names))

    def against(self, baseline: Result) -> Result:
        """The result with a verdict on every case that the baseline has, or that has a base."""
        result = self._result
        baseline = case_identity.renamed_like(baseline, result)
        owners = case_identity.owners(baseline)
        live = {name for name, entry in self._chosen.items() if entry.base}
        past = [run for run in baseline.runs if owners.get(run.name, run.name) not in live]
        pairing = pair_by_name(past, {"": result.runs}, strict=True)
        rest = replace(
            result,
            runs=pairing.added,
            failures=[*result.failures, *self._vanished(pairing.vanished, baseline)],
            unjudged=[self._unjudged(run, "it has no baseline") for run in pairing.added],
            warnings=[*result.warnings, *comparison.unmatched(pairing)],
        )
        stored = []
        for pair in pairing.pairs:
            has_layers = all(run.layers for run in (*pair.base[-1:], pair.new[-1]))
            stored.append(PairToJudge(pair, self._entry_of[pair.name].verdict, has_layers))
        return self._compared([*stored, *self._live], rest)

    def _unjudged(self, run: Run, why: str) -> Unjudged:
        return comparison.unjudged(run.name, why, self._entry_of[run.name].verdict)

    def _compared(self, pairs: Sequence[PairToJudge], rest: Result) -> Result:
        groups = len(self._selection.entries)  # so that shards and filters change no verdict
        return comparison.compare_cases(pairs, rest, keep_going=True, groups=groups)

    def _vanished(self, names: Iterable[str], baseline: Result) -> Iterator[Failure]:
        """A failure for each of these runs of the baseline that this command should have made.

        A case that has left the suite is reported once, by the first shard.
        """
        selection = self._selection
        owners = case_identity.owners(baseline)
        failed = {failure.name for failure in self._result.failures}
        in_suite = {entry.name for entry in selection.entries}
        run_elsewhere = set(in_suite)  # by another shard, or by another suite
        for cases in cases_by_suite(baseline).values():
            if cases.isdisjoint(in_suite):
                run_elsewhere |= cases
        for name in names:
            owner = owners.get(name, name)
            if name in failed or owner in failed:
                continue
            if owner in self._chosen:
                yield comparison.vanished(name, self._chosen[owner].verdict)
            elif selection.shard[0] == 1 and owner not in run_elsewhere and selection.passes(owner):
                yield comparison.vanished(name, selection.entries[0].suite_verdict)


def _sweeps(jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> list[Sweep]:
    """One for each entry that has several cases, counting those that failed."""
    has_run: defaultdict[str, dict[str, bool]] = defaultdict(dict)  # by entry, and then by case
    for job, outcome in zip(jobs, outcomes, strict=True):
        has_run[job.group] |= {failure.name: False for failure in outcome.failures}
        has_run[job.group] |= {run.name: True for run in outcome.runs}
    sweeps = []
    for group, cases in has_run.items():
        if len(cases) > 1:
            runs = [name for name in cases if cases[name]]
            sweeps.append(Sweep(name=group, runs=runs, strict=True))
    return sweeps
