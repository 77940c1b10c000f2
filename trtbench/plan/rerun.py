"""Measuring a live model the way that a stored result was measured."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtbench import codec
from trtbench.analysis.pairing import by_case
from trtbench.errors import InputError
from trtbench.execute.progress import Progress
from trtbench.execute.workspace import Workspace, is_onnx
from trtbench.files.builds import builds_in
from trtbench.files.inputs import as_stored
from trtbench.plan.cases import Case, check_models
from trtbench.plan.run import run_case
from trtbench.spec.result import Result, Run
from trtbench.spec.settings import CompareSettings, RunSettings, changed, from_paths

# A result may come from anyone, so it never gets to load a library, run host code or write a file.
_WORKLOAD = (
    "shapes", "batch", "opt_profile", "inputs", "seed", "cuda_graph", "require_graph", "transfers",
    "streams", "flush_l2", "idle_s", "warmup_s", "iterations", "duration_s", "rounds",
    "context.allocation", "context.own_aux_streams", "context.weight_budget",
    "context.persistent_l2_bytes", "context.input_consumed", "context.dla_core",
    "context.rtx_graph", "context.specialization",
)  # fmt: skip
_NOT_BUILT_AGAIN = ("build.timing_cache", "build.use_timing_cache")


def rerun(
    template: Result,
    path: Path,
    given: RunSettings,
    typed: Collection[str],
    verdict: CompareSettings,
    progress: Progress,
) -> Result:
    """Run the model at `path` once for each case of `template` that is about it."""
    models = builds_in(path)
    cases = _at_settings(_cases_for(template, path), given, typed)
    runs = []
    with Workspace(progress) as workspace:
        for name, run in cases.items():
            for model in models:
                settings = _settings_like(run, model, given, typed)
                check_models([model], settings)
                runs.append(run_case(workspace, Case(name, model, settings, "p99" in verdict.gate)))
    if len(cases) == 1 and len(by_case(template.runs)) == 1:
        runs = [dataclasses.replace(run, name=given.name or path.stem) for run in runs]
    return Result(runs=runs)


def _cases_for(template: Result, path: Path) -> dict[str, Run]:
    """Every case, if they are all of one model. Of several models, those of this one's name."""
    cases = {name: runs[-1] for name, runs in by_case(template.runs).items()}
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
    asked = {*typed, *changed(given)}

    def fits(run: Run) -> bool:
        agrees = {
            "batch": run.batch == given.batch,
            "streams": (run.method.streams or 1) == given.streams,
            "opt_profile": run.method.opt_profile == given.opt_profile,
            "shapes": _stored_values(run).get("shapes") == changed(given).get("shapes"),
        }
        return all(agrees[field] for field in asked & agrees.keys())

    return {name: run for name, run in cases.items() if fits(run)} or cases


def _settings_like(
    run: Run, model: Path, given: RunSettings, typed: Collection[str]
) -> RunSettings:
    """The run's workload, under whatever the user has set."""
    stored = {path: value for path, value in _stored_values(run).items() if path not in typed}
    overrides = changed(given)
    onnx = is_onnx(model, given)
    values = {
        path: value
        for path, value in stored.items()
        if path in _WORKLOAD
        or (onnx and path.startswith(("build.", "provider")) and path not in _NOT_BUILT_AGAIN)
    }
    if values.get("provider") != "cpu" or "provider" in overrides:
        values.pop("provider_options", None)  # a GPU provider's options name files and libraries
    elif options := values.get("provider_options"):
        values["provider_options"] = {k: v for k, v in options.items() if k.endswith("_threads")}
    if run.shapes and not {"shapes", "batch", "inputs"} & overrides.keys():
        values["shapes"] = run.shapes  # what was left to the profile then must not move now
    elif "shapes" in overrides:
        values.pop("batch", None)
    if given.wants_layers and run.layer_profile and run.layer_profile.method == "profiler":
        values["layer_method"] = "profiler"
    return from_paths(RunSettings, values | overrides)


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
