"""`compare`: work out what each side is, get its runs, and have them judged."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError, expected
from trtbench.files.disk import PathLike, as_path, as_paths
from trtbench.files.user_code import is_function
from trtbench.measure.harness import Harness
from trtbench.measure.progress import Interrupted
from trtbench.models.overwriting import Source, check_not_read, written_by
from trtbench.models.source import check_is_a_model, model_source
from trtbench.spec.check_settings import CompareSettings, Tolerance
from trtbench.spec.declaration import changed
from trtbench.spec.flags import flags_for
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings, as_sweep

from . import stored
from .stored_sides import check_judged, compare_results, without_runners_up


def compare(
    base: PathLike,
    new: PathLike | Sequence[PathLike] | None = None,
    settings: RunSettings | Sequence[RunSettings] | None = None,
    compare_settings: CompareSettings | None = None,
) -> Result:
    """Whether each of `new` is slower than `base`. The result's `exit_code` is the command's.

    A side is an engine, an ONNX model, a folder of builds, a stored result or a folder of those.
    With no `new`, each of a list of `settings` is a side of the one model, and the first is the
    base. One `settings` with a precision is set against the same without it.
    """
    with Harness() as harness:
        return compare_paths(
            harness,
            as_path(base),
            [] if new is None else as_paths(new),
            as_sweep(settings),
            expected(compare_settings or CompareSettings(), CompareSettings, "CompareSettings"),
        )


def compare_paths(
    harness: Harness,
    base: Path,
    new: Sequence[Path],
    sweep: Sequence[RunSettings],
    verdict: CompareSettings,
    typed: Collection[str] = (),
) -> Result:
    """`typed` names the fields that the user set, even if to their default values."""
    settings = sweep[0]
    if settings.load.together or isinstance(settings.load.rate_per_s, Mapping):
        raise InputError(
            "`compare` runs each model alone, so its --rate takes no name.",
            "To compare models that share a GPU, store a `run --together` of each side.",
        )
    if sweep[1:] and (new or stored.is_stored(base)):
        raise InputError(
            "The sides of a comparison are either models or the values of a list, not both.",
            "Name one model, or give each flag one value.",
        )
    if any(side.accuracy for side in sweep):
        if any(map(stored.is_stored, (base, *new))):
            raise InputError("--accuracy needs a model on each side: results hold no outputs.")
        verdict = replace(verdict, check_outputs=True)
    if not all(map(stored.is_stored, (base, *new))):
        sweep = [harness.with_samples(side) for side in sweep]
        settings = sweep[0]
    if not new and not sweep[1:] and is_function(base):
        from .contest import contest

        return contest(harness, base, settings, verdict)
    if new:
        sides = [(path, settings) for path in (base, *new)]
    else:
        sides = [(base, side) for side in _settings_of_one_model(base, sweep)]
        if len({side.build.precision for _, side in sides}) > 1:
            verdict = replace(verdict, check_outputs=True)
    if settings.tolerance != Tolerance() and not verdict.check_outputs:
        raise InputError("--atol, --rtol and --min-cosine need --check-outputs.")
    check_not_read(written_by(settings), sources_of_sides([base, *new], settings))
    if any(map(stored.is_stored, (base, *new))):
        return _compare_with_stored(harness, base, new, settings, verdict, typed)
    if verdict.noise is not None:
        raise InputError("--noise is for stored results: a live comparison measures its own.")
    from .live import Side, compare_live  # late, since it needs NumPy

    return compare_live(harness, [Side(*side) for side in sides], verdict)


def _settings_of_one_model(model: Path, sweep: Sequence[RunSettings]) -> Sequence[RunSettings]:
    """Those of each side, where only one model is named."""
    if sweep[1:]:
        return sweep
    (settings,) = sweep
    if not settings.build.lower_precisions or model_source(model, settings.provider).is_engine:
        check_is_a_model(model)
        raise InputError(
            f"There is nothing to compare {model} with.",
            "Name a second side, or give an ONNX model and --precision fp16.",
        )
    return [replace(settings, build=settings.build.at_full_precision()), settings]


def _compare_with_stored(
    harness: Harness,
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    typed: Collection[str],
) -> Result:
    """Any side that is a model is measured the way that the stored ones were."""
    if verdict.check_outputs:
        raise InputError("--check-outputs needs a model on each side: results hold no outputs.")
    if verdict.resolution is not None:
        raise InputError(
            "--resolution needs a model on each side: a stored result cannot be measured further.",
            "Compare the engines themselves, or leave it out.",
        )
    paths = dict.fromkeys((base, *new))
    results = {path: without_runners_up(stored.load(path)) for path in paths if stored.is_stored(path)}
    models = [path for path in paths if path not in results]
    unused = [path for path in changed(settings) if path != "layers"]
    if unused and not models:
        raise InputError(f"{flags_for(unused)} cannot apply to results that are already stored.")
    template = next(iter(results.values()))  # the base, if that is stored

    def judge(at_hand: dict[Path, Result]) -> Result:
        sides = {str(path): at_hand[path] for path in new if path in at_hand}
        just_failed = []
        for path in models:
            just_failed += at_hand[path].failures if path in at_hand else []
        only_models = all(path in models for path in new)
        layers = settings.wants_layers
        return compare_results(at_hand[base], sides, just_failed, layers, verdict, only_models)

    def judge_so_far(path: Path, part: Result) -> Result:
        return judge(results | {path: part}) if part.runs else part

    for path in models:
        from .rerun import rerun

        with Interrupted.finishing(functools.partial(judge_so_far, path)):
            results[path] = rerun(harness, template, path, settings, typed, verdict)
    result = judge(results)
    check_judged(result, verdict, {*typed, *changed(verdict)})
    return result


def sources_of_sides(sides: Sequence[Path], settings: RunSettings) -> Iterator[Source]:
    """A model that is set against a stored result also reads the inputs that were stored."""
    yield from stored.as_sources(sides, settings)
    results = [side for side in sides if stored.is_stored(side)]
    models = [side for side in sides if side not in results]
    if not results or not models:
        return
    from .rerun import stored_settings

    for run in stored.load(results).runs:
        yield from ((model, stored_settings(run)) for model in models)
