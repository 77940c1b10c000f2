"""Comparing live models: what each side runs with, and how many rounds a verdict needs."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtbench.accuracy.ids import id_ranges, ids_not_covered, with_ranges
from trtbench.errors import InputError, NeedsRanks
from trtbench.files.checkout import checkout
from trtbench.layers.node_paths import with_node_paths
from trtbench.layers.roofline import with_work
from trtbench.measure.backend_settings import for_pytorch, settings_for
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models, check_rounds
from trtbench.measure.case_names import case_names, model_names
from trtbench.measure.comparison import Contender
from trtbench.measure.harness import Harness
from trtbench.measure.pools.local_gpus import with_ranks
from trtbench.measure.stages import why_staged
from trtbench.models.build_folders import builds_in
from trtbench.models.source import model_source
from trtbench.spec import gate
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice
from trtbench.stats import resolution

from . import comparability, comparison
from .live_outputs import OutputJudge
from .pairing import Pair

_MOST_ROUNDS = 1000
_FEWEST_ADDED = 2  # a wave has costs of its own, and one round more is seldom the last
_PATIENCE_S = 3.0  # for rounds beyond the first, where no resolution was asked for


@dataclass(frozen=True)
class Side:
    """One side of a comparison. The first side is the base."""

    path: Path  # a model, or a folder of builds of one
    settings: RunSettings  # its own


def _changed(sides: Sequence[Side], change: Callable[[RunSettings], RunSettings]) -> list[Side]:
    return [Side(side.path, change(side.settings)) for side in sides]


def compare_live(harness: Harness, sides: Sequence[Side], verdict: CompareSettings) -> Result:
    here, devices = checkout(), sides[0].settings.devices
    try:
        pairs, warnings = measure_live(harness, sides, verdict)
    except NeedsRanks as error:
        if not devices:
            raise
        needs, count = error, 2 if devices == "all" else len(devices)
        sides = _changed(sides, lambda settings: with_ranks(settings, needs, count))
        pairs, warnings = measure_live(harness, sides, verdict)
    if devices and not sides[0].settings.ranks:
        message = "A comparison stays on one GPU, so only the first of --devices was used."
        warnings.append(notice("no-effect", message))
    pairs = [replace(pair, new=here.stamped(pair.new)) for pair in pairs]
    return _judged(pairs, verdict, sides[0].settings.wants_layers, warnings)


def _judged(pairs: Sequence[Pair], verdict: CompareSettings, layers: bool, warnings: list[Notice]) -> Result:
    cases = [comparison.PairToJudge(pair, verdict, layers) for pair in pairs]
    return comparison.compare_cases(cases, Result(runs=[], warnings=warnings))


def measure_live(harness: Harness, sides: Sequence[Side], verdict: CompareSettings) -> tuple[list[Pair], list[Notice]]:
    """A pair for each new side, which is not yet judged, and the warnings about them all."""
    sides = _changed(sides, _on_one_gpu)
    _check(sides, verdict)
    if not verdict.check_outputs:
        return _LiveComparison(harness, sides, verdict, []).measure()
    models, settings = [builds_in(side.path)[0] for side in sides], sides[-1].settings
    ranges, notices = id_ranges(harness, models, settings)
    if not ranges:
        return _LiveComparison(harness, sides, verdict, notices).measure()
    covering = _changed(sides, lambda side: with_ranges(side, ranges))
    try:
        return _LiveComparison(harness, covering, verdict, notices).measure()
    except InputError:  # the ids may also pick from a shorter table, in a way that was not followed
        notices = ids_not_covered(harness, models[0], settings)
        return _LiveComparison(harness, sides, verdict, notices).measure()


def _on_one_gpu(settings: RunSettings) -> RunSettings:
    if isinstance(settings.devices, tuple) and not settings.ranks:
        return replace(settings, device=settings.devices[0], devices=None)
    return settings


def _check(sides: Sequence[Side], verdict: CompareSettings) -> None:
    distinct = {repr(side.settings): side.settings for side in sides}.values()
    for settings in distinct:
        check_rounds(settings)
        if settings.opt_profile == "all" or settings.expect or settings.save_outputs:
            raise InputError(
                "A comparison takes no --opt-profile all, --expect or --save-outputs.",
                "--check-outputs holds one side's outputs against the other's.",
            )
    builds = [builds_in(side.path) for side in sides]
    if verdict.resolution is not None and sides[0].settings.rounds:
        raise InputError("--resolution and --rounds both set the number of rounds.", "Give one.")
    if verdict.resolution is not None and max(map(len, builds)) > 1:
        raise InputError(
            "--resolution needs one model on each side: with a folder of builds, the interval is over the builds.",
            "To narrow it, add builds.",
        )
    for settings in distinct:
        check_models([model for models in builds for model in models], settings)


def _names_of_new_sides(sides: Sequence[Side]) -> list[str]:
    """By their models or, where several are of one model, by their settings."""
    new, given = sides[1:], sides[0].settings.name
    if new[1:] and any(side.settings != new[0].settings for side in new):
        (name,) = model_names([new[0].path], given)
        return case_names(name, [side.settings for side in sides])[1:]
    return model_names([side.path for side in new], given)


def _cases_by_side(harness: Harness, sides: Sequence[Side], verdict: CompareSettings) -> list[list[Case]]:
    """A case for each build of each side, with the flags that apply to its kind of model."""
    sources_by_side = [
        [model_source(model, side.settings.provider) for model in builds_in(side.path)] for side in sides
    ]
    all_sources = [source for sources in sources_by_side for source in sources]
    engines = [source for source in all_sources if source.is_engine]
    settings = sides[0].settings
    modules = [source for source in all_sources if source.kind == "module"]
    if 0 < len(engines) < len(all_sources) and not why_staged(engines[0].path, settings):
        # A model that is not built has no opt shapes to fall back on, so it gets the engine's.
        engine = Case("", engines[0].path, settings_for(engines[0], settings, all_sources))
        shapes = {name: tuple(shape) for name, shape in harness.describe(engine).shapes.items()}
        if modules and len(shapes) == 1:  # whatever the module calls its input
            shapes = {"*": shapes.popitem()[1]}
        sides = _changed(sides, lambda old: replace(old, shapes=shapes, dims={}))
    if modules and (verdict.check_outputs or len(modules) < len(all_sources)):
        examples = harness.modules.examples(modules[0].path, for_pytorch(sides[0].settings))
        sides = _changed(sides, lambda old: replace(old, inputs=examples + old.inputs))
    cases: list[list[Case]] = []
    for side, sources in zip(sides, sources_by_side, strict=True):
        cases.append([])
        for source in sources:
            settings = settings_for(source, side.settings, all_sources)
            cases[-1].append(Case(source.path.stem, source.path, settings, verdict.gate))
    return cases


def _plain_run(contender: Contender, name: str) -> Run:
    return with_work(contender.run(name))


def _whole_run(contender: Contender, name: str) -> Run:
    return with_work(with_node_paths(contender.run(name)))


class _LiveComparison:
    """A comparison that adds rounds until its verdicts are narrow enough.

    `notices` are for every run of a new side.
    """

    def __init__(
        self, harness: Harness, sides: Sequence[Side], verdict: CompareSettings, notices: Sequence[Notice]
    ) -> None:
        settings = sides[0].settings
        self._verdict = verdict
        self._notices = notices
        self._names = _names_of_new_sides(sides)
        self._rounds = harness.compare(
            _cases_by_side(harness, sides, verdict),
            rounds=settings.rounds or resolution.FIRST_ROUNDS,
            keeps_outputs=verdict.check_outputs,
            label=f"{settings.name}: " if settings.name else "",
        )
        self._base, *self._new_sides = self._rounds.sides
        self._has_one_build_a_side = max(map(len, self._rounds.sides)) == 1
        self._is_sequential = not settings.rounds and self._has_one_build_a_side
        self._output_judge = OutputJudge(harness, self._base[0])

    def measure(self) -> tuple[list[Pair], list[Notice]]:
        rounds, asked = self._rounds, self._verdict.resolution
        round_s = self._run_wave(rounds.first_rounds)
        self._check_comparability()
        while rounds.rounds_done < rounds.first_rounds:
            round_s = self._run_wave(rounds.first_rounds)
        if self._is_sequential:
            self._add_rounds(round_s)
        warnings = []
        if asked is not None and (needed := self._rounds_needed()) > rounds.rounds_done:
            message = (
                f"--resolution {asked * 100:g}% would take about {needed:,.0f} rounds, and the "
                f"most is {_MOST_ROUNDS:,}, so it stopped at {rounds.rounds_done}. Ask for less, "
                "or quieten the machine."
            )
            warnings.append(notice("resolution-not-reached", message))
        return self._pairs(_whole_run, self._finished_new_run), warnings

    def _add_rounds(self, round_s: float) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        is_asked = self._verdict.resolution is not None
        while (needed := self._rounds_needed()) > self._rounds.rounds_done:
            done = self._rounds.rounds_done
            needed = max(needed, done + _FEWEST_ADDED)
            if not is_asked:
                needed = min(needed, done + (deadline - time.monotonic()) // round_s)
            if not done < math.ceil(needed) <= _MOST_ROUNDS:
                return
            # Rounds that are added within a few seconds are better spent on the verdict.
            round_s = self._run_wave(math.ceil(needed), times_layers=is_asked)

    def _run_wave(self, wanted: int, times_layers: bool = True) -> float:
        """Run some of the rounds up to `wanted`, and give the seconds that each took."""
        start, done_before = time.monotonic(), self._rounds.rounds_done
        self._rounds.run_wave(wanted, times_layers)
        return max(time.monotonic() - start, 1e-3) / (self._rounds.rounds_done - done_before)

    def _rounds_needed(self) -> float:
        wanted = self._verdict.resolution or resolution.default(self._verdict.threshold)
        needed = 0.0
        for row in _judged(self._pairs(_plain_run, _plain_run), self._verdict, False, []).comparisons:
            if row.gated and not row.fails_past and row.evidence == "rounds":
                needed = max(needed, resolution.rounds_needed(row.count, row.interval, wanted))
        return min(needed, 1e12)

    def _pairs(self, base_run: Callable[[Contender, str], Run], new_run: Callable[[Contender, str], Run]) -> list[Pair]:
        base_runs = [base_run(contender, self._names[0]) for contender in self._base]
        pairs = []
        for name, side in zip(self._names, self._new_sides, strict=True):
            new_runs = [new_run(contender, name) for contender in side]
            pairs.append(Pair(name, base_runs, new_runs, True, self._is_sequential))
        return pairs

    def _check_comparability(self) -> None:
        """Refuse after the first wave, and not at the end."""
        base = self._base[0]
        for name, side in zip(self._names, self._new_sides, strict=True):
            run = side[0].records[0].run
            pair = Pair(name, [base.records[0].run], [run], live=True)
            comparability.differences(pair, self._verdict.force, layers=True)
            if base.case.settings.limits.bounds():
                gate.check_sizes(replace(run, name=name))

    def _finished_new_run(self, contender: Contender, name: str) -> Run:
        run = _whole_run(contender, name)
        run = replace(run, warnings=[*run.warnings, *self._warnings(contender)])
        return self._output_judge.checked(run, contender) if self._verdict.check_outputs else run

    def _warnings(self, new: Contender) -> Iterator[Notice]:
        yield from self._notices
        if self._rounds.loads_in_turn:
            message = "The engines do not fit on the GPU together, so they were loaded in turn."
            yield notice("loaded-in-turn", message)
        if self._has_one_build_a_side and any(map(_is_a_classic_build, (new, self._base[0]))):
            yield notice(
                "single-build",
                "Each model was built once, and TensorRT's builds of one model differ in "
                "speed. To allow for that, compare folders of three or more builds.",
            )


def _is_a_classic_build(contender: Contender) -> bool:
    is_classic = contender.records[0].run.environment.runtime == "tensorrt"
    return is_classic and contender.source.needs_build
