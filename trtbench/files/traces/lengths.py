"""The length of each request of a trace, from a column of token counts."""

import functools
import math
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.settings import MOST_TOKENS
from trtbench.spec.traffic_settings import TraceForm

from .table import Table, read_table, words
from .trace import SIZE_LIMIT, read_trace

# Azure's is ContextTokens, Mooncake's input_length, and BurstGPT's Request tokens.
_TITLE = re.compile(r"((num|n) )?((context|input|prompt|request|seq|sequence) )?(tokens?|length|len)( count)?")


def read_lengths(path: str, form: TraceForm) -> NDArray[np.int64] | None:
    """One for each request, or None if no column is named or headed as the length."""
    if form.length == "none":
        return None
    return _lengths(path, os.path.getmtime(path), form)


@functools.lru_cache(maxsize=2)
def _lengths(path: str, changed: float, form: TraceForm) -> NDArray[np.int64] | None:
    requests = read_trace(path, form).seconds.size
    table = read_table(disk.read_text(Path(path), SIZE_LIMIT), form.column)
    try:
        column = _column(table, form.length)
        if column is None:
            return None
        lengths = _values(table, column)
        if lengths.size != requests:
            raise InputError("its rows count requests, so they cannot give each one's length.")
    except InputError as error:
        remedy = error.remedy or "To replay only its times, give --arrivals-length none."
        raise InputError(f"{path}: {error.message}", remedy) from None
    return lengths


def _column(table: Table, named: str | None) -> int | None:
    if named is not None:
        return table.column_named(named, "--arrivals-length")
    titled = [title for title in table.titles if _TITLE.fullmatch(words(title))]
    if len(titled) > 1:
        raise InputError(
            f"both '{titled[0]}' and '{titled[1]}' could be a request's length.",
            "Name one with --arrivals-length, or give --arrivals-length none.",
        )
    return table.titles.index(titled[0]) if titled else None


def _values(table: Table, column: int) -> NDArray[np.int64]:
    """A length of 0, which traces give to a request that failed, counts as 1."""
    table.check_separators(column)
    lengths = []
    for line, cell in table.cells(column):
        try:
            length = table.number(line, cell)
        except ValueError:
            length = math.nan
        if not (0 <= length <= MOST_TOKENS and length.is_integer()):
            raise InputError(
                f"'{cell}' in line {line} is no length from 0 to {MOST_TOKENS:,}, which the column "
                f"'{table.name(column)}' should hold."
            )
        lengths.append(max(int(length), 1))
    return np.array(lengths, np.int64)
