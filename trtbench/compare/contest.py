"""`compare model.py:make`: whether an engine beats PyTorch at its best."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.accuracy import rounding
from trtbench.accuracy.export import as_onnx
from trtbench.accuracy.verdict import output_verdict
from trtbench.errors import InputError, TrtbenchError
from trtbench.files.arrays import read_npz
from trtbench.files.checkout import checkout
from trtbench.files.dtypes import Arrays
from trtbench.measure.backend_settings import for_pytorch
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models, check_rounds
from trtbench.measure.comparison import Contender
from trtbench.measure.harness import Harness
from trtbench.spec import flags
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.declaration import changed
from trtbench.spec.result import Contest, Failure, Result, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice
from trtbench.units import format_ms
from trtbench.version import __version__

from .case_rows import rows_of
from .live_outputs import on_the_cpu
from .measures import measures_of
from .pairing import Pair

_ROUNDS = 5  # each starts PyTorch three times
_ENGINE, _ONNX_RUNTIME = "engine", "ONNX Runtime"
# An eager module waits for Python between its kernels, which the GPU's time leaves out.
_BY_LATENCY = CompareSettings(gate=("latency",), fail_on="never")
_NOT_TAKEN = {"layers", "expect", "save_outputs", "devices", "opt_profile"}
_ROUNDING = {"fp16": 0.05, "bf16": 0.1}  # the share of an output's size that its error may be


def contest(harness: Harness, module: Path, settings: RunSettings, verdict: CompareSettings) -> Result:
    """Time every way to run the module, in turns. Only one whose outputs are right can win."""
    ways = _pytorch_ways(module, settings)
    _check(ways, settings, verdict)
    if settings.provider != "cpu":
        harness.list_gpus()  # or else every way would fail in turn
    here = checkout()
    exact = replace(ways[0].settings.build, precision=())  # it has the shapes' ranges
    on_cpu = replace(on_the_cpu(settings, "torch-cpu"), build=exact)
    _, reference = harness.infer(Case(module.stem, module, on_cpu))
    rival = _ONNX_RUNTIME if settings.provider else _ENGINE
    failures: list[Failure] = []
    warnings: list[Notice] = []
    try:
        path, of_rival, warnings = as_onnx(harness, module, settings, "used")
        of_rival = replace(of_rival, cuda_graph=settings.provider != "cpu")
        check_models([path], of_rival)
        harness.models.prepare(path, of_rival)
        ways.append(Case(rival, path, of_rival, _BY_LATENCY.gate))
    except TrtbenchError as error:
        failures.append(Failure.of(rival, error))
    try:
        contenders = _measured(harness, ways)
    except TrtbenchError:  # which does not tell whose it is
        ways = [way for way in ways if _loads(harness, way, failures)]
        if not ways:
            raise
        contenders = _measured(harness, ways)
    runs = here.stamped([_checked(harness, contender, reference) for contender in contenders])
    if any(run.name != rival for run in runs):  # PyTorch has an answer without its other ways
        failures = [failure if failure.name == rival else replace(failure, exit_code=0) for failure in failures]
    outcome, conclusion = _outcome(runs, rival)
    is_on_rtx = any(run.environment.runtime == "rtx" for run in runs)
    if is_on_rtx and not settings.build.tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
        conclusion += " That is not fair: TensorRT-RTX uses TF32 unless NVIDIA_TF32_OVERRIDE is 0."
    result = Result(
        trtbench_version=__version__,
        conclusion=conclusion,
        contest=outcome,
        runs=runs,
        failures=failures,
        warnings=warnings,
    )
    return harness.modules.as_typed(result)


def _pytorch_ways(module: Path, settings: RunSettings) -> list[Case]:
    plain = replace(for_pytorch(settings), cuda_graph=False, require_graph=False)
    changes: dict[str, dict[str, Any]] = {
        "eager": {"provider": "torch"},
        "eager graph": {"provider": "torch", "require_graph": True},
        "compiled": {"provider": "torch-compile", "cuda_graph": True},
    }
    if settings.provider == "cpu":
        changes = {"eager": {"provider": "torch-cpu"}, "compiled": {"provider": "torch-compile-cpu"}}
    return [Case(name, module, replace(plain, **change), _BY_LATENCY.gate) for name, change in changes.items()]


def _check(ways: list[Case], settings: RunSettings, verdict: CompareSettings) -> None:
    unused = changed(verdict).keys() - {"check_outputs", "fail_on"}
    unused |= changed(settings).keys() & _NOT_TAKEN
    if verdict.fail_on == "inconclusive":
        unused.add("fail_on")
    if settings.backend.package == "torch":
        unused.add("provider")
    if unused:
        raise InputError(
            f"One module is timed in every way and gates nothing, so it takes no {flags.flags_for(unused)}.",
            "Leave that out, or name a second side.",
        )
    check_rounds(settings)
    check_models([ways[0].model], ways[0].settings)


def _measured(harness: Harness, ways: list[Case]) -> list[Contender]:
    count = ways[0].settings.rounds or _ROUNDS
    rounds = harness.compare([[way] for way in ways], count, keeps_outputs=True)
    while rounds.rounds_done < count:
        rounds.run_wave(count)
    return [side[0] for side in rounds.sides]


def _loads(harness: Harness, way: Case, failures: list[Failure]) -> bool:
    try:
        harness.describe(way)
    except TrtbenchError as error:
        failures.append(Failure.of(way.name, error))
        return False
    return True


def _checked(harness: Harness, contender: Contender, reference: Arrays) -> Run:
    """Its run, held to the module on the CPU. In 16 bits, rounding is excused as in a build."""
    run, settings = contender.run(contender.case.name), contender.case.settings
    outputs = read_npz(contender.outputs)
    run = output_verdict(harness, settings, run, outputs, reference).added_to(run)
    share = _ROUNDING.get(settings.build.half_type or "")
    if not share or settings.tolerance.is_given:
        return run
    checks = []
    for check in run.output_checks:
        names = [name for name in reference if check.name in (name, name.partition("/")[2])]
        faults = (rounding.fault(outputs[name], reference[name], share) for name in names)
        if check.only_tolerance and not any(faults):
            check = replace(check, passed=True, problem=None, only_tolerance=None)
        checks.append(check)
    return replace(run, output_checks=checks)


def _outcome(runs: list[Run], rival_name: str) -> tuple[Contest, str]:
    """The best of one side against the best of the other, and that in a sentence."""
    sound = [run for run in runs if run.outputs_pass and not run.overloaded]
    pytorch = [run for run in sound if run.name != rival_name]
    rivals = [run for run in sound if run.name == rival_name]
    rival_title = "the engine" if rival_name == _ENGINE else rival_name
    if not pytorch or not rivals:
        side = rival_title if pytorch else "PyTorch"
        return Contest(), f"There is no answer, since {side} has no sound run."
    measure = measures_of(Pair("", pytorch, rivals, live=True), _BY_LATENCY, layers=False)[0]
    best = min(pytorch, key=lambda run: measure.figure.of(run) or math.inf)
    sides = [(f"PyTorch ({best.name})", best), (rival_title, rivals[0])]
    sides.sort(key=lambda side: measure.figure.of(side[1]) or math.inf)
    (title, winner), (other_title, other) = sides
    # The risk is shared among PyTorch's ways, of which the best was picked.
    (row,) = rows_of(Pair("", [winner], [other], live=True), [measure], _BY_LATENCY, len(pytorch))
    low, high = row.interval
    outcome = Contest(winner=winner.name, other=other.name, ratio=row.ratio, interval=(low, high))
    each = "a request on average" if row.statistic == "mean" else "a request"
    times = f"{format_ms(row.base)} {each}, against {format_ms(row.new)} for {other_title}"
    margin = f"{row.ratio:.2f} times as fast ({low:.2f} to {high:.2f})"
    if low <= 1:
        return outcome, f"Neither is surely faster: {title} is {margin}, with {times}."
    return outcome, f"{title[0].upper()}{title[1:]} wins, and is {margin}: {times}."
