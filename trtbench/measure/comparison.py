"""The rounds of a live comparison: fresh workers, one for each side, that take turns on the GPU."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtbench.build.recipe import Recipe
from trtbench.errors import GpuMemoryError
from trtbench.models.source import ModelSource, model_source
from trtbench.spec.result import Run
from trtbench.spec.trial import LARGEST_WAVE, Record, Round, Trial

from .assembly import assemble
from .case import Case
from .progress import Progress
from .rounds import RoundRunner


@dataclass(eq=False)
class Contender:
    """One model of one side, with what has been measured of it so far."""

    case: Case  # its model and its settings
    source: ModelSource  # what its model is
    side: int  # 0 is the base
    build_number: int  # how many earlier contenders are built from the same model in the same way
    records: list[Record] = field(default_factory=list)  # one for each of its rounds

    def run(self, name: str) -> Run:
        return assemble(name, self.records, self.case.settings.limits)

    @property
    def outputs(self) -> Path:
        """The .npz file of its first process, if the comparison keeps outputs."""
        return Path(str(self.records[0].outputs))


class Comparison:
    """Sides that are measured in turn, round by round, for as long as its caller likes.

    A side is one case, or one for each of several builds of its model. Every case has its own
    settings. It plans for at least `rounds`, and `label` starts its lines of progress.
    """

    def __init__(
        self,
        runner: RoundRunner,
        progress: Progress,
        sides: Sequence[Sequence[Case]],
        rounds: int,
        keeps_outputs: bool,
        label: str,
    ) -> None:
        self.sides = _contenders(sides)
        # Every build of the largest side gets as many rounds as every other.
        most_builds = max(map(len, sides))
        self.first_rounds = math.ceil(rounds / most_builds) * most_builds
        self.rounds_done = 0
        self.loads_in_turn = False  # since the sides do not fit on the GPU together
        self._runner = runner
        self._progress = progress
        self._keeps_outputs = keeps_outputs
        self._label = label
        self._orders: list[list[int]] = []  # of the sides, for each round

    def run_wave(self, wanted: int, times_layers: bool = True) -> None:
        """Run as many rounds as can share the GPU, towards a total of `wanted`."""
        total = f"about {wanted}" if wanted > self.first_rounds else wanted
        rounds = []
        for index in range(self.rounds_done, min(wanted, self.rounds_done + LARGEST_WAVE)):
            trials = [self._trial(who, index, times_layers) for who in self._contenders_in(index)]
            rounds.append(Round(f"{self._label}Round {index + 1} of {total}", trials))
        self._progress.steps(self.rounds_done, wanted)
        for records in self._run(rounds):
            contenders = self._contenders_in(self.rounds_done)
            for contender, record in zip(contenders, records, strict=True):
                contender.records.append(record)
            self.rounds_done += 1

    def _run(self, rounds: Sequence[Round]) -> list[list[Record]]:
        if not self.loads_in_turn:
            try:
                return self._runner.run(rounds)
            except GpuMemoryError:
                self.loads_in_turn = True
        records = []
        for trial in rounds[0].trials:
            records += self._runner.run([Round(rounds[0].label, [trial])])[0]
        return [records]

    def _contenders_in(self, index: int) -> list[Contender]:
        """Those of a round. Their order is random, and every second round undoes the one before."""
        count = len(self.sides)
        while len(self._orders) <= index:
            if len(self._orders) % 2:
                self._orders.append(self._orders[-1][::-1])
            else:
                self._orders.append(random.SystemRandom().sample(range(count), count))
        sides = [self.sides[side] for side in self._orders[index]]
        return [builds[index % len(builds)] for builds in sides]

    def _trial(self, contender: Contender, index: int, times_layers: bool) -> Trial:
        builds = len(self.sides[contender.side])
        repeat = index // builds
        trial = contender.case.trial("round", repeat, math.ceil(self.first_rounds / builds))
        return replace(
            trial,
            side=contender.side,
            build_number=contender.build_number,
            keeps_outputs=self._keeps_outputs and not repeat,
            times_layers=trial.times_layers and times_layers,
        )


def _contenders(sides: Sequence[Sequence[Case]]) -> list[list[Contender]]:
    """Two sides never share a build, which would hide how much builds differ."""
    builds: Counter[tuple[str, str]] = Counter()
    contenders: list[list[Contender]] = []
    for side, cases in enumerate(sides):
        contenders.append([])
        for case in cases:
            number = 0
            source = model_source(case.model, case.settings.provider)
            if source.needs_build:
                alike = (source.digest, Recipe(case.settings).description)
                number = builds[alike]
                builds[alike] += 1
            contenders[-1].append(Contender(case, source, side, number))
    return contenders
