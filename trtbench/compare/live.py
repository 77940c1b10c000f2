"""Comparing live models: rounds of fresh workers, one model each, that take turns on the GPU."""

import contextlib
import dataclasses
import functools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.accuracy import outputs
from trtbench.accuracy.ids import blaming_renames, ids_not_covered, with_ids
from trtbench.compare import comparability, comparison
from trtbench.compare.pairing import Pair
from trtbench.errors import GpuMemoryError, InputError, NeedsRanks, TrtbenchError
from trtbench.files.arrays import read_npz
from trtbench.files.checkout import checkout
from trtbench.files.dtypes import Array
from trtbench.layers.roofline import with_work
from trtbench.measure.assembly import assemble
from trtbench.measure.cases import check_models, model_names, settings_for
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case
from trtbench.measure.pools.local_gpus import with_ranks
from trtbench.measure.prepared_model import is_onnx
from trtbench.measure.stages import why_staged
from trtbench.models.build_folders import builds_in
from trtbench.spec import gate
from trtbench.spec.build_settings import LOWER_PRECISION, BuildSettings
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import OutputCheck, Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import LARGEST_WAVE, Record, Round, Trial
from trtbench.spec.warnings import Notice, notice
from trtbench.stats import resolution

_MOST_ROUNDS = 1000
_FEWEST_ADDED = 2  # a wave has costs of its own, and one round more is seldom the last
_PATIENCE_S = 3.0  # for rounds beyond the first, where no resolution was asked for
_WRONG_BASE = notice(
    "base-outputs-wrong",
    "The two sides' outputs differ, and it is the base's that are off: the new side agrees with "
    "the base's ONNX model on ONNX Runtime's CPU provider, which was the reference.",
)


@dataclass(eq=False)
class _Build:
    """One model of one side, and its records so far."""

    case: Case
    side: int
    is_onnx: bool
    records: list[Record] = field(default_factory=list)

    def run(self, name: str) -> Run:
        return with_work(assemble(name, self.records, self.case.settings.limits))


def _outputs(record: Record) -> dict[str, Array]:
    return read_npz(Path(str(record.outputs)))


def compare_live(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    executor: Executor,
) -> Result:
    """With no `new`, it is `base` again, and only that side has the settings' lower precision."""
    here = checkout()
    try:
        pairs, warnings = measure_live(base, new, settings, verdict, executor)
    except NeedsRanks as needs:
        if not settings.devices:
            raise
        count = 2 if settings.devices == "all" else len(settings.devices)
        settings = with_ranks(settings, needs, count)
        pairs, warnings = measure_live(base, new, settings, verdict, executor)
    if settings.devices and not settings.ranks:
        message = "A comparison stays on one GPU, so only the first of --devices was used."
        warnings.append(notice("no-effect", message))
    pairs = [dataclasses.replace(pair, new=here.stamped(pair.new)) for pair in pairs]
    return _judged(pairs, verdict, settings.wants_layers, warnings)


def _judged(
    pairs: Sequence[Pair], verdict: CompareSettings, layers: bool, warnings: list[Notice]
) -> Result:
    cases = [comparison.PairToJudge(pair, verdict, layers) for pair in pairs]
    return comparison.compare_cases(cases, Result(runs=[], warnings=warnings))


def measure_live(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    executor: Executor,
) -> tuple[list[Pair], list[Notice]]:
    """A pair for each new side, which is not yet judged."""
    if isinstance(settings.devices, tuple) and not settings.ranks:
        settings = dataclasses.replace(settings, device=settings.devices[0], devices=None)
    if settings.rounds == 1:
        raise InputError("One round gives no interval.", "Use --rounds 2 or more; 10 is usual.")
    if settings.opt_profile == "all" or settings.expect or settings.save_outputs:
        raise InputError(
            "A comparison takes no --opt-profile all, --expect or --save-outputs.",
            "--check-outputs holds one side's outputs against the other's.",
        )
    models = [builds_in(path) for path in (base, *(new or [base]))]
    if verdict.resolution is not None and settings.rounds:
        raise InputError("--resolution and --rounds both set the number of rounds.", "Give one.")
    if verdict.resolution is not None and max(map(len, models)) > 1:
        raise InputError(
            "--resolution needs one model on each side: with a folder of builds, the interval is "
            "over the builds.",
            "To narrow it, add builds.",
        )
    check_models([model for side in models for model in side], settings)
    names = model_names(new or [base], settings.name)

    def measured(own: RunSettings, notices: list[Notice]) -> tuple[list[Pair], list[Notice]]:
        return _LiveComparison(executor, models, names, own, verdict, not new, notices).measured()

    if not verdict.check_outputs:
        return measured(settings, [])
    ranged, notices = with_ids(executor, [side[0] for side in models], settings)
    if ranged == settings:
        return measured(settings, notices)
    try:
        return measured(ranged, notices)
    except InputError:  # the ids may also pick from a shorter table, in a way that was not followed
        return measured(settings, ids_not_covered(executor, models[0][0], settings))


