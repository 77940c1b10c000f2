"""Reading a folder of past jobs: their order, retired cases, copies, and which to trust."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timezone

from trtbench.spec.result import Run


def date_of(run: Run) -> datetime | None:
    """When it was measured. A date with no zone is taken as UTC."""
    from dateutil.parser import isoparse  # late, since one result has no dates to order

    try:
        date: datetime = isoparse(run.created or "")
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)


def by_date(runs: Sequence[Run]) -> list[Run]:
    """The runs, oldest first. One with no date keeps its place."""
    dated = [(date, index) for index, date in enumerate(map(date_of, runs)) if date]
    ordered = list(runs)
    for (_, place), (_, index) in zip(dated, sorted(dated), strict=True):
        ordered[place] = runs[index]
    return ordered


def retired(runs: Sequence[Run], current: Collection[str]) -> set[str]:
    """Cases that two later jobs did without, where those jobs had all of the `current` cases.

    A job that was filtered, or lost a case, shows nothing.
    """
    waiting = {run.name for run in runs if run.name in current}
    later: Counter[str] = Counter()
    names = set()
    seen = set()
    for run in reversed(runs):
        if run.name not in seen and later and not waiting:
            names.add(run.name)
        seen.add(run.name)
        if not run.partial and run.name in waiting:
            later[run.name] += 1
            if later[run.name] == 2:
                waiting.remove(run.name)
    return names


def disturbances(run: Run) -> set[str]:
    """What slowed it that was not its model's doing. A blip leaves the medians as they were."""
    readings = []
    for process in run.processes:
        readings += process.readings
    counts = {
        "throttled": sum(bool(reading.throttling) for reading in readings),
        "shared": sum(bool(reading.other_processes) for reading in readings),
    }
    warned = {"throttled": run.warns_of("throttled"), "shared": run.warns_of("shared-gpu")}
    blips = {how for how, count in counts.items() if 0 < 2 * count < len(readings)}
    return {how for how in warned if warned[how]} - blips


def trusted(runs: Sequence[Run]) -> Sequence[Run]:
    """The jobs, without those that would excuse a slowdown, unless there are no others."""
    sound = [run for run in runs if not run.overloaded and not run.rejected] or runs
    quiet = [run for run in sound if not disturbances(run)]
    if not quiet:
        return sound
    metric = quiet[-1].main_metric or ""
    usual = quiet[-1].median(metric) or 0
    return [run for run in sound if not disturbances(run) or 0 < (run.median(metric) or 0) < usual]


def identity(run: Run) -> object:
    """A key that copies of one measurement share, in whichever files and under whichever names."""
    if not run.metrics or not (run.method.tool == "trtexec" or (run.created and run.processes)):
        return id(run)  # too little is known of it to tell a copy from a second, equal result
    # trtexec's exports are named after their files, and know no engine.
    where = (run.created, run.engine.path, run.environment, run.method, repr(run.shapes))
    return (*where, *run.metrics.values(), run.throughput_per_s, *run.memory_bytes.values())
