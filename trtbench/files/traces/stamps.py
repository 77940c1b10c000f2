"""Which column of a trace holds the time, and in which unit. What is not clear is asked for."""

import math
import re
from array import array
from collections.abc import Callable
from datetime import timezone

import numpy as np

from trtbench import units
from trtbench.errors import InputError
from trtbench.spec.traffic_settings import TIME_UNITS

from .table import DATE, Floats, JsonLines, Table, several_values, words

# The first of these that any title has finds the time.
_TIME_TITLES = (
    r"^(time ?stamp|arrival( time)?)$",
    r"stamp|arriv",
    r"^(time|msec)$",
    r"^(date|time|ts?|seconds?|datetime)\b",
)
_LENGTH_TITLE = re.compile(r"\b(taken|duration|latency|spent|zone|to first)\b")
_UNIT_WORDS = {
    "ns": r"(n|nano)(s|secs?|seconds?)|nanos",
    "us": r"(u|μ|micro)(s|secs?|seconds?)|micros",
    "ms": r"(m|milli)(s|secs?|seconds?)|millis",
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "d": r"days?",
}
_EVERYDAY_WORDS = re.compile(r"us|mins?|minutes?|h|hrs?|hours?|days?")
_NO_UNIT = re.compile(r"\b((\d+|per|of) )+\w+")  # as in `5 minutes` or `time of day`
_TIME_ZONE = re.compile(r"\bUS/\w+", re.I)
_UNIX_UNITS = {10: "s", 13: "ms", 16: "us", 19: "ns"}  # by their digits, from 2001 to 2286
_MOST_SECONDS = 1e10
_FRACTION = re.compile(r"milli|micro|nano|\b[mnµμ]s\b", re.I)
_UNIT_HINT = re.compile(r"[(\[].*([^ -~]|\d ?s\b|sec)|(t|time|stamp)[mnu]s$", re.I)
_SPREADSHEET_DAYS = range(36526, 55000)  # from 2000 to 2050
_CLOCK = re.compile(r"[012]?\d[0-5]\d[0-5]\d([.,]\d+)?")  # HHMMSS
_MOONCAKE_KEYS = {"timestamp", "input length"}
_ASK_FOR_UNIT = "Give it with --arrivals-unit, as one of " + ", ".join(TIME_UNITS) + "."


def time_column(table: Table, named: str | None) -> int:
    if named is not None:
        return table.column_named(named, "--arrivals-column")
    if table.width == 1:
        return 0
    titles = list(map(words, table.titles)) if len(table.titles) == table.width else []
    for pattern in (*_TIME_TITLES, r"^\d$"):
        columns = [
            column
            for column, title in enumerate(titles)
            if re.search(pattern, title) and not _LENGTH_TITLE.search(title)
        ]
        if len(columns) == 1:
            return columns[0]
        if columns:
            names = " and ".join(f"'{table.name(column)}'" for column in columns[:2])
            raise InputError(f"{names} could each be the time.", "Name one with --arrivals-column.")
    if not titles:
        raise several_values(table.line_of(0))
    names = ", ".join(f"'{title[:30]}'" for title in table.titles[:20])
    raise InputError("no column is headed as the time.", f"Name it with --arrivals-column. It has {names}.")


def unit_of_word(word: str) -> str | None:
    for unit, spellings in _UNIT_WORDS.items():
        if re.fullmatch(spellings, word):
            return unit
    return None


def read_seconds(table: Table, column: int, unit: str | None) -> Floats:
    """The seconds from the first stamp to each."""
    line, first = next(table.cells(column))
    if DATE.match(first):
        seconds = _cell_by_cell(table, column, _date_reader())
        seconds -= seconds[0]
    else:
        first_value = _stamp(_number_reader(table, 1.0), line, first, is_first=True)
        may_be_clock = not unit and _CLOCK.fullmatch(first)
        if not unit:
            has_unit = first[-1] in "sS"
            unit = "s" if has_unit else _unit(table, column, first_value)
        scale = TIME_UNITS[unit]
        table.check_separators(column)
        values = table.plain_numbers(column)
        if values is None:
            values = _cell_by_cell(table, column, _number_reader(table, scale))
        if may_be_clock and unit == "s":
            _check_no_clock(values)
        values -= values[0]
        values *= scale
        seconds = values
    backwards = seconds[1:] < seconds[:-1]
    if backwards.any():
        raise InputError(
            f"the time goes backwards at line {table.line_of(int(backwards.argmax()) + 1)}.",
            "Sort the stamps, oldest first. They are times of arrival, not the gaps between.",
        )
    if not seconds[-1]:
        raise InputError("it needs two different time stamps at least.")
    return seconds


def _check_no_clock(values: Floats) -> None:
    """Refuse what may be HHMMSS, in which a minute would count as 100 seconds."""
    minutes, seconds = np.divmod(values % 10_000, 100)
    if max(minutes.max(), seconds.max()) < 60 and values[0] // 100 != values[-1] // 100:
        raise InputError(
            "its stamps could be seconds, or times of day as HHMMSS.",
            "Write times with their date, as 2026-01-31T12:00:00, or give --arrivals-unit s.",
        )


