"""Sharing a host's cores among the workers of its GPUs."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path


def usable() -> set[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def _core_of(cpu: int) -> tuple[int, ...]:
    folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    try:
        return tuple(int((folder / x).read_bytes()) for x in ("physical_package_id", "core_id"))
    except OSError:
        return 0, cpu


def shares(count: int) -> list[tuple[int, ...] | None]:
    """Equal runs of whole cores, with their hyperthreads. None if there are too few to go round."""
    threads: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for cpu in sorted(usable()):
        threads[_core_of(cpu)].append(cpu)
    cores = [own for _, own in sorted(threads.items())]
    if count < 2 or not (each := len(cores) // count) or not hasattr(os, "sched_setaffinity"):
        return [None] * count
    runs = (cores[index * each :][:each] for index in range(count))
    return [tuple(sorted(cpu for core in run for cpu in core)) for run in runs]


@contextlib.contextmanager
def held_to(cores: tuple[int, ...] | None) -> Iterator[None]:
    """The calling thread alone, and the processes that it starts."""
    before = usable()
    if cores:
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, before)
