"""`--labels`: the right answer for each sample."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.arrays import SavedArray, find_arrays, read_npz
from trtbench.files.dtypes import Array
from trtbench.files.inputs import read_sources
from trtbench.files.samples import Sample, list_samples
from trtbench.spec.settings import RunSettings
from trtbench.units import format_bytes, listed, plural

_LONGEST_TEXT = 64 << 20
_NAME_COLUMN = re.compile(r"(file|image|img|sample)?[ _]?(name|id|path)?")
_LABEL_COLUMN = re.compile(r"(label|class|target|category)s?([ _]?(id|idx|index))?")
_BY_NAME = "Or give each line its sample's name first."

_Row = tuple[int, list[str]]  # a line's number, and its cells


def labels_of(settings: RunSettings) -> dict[str, Array]:
    """The labels by the samples' names. There are none without `--labels`."""
    if not settings.labels:
        return {}
    are_boxes = all(goal.metric in ("boxes", "cosine") for goal in settings.goals)
    return _read_labels(Path(settings.labels), list_samples(settings.inputs), may_lack=are_boxes)


def _read_labels(path: Path, samples: Sequence[Sample], may_lack: bool) -> dict[str, Array]:
    """If a table `may_lack` a sample, that one has no labels, as an image with no boxes."""
    saved = find_arrays(path)
    labels: Array | dict[str, Array]
    if saved is None:
        labels = _read_table(path, {sample.name for sample in samples})
    elif isinstance(saved, SavedArray):
        labels = saved.read()
    else:
        labels = read_npz(path)
        if len(labels) == 1 and samples[0].name not in labels:
            (labels,) = labels.values()
    if not isinstance(labels, dict):
        return _in_order(path, np.atleast_1d(labels), samples)
    if not samples[0].name:
        raise InputError(
            f"{path} has labels by name, and there is one sample, with no name.",
            "Give --input a folder, or list the labels alone, in the order of the batch.",
        )
    missing = [sample.name for sample in samples if sample.name not in labels]
    if missing and (saved or not may_lack or len(missing) == len(samples)):
        raise InputError(
            f"{path} has no label for {listed(missing)}.", f"It names {listed(list(labels))}."
        )
    return labels | {name: np.zeros(0) for name in missing}


def _in_order(path: Path, labels: Array, samples: Sequence[Sample]) -> dict[str, Array]:
    """Share out a row for each sample, or for each item of each sample's batch."""
    sizes = [len(labels) // len(samples)] * len(samples)
    if len(samples) > 1 and len(labels) != len(samples):
        batches = [_batch_size(sample) for sample in samples]
        if all(batches):
            sizes = batches
    if sum(sizes) != len(labels) or not len(labels):
        items = f" with {sum(sizes):,} items in all" if sum(sizes) > len(samples) else ""
        raise InputError(
            f"{path} has {plural(len(labels), 'label')}, for {plural(len(samples), 'sample')}"
            f"{items}.",
            f"Give one for each, in their order. {_BY_NAME}",
        )
    parts = np.split(labels, np.cumsum(sizes)[:-1])
    return {sample.name: part for sample, part in zip(samples, parts, strict=True)}


def _batch_size(sample: Sample) -> int:
    """The first dimension of its input that has the most dimensions. 0 if that is not known."""
    sources = read_sources(sample.inputs, sample.position).values()
    shapes = [source.shape for source in sources if isinstance(source, SavedArray)]
    shape = max(shapes, key=len, default=())
    return shape[0] if shape else 0


def _read_table(path: Path, sample_names: set[str]) -> Array | dict[str, Array]:
    """Lines of numbers, each of which may start with its sample's name."""
    rows = _read_rows(path)
    header: list[str] = []
    if rows[1:] and not _has_label(rows[0]) and _has_label(rows[1]):
        header = [cell.lower() for cell in rows.pop(0)[1]]
    if not rows:
        raise InputError(f"{path} has no labels.")
    rows = _in_usual_columns(rows, header)
    first_cells = [cells[0] for _, cells in rows]
    width = len(rows[0][1])
    is_named = width > 1 and (
        not all(map(_is_number, first_cells))
        or sample_names <= set(first_cells)
        or (width == 2 and "" not in sample_names)
        or bool(header and _NAME_COLUMN.fullmatch(header[0]) and "" not in sample_names)
    )
    if not is_named:
        labels = _numbers(path, rows)
        return labels.ravel() if len(rows) == 1 and len(sample_names) > 1 else labels
    rows_by_name: dict[str, list[_Row]] = {}
    for number, (name, *cells) in rows:
        if name not in sample_names:  # such as images/cat.jpg, for cat.npz
            name = PurePosixPath(name.replace("\\", "/")).stem
        rows_by_name.setdefault(name, []).append((number, cells))
    return {name: _numbers(path, named_rows) for name, named_rows in rows_by_name.items()}


def _read_rows(path: Path) -> list[_Row]:
    with disk.open_input(path) as file:
        data = file.read(_LONGEST_TEXT + 1)
    if len(data) > _LONGEST_TEXT:
        raise InputError(f"{path} is over {format_bytes(_LONGEST_TEXT)}.", "Save it as .npy.")
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        text = data.decode("cp1252", errors="replace")
    separator = next((mark for mark in "\t;," if mark in text), None)
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        except csv.Error as error:
            raise InputError(f"Cannot read line {number:,} of {path}: {error}.") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            rows.append((number, cells))
    return rows


def _in_usual_columns(rows: list[_Row], header: list[str]) -> list[_Row]:
    """Under a header of up to three columns, the sample's name and then its label, and no more."""
    labels = [index for index, word in enumerate(header) if _LABEL_COLUMN.fullmatch(word)]
    names = [index for index, word in enumerate(header) if word and _NAME_COLUMN.fullmatch(word)]
    if len(labels) != 1 or len(header) > 3 or any(len(row[1]) != len(header) for row in rows):
        return rows
    columns = [*names[-1:], *labels]
    return [(number, [cells[column] for column in columns]) for number, cells in rows]


def _has_label(row: _Row) -> bool:
    return any(map(_is_number, row[1]))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))


def _numbers(path: Path, rows: list[_Row]) -> Array:
    width = len(rows[0][1])
    for number, cells in rows:
        for cell in cells:
            if not _is_number(cell):
                raise InputError(
                    f"Line {number:,} of {path} has '{cell[:40]}', which is not a number.",
                    "A class is given by its index, from 0.",
                )
        if len(cells) != width or not cells:
            raise InputError(
                f"Line {number:,} of {path} has {plural(len(cells), 'label')}, where "
                f"{max(width, 1):,} would fit.",
                f"Make the lines alike. {_BY_NAME}",
            )
    table = np.array([cells for _, cells in rows], np.float64)
    if np.abs(table).max() < 2**53 and (table == table.round()).all():
        table = table.astype(np.int64)
    return table[:, 0] if width == 1 else table
