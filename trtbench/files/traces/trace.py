"""A file of the times at which requests arrived, or of how many did in each stretch of time."""

import csv
import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbench.errors import InputError, suggest
from trtbench.files import disk
from trtbench.spec.traffic_settings import PATTERNS, RATES, TraceForm
from trtbench.spec.warnings import Notice, notice

from . import spreading, stamps
from .counts import read_counts
from .spreading import Intervals
from .table import Floats, read_table

SIZE_LIMIT = 256 << 20
_FORM = "Give one time stamp a line, in seconds or as 2026-01-31T12:00:00.250, oldest first."


@dataclass(frozen=True)
class Trace:
    seconds: Floats  # from the first request to each
    rate_per_s: float  # the mean over the whole trace
    warning: Notice | None  # what had to be assumed
    intervals: Intervals | None = None  # if the file gave only these, `seconds` are spread in them

    @functools.cached_property
    def label(self) -> str:
        """A name that stays the same however the file was written, and whatever the seed."""
        columns = [self.seconds]
        if intervals := self.intervals:
            columns = [intervals.starts, intervals.widths, intervals.counts.astype(np.float64)]
        digest = hashlib.sha256()
        for column in columns:
            digest.update((column * 1e5 + 0.123).round().astype(np.int64).data)
        return f"trace {digest.hexdigest()[:8]}"


def read_trace(path: str, form: TraceForm | None = None, seed: int = 0) -> Trace:
    if not os.path.exists(path) and Path(path).name == path and "." not in path:
        raise InputError(f"--arrivals {path} is no pattern and no file.", suggest(path, PATTERNS))
    changed = os.path.getmtime(path) if os.path.exists(path) else None
    return _trace(path, changed, form or TraceForm(), seed)


@functools.lru_cache(maxsize=2)
def _trace(path: str, changed: float | None, form: TraceForm, seed: int) -> Trace:
    """The trace. `changed` is only there so that a changed file misses the cache."""
    arrivals, warning = _read(path, changed, form)
    if isinstance(arrivals, Intervals):
        rate = arrivals.rate_per_s
    else:
        rate = (arrivals.size - 1) / float(arrivals[-1])
    if not RATES[0] <= rate <= RATES[1]:
        raise InputError(
            f"{path} has {rate:.3g} requests a second, which cannot be replayed.",
            "If its stamps are in another unit, give --arrivals-unit, or head the column time_ms.",
        )
    if isinstance(arrivals, Intervals):
        return Trace(arrivals.spread(seed), rate, warning, arrivals)
    return Trace(arrivals, rate, warning)


@functools.lru_cache(maxsize=2)
def _read(path: str, changed: float | None, form: TraceForm) -> tuple[Floats | Intervals, Notice | None]:
    text = disk.read_text(Path(path), SIZE_LIMIT)
    try:
        with np.errstate(over="raise", invalid="raise"):
            return _arrivals(text, form)
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.remedy or _FORM) from None
    except (csv.Error, FloatingPointError) as error:
        raise InputError(f"{path} is no list of time stamps: {error}.", _FORM) from None


def _arrivals(text: str, form: TraceForm) -> tuple[Floats | Intervals, Notice | None]:
    table = read_table(text, form.column)
    column = stamps.time_column(table, form.column)
    seconds = stamps.read_seconds(table, column, form.unit)
    if form.column is None:
        stamps.check_first_is_a_stamp(table, seconds)
    if counted := read_counts(table, column, seconds, form):
        return counted, None
    if form.spread_s == 0:
        return seconds, None
    if form.spread_s is not None:
        return spreading.over_ticks(seconds, form.spread_s), None
    if tick_s := spreading.tick_of(seconds):
        return spreading.over_ticks(seconds, tick_s), notice(
            "trace-spread",
            f"The trace's stamps are only exact to {tick_s:g} s, so each request was placed at "
            "random within that time. If they really came in bursts, give --arrivals-spread 0s.",
        )
    if spreading.are_often_shared(seconds):
        return seconds, notice(
            "trace-bursts",
            "Many of the trace's requests share a stamp, and were replayed as bursts. If its "
            "stamps were rounded, give their step, as in --arrivals-spread 100ms.",
        )
    return seconds, None
