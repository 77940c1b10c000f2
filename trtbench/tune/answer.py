"""A search as a result: its winner, every candidate, and the answer in words."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from trtbench import codec
from trtbench.accuracy import wording
from trtbench.files.checkout import checkout
from trtbench.files.samples import as_typed
from trtbench.spec import flags
from trtbench.spec.debug_command import flag_words
from trtbench.spec.declaration import changed
from trtbench.spec.metrics import metric
from trtbench.spec.result import Failure, Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.tuning import Candidate, Tuning
from trtbench.units import format_ms, format_shapes, listed, plural
from trtbench.version import __version__

from .delivery import Targets
from .entry import Entry
from .judge import score_of
from .search import NO_BUILDS, Search
from .workload import Workload
from .workshop import NO_TIME, STOPPED, Workshop

_OF_BUILD = (*flags.FOR_BUILD, *flags.named("--accuracy --labels --provider --runtime --device --plugin"))
_ENOUGH = 16  # held-out samples, or items of their batches
_OF_THE_MACHINE = ("throttled", "shared-gpu", "unsettled", "graph-fallback", "data-dependent-work")
# The caveats say these, or they are of flags that the search itself gave.
_SAID = ("accuracy-on-noise", "shapes-guessed", "no-effect")


@dataclass(frozen=True)
class Answer:
    model: Path  # as the user named it
    settings: RunSettings  # the user's own
    search: Search  # with all its entries
    workshop: Workshop  # which built them
    workload: Workload  # what they ran
    targets: Targets  # where the winner went
    interrupted: bool  # by Ctrl-C

    def result(self, files: list[str], seconds: float) -> Result:
        search, best, goals = self.search, self.search.best, self.settings.goals
        tuning = Tuning(
            model=str(self.model),
            start=(search.start or search.entries[-1]).name,
            metric=goals[0].metric if goals else "cosine",
            bound=goals[0].bound if goals else None,
            confirmed=bool(best and best.confirmation),
            caveats=list(self._caveats()),
            tuning_samples=self.workload.tuning_names,
            held_out_samples=self.workload.held_out_count,
            graph=search.graph,
            files=files,
            builds=len(self.workshop.built),
            seconds=round(seconds, 1),
            interrupted=self.interrupted,
        )
        result = Result(
            trtbench_version=__version__, runs=[], tuning=tuning, candidates=list(map(self._candidate, search.entries))
        )
        if not best:
            return self._without_winner(result)
        assert best.kept
        verdict = best.held_out or best.verdict
        notices = [*best.kept.notices, *self.workload.notices, *(verdict.notices if verdict else ())]
        if best.run:
            notices += [notice for notice in best.run.warnings if notice.code in _OF_THE_MACHINE]
        return replace(
            result,
            runs=[self._run_of(best)] if best.run else [],
            conclusion=f"{self._speed(best)}, {self._accuracy(best)}.",
            warnings=[notice for notice in dict.fromkeys(notices) if notice.code not in _SAID],
        )

    def _without_winner(self, result: Result) -> Result:
        start = self.search.entries[-1]
        assert start.loss
        text = f"Nothing was written, since even {start.name} breaks the bound: {start.loss[1]}."
        failure = Failure(name=self.model.stem, message=text, exit_code=1, wrong_outputs=True)
        return replace(result, conclusion=text, failures=[failure])

    def _run_of(self, best: Entry) -> Run:
        """It names the delivered file and the user's samples, and not their scratch copies."""
        verdict = best.held_out or best.verdict
        assert best.run and best.kept and verdict
        engine = replace(
            best.kept.engine,
            path=str(self.targets.paths[0]),
            profiles=best.run.engine.profiles,
            aux_streams=best.run.engine.aux_streams,
        )
        settings = codec.encode(as_typed(replace(self.settings, build=best.build)))
        run = replace(best.run, name=self.model.stem, engine=engine, settings=settings)
        return checkout().stamped([verdict.added_to(run)])[0]

    def _speed(self, best: Entry) -> str:
        start = self.search.start
        assert start
        if row := best.confirmation:
            least, most = (f"{1 - end:.1%}" for end in reversed(row.interval))
            return (
                f"With {best.name}, the {metric(row.metric).noun} is {1 - row.ratio:.1%} less than "
                f"for {start.name} ({least} to {most}; {format_ms(row.new)} against "
                f"{format_ms(row.base)})"
            )
        if best.changes:
            return (
                f"The search was interrupted, and its best so far is {best.name}, which seems to "
                f"take {1 - (best.ratio or 1):.1%} less time than {start.name} but is not confirmed"
            )
        time = best.run and best.run.median(best.run.main_metric or "")
        subject = f"{start.name} ({format_ms(time)})" if time else start.name
        if self.interrupted:
            return f"The search was interrupted, and its best so far is {subject}"
        if self._cut_short():
            return f"Nothing was shown to beat {subject} within the search's limits"
        entries = self.search.entries
        wrong = [entry for entry in entries if entry.loss and entry.loss[0] == "inaccurate"]
        which = " that keeps the bound" if any((row.ratio or 1) < 0.98 for row in wrong) else ""
        verb = "surely beats" if any(entry.confirmation for entry in entries) else "beats"
        return f"Nothing{which} {verb} {subject} here"

    def _accuracy(self, best: Entry) -> str:
        verdict, workload = best.held_out or best.verdict, self.workload
        assert verdict
        samples = plural(workload.held_out_count, "held-out sample")
        if not workload.is_real:
            samples = "generated inputs only"
        elif not best.held_out:
            samples = "the tuning samples only"
        figures = []
        for result in verdict.accuracy:
            name = result.label if verdict.accuracy[1:] else result.metric
            figures.append(f"{name} is {wording.figures(result)[0]}")
        return f"and {' and '.join(figures) or 'its outputs pass their check'} on {samples}"

    def _cut_short(self) -> list[str]:
        """The reasons of those that a limit kept from being tried to the end."""
        losses = [entry.loss for entry in self.search.entries if entry.loss]
        return [reason for _, reason in losses if reason.startswith((NO_TIME, NO_BUILDS, STOPPED))]

    def _caveats(self) -> Iterator[str]:
        workload, best = self.workload, self.search.best
        items = [result.samples for result in best.held_out.accuracy] if best and best.held_out else []
        if not workload.is_real:
            yield "Generated inputs say little of real ones. Give a folder of those with --input."
        elif not workload.held_out:
            yield (
                "There were too few samples to hold any out, so the bound is known to hold only on "
                "those that it was tuned on. Give --input a folder of more."
            )
        elif max([workload.held_out_count, *items]) < _ENOUGH:
            yield f"So few samples prove little. Give --input {2 * _ENOUGH} or more."
        if workload.made_up:
            yield f"The values of {listed(workload.made_up)} were generated. Add them to --input."
        notices = [*best.kept.notices, *best.run.warnings] if best and best.kept and best.run else []
        yield from [notice.message for notice in notices if notice.code == "shapes-guessed"][:1]
        if workload.is_timed_apart and best and best.run:
            shapes = format_shapes(best.run.shapes)
            yield f"No sample has the flags' sizes, so it was timed on generated values: {shapes}."
        if self.workshop.judge.forgiving:
            yield (
                "Rounding puts single values of the start past the default tolerance, so the bound "
                "is the wider one of an FP16 build's check."
            )
        if reasons := self._cut_short():
            flag = "--max-builds" if NO_BUILDS in reasons else "--time-limit"
            yield f"{plural(len(reasons), 'candidate')} met a limit. A higher {flag} tries more."

    def _candidate(self, entry: Entry) -> Candidate:
        best = self.search.best
        outcome, reason = entry.loss or ("slower", "it takes more time")
        if entry is best:
            outcome, reason = "chosen", "the best so far" if self.interrupted else "the fastest"
            if not entry.changes and not self.interrupted:
                reason = f"no other {'was shown to be' if self._cut_short() else 'is surely'} faster"
        elif not entry.loss and entry.ratio is None:
            outcome, reason = "skipped", "the search was interrupted"
        elif not entry.loss and best and best.changes:
            is_behind = (entry.ratio or 1) > (best.ratio or 1) * 1.01
            reason = "the winner is faster" if is_behind else "it was level with the winner"
        elif not entry.loss and (entry.ratio or 1) < 1.01:
            reason = "it gains too little to be told from the start"
        verdict = entry.held_out if entry.held_out and not entry.held_out.passed else entry.verdict
        return Candidate(
            name=entry.name,
            outcome=outcome,
            reason=reason,
            ratio=entry.ratio,
            interval=entry.confirmation.interval if entry.confirmation else None,
            accuracy=score_of(verdict) if verdict else None,
            command=self._command(entry),
        )

    def _command(self, entry: Entry) -> str:
        values = changed(as_typed(self.workshop.settings_of(entry)))
        words = ["trtbench", "build", str(self.model), *flag_words(values, _OF_BUILD)]
        if self.workload.held_out_count:
            words.append("--hold-out")
        return shlex.join([*words, "-o", str(self.targets.paths[0])])
