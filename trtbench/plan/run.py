"""`run`: time each case in fresh workers, one after another."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench.analysis import limits
from trtbench.analysis.assemble import assemble
from trtbench.errors import INTERRUPTED, TrtbenchError
from trtbench.execute import turns, verify
from trtbench.execute.budget import RUN_S
from trtbench.execute.progress import Interrupted
from trtbench.execute.sampler import Sampler
from trtbench.execute.workspace import Workspace, is_onnx
from trtbench.files.options import check_tolerance
from trtbench.plan.cases import (
    Case,
    check_apart,
    check_models,
    expand,
    model_names,
    settings_for,
)
from trtbench.spec.result import Failure, Result, Run
from trtbench.spec.settings import PathLike, RunSettings, as_paths, expected
from trtbench.version import __version__


def run(
    model: PathLike | Sequence[PathLike],
    settings: RunSettings | Sequence[RunSettings] | None = None,
) -> Result:
    """Time one or more engines or ONNX models. A list of settings makes a sweep.

    Raises InputError or MachineError if nothing could be measured. Otherwise a case that failed
    is in the result's `failures`.
    """
    given = settings if isinstance(settings, Sequence) else [settings or RunSettings()]
    each = [expected(one, RunSettings, "RunSettings") for one in given or [RunSettings()]]
    with Workspace() as workspace:
        return run_models(workspace, as_paths(model), each)


def run_models(workspace: Workspace, models: Sequence[Path], each: Sequence[RunSettings]) -> Result:
    names = model_names(models, each[0].name)
    for settings in each:
        check_models(models, settings)
        check_tolerance(settings)
    kinds = [is_onnx(model, each[0]) for model in models]
    groups = {}
    for name, model, onnx in zip(names, models, kinds, strict=True):
        own = [settings_for(onnx, settings) for settings in each] if len(set(kinds)) > 1 else each
        groups[name] = expand(workspace, name, model, own)
    errors: list[TrtbenchError] = []
    result = run_groups(workspace, groups, on_error=errors.append)
    if not result.runs:
        raise errors[0]
    return result


def run_groups(
    workspace: Workspace,
    groups: dict[str, list[Case]],
    on_error: Callable[[TrtbenchError], None] = lambda error: None,
) -> Result:
    """A group of several cases is a sweep. A case that fails does not lose the others."""
    cases = [case for group in groups.values() for case in group]
    check_apart(cases)
    runs: dict[str, Run] = {}
    failures: list[Failure] = []

    def so_far() -> Result:
        sweeps = [
            limits.sweep_of(name, [runs[case.name] for case in group if case.name in runs])
            for name, group in groups.items()
            if len(group) > 1
        ]
        return Result(
            trtbench_version=__version__, runs=list(runs.values()), failures=failures, sweeps=sweeps
        )

    for case in cases:
        workspace.will_use(case.model, case.settings)
    for index, case in enumerate(cases):
        try:
            count = f" ({index + 1} of {len(cases)})" if len(cases) > 1 else ""
            runs[case.name] = run_case(workspace, case, count)
        except TrtbenchError as error:
            on_error(error)
            failures.append(Failure(name=case.name, message=str(error), exit_code=error.exit_code))
        except KeyboardInterrupt:
            failures += [
                Failure(
                    name=left.name, message="Interrupted before it finished.", exit_code=INTERRUPTED
                )
                for left in cases[index:]
                if left.name not in runs
            ]
            raise Interrupted(so_far()) from None
    return so_far()


def run_case(workspace: Workspace, case: Case, count: str = "") -> Run:
    try:
        return _measure(workspace, case, count)
    finally:
        workspace.has_used(case.model, case.settings)


def _measure(workspace: Workspace, case: Case, count: str) -> Run:
    settings, progress = case.settings, workspace.progress
    reference = verify.read_expected(settings)
    target = workspace.target(case.model, settings)
    rounds, samplers, checks = settings.rounds or 1, [], []
    for index in range(rounds):
        try:
            samplers.append(sampler := Sampler(workspace, target, settings))
            turn = f", round {index + 1} of {rounds}" if rounds > 1 else ""
            progress.stage(f"Measuring {case.name}{count}{turn}")
            progress.update("loading")
            sampler.wait_for_load()
            if index == 0:
                checks = verify.check_and_save(sampler, reference)
            turns.measure([sampler], RUN_S, case.needs_tail, progress)
            progress.update("memory and layers" if settings.wants_layers else "memory", 1.0)
            sampler.finish(layers=settings.wants_layers and index == 0)
            sampler.worker.dismiss()  # it takes a while to exit, and the sums are done meanwhile
            if index == rounds - 1:
                measured = assemble(case.name, samplers)
        finally:
            workspace.release_workers()
    return dataclasses.replace(measured, output_checks=checks)
