"""What `--check-outputs` needs of the inputs, if its answer is to mean anything."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from trtbench.build import built_from
from trtbench.compare.model_changes import renamed
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.files.samples import split_input
from trtbench.measure.executor import Executor
from trtbench.measure.prepared_model import is_onnx
from trtbench.models.narrowing import with_names
from trtbench.models.onnx.id_tables import table_rows
from trtbench.models.pipeline import is_pipeline
from trtbench.spec.description import Tensor
from trtbench.spec.result import OutputCheck, Run
from trtbench.spec.roles import may_be_drawn
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import matches
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed


def with_ids(
    executor: Executor, models: Sequence[Path], settings: RunSettings
) -> tuple[RunSettings, list[Notice]]:
    """Generated integers are 0 and 1, so ids get the whole of their table, if a graph shows it."""
    names = [_generated_ids(executor, model, settings) for model in models]
    if not any(names):
        return settings, []
    tables = [_tables(model, settings) for model in models]
    ranges, unknown = [], []
    for name in dict.fromkeys(name for side in names for name in side):
        rows = [table[name] for table in tables if name in table]
        if rows and all(name in side for side in names):
            ranges.append(f"{name}=0..{min(rows) - 1}")
        else:
            unknown.append(name)
    return dataclasses.replace(settings, inputs=(*settings.inputs, *ranges)), _notices(unknown)


def ids_not_covered(executor: Executor, model: Path, settings: RunSettings) -> list[Notice]:
    """For a check whose inputs are as they were."""
    return _notices(_generated_ids(executor, model, settings))


def _notices(names: Sequence[str]) -> list[Notice]:
    message = (
        f"The values of {listed(names)} were only 0 and 1, so little of any table was checked. "
        "Give a range, as in --input NAME=0..999, or real samples."
    )
    return [notice("ids-not-covered", message)] if names else []


def _generated_ids(executor: Executor, model: Path, settings: RunSettings) -> list[str]:
    names = [tensor.name for tensor in executor.tensors(model, settings) if _may_be_ids(tensor)]
    if settings.generates:  # which sets the others itself, or refuses to make them up
        names = [name for name in names if may_be_drawn(name, settings.roles)]
    return _generated(names, settings)


def _may_be_ids(tensor: Tensor) -> bool:
    is_data = tensor.mode == "input" and not tensor.is_shape_tensor
    return is_data and tensor.dtype in ("int32", "int64") and not tensor.name.endswith("mask")


def _generated(names: Sequence[str], settings: RunSettings) -> list[str]:
    patterns = [split_input(text)[0] or "*" for text in with_names(settings.inputs)]
    given = {name for pattern in patterns for name in matches(pattern, names)}
    return [name for name in names if name not in given]


def _tables(model: Path, settings: RunSettings) -> dict[str, int]:
    """An engine's are those of the model that it was built from, if that was on this machine."""
    with contextlib.suppress(ImportError, TrtbenchError):
        if not is_pipeline(model):
            graph = model if is_onnx(model, settings) else built_from.recall(disk.digest(model))
            return table_rows(graph) if graph else {}
    return {}


def blaming_renames(
    checks: Sequence[OutputCheck], base: Run, new: Run, settings: RunSettings
) -> list[OutputCheck]:
    """Generated values go by an input's name, so a renamed one got other values."""
    names = renamed(base.shapes, new.shapes)
    if not (lost := _generated(list(names), settings)):
        return list(checks)
    problem = (
        f"it could not be checked, since the input {listed(lost)} was renamed "
        f"{listed([names[name] for name in lost])} and got other values. Give both sides one "
        "--input file, with no name"
    )
    return [
        check
        if check.passed
        else OutputCheck(name=check.name, passed=False, problem=problem, not_checked=True)
        for check in checks
    ]