def check_first_is_a_stamp(table: Table, seconds: Floats) -> None:
    """Refuse a lone 0 long before all the other stamps, since it may be a header."""
    line, cells = next(table.rows())
    if table.titles or cells != ["0"] or seconds.size < 4:
        return
    if seconds[1] > 5 * np.diff(seconds[1:]).max() > 0:
        raise InputError(
            f"the 0 in line {line} could be a stamp, or the header that pandas gives a column.",
            "Give --arrivals-column 0 for a header, or --arrivals-column 1 for a stamp.",
        )


_Reader = Callable[[int, str], float]  # of a line's number and its cell


def _date_reader() -> _Reader:
    from dateutil.parser import isoparse

    def read(line: int, cell: str) -> float:
        date = isoparse(cell.removesuffix(" UTC"))
        return float(date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp())

    return read


def _number_reader(table: Table, scale: float) -> _Reader:
    """A reader in the column's unit, which is `scale` seconds, even if a cell names another."""

    def read(line: int, cell: str) -> float:
        if not cell.endswith(("s", "S")):
            return table.number(line, cell)
        try:
            return units.parse_seconds(cell.replace(",", ".")) / scale
        except InputError:
            return math.nan

    return read


def _stamp(read: _Reader, line: int, cell: str, is_first: bool) -> float:
    try:
        value = read(line, cell)
    except (ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        like = "" if is_first else " like the first"
        raise InputError(f"line {line} has no time stamp{like}, but '{cell[:40]}'.")
    return value


def _cell_by_cell(table: Table, column: int, read: _Reader) -> Floats:
    values = array("d")
    for line, cell in table.cells(column):
        values.append(_stamp(read, line, cell, is_first=not values))
    return np.asarray(values)


def _unit(table: Table, column: int, first: float) -> str:
    """The stamps' unit: from the size of a Unix time, the header, or else the file's format."""
    title = table.title(column)
    unix_unit = _UNIX_UNITS.get(len(f"{first:.0f}"))
    sample = table.sample(column)
    are_whole = all(re.fullmatch(r"\d+(\.0)?", cell) for cell in sample)
    if words(title) == "msec":  # nginx's is in seconds, with three decimals
        if unix_unit or are_whole:
            return unix_unit or "ms"
        raise InputError("'msec' could be in ms, or in seconds as nginx's is.", _ASK_FOR_UNIT)
    notes = [note for note in table.notes if re.search(r"time|stamp|arriv|unit", note, re.I)]
    if table.width != 1:
        notes = [note for note in notes if _is_sentence(note)]
    for text in [title, *notes]:
        if unit := _unit_in(text, unix_unit):
            return unit
    if int(first) in _SPREADSHEET_DAYS and all(cell[:7] == sample[0][:7] for cell in sample):
        raise InputError("its stamps could be seconds, or a spreadsheet's days.", _ASK_FOR_UNIT)
    if unix_unit:
        return unix_unit
    is_json = isinstance(table, JsonLines)
    is_mooncake = words(title) == "timestamp" and set(map(words, table.titles)) >= _MOONCAKE_KEYS and are_whole
    if is_mooncake and is_json:
        return "ms"
    hints_at_a_unit = _UNIT_HINT.search(title) or any(map(_FRACTION.search, table.notes))
    hints_at_a_unit = hints_at_a_unit or "unit" in map(words, table.titles)
    if is_json or is_mooncake or hints_at_a_unit or first >= _MOST_SECONDS:
        raise InputError(f"nothing says surely which unit '{title}' is in.", _ASK_FOR_UNIT)
    return "s"


def _is_sentence(note: str) -> bool:
    return bool(re.search(r"\b(times?|(time ?)?stamps?|arrivals?) (are |is )?in\b", words(note)))


def _unit_in(text: str, unix_unit: str | None) -> str | None:
    """The unit that a title names. A word such as `us` or `min` must end it to count as one."""
    title = _NO_UNIT.sub("", words(_TIME_ZONE.sub("", text))).strip()
    unit_words = [word for word in title.split() if unit_of_word(word)]
    if not unit_words:
        return None
    word = unit_words[0]
    unit = unit_of_word(word)
    is_clear = len(set(map(unit_of_word, unit_words))) == 1
    if _EVERYDAY_WORDS.fullmatch(word) and not re.search(rf"\b{word}( since| from|$)", title):
        is_clear = False
    if not is_clear and not unix_unit:
        raise InputError(f"it is not clear which unit '{text[:60]}' names.", _ASK_FOR_UNIT)
    # A clock that counts µs or ns since the machine started can have as many digits as Unix time.
    if is_clear and unix_unit not in (None, unit) and unit not in ("us", "ns"):
        raise InputError(
            f"'{text[:60]}' names the unit {unit}, but the stamps look like Unix time in {unix_unit}.", _ASK_FOR_UNIT
        )
    return unit if is_clear else unix_unit
