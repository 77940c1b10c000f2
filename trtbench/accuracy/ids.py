"""Generated ids that cover their table, without which a check of the outputs means little."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.build import built_from
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.files.samples import split_input
from trtbench.files.user_code import is_function
from trtbench.measure.harness import Harness
from trtbench.models.narrowing import with_array_names
from trtbench.models.onnx.id_tables import table_rows
from trtbench.models.source import model_source
from trtbench.spec.description import Tensor
from trtbench.spec.roles import may_be_drawn
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import matches
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed


def id_ranges(harness: Harness, models: Sequence[Path], settings: RunSettings) -> tuple[list[str], list[Notice]]:
    """`--input` values that give each id input its whole table, and a warning of any others.

    Generated integers are otherwise 0 and 1. A table's size is known only if a graph shows it.
    """
    if any(map(is_function, models)):  # whose examples go to every side
        return [], []
    ids_by_model = [_generated_ids(harness, model, settings) for model in models]
    if not any(ids_by_model):
        return [], []
    tables = [_table_rows(model, settings) for model in models]
    ranges, unknown = [], []
    for name in dict.fromkeys(name for ids in ids_by_model for name in ids):
        rows = [table[name] for table in tables if name in table]
        if rows and all(name in ids for ids in ids_by_model):
            ranges.append(f"{name}=0..{min(rows) - 1}")
        else:
            unknown.append(name)
    return ranges, _notices(unknown)


def ranges_in(text: str, harness: Harness, model: Path, settings: RunSettings) -> list[str]:
    """The lines of a file's text that give a range to one of the model's generated ids."""
    names = _generated_ids(harness, model, settings)
    ranges = re.finditer(r"^(.+)=0\.\.\d+$", text, re.MULTILINE)
    return [match[0] for match in ranges if match[1] in names]


def with_ranges(settings: RunSettings, ranges: Sequence[str]) -> RunSettings:
    return replace(settings, inputs=(*settings.inputs, *ranges))


def ids_not_covered(harness: Harness, model: Path, settings: RunSettings) -> list[Notice]:
    """The warning for a check whose inputs are left as they were."""
    return _notices(_generated_ids(harness, model, settings))


def generated(names: Sequence[str], settings: RunSettings) -> list[str]:
    """Those of the inputs that `--input` gives no values for."""
    given: set[str] = set()
    for text in with_array_names(settings.inputs):
        given.update(matches(split_input(text)[0] or "*", names))
    return [name for name in names if name not in given]


def _notices(names: Sequence[str]) -> list[Notice]:
    message = (
        f"The values of {listed(names)} were only 0 and 1, so little of any table was checked. "
        "Give a range, as in --input NAME=0..999, or real samples."
    )
    return [notice("ids-not-covered", message)] if names else []


def _generated_ids(harness: Harness, model: Path, settings: RunSettings) -> list[str]:
    tensors = [] if is_function(model) else harness.models.tensors(model, settings)
    names = [tensor.name for tensor in tensors if _may_be_ids(tensor)]
    if settings.generates:  # which sets the others itself, or refuses to make them up
        names = [name for name in names if may_be_drawn(name, settings.roles)]
    return generated(names, settings)


def _may_be_ids(tensor: Tensor) -> bool:
    is_data = tensor.mode == "input" and not tensor.is_shape_tensor
    return is_data and tensor.dtype in ("int32", "int64") and not tensor.name.endswith("mask")


def _table_rows(model: Path, settings: RunSettings) -> dict[str, int]:
    """An engine's are those of the model that it was built from, if that was on this machine."""
    with contextlib.suppress(ImportError, TrtbenchError):
        kind = model_source(model, settings.provider).kind
        if kind == "onnx":
            return table_rows(model)
        if kind == "engine" and (graph := built_from.recall(disk.digest(model))):
            return table_rows(graph)
    return {}
