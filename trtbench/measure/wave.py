"""A wave: workers that load side by side, take turns to measure, and exit together.

The three never overlap, so nothing starts, compiles or exits while a worker measures.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trtbench.spec.protocol import ClaimGpu, CountMemory, Footprint, MeasureFootprint
from trtbench.spec.result import Run
from trtbench.spec.trial import LARGEST_WAVE, LayerStep, OutputVerdict, Record, Round

from . import cores
from .loaded_model import LoadedModel
from .model_store import ModelStore
from .workspace import Workspace

if TYPE_CHECKING:  # these need NumPy, whose import must not delay a load
    from trtbench.files.dtypes import Arrays

    from .sampler import Sampler
    from .serving import Serving

# What is done with a run's outputs before it is timed.
OutputHook = Callable[[Run, "Arrays"], OutputVerdict]

_WORKERS_A_CORE = 2  # only one works at a time once they are loaded
_FREE_SHARE = 0.8  # the rest is for what a worker takes as it loads and traces, and for others


def rounds_that_fit(footprints: Sequence[dict[str, Footprint]], cores: int) -> int:
    """How many rounds fit in a wave, given the footprints of the workers of one that is loaded."""
    counts = [min(LARGEST_WAVE, _WORKERS_A_CORE * cores) // len(footprints)]
    for memory in ("gpu", "host"):
        known = [footprint[memory] for footprint in footprints if memory in footprint]
        if known:
            free = _FREE_SHARE * min(footprint.free for footprint in known)
            used = sum(footprint.used for footprint in known)
            counts.append(1 + int(free / max(used, 1)))
    return max(min(counts), 1)


def _prepare_layers(samplers: "Sequence[Sampler]") -> None:
    def side_by_side(step: LayerStep) -> None:
        waits = [sampler.prepare_layers(step) for sampler in samplers]
        for wait in waits:
            wait()

    for sampler in samplers:  # one at a time, or they could mistake each other's memory
        sampler.worker.ask(CountMemory())
    side_by_side("start")
    for sampler in samplers:
        sampler.prepare_layers("trace")()
    side_by_side("label")


class Wave:
    """Rounds whose workers are on the GPU at once. Its caller releases the workers."""

    def __init__(self, workspace: Workspace, store: ModelStore, on_outputs: OutputHook | None) -> None:
        self.rounds: list[list[LoadedModel]] = []  # those that have been started
        self._workspace = workspace
        self._store = store
        self._on_outputs = on_outputs
        self._samplers: dict[LoadedModel, Sampler] = {}
        self._servings: list[Serving] = []
        self._verdicts: dict[LoadedModel, OutputVerdict] = {}
        self._output_files: dict[LoadedModel, str] = {}

    def load(self, rounds: Sequence[Round], meanwhile: Callable[[], object], only_compiles: bool = False) -> None:
        """Add these rounds. `meanwhile` is work for this process while their workers load.

        A load that `only_compiles` may share the GPU with other commands, until `claim_gpu`.
        """
        started = []
        for round in rounds:
            self.rounds.append([])
            for trial in round.trials:
                prepared = self._store.prepare(Path(trial.model), trial.settings, trial.build_number)
                model = LoadedModel(self._workspace, self._store, prepared, trial, only_compiles)
                self.rounds[-1].append(model)
                started.append(model)
        meanwhile()
        from .sampler import Sampler
        from .serving import Serving

        for model in started:
            model.wait()
            self._take_outputs(model)
            self._samplers[model] = Sampler(model)
            if model.trial.settings.load.serves:
                serving = Serving(self._samplers[model], self._store, self._workspace.progress)
                self._servings.append(serving)
                serving.warm()

    def _take_outputs(self, model: LoadedModel) -> None:
        """Only a run's first process gives its outputs."""
        from trtbench.files.arrays import take_npz

        if model.trial.repeat:
            return
        if model.trial.keeps_outputs:
            self._output_files[model] = str(model.save_outputs())
        elif self._on_outputs:
            outputs = take_npz(model.save_outputs())
            self._verdicts[model] = self._on_outputs(model.answer.run, outputs)
        else:
            model.infer()

    def claim_gpu(self) -> bool:
        """Keep other commands off the GPU. False if one has used it since the load began."""
        return all(model.worker.ask(ClaimGpu()) for model in self._samplers)

    def room(self) -> int:
        """How many rounds like the one that is loaded can be in a wave."""
        (models,) = self.rounds
        footprints = [model.worker.ask(MeasureFootprint()) for model in models]
        return rounds_that_fit(footprints, len(cores.usable()))

    def measure(self) -> list[list[Record]]:
        """The records of each round, in the order of its trials."""
        from . import turns

        progress, samplers = self._workspace.progress, list(self._samplers.values())
        self._workspace.wait_for_servers()
        turns.measure(samplers, progress)
        workers_on_gpu = sum(bool(sampler.run.environment.gpu) for sampler in samplers)
        for serving in random.SystemRandom().sample(self._servings, len(self._servings)):
            serving.measure(workers_on_gpu)
        traced = [sampler for sampler in samplers if sampler.trial.times_layers]
        progress.update("memory and layers" if traced else "memory", 1.0)
        if len(traced) > 1:
            _prepare_layers(traced)
        for sampler in samplers:
            sampler.finish(sampler.trial.times_layers)
        progress.update("ending", 1.0)
        for sampler in samplers:
            sampler.worker.dismiss()  # it exits while the sums are done
        return [list(map(self._record, models)) for models in self.rounds]

    def _record(self, model: LoadedModel) -> Record:
        record = self._samplers[model].record()
        run = self._verdicts.get(model, OutputVerdict()).added_to(record.run)
        return replace(record, run=run, outputs=self._output_files.get(model))
