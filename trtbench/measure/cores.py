"""Sharing a host's cores among the workers of its GPUs."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path


def usable() -> set[int]:
    """The logical CPUs that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def _core_of(cpu: int) -> tuple[int, int]:
    """The socket and the physical core of a logical CPU."""
    folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    try:
        socket = int((folder / "physical_package_id").read_bytes())
        return socket, int((folder / "core_id").read_bytes())
    except OSError:
        return 0, cpu


def shares(count: int) -> list[tuple[int, ...] | None]:
    """Equal runs of whole cores, with their hyperthreads. None if there are too few to go round."""
    cpus_by_core: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for cpu in sorted(usable()):
        cpus_by_core[_core_of(cpu)].append(cpu)
    cores = sorted(cpus_by_core)
    if count < 2 or len(cores) < count or not hasattr(os, "sched_setaffinity"):
        return [None] * count
    cores_in_share = len(cores) // count
    all_shares: list[tuple[int, ...] | None] = []
    for index in range(count):
        cpus = []
        for core in cores[index * cores_in_share : (index + 1) * cores_in_share]:
            cpus += cpus_by_core[core]
        all_shares.append(tuple(sorted(cpus)))
    return all_shares


@contextlib.contextmanager
def held_to(cores: tuple[int, ...] | None) -> Iterator[None]:
    """Keep the calling thread, and the processes that it starts, on these cores."""
    before = usable()
    if cores:
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, before)