class _LiveComparison:
    def __init__(
        self,
        executor: Executor,
        models: Sequence[Sequence[Path]],
        names: Sequence[str],
        settings: RunSettings,
        verdict: CompareSettings,
        plain_base: bool,
        notices: Sequence[Notice],
    ) -> None:
        self._said = notices  # of every new run
        self._executor, self._names, self._verdict = executor, names, verdict
        self._together = True
        onnx = {model: is_onnx(model, settings) for side in models for model in side}
        mixed = len(set(onnx.values())) > 1
        if mixed:
            settings = self._with_engine_shapes(min(onnx, key=onnx.__getitem__), settings)

        def build(model: Path, side: int) -> _Build:
            own = settings_for(onnx[model], settings) if mixed else settings
            if plain_base and side == 0:
                plain = {name: getattr(BuildSettings(), name) for name in LOWER_PRECISION}
                own = dataclasses.replace(own, build=dataclasses.replace(own.build, **plain))
            return _Build(Case(model.stem, model, own, verdict.gate), side, onnx[model])

        self._sides = [[build(model, i) for model in side] for i, side in enumerate(models)]
        # Every build of the larger folder gets as many rounds as every other.
        most = max(map(len, self._sides))
        self._first = math.ceil((settings.rounds or resolution.FIRST_ROUNDS) / most) * most
        self._sequential = not settings.rounds and most == 1
        self._orders: list[list[int]] = []
        self._done, self._label = 0, f"{settings.name}: " if settings.name else ""

    def _loaded(self, model: Path, settings: RunSettings, keeps_outputs: bool = False) -> Record:
        trial = Trial(model=str(model), settings=settings, kind="none", keeps_outputs=keeps_outputs)
        return self._executor.run(Round(f"Loading {model}", [trial]))[0]

    def _with_engine_shapes(self, engine: Path, settings: RunSettings) -> RunSettings:
        """An ONNX model has no opt shapes to fall back on, so it is given the engine's."""
        if why_staged(engine, settings):
            return settings
        shapes = self._loaded(engine, settings_for(False, settings)).run.shapes
        return dataclasses.replace(
            settings, shapes={n: tuple(s) for n, s in shapes.items()}, dims={}
        )

    def measured(self) -> tuple[list[Pair], list[Notice]]:
        while self._done < self._first:
            pace_s = self._wave(self._first)
        deadline, asked = time.monotonic() + _PATIENCE_S, self._verdict.resolution
        while self._sequential and (needed := self._rounds_needed()) > self._done:
            needed = max(needed, self._done + _FEWEST_ADDED)
            if asked is None:
                needed = min(needed, self._done + (deadline - time.monotonic()) // pace_s)
            if not self._done < (wanted := math.ceil(needed)) <= _MOST_ROUNDS:
                break
            pace_s = self._wave(wanted)
        warnings = []
        if asked is not None and (needed := self._rounds_needed()) > self._done:
            message = (
                f"--resolution {asked * 100:g}% would take about {needed:,.0f} rounds, and the "
                f"most is {_MOST_ROUNDS:,}, so it stopped at {self._done}. Ask for less, or "
                "quieten the machine."
            )
            warnings.append(notice("resolution-not-reached", message))
        return self._pairs(self._new_run), warnings

    def _pairs(self, new_run: Callable[[_Build, str], Run]) -> list[Pair]:
        base, *others = self._sides
        before = [build.run(self._names[0]) for build in base]
        return [
            Pair(name, before, [new_run(build, name) for build in side], True, self._sequential)
            for name, side in zip(self._names, others, strict=True)
        ]

    def _rounds_needed(self) -> float:
        wanted = self._verdict.resolution or resolution.default(self._verdict.threshold)
        rows = _judged(self._pairs(_Build.run), self._verdict, False, []).comparisons
        judged = (x for x in rows if x.gated and not x.fails_past and x.evidence == "rounds")
        needed = (resolution.rounds_needed(row.count, row.interval, wanted) for row in judged)
        return min(max(needed, default=0), 1e12)

    def _builds(self, index: int) -> list[_Build]:
        """Those of a round. Their order is random, and every second round undoes the one before."""
        orders, sides = self._orders, range(len(self._sides))
        while len(orders) <= index:
            shuffled = random.SystemRandom().sample(sides, len(sides))
            orders.append(orders[-1][::-1] if len(orders) % 2 else shuffled)
        return [self._sides[side][index % len(self._sides[side])] for side in orders[index]]

    def _trial(self, build: _Build, index: int) -> Trial:
        repeat, builds = index // len(self._sides[build.side]), len(self._sides[build.side])
        trial = build.case.trial("round", repeat, math.ceil(self._first / builds), build.side)
        # Rounds that are added within a few seconds are better spent on the verdict.
        layers = index < self._first or self._verdict.resolution is not None
        return dataclasses.replace(
            trial,
            keeps_outputs=self._verdict.check_outputs and not repeat,
            times_layers=trial.times_layers and layers,
        )

    def _wave(self, wanted: int) -> float:
        """Run some of the rounds up to `wanted`, and give the seconds that each took."""
        start, first, of = time.monotonic(), self._done, "about " * (wanted > self._first)
        rounds = [
            Round(
                f"{self._label}Round {index + 1} of {of}{wanted}",
                [self._trial(build, index) for build in self._builds(index)],
            )
            for index in range(first, min(wanted, first + LARGEST_WAVE))
        ]
        self._executor.progress.steps(first, wanted)
        if self._together:
            try:
                measured = self._executor.run_wave(rounds)
            except GpuMemoryError:
                self._together = False
        if not self._together:
            label, trials = rounds[0].label, rounds[0].trials
            measured = [[self._executor.run(Round(label, [trial]))[0] for trial in trials]]
        for records in measured:
            for build, record in zip(self._builds(self._done), records, strict=True):
                build.records.append(record)
            self._done += 1
        if first == 0:
            self._check_comparability()
        return max(time.monotonic() - start, 1e-3) / len(measured)

    def _check_comparability(self) -> None:
        """Refuse after the first wave, and not at the end."""
        base, *others = (side[0].records[0].run for side in self._sides)
        for name, run in zip(self._names, others, strict=True):
            comparability.differences(
                Pair(name, [base], [run], live=True), self._verdict.force, layers=True
            )
            if self._sides[0][0].case.settings.limits.bounds():
                gate.check_sizes(dataclasses.replace(run, name=name))

    def _new_run(self, build: _Build, name: str) -> Run:
        run, base = build.run(name), self._sides[0][0]
        run = dataclasses.replace(run, warnings=[*run.warnings, *self._notices(build, base)])
        if not self._verdict.check_outputs:
            return run
        found, tolerance = _outputs(build.records[0]), build.case.settings.tolerance

        def against(reference: Record) -> list[OutputCheck]:
            checks = outputs.check(found, _outputs(reference), tolerance, bool(run.dataset))
            return blaming_renames(checks, reference.run, run, build.case.settings)

        if base.is_onnx and not build.is_onnx:
            return dataclasses.replace(run, output_checks=against(self._base_on_the_cpu))
        checks, warnings = against(base.records[0]), run.warnings
        if base.is_onnx and not all(check.passed for check in checks):
            with contextlib.suppress(TrtbenchError):  # the CPU may be unable to run the model
                if all(check.passed for check in against(self._base_on_the_cpu)):
                    checks, warnings = against(self._base_on_the_cpu), [*warnings, _WRONG_BASE]
        return dataclasses.replace(run, output_checks=checks, warnings=warnings)

    def _notices(self, *builds: _Build) -> Iterator[Notice]:
        yield from self._said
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
        same: tuple[str, ...] = ("shapes", "dims", "batch", "inputs", "seed", "load", "timeout_s")
        same += ("prompt_tokens", "new_tokens", "feed", "roles")
        settings = RunSettings(provider="cpu", **{name: getattr(own, name) for name in same})
        return self._loaded(base.case.model, settings, keeps_outputs=True)
