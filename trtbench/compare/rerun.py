"""Measuring a live model the way that a stored result was measured."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtbench import codec
from trtbench.errors import InputError
from trtbench.files.inputs import as_stored
from trtbench.files.samples import loader_of
from trtbench.files.user_code import is_function, output_stem
from trtbench.measure.backend_settings import NOT_FOR_ENGINES, settings_for
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models
from trtbench.measure.harness import Harness
from trtbench.measure.traffic_budget import with_laps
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

from .comparability import stored_setting
from .pairing import by_case


def rerun(
    harness: Harness, template: Result, path: Path, given: RunSettings, typed: Collection[str], verdict: CompareSettings
) -> Result:
    """Run the model at `path` once for each case of `template` that is about it.

    `typed` has the settings that the user gave, even those that are at their defaults in `given`.
    """
    models = builds_in(path)
    runs_by_case = _at_settings(_cases_for(template, path), given, typed)
    if not verdict.force and not {"shapes", "inputs", "dims"} & changed(given).keys():
        for run in runs_by_case.values():  # whose shapes would be taken as if they had been given
            gate.check_sizes(run)
    is_only_case = len(runs_by_case) == 1 and len(by_case(template.runs)) == 1
    cases = []
    for name, run in runs_by_case.items():
        if is_only_case:
            name = given.name or path.stem
        for model in models:
            cases.append(Case(name, model, _settings_like(run, model, given, typed), verdict.gate))
    for case in cases:
        check_models([case.model], case.settings)
    return run_cases(harness, cases)


def _cases_for(template: Result, path: Path) -> dict[str, Run]:
    """The last run of each case. Of several models' cases, only those of this one's name."""
    cases = {name: runs[-1] for name, runs in by_case(template.runs).items()}
    # Co-located models are other files, which a stored result may not have loaded.
    cases = {name: run for name, run in cases.items() if not run.method.shared_with} or cases
    if is_function(path):  # with a provider, a module is never exported
        cases = {name: run for name, run in cases.items() if not _is_export_on_cpu(run)}
    paths = {name: Path(run.engine.path or "") for name, run in cases.items()}
    if set(paths.values()) == {Path()}:  # no run names its model
        last_name = list(cases)[-1]
        return {last_name: cases[last_name]}
    stems = {name: output_stem(stored) for name, stored in paths.items()}
    if path in paths.values():
        cases = {name: run for name, run in cases.items() if paths[name] == path}
    elif len(set(stems.values())) > 1:
        cases = {name: run for name, run in cases.items() if stems[name] == output_stem(path)}
    if not cases:
        raise InputError(
            f"No run in the stored result is of a model named {output_stem(path)}.",
            "Compare a suite's baseline with `trtbench suite --baseline`.",
        )
    return cases


def _is_export_on_cpu(run: Run) -> bool:
    return run.environment.runtime == "onnxruntime" and is_function(Path(run.engine.path or ""))


def _at_settings(cases: dict[str, Run], given: RunSettings, typed: Collection[str]) -> dict[str, Run]:
    """Of a sweep's cases, those that ran with the batch, shapes, streams and profile asked for."""
    asked = {*typed, *changed(given)}
    fitting = {name: run for name, run in cases.items() if not asked & _differences(run, given)}
    return fitting or cases


def _differences(run: Run, given: RunSettings) -> set[str]:
    """The settings that can be swept, and in which a stored run is unlike those given."""
    stored = _stored_values(run)
    overrides = changed(given)
    agrees = {
        "batch": run.batch == given.batch,
        "streams": (run.method.streams or 1) == given.streams,
        "opt_profile": run.method.opt_profile == given.opt_profile,
        "dims": given.dims.items() <= stored.get("dims", {}).items(),
    }
    for field in ("shapes", "prompt_tokens", "new_tokens"):
        agrees[field] = stored.get(field) == overrides.get(field)
    for flag in SWEPT:
        field = flag.field
        if flag.group == "load":
            agrees[field] = stored_setting(run, field) == str(value_at(given, field))
        elif DECLARED[field].needs == "builder":
            agrees[field] = stored.get(field) == overrides.get(field)
    return {field for field in agrees if not agrees[field]}


