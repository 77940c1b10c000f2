"""Where jobs run side by side: this machine's GPUs, or a Ray cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.spec.warnings import Notice


@dataclass(frozen=True, kw_only=True)
class DeviceSlot:
    """A GPU or a CPU, on which one job runs at a time."""

    name: str  # the device's model
    index: int | None  # a GPU's index on its node, or None for the CPU
    node: str = ""  # its node's ID, in a cluster


@dataclass(frozen=True)
class Task:
    job: Job  # what is to run
    slots: frozenset[DeviceSlot]  # those that suit it


# What runs one job. Ray finds it by its name, so it must be a module's own function.
RunJob = Callable[[Harness, Job], Outcome]


class Pool(Protocol):
    """Several devices to run on."""

    notices: list[Notice]  # what there is to say about them

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        """Its devices, of the sorts that these jobs need."""

    def run(self, tasks: Sequence[Task], run_job: RunJob, done: Callable[[int, Outcome], None]) -> None:
        """Start them in their order, and call `done` once with the index of each."""
