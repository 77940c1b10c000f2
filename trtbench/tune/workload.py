"""The inputs and sizes on which candidates are built, judged and timed."""

from dataclasses import dataclass, replace
from pathlib import Path

from trtbench.accuracy.ids import id_ranges, with_ranges
from trtbench.errors import InputError
from trtbench.files import held_out
from trtbench.files.dtypes import Arrays
from trtbench.files.inputs import Values, parse_values, sources_for
from trtbench.files.samples import Sample, list_samples, split_input
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.warnings import Notice

_MOST_TIMED = 8  # samples of unlike shapes, each of which may need kernels of its own
_OF_THE_WORK = ("shapes", "dims", "batch", "inputs", "seed")


@dataclass(frozen=True, eq=False)
class Part:
    """Some inputs, and the original's outputs for them on the CPU."""

    settings: RunSettings  # with which a candidate runs them
    reference: Arrays  # by name, as a run gives them


@dataclass(frozen=True)
class Workload:
    """All that candidates run. Its settings have no builder's options, so they fit a built file."""

    tuning: Part  # what every choice rests on
    held_out: Part | None  # None if no sample could be spared
    timing: RunSettings  # for the time of the whole
    one_shape: RunSettings  # for the layers' times
    for_builds: RunSettings  # the user's own, with only the tuning samples
    tuning_names: list[str]  # of the samples in a folder
    held_out_count: int  # of real samples
    is_real: bool  # whether the user gave values, and not only ranges
    made_up: list[str]  # the inputs that those values leave out
    is_timed_apart: bool  # the flags' sizes are not the samples', so generated values are timed
    notices: list[Notice]  # about the inputs


def prepare_workload(harness: Harness, model: Path, settings: RunSettings, scratch: Path) -> Workload:
    """Split the samples, and run the original on both parts."""
    if all(map(_is_generated, settings.inputs)):
        return _generated(harness, model, settings)
    tuning_samples, unseen_samples = held_out.split(settings)
    for_builds = held_out.with_only(settings, tuning_samples, scratch / "tuning")
    stated = judged = _for_running(for_builds, bounds=settings.build.opt_shapes)
    try:
        tuning = _part(harness, model, judged)
    except InputError:
        judged = replace(stated, shapes={}, dims={}, batch=None)
        if judged == stated:
            raise
        tuning = _part(harness, model, judged)
    unseen = None
    if unseen_samples:
        given = held_out.with_only(settings, unseen_samples, scratch / "held-out")
        unseen_settings = replace(judged, inputs=given.inputs, labels=given.labels)
        unseen = _part(harness, model, unseen_settings)
    untimed = replace(stated, accuracy=(), labels=None)
    if judged == stated:
        timing, one_shape = _timed_samples(untimed, scratch / "timed")
    else:
        ranges = tuple(filter(_is_generated, settings.inputs))
        timing = one_shape = replace(untimed, inputs=ranges)
    return Workload(
        tuning=tuning,
        held_out=unseen,
        timing=timing,
        one_shape=one_shape,
        for_builds=for_builds,
        tuning_names=[sample.name for sample in tuning_samples if sample.name],
        held_out_count=len(unseen_samples),
        is_real=True,
        made_up=_made_up(harness, model, settings, tuning_samples[0]),
        is_timed_apart=judged != stated,
        notices=[],
    )


def _is_generated(text: str) -> bool:
    return bool(parse_values(split_input(text)[1]))


def _made_up(harness: Harness, model: Path, settings: RunSettings, sample: Sample) -> list[str]:
    tensors = harness.models.tensors(model, settings)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    real = {
        name
        for name, source in sources_for(inputs, sample, settings.sized_shapes()).items()
        if not isinstance(source, Values) or source.is_constant
    }
    return [tensor.name for tensor in inputs if tensor.name not in real]


def _generated(harness: Harness, model: Path, settings: RunSettings) -> Workload:
    """The held-out part then has other random values. Ids cover their tables where they can."""
    build = settings.build
    plain = _for_running(settings, build.opt_shapes or build.max_shapes or build.min_shapes)
    ranges, notices = id_ranges(harness, [model], plain)
    try:
        tuning = _part(harness, model, with_ranges(plain, ranges))
    except InputError:  # the ids may also pick from a shorter table
        tuning = _part(harness, model, plain)
    other_values = replace(tuning.settings, seed=settings.seed ^ 1)
    return Workload(
        tuning=tuning,
        held_out=_part(harness, model, other_values),
        timing=tuning.settings,
        one_shape=tuning.settings,
        for_builds=settings,
        tuning_names=[],
        held_out_count=0,
        is_real=False,
        made_up=[],
        is_timed_apart=False,
        notices=notices,
    )


def _for_running(settings: RunSettings, bounds: tuple[Shapes, ...]) -> RunSettings:
    """With the sizes at which a build's engine is to run: those stated, or else the `bounds`."""
    shapes = settings.shapes
    if bounds and not (shapes or settings.dims):
        shapes = bounds[0]
    has_host_code = settings.build.version_compatible or bool(settings.build.serialized_plugins)
    return replace(settings, shapes=shapes, dims=settings.sizes(), build=BuildSettings(), allow_host_code=has_host_code)


def _part(harness: Harness, model: Path, settings: RunSettings) -> Part:
    work = {name: getattr(settings, name) for name in _OF_THE_WORK}
    _, outputs = harness.infer(Case(model.stem, model, RunSettings(provider="cpu", **work)))
    return Part(settings, outputs)


def _timed_samples(settings: RunSettings, scratch: Path) -> tuple[RunSettings, RunSettings]:
    """One sample if all have its shapes, or else a spread of them. Then the middle one alone."""

    def size(sample: Sample) -> list[int]:
        return list(held_out.sizes_of(sample).values())

    samples = sorted(list_samples(settings.inputs), key=size)
    middle = replace(settings, inputs=samples[len(samples) // 2].inputs)
    if size(samples[0]) == size(samples[-1]):
        return middle, middle
    count = min(len(samples), _MOST_TIMED)
    spread = [samples[(2 * index + 1) * len(samples) // (2 * count)] for index in range(count)]
    return held_out.with_only(settings, spread, scratch), middle
