"""Traces whose rows are stretches of time, each with a count of its requests."""

import math
import re
import shlex

import numpy as np

from trtbench.errors import InputError
from trtbench.spec.traffic_settings import MOST_REQUESTS, TIME_UNITS, TraceForm

from .spreading import Intervals
from .stamps import unit_of_word
from .table import Floats, Table, too_many, words

_COUNT_TITLE = re.compile(
    r"((num|n|number of|total|cumulative) )?(requests?|reqs?|count|[qr]p[sm]|hits)( count)?"
    r"( (per )?(s|sec|second|min|minute))?"
)
_TOTAL_TITLE = re.compile(r"\b(total|cum|cumsum|cumulative|running)\b")
_RATE_TITLE = re.compile(r"\b(rate|throughput)\b")
_PER_UNIT = re.compile(r"\b(?:per |[fqrt]p(?=[sm]\b))(\w+)")
_OF_ONE_REQUEST = re.compile(r"\b(id|index|length|len|tokens?|size|bytes|latency|status|duration)\b")
_OF_MANY_REQUESTS = re.compile(r"\b(requests|\d(\d\d|xx))\b|^(count|sum|num)\b.* id$")
_NUMBER = re.compile(r"-?\d[\d., ]*(e[+-]?\d+|\w)?", re.I)
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ROWS_TO_JUDGE = 100_000
_FEWEST_POLLS = 8


def read_counts(table: Table, time_column: int, seconds: Floats, form: TraceForm) -> Intervals | None:
    """The stretches of time that the rows count. None if each row is one request."""
    if form.count == "none":
        return None
    if form.count is not None:
        column: int | None = table.column_named(form.count, "--arrivals-count")
    else:
        column = _evident_column(table, time_column, seconds)
    if column is None:
        if form.count_kind:
            raise InputError("--arrivals-count-kind needs --arrivals-count.", "Name that column.")
        return None
    if column == time_column:
        raise InputError(f"'{table.name(time_column)}' cannot be both the time and the count.")
    intervals = _intervals(table, column, seconds, form)
    if intervals.counts.sum() < 2:
        raise InputError(f"its column '{table.name(column)}' counts fewer than two requests.")
    return intervals


def _step(seconds: Floats) -> float:
    """The usual time from one row to the next. Rows with a count of 0 may have been left out."""
    gaps = np.diff(seconds)
    return float(np.quantile(gaps[gaps > 0], 0.25, method="lower"))


def _evident_column(table: Table, time_column: int, seconds: Floats) -> int | None:
    """The column headed as a count, if the rows are evenly spaced. Any doubt is an error."""
    others = [column for column in range(table.width) if column != time_column]
    if not others and _COUNT_TITLE.fullmatch(words(table.title(time_column))):
        remedy = "Add a column of times. If these are stamps, give --arrivals-count none."
        raise InputError(f"'{table.name(time_column)}' seems to count requests.", remedy)
    if not others:
        return None
    for column in others:
        is_metric = words(table.title(column)) in ("metric", "metric name")
        if is_metric and len(set(table.sample(column))) > 1:
            remedy = "Keep the rows of one, such as k6's http_reqs."
            raise InputError("it has a row for each metric, and not for each request.", remedy)
    step = _step(seconds)
    gaps = np.diff(seconds)
    are_even = gaps.all() and np.mean(abs(gaps - step) < 0.05 * step) > 0.5
    suspects = [
        column
        for column in others
        if _COUNT_TITLE.fullmatch(words(table.title(column))) and _could_count(table, column)
    ]
    if len(suspects) == 1 and are_even:
        return suspects[0]
    cause = "seems to count the requests of each row"
    if not suspects and (are_even or _are_polled(seconds)):
        suspects = [column for column in others if _is_unexplained(table, column)]
        cause = f"may count requests, since there is a row for each {step:g} s"
    if not suspects:
        return None
    choices = " or ".join(_flags_for(table, column) for column in suspects[:3])
    raise InputError(
        f"its column '{table.name(suspects[0])}' {cause}.",
        f"Give {choices}. If each row is one request, give --arrivals-count none.",
    )


def _are_polled(seconds: Floats) -> bool:
    """Whether the rows come as a monitor writes them: about evenly, and as many at each time."""
    stamps, row_counts = np.unique(seconds[:_ROWS_TO_JUDGE], return_counts=True)
    gaps = np.diff(stamps)
    if gaps.size < _FEWEST_POLLS:
        return False
    are_near = abs(gaps / np.median(gaps) - 1) < 0.3
    return bool(np.mean(are_near) > 0.8 and np.mean(row_counts == np.median(row_counts)) > 0.8)


