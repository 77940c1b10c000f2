"""Reading a folder of past jobs: their order, steps in their level, retired cases and copies."""

import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone

from trtbench.result import Run

_LEAST_STEP = 0.05
_TIMES_THE_USUAL = 10  # so that noise is seldom taken for a step, which would narrow the interval


def date_of(run: Run) -> datetime | None:
    """When it was measured. A date with no zone is taken as UTC."""
    # Python 3.10 reads neither Z nor +0100, and only 3 or 6 decimals of a second.
    text = re.sub(r"(:\d\d[.\d]*[+-]\d\d)(\d\d)$", r"\1:\2", run.created or "")
    text = re.sub(r"(?<=\.)\d+", lambda decimals: decimals[0][:6].ljust(6, "0"), text)
    try:
        date = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)


def by_date(runs: Sequence[Run]) -> list[Run]:
    """Oldest first. A run with no date keeps its place."""
    dates = [date_of(run) for run in runs]
    in_order = iter(sorted((date, index) for index, date in enumerate(dates) if date))
    return [runs[next(in_order)[1]] if date else run for run, date in zip(runs, dates, strict=True)]


def levels(figures: Sequence[float]) -> list[Sequence[float]]:
    """The figures, oldest first, cut wherever one job jumps far more than the others do."""
    jumps = [abs(math.log(after / before)) for before, after in itertools.pairwise(figures)]
    if len(jumps) < 3:
        return [figures]
    least = max(math.log1p(_LEAST_STEP), _TIMES_THE_USUAL * statistics.median(jumps))
    cuts = [0, *(index for index, jump in enumerate(jumps, 1) if jump > least), len(figures)]
    return [figures[start:end] for start, end in itertools.pairwise(cuts)]


def retired(runs: Sequence[Run]) -> set[str]:
    """Cases that a later job did without: another case has run twice since they last did."""
    later: Counter[str] = Counter()
    found = set()
    for run in reversed(runs):
        if run.name not in later and max(later.values(), default=0) > 1:
            found.add(run.name)
        later[run.name] += 1
    return found


def identity(run: Run) -> object:
    """Equal for copies of one measurement, in whichever files they lie."""
    medians = [summary.median for summary in run.metrics.values()]
    figures = (*medians, run.throughput_per_s, *run.memory_bytes.values())
    return (run.name, run.created, figures) if run.created and run.processes else id(run)
