"""Holding what a suite's jobs measured to its baseline, or to each case's own base."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from trtbench.compare import case_identity, comparison, pairing
from trtbench.compare.conclusion import conclude
from trtbench.compare.pairing import Pair
from trtbench.measure.job import Job, Outcome
from trtbench.run.jobs import gathered
from trtbench.spec.result import Failure, Placement, Result, Run, Sweep, Unjudged
from trtbench.spec.warnings import notice
from trtbench.suite.baseline import cases_by_suite
from trtbench.suite.selection import Selection

_NO_BASE = "no file matches its base"


class Measured:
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
