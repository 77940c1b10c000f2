"""The rows of a CSV or JSON Lines file, as cells of text under their titles."""

import abc
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError, suggest
from trtbench.spec.traffic_settings import MOST_REQUESTS

Floats = NDArray[np.float64]
Row = tuple[int, list[str]]  # with its line's number

DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_MOST_TITLES = 10  # rows of text above the values
_SAMPLE_ROWS = 100
_START_CHARACTERS = 1 << 16  # which are enough to show a file's format
_VALUE = re.compile(rf"{DATE.pattern}.*|nan|[+-]?inf|[+-]?[\d.,]*\d\.?(e[+-]?\d+)?\s*([nuµμm]?s)?", re.I)
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # and no spreadsheet's error, such as #DIV/0!
_SKIPPED_LINE = re.compile(r"\n(?=[ \t,;]*[\n#])")
# A date and a time in two columns, and the comma before the milliseconds of Python's logging.
_SPLIT_STAMP = re.compile(
    r"\n(?:(\d{4}-\d\d-\d\d)[,;\t](\d\d:)|(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),(\d{3})(?=\s*$))", re.M
)
_TOTAL_ROW = re.compile(r'"?(grand )?(totals?|sum):?"?[,;\t]', re.I)
_JSON_LINE = re.compile(r'\A\s*\{|^\{"[^"]', re.M)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_WORD = re.compile(
    "timestamp|time|arrival|context|input|prompt|generated|seq(?:uence)?|tokens?|len(?:gth)?|requests?|count|num|total"
    "|rate|per|(?:milli|micro|nano)?sec(?:ond)?s?|millis|micros|nanos|[mnu]s(?:ecs?)?|min(?:ute)?s?"
)


def words(title: str) -> str:
    """`timeMs`, `TIMEMS` and `Time (ms)` are all `time ms`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", title))
    runs = re.findall(r"[^\W_]+", spaced.lower())
    return " ".join(run if _WORD.sub("", run) else " ".join(_WORD.findall(run)) for run in runs)


class Table(abc.ABC):
    """A file's rows of cells, which are parsed anew at each reading and never all held."""

    titles: list[str]  # empty if it has no header
    notes: list[str]  # the lines above the values

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]: ...

    def plain_numbers(self, column: int) -> Floats | None:
        """A whole column at once, if that can be done faster than cell by cell."""
        return None

    def number(self, line: int, cell: str) -> float:
        return float(cell)

    def check_separators(self, column: int) -> None:  # noqa: B027
        """Refuse a column whose numbers could all be read in two ways."""

    def cells(self, column: int) -> Iterator[tuple[int, str]]:
        """A column's cells, each with its line's number."""
        for line, cells in self.rows():
            yield line, cells[column] if column < len(cells) else ""

    def sample(self, column: int) -> list[str]:
        """A column's first cells."""
        return [cell for _, cell in islice(self.cells(column), _SAMPLE_ROWS)]

    def line_of(self, row: int) -> int:
        return next(islice(self.rows(), row, None))[0]

    @property
    def width(self) -> int:
        _, first_cells = next(self.rows())
        return max(len(self.titles), len(first_cells))

    def title(self, column: int) -> str:
        return self.titles[column] if column < len(self.titles) else ""

    def name(self, column: int) -> str:
        """What a flag would call this column."""
        return self.title(column) or str(column + 1)

    def column_named(self, name: str, flag: str) -> int:
        """The column with this title, or else with this number from 1."""
        if name in self.titles:
            return self.titles.index(name)
        title_words = [words(title) for title in self.titles]
        if words(name) and words(name) in title_words:
            return title_words.index(words(name))
        if name.isdecimal() and len(name) < 10 and 1 <= int(name) <= self.width:
            return int(name) - 1
        names = map(self.name, range(self.width))
        raise InputError(f"it has no column '{name}', which {flag} names.", suggest(name, names))