def _settings_like(run: Run, model: Path, given: RunSettings, typed: Collection[str]) -> RunSettings:
    """The run's workload, under whatever the user has set."""
    stored = {field: value for field, value in _stored_values(run).items() if field not in typed}
    overrides = changed(given)
    is_engine = model_source(model, given.provider).is_engine
    values = _replayable(stored, is_engine, keeps_provider="provider" not in overrides)
    if BY_PROVIDER[values.get("provider")].package == "torch" and not is_function(model):
        values["provider"] = "cpu" if run.on_cpu else None
    if is_function(model) and run.environment.runtime in ("tensorrt", "rtx"):
        values["runtime"] = run.environment.runtime  # which asks for its engine
    if "dims" in overrides:
        overrides["dims"] = stored.get("dims", {}) | overrides["dims"]
    if is_engine:
        values["dims"] = dimensions.at_bound(values.get("dims", {}))
    if run.generation and not run.stages:  # the defaults depend on the engine's ranges
        values["prompt_tokens"] = run.generation.prompt_tokens
        values["new_tokens"] = run.generation.new_tokens
    elif run.stages or run.dataset:
        pass  # their shapes are those of their files
    elif run.shapes and not {"shapes", "batch", "inputs", "dims"} & overrides.keys():
        values["shapes"] = run.shapes  # what was left to the profile then must not move now
        values.pop("dims", None)  # the new engine need not know their names
    elif "shapes" in overrides:
        values.pop("batch", None)
    if run.load and not run.load.offered_per_s:  # it was one of several that ran together
        values["load.together"] = True
    if not (given.expect or given.save_outputs):  # which need every sample
        values["load.timed_requests"] = stored.get("load.timed_requests")
    if given.wants_layers and run.layer_profile and run.layer_profile.method == "profiler":
        values["layer_method"] = "profiler"
    settings = with_laps(from_paths(RunSettings, values | overrides), run.load.requests if run.load else 1)
    for loader in filter(None, map(loader_of, settings.inputs)):
        raise InputError(
            f"The stored run '{run.name}' took its samples from {loader}, and a result never makes Python run.",
            "If you trust that file, name it with --input.",
        )
    return settings_for(model_source(model, settings.provider), settings)


def _replayable(stored: dict[str, Any], is_engine: bool, keeps_provider: bool) -> dict[str, Any]:
    """The stored values that apply to the live model, and are safe to take from anyone's result."""
    values = {}
    for field, value in stored.items():
        declaration = DECLARED.get(field)
        if not declaration or not declaration.replay:
            continue
        if not (is_engine and declaration.needs in NOT_FOR_ENGINES):
            values[field] = value
    safe = BY_PROVIDER[values.get("provider")].safe_options if keeps_provider else ()
    options = values.pop("provider_options", {})
    values["provider_options"] = {key: value for key, value in options.items() if key in safe}
    return values


def stored_settings(run: Run) -> RunSettings:
    """The settings that a stored run had, as far as it tells them."""
    return from_paths(RunSettings, _stored_values(run))


def _stored_values(run: Run) -> dict[str, Any]:
    """The same by their dotted paths."""
    if run.settings:
        values = changed(codec.decode(RunSettings, run.settings, "settings"))
        if "inputs" in values:
            values["inputs"] = as_stored(values["inputs"])
        return values
    method = run.method  # a run of trtexec's has only this
    return {
        "cuda_graph": method.graph == "captured",
        "transfers": method.transfers is not False,
        "streams": method.streams or 1,
        "idle_s": (method.idle_ms or 0) / 1e3,
    }
