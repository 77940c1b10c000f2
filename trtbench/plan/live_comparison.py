"""Comparing live models: rounds of fresh workers, one model each, that take turns on the GPU."""

import dataclasses
import functools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.analysis import likeness, outputs
from trtbench.analysis.assemble import assemble
from trtbench.analysis.pairing import Pair
from trtbench.errors import GpuMemoryError, InputError
from trtbench.execute.executor import Executor
from trtbench.execute.workspace import is_onnx
from trtbench.files.arrays import read_npz
from trtbench.files.builds import builds_in
from trtbench.files.dtypes import Array
from trtbench.plan.cases import Case, check_models, model_names, settings_for
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Round, Trial
from trtbench.spec.warnings import Notice, notice

DEFAULT_ROUNDS = 10


@dataclass(eq=False)
class _Build:
    """One model of one side, and its records so far."""

    case: Case
    side: int
    is_onnx: bool
    records: list[Record] = field(default_factory=list)

    def run(self, name: str) -> Run:
        return assemble(name, self.records, self.case.settings.limits)


def _outputs(record: Record) -> dict[str, Array]:
    return read_npz(Path(str(record.outputs)))


def compare_live(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    executor: Executor,
) -> list[Pair]:
    if settings.rounds == 1:
        raise InputError("One round gives no interval.", "Use --rounds 2 or more; 10 is usual.")
    if settings.opt_profile == "all" or settings.expect or settings.save_outputs:
        raise InputError(
            "A comparison takes no --opt-profile all, --expect or --save-outputs.",
            "--check-outputs holds one side's outputs against the other's.",
        )
    models = [builds_in(path) for path in (base, *new)]
    check_models([model for side in models for model in side], settings)
    names = model_names(new, settings.name)
    return _LiveComparison(executor, models, names, settings, verdict).pairs()


class _LiveComparison:
    def __init__(
        self,
        executor: Executor,
        models: Sequence[Sequence[Path]],
        names: Sequence[str],
        settings: RunSettings,
        verdict: CompareSettings,
    ) -> None:
        self._executor, self._names, self._verdict = executor, names, verdict
        self._together = True
        onnx = {model: is_onnx(model, settings) for side in models for model in side}
        mixed = len(set(onnx.values())) > 1
        if mixed:
            settings = self._with_engine_shapes(min(onnx, key=onnx.__getitem__), settings)

        def build(model: Path, side: int) -> _Build:
            own = settings_for(onnx[model], settings) if mixed else settings
            return _Build(Case(model.stem, model, own, verdict.gate), side, onnx[model])

        self._sides = [[build(model, i) for model in side] for i, side in enumerate(models)]
        # Every build of the larger folder gets as many rounds as every other.
        most = max(map(len, self._sides))
        self._rounds = math.ceil((settings.rounds or DEFAULT_ROUNDS) / most) * most

    def _loaded(self, model: Path, settings: RunSettings, keeps_outputs: bool = False) -> Record:
        trial = Trial(
            model=str(model), settings=settings, effort="none", keeps_outputs=keeps_outputs
        )
        return self._executor.run(Round(f"Loading {model}", [trial]))[0]

    def _with_engine_shapes(self, engine: Path, settings: RunSettings) -> RunSettings:
        """An ONNX model has no opt shapes to fall back on, so it is given the engine's."""
        shapes = self._loaded(engine, settings_for(False, settings)).run.shapes
        return dataclasses.replace(settings, shapes={n: tuple(s) for n, s in shapes.items()})

    def pairs(self) -> list[Pair]:
        order = list(range(len(self._sides)))
        for index in range(self._rounds):
            # The order of loading is random, and every second round undoes the one before.
            order = order[::-1] if index % 2 else random.SystemRandom().sample(order, len(order))
            self._round(
                index, [self._sides[side][index % len(self._sides[side])] for side in order]
            )
            if index == 0:
                self._check_likeness()
        base, *others = self._sides
        before = [build.run(self._names[0]) for build in base]
        return [
            Pair(name, before, [self._new_run(name, build) for build in side], live=True)
            for name, side in zip(self._names, others, strict=True)
        ]

    def _trial(self, build: _Build) -> Trial:
        repeats = math.ceil(self._rounds / len(self._sides[build.side]))
        trial = build.case.trial("round", len(build.records), repeats, build.side)
        return dataclasses.replace(
            trial, keeps_outputs=self._verdict.check_outputs and not build.records
        )

    def _round(self, index: int, builds: Sequence[_Build]) -> None:
        label, trials = f"Round {index + 1} of {self._rounds}", list(map(self._trial, builds))
        if self._together:
            try:
                records = self._executor.run(Round(label, trials, index + 1 < self._rounds))
            except GpuMemoryError:
                self._together = False
        if not self._together:
            records = [self._executor.run(Round(label, [trial]))[0] for trial in trials]
        for build, record in zip(builds, records, strict=True):
            build.records.append(record)

    def _check_likeness(self) -> None:
        """Refuse after one round and not after ten."""
        base, *others = (side[0].records[0].run for side in self._sides)
        for name, run in zip(self._names, others, strict=True):
            likeness.differences(
                Pair(name, [base], [run], live=True), self._verdict.force, layers=True
            )

    def _new_run(self, name: str, build: _Build) -> Run:
        run, base = build.run(name), self._sides[0][0]
        run = dataclasses.replace(run, warnings=[*run.warnings, *self._notices(build, base)])
        if not self._verdict.check_outputs:
            return run
        reference = self._base_on_the_cpu if base.is_onnx and not build.is_onnx else base.records[0]
        found, tolerance = _outputs(build.records[0]), build.case.settings.tolerance
        return dataclasses.replace(
            run, output_checks=outputs.check(found, _outputs(reference), tolerance)
        )

    def _notices(self, *builds: _Build) -> Iterator[Notice]:
        if not self._together:
            message = "The engines do not fit on the GPU together, so they were loaded in turn."
            yield notice("loaded-in-turn", message)
        classic = [b for b in builds if b.records[0].run.environment.runtime == "tensorrt"]
        if any(build.is_onnx for build in classic) and max(map(len, self._sides)) == 1:
            yield notice(
                "single-build",
                "Each model was built once, and TensorRT's builds of one model differ in "
                "speed. To allow for that, compare folders of three or more builds.",
            )

    @functools.cached_property
    def _base_on_the_cpu(self) -> Record:
        """The reference for an engine is its ONNX model, as ONNX Runtime computes it on the CPU."""
        base = self._sides[0][0]
        own = base.case.settings
        if own.provider == "cpu":
            return base.records[0]
        settings = RunSettings(
            provider="cpu",
            shapes=own.shapes,
            inputs=own.inputs,
            seed=own.seed,
            timeout_s=own.timeout_s,
        )
        return self._loaded(base.case.model, settings, keeps_outputs=True)