class JsonLines(Table):
    """A table with a JSON object on each line. The keys of the first are its titles."""

    def __init__(self, text: str) -> None:
        self._data = text.encode()
        _, first_record = next(self._records())
        self.titles = list(first_record)
        self.notes = []
        if not self.titles:
            raise InputError("its first record is empty.")

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, data in enumerate(io.BytesIO(self._data), 1):
            if not data.strip() or data.startswith(b"#"):
                continue
            try:
                record = json.loads(data)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"line {line} is no whole JSON object.", "Write JSON Lines, with one object on each line, or CSV."
                )
            for key in [key for key, value in record.items() if isinstance(value, dict)]:
                record |= {f"{key}.{inner}": value for inner, value in record.pop(key).items()}
            yield line, record

    def rows(self) -> Iterator[Row]:
        for line, record in self._records():
            yield line, [str(record.get(title, "")).strip() for title in self.titles]

    def cells(self, column: int) -> Iterator[tuple[int, str]]:
        for line, record in self._records():
            yield line, str(record.get(self.titles[column], "")).strip()


class Csv(Table):
    """A table whose cells are set apart by commas, semicolons or tabs."""

    def __init__(self, text: str, named: str | None) -> None:
        """Find the header, helped by the column that the user `named` as the time."""
        last_line = text[-200:].strip().rpartition("\n")[2]  # a title may hold any separator
        self._delimiter = next((mark for mark in "\t;" if mark in last_line), ",")
        if _SPLIT_STAMP.search("\n" + text[:_START_CHARACTERS]):
            text = _SPLIT_STAMP.sub(_joined_stamp, "\n" + text)[1:]
        self._data = text.encode()
        self._skipped_lines = 0
        self._find_header(named)
        if _TOTAL_ROW.match(last_line):
            raise InputError("its last row is a total.", "Remove that row.")

    def _lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._data), "utf-8")

    def _every_row(self) -> Iterator[Row]:
        reader = csv.reader(
            islice(self._lines(), self._skipped_lines, None), delimiter=self._delimiter, skipinitialspace=True
        )
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield self._skipped_lines + reader.line_num, cells

    def rows(self) -> Iterator[Row]:
        return (row for row in self._every_row() if not _COMMENT.match(row[1][0]))

    def _find_header(self, named: str | None) -> None:
        """Take the last row above the values, or else the last comment, as numpy writes one."""
        header: list[str] = []
        comment: list[str] = []
        above: list[list[str]] = []
        title_count = skipped_lines = 0
        for line, cells in self._every_row():
            if _COMMENT.match(cells[0]):
                comment = [cells[0].lstrip("# "), *cells[1:]]
            elif not header and self._numbers_the_columns(cells, named):
                header = cells
            elif any(map(_VALUE.fullmatch, cells)) or _is_bad_row_under(header, cells, named):
                break
            else:
                title_count += 1
                if title_count > _MOST_TITLES:
                    raise InputError("it does not start with time stamps.")
                header = cells
            above.append(cells)
            skipped_lines = line
        else:
            raise InputError("it does not start with time stamps." if header else "it is empty.")
        self._skipped_lines = skipped_lines
        titles = header or comment
        if [words(title) for title in titles[:2]] == ["date", "time"] and DATE.match(cells[0]):
            del titles[0]  # their cells have been joined
        if len(header) < len(cells) == len(comment):
            header = comment
        self.titles = header
        self.notes = [" ".join(row) for row in above]

    def _numbers_the_columns(self, cells: list[str], named: str | None) -> bool:
        """Whether this is pandas's header for unnamed columns: 0, 1 and so on, after any index."""
        titles = cells if cells[0] else cells[1:]
        if titles != [str(number) for number in range(len(titles))]:
            return False
        if not cells[0] or named == "0":
            return True
        first_cells = [row[0] for _, row in islice(self.rows(), 2)]
        return first_cells[0] == "0" and _cannot_follow_zero(first_cells[-1])

    def plain_numbers(self, column: int) -> Floats | None:
        if self._data.find(b"\n#", self._values_offset()) >= 0:
            return None
        try:
            values: Floats = np.loadtxt(
                self._lines(),
                delimiter=self._delimiter,
                comments=None,
                quotechar='"',
                skiprows=self._skipped_lines,
                usecols=column if self.width > 1 else None,
                encoding="utf-8",
                ndmin=1,
            )
        except ValueError:
            return None
        return values if values.ndim == 1 and np.isfinite(values).all() else None

    def _values_offset(self) -> int:
        """How many bytes lie above the values."""
        return sum(map(len, islice(io.BytesIO(self._data), self._skipped_lines)))

    def cells(self, column: int) -> Iterator[tuple[int, str]]:
        has_one_column = self.width == 1
        for line, cells in self.rows():
            if has_one_column and len(cells) > 1:
                raise several_values(line)
            yield line, cells[column] if column < len(cells) else ""

    def check_separators(self, column: int) -> None:
        mark = "." if self._delimiter == ";" else ","
        in_thousands = re.compile(rf"0|[1-9]\d?\d?([{mark}]\d{{3}})*")
        sample = self.sample(column)
        marked = [cell for cell in sample if mark in cell]
        if marked and all(map(in_thousands.fullmatch, sample)):
            name = "point" if mark == "." else "comma"
            raise InputError(
                f"'{marked[0]}' could have a decimal or a thousands {name}.",
                "Save the file with commas between its columns, and its numbers as 1.5 or 1500.",
            )

    def number(self, line: int, cell: str) -> float:
        if self._delimiter == "," and _THOUSANDS.fullmatch(cell):
            raise InputError(
                f"'{cell}' in line {line} could have a decimal or a thousands comma.",
                "Save the numbers as 1.5 or 1500.",
            )
        return float(cell.replace(",", "."))  # it was no separator


