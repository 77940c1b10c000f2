"""The search: changes that keep the mathematics, then types on top of those, then the winner."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from trtbench.errors import TrtbenchError
from trtbench.measure.progress import Progress
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.tune_settings import TuneSettings
from trtbench.spec.tuning import GraphGain
from trtbench.units import format_change, plural

from . import blocks
from .clock import Clock, OutOfTime
from .entry import Change, Entry
from .proposals import Proposals
from .timing import Timer
from .workshop import NO_TIME, Workshop, record_failure

PLAIN_FP16, AS_IT_IS = "plain FP16", "the model as it is"
NO_BUILDS = "the builds were used up"
_START_S = 15 * 60  # the start is finished whatever the time limit, unless it hangs
# Of the time that the start leaves, the shares by which builds, their timing and all else must end.
_BUILDS_END, _SCREENS_END, _ALL_END = 0.65, 0.75, 0.97
_MOST_FINALISTS = 3  # more would make the held-out samples a second set to tune on
_COST_OF_A_CHANGE = 1.005  # among near equals, the simplest wins


def _listed(entries: Sequence[Entry]) -> str:
    """For the progress, where what several have in common is left out."""
    return ", ".join(entry.changes[-1].name if entries[1:] else entry.name for entry in entries)


class Search:
    """One search. All that it has learned is in its `entries`, even if it is interrupted."""

    def __init__(
        self,
        limits: TuneSettings,
        clock: Clock,
        progress: Progress,
        workshop: Workshop,
        timer: Timer,
        proposals: Proposals,
    ) -> None:
        self.entries: list[Entry] = []
        self.start: Entry | None = None  # once it keeps the bound on both parts of the samples
        self.graph: GraphGain | None = None
        self._limits = limits
        self._clock = clock
        self._progress = progress
        self._workshop = workshop
        self._timer = timer
        self._proposals = proposals
        self._began = 0.0  # when the start was ready
        self._builds = 0
        self._winner: Entry | None = None

    def run(self, build: BuildSettings, on_cpu: bool, tries_graph: bool) -> None:
        start = self._settle_start(build, on_cpu)
        if not start:
            return
        self._began = self._clock.now
        self._try([start.changed(change) for change in self._proposals.exact(start.build)])
        base = self._combined(start)
        typed = []
        for change, why_not in self._proposals.types(start.build, start.run):
            typed.append(base.changed(change))
            typed[-1].loss = ("skipped", why_not) if why_not else None
        self._try(typed if base in self.entries else [base, *typed])
        self._try(self._partly_quantised(base, typed))
        self._winner = winner = self.choose(start)
        if tries_graph:
            self._progress.stage("Timing it under a CUDA graph")
            with contextlib.suppress(OutOfTime, TrtbenchError):
                self.graph = self._timer.graph_gain(winner, self._deadline(_ALL_END))

    def _deadline(self, share: float) -> float:
        return self._began + share * (self._limits.time_limit_s - self._began)

    def _settle_start(self, build: BuildSettings, on_cpu: bool) -> Entry | None:
        """FP16, or the model as it is if that fails."""
        starts = [Entry(AS_IT_IS, replace(build, precision=()))]
        if not on_cpu and build.precision != ("fp32",):
            starts = [Entry(PLAIN_FP16, replace(build, precision=("fp16",)))]
            starts.append(Entry(AS_IT_IS, build.at_full_precision()))
        for start in starts:
            self._progress.stage(f"Starting from {start.name}")
            self.entries.append(start)
            self._builds += 1
            self._workshop.judge.forgiving.clear()
            self._workshop.try_one(start, math.inf, max(_START_S, self._limits.time_limit_s))
            if not start.loss:
                self._workshop.judge_held_out(start)
            if not start.loss:
                break
        else:
            return None
        start.ratio = 1.0
        self.start = start
        try:
            start.run = self._timer.alone(start, layers=True, deadline=math.inf)
        except TrtbenchError:
            start.run = self._timer.alone(start, layers=False, deadline=math.inf)
        return start

    def _try(self, entries: Sequence[Entry]) -> None:
        """Build, judge and time those that the limits allow."""
        self.entries += entries
        for entry in entries:
            if not entry.loss and self._builds >= self._limits.max_builds:
                entry.loss = "skipped", NO_BUILDS
            self._builds += not entry.loss
        entries = [entry for entry in entries if not entry.loss]
        if not entries:
            return
        self._progress.steps(self._builds - len(entries), self._builds + 3)
        self._progress.stage(f"Trying {_listed(entries)}")
        each_s = max(self._limits.time_limit_s / 3, 2 * self._began)
        self._workshop.try_all(entries, self._deadline(_BUILDS_END), each_s)
        runnable = [entry for entry in entries if entry.verdict and not self._is_repeat(entry)]
        if runnable:
            self._progress.stage(f"Timing {_listed(runnable)}")
            self._screen(runnable)

    def _is_repeat(self, entry: Entry) -> bool:
        """Whether an earlier build gave the same bytes, in which case it takes that one's time."""
        assert entry.kept
        for earlier in self.entries[: self.entries.index(entry)]:
            if earlier.kept and earlier.kept.engine.sha256 == entry.kept.engine.sha256:
                entry.ratio = earlier.ratio
                entry.loss = entry.loss or ("skipped", f"it is the same file as {earlier.name}")
                return True
        return False

    def _screen(self, entries: Sequence[Entry]) -> None:
        assert self.start
        try:
            self._timer.screen(self.start, entries, self._deadline(_SCREENS_END))
        except OutOfTime:
            for entry in entries:
                entry.loss = entry.loss or ("skipped", f"{NO_TIME} before it was timed")
        except TrtbenchError as error:
            if not entries[1:]:
                record_failure(entries[0], error)
                return
            for entry in entries:  # to find the one that fails
                self._screen([entry])

    def _combined(self, start: Entry) -> Entry:
        """One with every change that has gained so far. It is new if there are several."""
        gaining = self.faster(self._limits.min_gain / 2)
        changes = []
        rewritten: set[int] = set()
        for entry in gaining:
            (change,) = entry.changes
            if not change.nodes or change.nodes - rewritten:  # or a better rewrite has them all
                changes.append(change)
                rewritten |= change.nodes
        if changes[1:]:
            return start.changed(*sorted(changes, key=lambda change: (not change.nodes, change.name)))
        return gaining[0] if gaining else start

    def _partly_quantised(self, base: Entry, typed: Sequence[Entry]) -> list[Entry]:
        """For the two fastest types, a build that leaves out the blocks which do not pay."""
        timed = [entry for entry in typed if entry.run and entry.kept]
        timed.sort(key=lambda entry: entry.ratio or math.inf)
        entries = []
        for entry in timed[:2]:
            with contextlib.suppress(OutOfTime, TrtbenchError):
                entries += self._with_wide_blocks(base, entry)
        return entries

    def _with_wide_blocks(self, base: Entry, entry: Entry) -> list[Entry]:
        quantisation = entry.kept and entry.kept.engine.quantisation
        if not quantisation or not quantisation.nodes[1:] or not base.run or not entry.verdict:
            return []
        self._progress.stage(f"Timing the layers of {entry.name}")
        deadline = self._deadline(_BUILDS_END)
        if not base.run.layers:
            base.run = self._timer.alone(base, layers=True, deadline=deadline)
        narrow = self._timer.alone(entry, layers=True, deadline=deadline)
        gains = blocks.gains(quantisation, base.run, narrow, (entry.ratio or 1) / (base.ratio or 1))
        change, entries = entry.changes[-1], []
        wide_type = "fp16" if base.build.allows("fp16") else "fp32"
        for wide in blocks.to_keep_wide(quantisation, gains, entry.verdict, self._limits.min_gain):
            types = dict.fromkeys(blocks.as_patterns(quantisation, wide), wide_type)
            name = f"{change.name} less {plural(len(wide), 'block')}"
            entries.append(base.changed(Change(name, {**change.values, "layer_precisions": types})))
        return entries

    def faster(self, margin: float) -> list[Entry]:
        """Those still in the running that seem to beat the start by the `margin`, best first."""
        running = [entry for entry in self.entries if not entry.loss and entry.changes]
        gaining = [entry for entry in running if entry.ratio and entry.ratio * (1 + margin) < 1]
        return sorted(gaining, key=lambda entry: (entry.ratio or 1) * _COST_OF_A_CHANGE ** len(entry.changes))

    def choose(self, start: Entry) -> Entry:
        """The winner. All that seemed faster than it have their `loss` afterwards.

        The order is settled before the held-out samples are seen, and they only pass or fail each.
        There is one confirmation at most, since every further one would be a chance to be lucky.
        """
        finalists = self.faster(self._limits.min_gain)
        why_not = f"{_MOST_FINALISTS} faster ones had failed, and used up the held-out samples"
        for entry in finalists[:_MOST_FINALISTS]:
            self._progress.stage(f"Confirming {entry.name}")
            try:
                self._workshop.judge_held_out(entry, self._deadline(_ALL_END))
                if entry.loss:
                    continue
                if self._is_confirmed(start, entry):
                    return entry
                why_not = "a faster one could not be confirmed"
                break
            except OutOfTime:
                why_not = f"{NO_TIME} before it was confirmed"
                break
            except TrtbenchError as error:
                record_failure(entry, error)
        for entry in finalists:
            entry.loss = entry.loss or ("skipped", why_not)
        return start

    def _is_confirmed(self, start: Entry, entry: Entry) -> bool:
        row, *waits = self._timer.confirm(start, entry, self._deadline(_ALL_END))
        entry.confirmation, entry.ratio = row, row.ratio
        _, low, high = format_change(row.ratio, row.interval)
        if row.interval[1] * (1 + self._limits.min_gain) >= 1:
            entry.loss = "slower", f"in fresh processes, {low} to {high}% is no sure gain"
        elif any(wait.failed for wait in waits):
            entry.loss = "slower", "its GPU time is less, but its callers wait longer"
        return not entry.loss

    @property
    def best(self) -> Entry | None:
        """The winner or, if the search was interrupted, the best so far."""
        return self._winner or next(iter(self.faster(self._limits.min_gain)), self.start)
