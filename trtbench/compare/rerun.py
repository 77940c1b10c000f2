"""Measuring a live model the way that a stored result was measured."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtbench import codec
from trtbench.compare.comparability import stored_setting
from trtbench.compare.pairing import by_case
from trtbench.errors import InputError
from trtbench.files.inputs import as_stored
from trtbench.measure.backend_settings import NOT_FOR_ENGINES, settings_for
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models
from trtbench.measure.harness import Harness
from trtbench.models.build_folders import builds_in
from trtbench.models.source import model_source
from trtbench.run.command import run_cases
from trtbench.spec import dimensions, gate
from trtbench.spec.backends import BY_PROVIDER
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.declaration import changed, from_paths, value_at
from trtbench.spec.flags import DECLARED, SWEPT
from trtbench.spec.result import Result, Run
from trtbench.spec.settings import RunSettings


def rerun(
    harness: Harness,
    template: Result,
    path: Path,
    given: RunSettings,
    typed: Collection[str],
    verdict: CompareSettings,
) -> Result:
    """Run the model at `path` once for each case of `template` that is about it."""
    models = builds_in(path)
    stored = _at_settings(_cases_for(template, path), given, typed)
    if not verdict.force and not {"shapes", "inputs", "dims"} & changed(given).keys():
        for run in stored.values():  # whose shapes would be taken as if they had been given
            gate.check_sizes(run)
    alone = len(stored) == 1 and len(by_case(template.runs)) == 1
    cases = [
        Case(
            (given.name or path.stem) if alone else name,
            model,
            _settings_like(run, model, given, typed),
            verdict.gate,
        )
        for name, run in stored.items()
        for model in models
    ]
    for case in cases:
        check_models([case.model], case.settings)
    return run_cases(harness, cases)


def _cases_for(template: Result, path: Path) -> dict[str, Run]:
    """Every case, if they are all of one model. Of several models, those of this one's name."""
    cases = {name: runs[-1] for name, runs in by_case(template.runs).items()}
    # Co-located models are other files, which a stored result may not have loaded.
    cases = {name: run for name, run in cases.items() if not run.method.shared_with} or cases
    stems = {name: Path(run.engine.path or "").stem for name, run in cases.items()}
    if set(stems.values()) == {""}:
        return dict([list(cases.items())[-1]])
    if len(set(stems.values())) > 1:
        cases = {name: run for name, run in cases.items() if stems[name] == path.stem}
    if not cases:
        raise InputError(
            f"No run in the stored result is of a model named {path.stem}.",
            "Compare a suite's baseline with `trtbench suite --baseline`.",
        )
    return cases


def _at_settings(
    cases: dict[str, Run], given: RunSettings, typed: Collection[str]
) -> dict[str, Run]:
    """Of a sweep's cases, those that ran with the batch, shapes, streams and profile asked for."""
    overrides = changed(given)
    asked = {*typed, *overrides}

    def fits(run: Run) -> bool:
        agrees = {
            "batch": run.batch == given.batch,
            "streams": (run.method.streams or 1) == given.streams,
            "opt_profile": run.method.opt_profile == given.opt_profile,
            **{
                flag.field: stored_setting(run, flag.field) == str(value_at(given, flag.field))
                for flag in SWEPT
                if flag.group == "load"
            },
            **{
                flag.field: _stored_values(run).get(flag.field) == overrides.get(flag.field)
                for flag in SWEPT
                if DECLARED[flag.field].needs == "builder"
            },
            **{
                field: _stored_values(run).get(field) == overrides.get(field)
                for field in ("shapes", "prompt_tokens", "new_tokens")
            },
            "dims": given.dims.items() <= _stored_values(run).get("dims", {}).items(),
        }
        return all(agrees[field] for field in asked & agrees.keys())

    return {name: run for name, run in cases.items() if fits(run)} or cases


def _settings_like(
    run: Run, model: Path, given: RunSettings, typed: Collection[str]
) -> RunSettings:
    """The run's workload, under whatever the user has set."""
    stored = {path: value for path, value in _stored_values(run).items() if path not in typed}
    overrides = changed(given)
    onnx = not model_source(model, given.provider).is_engine
    values = {
        path: value
        for path, value in stored.items()
        if path in DECLARED and DECLARED[path].replay
        if onnx or DECLARED[path].needs not in NOT_FOR_ENGINES
    }
    safe = () if "provider" in overrides else BY_PROVIDER[values.get("provider")].safe_options
    options = values.pop("provider_options", {})
    values["provider_options"] = {key: value for key, value in options.items() if key in safe}
    if "dims" in overrides:
        overrides["dims"] = stored.get("dims", {}) | overrides["dims"]
    if not onnx:
        values["dims"] = dimensions.at_bound(values.get("dims", {}))
    if run.generation and not run.stages:  # the defaults depend on the engine's ranges
        own = run.generation
        values |= {"prompt_tokens": own.prompt_tokens, "new_tokens": own.new_tokens}
    elif run.stages or run.dataset:
        pass  # their shapes are those of their files
    elif run.shapes and not {"shapes", "batch", "inputs", "dims"} & overrides.keys():
        values["shapes"] = run.shapes  # what was left to the profile then must not move now
        values.pop("dims", None)  # the new engine need not know their names
    elif "shapes" in overrides:
        values.pop("batch", None)
    if run.load and not run.load.offered_per_s:  # it was one of several that ran together
        values["load.together"] = True
    if given.wants_layers and run.layer_profile and run.layer_profile.method == "profiler":
        values["layer_method"] = "profiler"
    settings = from_paths(RunSettings, values | overrides)
    return settings_for(model_source(model, settings.provider), settings)


def stored_settings(run: Run) -> RunSettings:
    return from_paths(RunSettings, _stored_values(run))


def _stored_values(run: Run) -> dict[str, Any]:
    if run.settings:
        values = changed(codec.decode(RunSettings, run.settings, "settings"))
        return values | ({"inputs": as_stored(values["inputs"])} if "inputs" in values else {})
    method = run.method  # trtexec's
    return {
        "cuda_graph": method.graph == "captured",
        "transfers": method.transfers is not False,
        "streams": method.streams or 1,
        "idle_s": (method.idle_ms or 0) / 1e3,
    }
