"""Timing built candidates against each other, in fresh processes that take turns."""

from collections.abc import Sequence
from dataclasses import replace

from trtbench.compare.comparison import PairToJudge, compare_cases
from trtbench.compare.pairing import Pair
from trtbench.layers.advice import with_advice
from trtbench.layers.roofline import with_work
from trtbench.measure.case import Case
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Comparison, Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.tuning import GraphGain

from .clock import Clock
from .entry import Entry
from .workload import Workload

_CONFIRMING_ROUNDS = 10
_FEWEST_ROUNDS = 4
_RISK_SHARES = 5  # of a comparison's 5%, so that an interval has a confidence of 99%


class Timer:
    """The timings of one search. Each raises OutOfTime at its deadline."""

    def __init__(self, clock: Clock, workload: Workload) -> None:
        self._clock = clock
        self._workload = workload
        self._process_s = 0.0  # what each process of the last comparison took

    def alone(self, entry: Entry, layers: bool, deadline: float) -> Run:
        settings = self._workload.one_shape if layers else self._workload.timing
        settings = replace(settings, layers=layers, rounds=None)
        with self._clock.until(deadline) as harness:
            return with_advice(with_work(harness.measure(_case(entry, settings), "")))

    def screen(self, start: Entry, entries: Sequence[Entry], deadline: float) -> None:
        """Give each its ratio, roughly. The least is likely a lucky one, and proves nothing."""
        settings = self._workload.timing
        cases = [_case(entry, settings) for entry in (start, *entries)]
        base, *runs = self._rounds(cases, 3 if settings.provider else 2, deadline)
        for entry, run in zip(entries, runs, strict=True):
            entry.run, entry.ratio = run, _rows(base, run)[0].ratio

    def confirm(self, start: Entry, entry: Entry, deadline: float) -> list[Comparison]:
        """The rows of a new comparison, with the one of the time first.

        Its length is set beforehand, since stopping at a clear answer would make false ones.
        """
        settings = self._workload.timing
        affordable = int((deadline - self._clock.now) / (3 * self._process_s + 1e-3))
        rounds = settings.rounds or min(max(affordable, _FEWEST_ROUNDS), _CONFIRMING_ROUNDS)
        cases = [_case(start, settings), _case(entry, settings)]
        start.run, entry.run = self._rounds(cases, rounds, deadline)
        return _rows(start.run, entry.run)

    def graph_gain(self, entry: Entry, deadline: float) -> GraphGain | None:
        """None if it cannot be captured."""
        plain = self._workload.timing
        sides = (plain, replace(plain, cuda_graph=True))
        cases = [_case(entry, settings, "latency") for settings in sides]
        base, run = self._rounds(cases, min(plain.rounds or _FEWEST_ROUNDS, _FEWEST_ROUNDS), deadline)
        if run.method.graph != "captured":
            return None
        row = _rows(base, run, CompareSettings(gate=("latency",), force=True), shares=1)[0]
        return GraphGain(ratio=row.ratio, interval=row.interval)

    def _rounds(self, cases: Sequence[Case], count: int, deadline: float) -> list[Run]:
        began = self._clock.now
        with self._clock.until(deadline) as harness:
            comparison = harness.compare([[case] for case in cases], count, keeps_outputs=False)
            while comparison.rounds_done < count:
                comparison.run_wave(count)
            runs = [contender.run("") for (contender,) in comparison.sides]
        self._process_s = (self._clock.now - began) / (count * len(cases))
        return runs


def _case(entry: Entry, settings: RunSettings, gate: str = "gpu") -> Case:
    assert entry.kept
    return Case(entry.name, entry.kept.files[0], settings, (gate,))


def _rows(base: Run, new: Run, verdict: CompareSettings | None = None, shares: int = _RISK_SHARES) -> list[Comparison]:
    pair = Pair(new.name, [base], [new], live=True)
    case = PairToJudge(pair, verdict or CompareSettings(force=True))
    return compare_cases([case], Result(runs=[]), groups=shares).comparisons
