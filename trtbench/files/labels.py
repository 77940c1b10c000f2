"""`--labels`: the right answer for each sample."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from trtbench.errors import InputError
from trtbench.spec.settings import RunSettings
from trtbench.units import listed, plural

from . import disk
from .arrays import SavedArray, find_arrays, read_npz
from .dtypes import Array, Arrays
from .inputs import read_sources
from .samples import Sample, list_samples

_LONGEST_TEXT = 64 << 20
_MOST_TITLES = 10  # rows of text above the labels
_NAME_COLUMN = re.compile(r"(file|image|img|sample)?[ _]?(name|id|path)?")
_LABEL_COLUMN = re.compile(r"(label|class|target|category)s?([ _]?(id|idx|index))?")
_CORNERS = (("x1", "xmin"), ("y1", "ymin"), ("x2", "xmax"), ("y2", "ymax"))
_BY_NAME = "Or give each line its sample's name first."

_Row = tuple[int, list[str]]  # a line's number, and its cells


def labels_of(settings: RunSettings) -> Arrays:
    """The labels by the samples' names. There are none without `--labels`."""
    if not settings.labels:
        return {}
    are_boxes = all(goal.metric in ("boxes", "cosine") for goal in settings.goals)
    return _read_labels(Path(settings.labels), list_samples(settings.inputs), may_lack=are_boxes)


def _read_labels(path: Path, samples: Sequence[Sample], may_lack: bool) -> Arrays:
    """If a table `may_lack` a sample, that one has no labels, as an image with no boxes."""
    saved = find_arrays(path)
    labels: Array | Arrays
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
        raise InputError(f"{path} has no label for {listed(missing)}.", f"It names {listed(list(labels))}.")
    return labels | {name: np.zeros(0) for name in missing}


def _in_order(path: Path, labels: Array, samples: Sequence[Sample]) -> Arrays:
    """Share out a row for each sample, or for each item of each sample's batch."""
    sizes = [len(labels) // len(samples)] * len(samples)
    if len(samples) > 1 and len(labels) != len(samples):
        batches = [_batch_size(sample) for sample in samples]
        if all(batches):
            sizes = batches
    if sum(sizes) != len(labels) or not len(labels):
        items = f" with {sum(sizes):,} items in all" if sum(sizes) > len(samples) else ""
        raise InputError(
            f"{path} has {plural(len(labels), 'label')}, for {plural(len(samples), 'sample')}{items}.",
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


def _read_table(path: Path, sample_names: set[str]) -> Array | Arrays:
    """Lines of numbers, each of which may start with its sample's name."""
    header, rows = _split_header(_read_rows(path))
    if not rows:
        raise InputError(f"{path} has no labels.")
    rows = _in_usual_columns(rows, header, sample_names)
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
        rows_by_name.setdefault(_sample_named(name, sample_names), []).append((number, cells))
    return {name: _numbers(path, named_rows) for name, named_rows in rows_by_name.items()}


def _sample_named(cell: str, sample_names: set[str]) -> str:
    """`images/cat.jpg` names the sample `cat`."""
    return cell if cell in sample_names else PurePosixPath(cell.replace("\\", "/")).stem


def _read_rows(path: Path) -> list[_Row]:
    text = disk.read_text(path, _LONGEST_TEXT)
    last_line = re.sub(r"(?m)^#.*", "", text).rstrip("\n ").rpartition("\n")[2]
    # A title may hold any separator.
    separator = next((mark for mark in "\t;," if mark in last_line), " ")
    if declared := re.match(r'"?sep=(.)', text, re.IGNORECASE):  # as Excel reads it
        separator = declared[1]
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"Cannot read line {number:,} of {path}: {error}.") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            rows.append((number, cells))
    return rows


def _split_header(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The last row above the labels, and the labels' rows, without any empty first columns."""
    start = header_width = 0
    for index, (_, cells) in enumerate(rows[:-1][:_MOST_TITLES]):
        if not _count_numbers(cells) and any(map(_is_label_column, cells)):
            start, header_width = index + 1, len(cells)
        elif index == start and len(cells) != header_width and _is_title(cells, rows[-1][1]):
            start += 1
    margin = 0
    while rows and not any(cells[margin] for _, cells in rows[start:]):
        margin += 1
    header = rows[start - 1][1][margin:] if start else []
    labelled = [(number, cells[margin:]) for number, cells in rows[start:]]
    return [cell.lower() for cell in header], labelled


def _is_title(cells: list[str], last_cells: list[str]) -> bool:
    """Whether a row is too wordy for one of labels, going by the file's last row."""
    numbers, last_numbers = _count_numbers(cells), _count_numbers(last_cells)
    if numbers != 1:
        return not numbers and last_numbers > 0
    words = len(cells) - cells.count("") - numbers
    return words > len(last_cells) - last_cells.count("") - last_numbers


def _in_usual_columns(rows: list[_Row], header: list[str], sample_names: set[str]) -> list[_Row]:
    """By the header, the sample's name, then any box's corners, then the label, and no more."""
    labels = [index for index, word in enumerate(header) if _is_label_column(word)]
    corners = []
    for titles in _CORNERS:
        corners += [index for index, word in enumerate(header) if word in titles]
    is_known = len(labels) == 1 and (len(header) <= 4 or len(corners) == 4)
    if not is_known or any(len(cells) != len(header) for _, cells in rows):
        return rows
    labels = [*corners, *labels] if len(corners) == 4 else labels
    names = [index for index, word in enumerate(header) if word and _NAME_COLUMN.fullmatch(word)]
    for index in set(range(len(header))).difference(labels):
        named = {_sample_named(cells[index], sample_names) for _, cells in rows}
        has_words = not all(_is_number(cells[index]) for _, cells in rows)
        if (has_words and sample_names & named - {""}) or (not names and sample_names <= named):
            names.append(index)
    columns = [*names[-1:], *labels]
    return [(number, [cells[column] for column in columns]) for number, cells in rows]


def _is_label_column(title: str) -> bool:
    return bool(_LABEL_COLUMN.fullmatch(title.lower()))


def _count_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))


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
                f"Line {number:,} of {path} has {plural(len(cells), 'label')}, where {max(width, 1):,} would fit.",
                f"Make the lines alike. {_BY_NAME}",
            )
    table = np.array([cells for _, cells in rows], np.float64)
    if np.abs(table).max() < 2**53 and (table == table.round()).all():
        table = table.astype(np.int64)
    return table[:, 0] if width == 1 else table
