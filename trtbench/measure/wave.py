"""A wave: workers that load side by side, take turns to measure, and exit together.

The three never overlap, so nothing starts, compiles or exits while a worker measures.
"""

import dataclasses
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtbench.measure import turns
from trtbench.measure.cores import usable
from trtbench.measure.sampler import Sampler
from trtbench.measure.serving import Serving
from trtbench.measure.workspace import Workspace
from trtbench.spec.protocol import CountMemory, Footprint, MeasureFootprint
from trtbench.spec.result import OutputCheck
from trtbench.spec.trial import LARGEST_WAVE, LayerStep, Record, Round, Trial

if TYPE_CHECKING:
    from trtbench.measure.output_files import Expected

_WORKERS_A_CORE = 2  # only one works at a time once they are loaded
_FREE_SHARE = 0.8  # the rest is for what a worker takes as it loads and traces, and for others


def rounds_that_fit(footprints: Sequence[dict[str, Footprint]], cores: int) -> int:
    """In all, given the footprints of the workers of one round that is loaded."""
    counts = [min(LARGEST_WAVE, _WORKERS_A_CORE * cores) // len(footprints)]
    for memory in ("gpu", "host"):
        if known := [each[memory] for each in footprints if memory in each]:
            free = _FREE_SHARE * min(each.free for each in known)
            counts.append(1 + int(free / max(sum(each.used for each in known), 1)))
    return max(min(counts), 1)


def _expected(trial: Trial) -> "Expected":
    if trial.settings.expect is None:
        return None
    from trtbench.measure.output_files import read_expected

    return read_expected(Path(trial.settings.expect))


def _prepare_layers(samplers: Sequence[Sampler]) -> None:
    def side_by_side(step: LayerStep) -> None:
        for done in [each.prepare_layers(step) for each in samplers]:
            done()

    for sampler in samplers:  # one at a time, or they could mistake each other's memory
        sampler.worker.ask(CountMemory())
    side_by_side("start")
    for sampler in samplers:
        sampler.prepare_layers("trace")()
    side_by_side("label")


class Wave:
    """`rounds` has a sampler for each trial that is loaded. Its caller releases the workers."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.rounds: list[list[Sampler]] = []
        self._checks: dict[Sampler, list[OutputCheck]] = {}
        self._outputs: dict[Sampler, str] = {}
        self._serving: list[Serving] = []

    def load(self, rounds: Sequence[Round], meanwhile: Callable[[], object]) -> None:
        workspace, started = self._workspace, {}
        for round in rounds:
            self.rounds.append([])
            for trial in round.trials:
                expected = _expected(trial)
                target = workspace.target(Path(trial.model), trial.settings)
                self.rounds[-1].append(sampler := Sampler(workspace, target, trial))
                started[sampler] = expected
        meanwhile()
        from trtbench.measure.output_files import check_and_save  # late, since it needs NumPy

        for sampler, expected in started.items():
            sampler.wait_for_load()
            if sampler.trial.keeps_outputs:
                self._outputs[sampler] = str(sampler.save_outputs())
            elif sampler.trial.repeat == 0:
                self._checks[sampler] = check_and_save(sampler, expected)
            if sampler.settings.load.serves and sampler.trial.kind != "none":
                self._serving.append(Serving(workspace, sampler))
                self._serving[-1].warm()

    def room(self) -> int:
        """How many rounds like the one that is loaded can be in a wave."""
        (samplers,) = self.rounds
        return rounds_that_fit(
            [each.worker.ask(MeasureFootprint()) for each in samplers], len(usable())
        )

    def measure(self) -> list[list[Record]]:
        progress, samplers = self._workspace.progress, [s for own in self.rounds for s in own]
        self._workspace.wait_for_servers()
        if timed := [sampler for sampler in samplers if sampler.trial.kind != "none"]:
            turns.measure(timed, progress)
            for serving in random.SystemRandom().sample(self._serving, len(self._serving)):
                serving.measure(sum(bool(each.run.environment.gpu) for each in samplers))
            traced = [sampler for sampler in timed if sampler.trial.times_layers]
            progress.update("memory and layers" if traced else "memory", 1.0)
            if len(traced) > 1:
                _prepare_layers(traced)
        for sampler in timed:
            sampler.finish(sampler.trial.times_layers)
        progress.update("ending", 1.0)
        for sampler in samplers:
            sampler.worker.dismiss()  # it exits while the sums are done
        return [list(map(self._record, own)) for own in self.rounds]

    def _record(self, sampler: Sampler) -> Record:
        record = sampler.record()
        run = dataclasses.replace(record.run, output_checks=self._checks.get(sampler, []))
        return dataclasses.replace(record, run=run, outputs=self._outputs.get(sampler))
