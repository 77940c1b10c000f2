"""Comparing live models: rounds of fresh workers, one model each, that take turns on the GPU."""

import dataclasses
import functools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.analysis import likeness, outputs
from trtbench.analysis.assemble import as_measured, assemble
from trtbench.analysis.pairing import Pair
from trtbench.errors import GpuMemoryError, InputError
from trtbench.execute import turns
from trtbench.execute.budget import ROUND_S
from trtbench.execute.progress import Progress
from trtbench.execute.sampler import Sampler
from trtbench.execute.workspace import Target, Workspace, is_onnx
from trtbench.files.builds import builds_in
from trtbench.files.dtypes import Array
from trtbench.plan.cases import check_models, model_names, settings_for
from trtbench.spec.result import Notice, Run
from trtbench.spec.settings import CompareSettings, RunSettings

DEFAULT_ROUNDS = 10


@dataclass(eq=False)
class _Build:
    target: Target
    settings: RunSettings
    is_onnx: bool
    samplers: list[Sampler] = field(default_factory=list)
    outputs: dict[str, Array] = field(default_factory=dict)


def duel(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    progress: Progress,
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
    with Workspace(progress) as workspace:
        return _Duel(workspace, models, names, settings, verdict).play()


class _Duel:
    def __init__(
        self,
        workspace: Workspace,
        models: Sequence[Sequence[Path]],
        names: Sequence[str],
        settings: RunSettings,
        verdict: CompareSettings,
    ) -> None:
        self._workspace, self._names, self._verdict = workspace, names, verdict
        self._together = True
        onnx = {model: is_onnx(model, settings) for side in models for model in side}
        self._mixed = len(set(onnx.values())) > 1
        if self._mixed:
            settings = self._with_engine_shapes(min(onnx, key=onnx.__getitem__), settings)
        self._sides = [[self._build(m, settings, onnx[m]) for m in side] for side in models]
        # Every build of the larger folder gets as many rounds as every other.
        most = max(map(len, self._sides))
        self._rounds = math.ceil((settings.rounds or DEFAULT_ROUNDS) / most) * most

    def _build(self, model: Path, settings: RunSettings, onnx: bool) -> _Build:
        own = settings_for(onnx, settings) if self._mixed else settings
        return _Build(self._workspace.target(model, own), own, onnx)

    def _with_engine_shapes(self, engine: Path, settings: RunSettings) -> RunSettings:
        """An ONNX model has no opt shapes to fall back on, so it is given the engine's."""
        own = settings_for(False, settings)
        sampler = Sampler(self._workspace, self._workspace.target(engine, own), own)
        sampler.wait_for_load()
        self._workspace.release_workers()
        shapes = {name: tuple(shape) for name, shape in sampler.run.shapes.items()}
        return dataclasses.replace(settings, shapes=shapes)

    def play(self) -> list[Pair]:
        order = list(range(len(self._sides)))
        for index in range(self._rounds):
            # The order of loading is random, and every second round undoes the one before.
            order = order[::-1] if index % 2 else random.SystemRandom().sample(order, len(order))
            builds = [self._sides[side][index % len(self._sides[side])] for side in order]
            self._workspace.progress.stage(f"Round {index + 1} of {self._rounds}")
            if self._together:
                try:
                    self._round(builds, spares=index + 1 < self._rounds)
                except GpuMemoryError:
                    self._together = False
            if not self._together:
                for build in builds:
                    self._round([build], spares=False)
            if index == 0:
                self._check_likeness([side[0].samplers[0] for side in self._sides])
        base, *others = self._sides
        before = [assemble(self._names[0], build.samplers) for build in base]
        return [
            Pair(name, before, [self._new_run(name, build) for build in side], live=True)
            for name, side in zip(self._names, others, strict=True)
        ]

    def _round(self, builds: Sequence[_Build], spares: bool) -> None:
        workspace = self._workspace
        try:
            samplers = [Sampler(workspace, build.target, build.settings) for build in builds]
            for build in builds if spares else ():
                workspace.start_spare(build.target)
            workspace.progress.update("loading")
            for build, sampler in zip(builds, samplers, strict=True):
                sampler.wait_for_load()
                if not build.samplers and self._verdict.check_outputs:
                    build.outputs = sampler.outputs()
                elif not build.samplers:
                    sampler.look_over_outputs()
            workspace.wait_for_spares()
            turns.measure(samplers, ROUND_S, "p99" in self._verdict.gate, workspace.progress)
            for build, sampler in zip(builds, samplers, strict=True):
                sampler.finish(layers=build.settings.wants_layers and not build.samplers)
        finally:
            workspace.release_workers()
        for build, sampler in zip(builds, samplers, strict=True):
            build.samplers.append(sampler)

    def _check_likeness(self, samplers: Sequence[Sampler]) -> None:
        """Refuse after one round and not after ten."""
        base, *others = map(as_measured, samplers)
        for name, run in zip(self._names, others, strict=True):
            pair = Pair(name, [base], [run], live=True)
            likeness.differences(pair, self._verdict.force, layers=True)

    def _new_run(self, name: str, build: _Build) -> Run:
        run, base = assemble(name, build.samplers), self._sides[0][0]
        run = dataclasses.replace(run, warnings=[*run.warnings, *self._notices(build, base)])
        if not self._verdict.check_outputs:
            return run
        reference = self._base_on_the_cpu if base.is_onnx and not build.is_onnx else base.outputs
        checks = outputs.check(build.outputs, reference, build.settings.tolerance)
        return dataclasses.replace(run, output_checks=checks)

    def _notices(self, *builds: _Build) -> Iterator[Notice]:
        if not self._together:
            message = "The engines do not fit on the GPU together, so they were loaded in turn."
            yield Notice(code="loaded-in-turn", message=message)
        classic = [b for b in builds if b.samplers[0].run.environment.runtime == "tensorrt"]
        if any(build.is_onnx for build in classic) and max(map(len, self._sides)) == 1:
            yield Notice(
                code="single-build",
                message="Each model was built once, and TensorRT's builds of one model differ in "
                "speed. To allow for that, compare folders of three or more builds.",
            )

    @functools.cached_property
    def _base_on_the_cpu(self) -> dict[str, Array]:
        """The reference for an engine is its ONNX model, as ONNX Runtime computes it on the CPU."""
        model = self._sides[0][0]
        own = model.settings
        if own.provider == "cpu":
            return model.outputs
        settings = RunSettings(
            provider="cpu",
            shapes=own.shapes,
            inputs=own.inputs,
            seed=own.seed,
            timeout_s=own.timeout_s,
        )
        sampler = Sampler(self._workspace, Target(model.target.path), settings)
        sampler.wait_for_load()
        return sampler.outputs()