def _flags_for(table: Table, column: int) -> str:
    flags = f"--arrivals-count {shlex.quote(table.name(column))}"
    if _TOTAL_TITLE.search(words(table.title(column))):
        return f"{flags} --arrivals-count-kind total"
    return flags


def _could_count(table: Table, column: int) -> bool:
    """Whether the column holds neither only text nor only ones."""
    sample = table.sample(column)
    is_text = any(sample) and not any(map(_NUMBER.fullmatch, sample))
    return not is_text and any(cell not in ("1", "1.0") for _, cell in table.cells(column))


def _is_unexplained(table: Table, column: int) -> bool:
    """Whether the column holds numbers that neither describe one request nor number the rows."""
    sample = table.sample(column)
    counting = [str(number) for number in range(len(sample) + 1)]
    numbers_rows = sample in (counting[:-1], counting[1:])  # from 0 or from 1
    title = words(table.title(column))
    is_of_one = _OF_ONE_REQUEST.search(title) and not _OF_MANY_REQUESTS.search(title)
    if numbers_rows or not any(sample) or is_of_one:
        return False
    return _could_count(table, column)


def _values(table: Table, column: int) -> Floats:
    values = []
    for line, cell in table.cells(column):
        try:
            value = table.number(line, cell)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise InputError(
                f"line {line} has no count of requests, but '{cell[:40]}'.", "Give each row a number that is 0 or more."
            )
        values.append(value)
    return np.array(values)


def _rate_unit_s(title: str) -> float | None:
    """60 for `requests/min` or `rpm`, and None for a title that names no rate."""
    per = _PER_UNIT.search(words(title.replace("/", " per ")))
    if not per:
        return None
    unit = "min" if per[1] == "m" else unit_of_word(per[1])
    return TIME_UNITS[unit] if unit else None


def _kind(title: str, values: Floats) -> str:
    if _rate_unit_s(title):
        return "rate"
    steps = np.diff(values)
    only_rises = values.size > _FEWEST_POLLS and (steps >= 0).all() and steps.any()
    if only_rises or _TOTAL_TITLE.search(words(title)) or _RATE_TITLE.search(words(title)):
        raise InputError(
            f"it is not clear how its column '{title}' counts requests.",
            "Give --arrivals-count-kind row for the requests of each row, rate for requests a "
            "second, or total for a running total.",
        )
    return "row"


def _intervals(table: Table, column: int, seconds: Floats, form: TraceForm) -> Intervals:
    title = table.title(column)
    values = _values(table, column)
    kind = form.count_kind or _kind(title, values)
    step = _step(seconds)
    gaps = np.diff(seconds)
    if kind != "row" and not gaps.all():
        raise InputError(
            f"line {table.line_of(int(gaps.argmin()) + 1)} has the same time as the row before.",
            "Keep one row for each time, such as only Locust's Aggregated rows.",
        )
    if kind == "total":
        starts = seconds[:-1]
        widths = gaps
        counts = np.diff(values)
        if (counts < 0).any():
            raise InputError(
                f"the running total falls at line {table.line_of(int((counts < 0).argmax()) + 1)}.",
                "Keep the rows on one side of it, or give --arrivals-count-kind row.",
            )
    elif kind == "rate":
        starts = seconds
        widths = np.append(gaps, step)
        counts = values * widths / (_rate_unit_s(title) or 1.0)
    else:
        _check_whole(table, column, values)
        starts = seconds
        widths = np.full(seconds.size, step)
        counts = values
    if form.spread_s is not None:
        widths = np.full(starts.size, form.spread_s)
    if counts.sum() > MOST_REQUESTS:
        raise too_many()
    whole_counts = np.diff(np.cumsum(counts).round(), prepend=0).astype(np.int64)
    return Intervals(starts, widths, whole_counts)


def _check_whole(table: Table, column: int, values: Floats) -> None:
    """Refuse a fraction, which shows a rate, and 1.200, which may be 1200."""
    for (line, cell), value in zip(table.cells(column), values, strict=True):
        if _GROUPED_DIGITS.fullmatch(cell) or not value.is_integer():
            raise InputError(
                f"'{cell}' in line {line} is no plain count of requests.",
                "Write it as 1200, or give --arrivals-count-kind rate for requests a second.",
            )