def several_values(line: int) -> InputError:
    return InputError(
        f"line {line} has several values, and no column is headed as the time.",
        "Name that column with --arrivals-column. In a file of one column, write 0.5 and not 0,5.",
    )


def _joined_stamp(match: "re.Match[str]") -> str:
    return f"\n{match[1]} {match[2]}" if match[1] else f"\n{match[3]}.{match[4]}"


def _is_bad_row_under(header: list[str], cells: list[str], named: str | None) -> bool:
    """Whether a row with no number is bad data under a header of the time, and no further title."""
    has_time = named in header or any(words(title) in ("time", "timestamp") for title in header)
    is_like_a_value = len(cells) > 1 or re.search(r"\d|^(n/?a|null|#.*)$", cells[0], re.I)
    return has_time and len(header) == len(cells) and bool(is_like_a_value)


def _cannot_follow_zero(cell: str) -> bool:
    """Whether the cell is a date, a Unix time, or a zero that is spelled in another way."""
    return bool(DATE.match(cell) or re.fullmatch(r"\d{10,}([.,]\d*)?|0[.,]0+", cell))


def read_table(text: str, time_column: str | None) -> Table:
    if re.match(r"\s*\[\s*([{\[\]]|[\d.]+\s*[,\]])", text):
        raise InputError("it is a JSON array.", "Write JSON Lines, with one object a line, or CSV.")
    is_json = _JSON_LINE.search(text, 0, _START_CHARACTERS)
    table = JsonLines(text) if is_json else Csv(text, time_column)
    # Lines are counted before any cell is read, since that is slow.
    lines_above = table.line_of(0) - 1
    lines = text.count("\n") - lines_above
    if not text.endswith("\n"):
        lines += 1
    if lines > MOST_REQUESTS:
        body = text.split("\n", lines_above)[-1]
        if lines - len(_SKIPPED_LINE.findall(body)) > MOST_REQUESTS:
            raise too_many()
    return table


def too_many() -> InputError:
    return InputError(f"it has over {MOST_REQUESTS:,} requests, the most that are replayed.", "Keep a part of it.")
