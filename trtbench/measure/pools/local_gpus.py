"""Jobs spread over this machine's GPUs, each of which has a thread that takes the next."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from trtbench.errors import InputError, NeedsRanks, NoGpuError
from trtbench.measure import cores
from trtbench.measure.job import DeviceSlot, Job, Outcome, Perform, Task
from trtbench.measure.journal import Journal
from trtbench.measure.local import LocalExecutor
from trtbench.measure.progress import Placed
from trtbench.measure.workspace import Workspace
from trtbench.spec.protocol import ListGpus
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice


def list_gpus(workspace: Workspace) -> list[tuple[str, str]]:
    """Each one's name, and what CUDA_VISIBLE_DEVICES calls it.

    A process may be shown only one MIG slice, so each that is listed there is asked for alone.
    """
    listed = [each.strip() for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    found = []
    for shown in listed if any(each.startswith("MIG-") for each in listed) else [None]:
        with workspace.branch(workspace.progress, shown) as own:
            for gpu in own.worker("the list of GPUs", RunSettings()).ask(ListGpus()):
                name, uuid = gpu.gpu or "", gpu.gpu_uuid or ""
                found.append((name, shown or (f"MIG{uuid[3:]}" if " MIG " in name else uuid)))
    return found


class Devices:
    """Jobs with ranks, and those on the CPU, come last, and each has the machine to itself."""

    def __init__(self, executor: LocalExecutor, journal: Journal | None) -> None:
        self._executor, self._workspace, self._journal = executor, executor.workspace, journal
        self._lock, self._stop = threading.Lock(), threading.Event()
        self.notices: list[Notice] = []

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        self._gpus, on_cpu = [], {job.on_cpu for job in jobs}
        with contextlib.suppress(*[NoGpuError] * (True in on_cpu)):  # those can still run
            self._gpus = list_gpus(self._workspace) if False in on_cpu else []
        on_gpus = [DeviceSlot(name=name, index=index) for index, (name, _) in enumerate(self._gpus)]
        return [*on_gpus, DeviceSlot(name="CPU", index=None)]

    def run(
        self, tasks: Sequence[Task], perform: Perform, done: Callable[[int, Outcome], None]
    ) -> None:
        self._perform, self._done = perform, done
        self._last = {i: x for i, x in enumerate(tasks) if x.job.on_cpu or x.job.settings.ranks}
        self._waiting = {i: x for i, x in enumerate(tasks) if i not in self._last}
        used = {slot for task in self._waiting.values() for slot in task.slots}
        slots = sorted(used, key=lambda slot: slot.index or 0)
        with ThreadPoolExecutor(len(slots) or 1) as threads:
            try:
                shares = zip(slots, cores.shares(len(slots)), strict=True)
                lanes = [threads.submit(self._lane, *each) for each in shares]
                for lane in as_completed(lanes):
                    lane.result()
            finally:
                self._stop.set()
        for index, task in self._last.items():
            done(index, self._alone(task))

    def _take(self, slot: DeviceSlot) -> tuple[int, Task] | None:
        with self._lock:
            index = next((i for i, task in self._waiting.items() if slot in task.slots), None)
            return None if index is None else (index, self._waiting.pop(index))

    def _lane(self, slot: DeviceSlot, share: tuple[int, ...] | None) -> None:
        progress = Placed(self._workspace.progress, f"GPU {slot.index}")
        cards = [uuid for _, uuid in self._gpus]
        visible = cards[slot.index or 0]
        with cores.held_to(share):
            while not self._stop.is_set() and (taken := self._take(slot)):
                index, task = taken
                with self._workspace.branch(progress, visible, self._stop) as workspace:
                    executor = LocalExecutor(workspace, self._journal, cards=cards)
                    outcome = self._perform(executor, task.job.on_its_only_gpu())
                with self._lock:
                    self._finish(index, task, dataclasses.replace(outcome, cores=share))
        progress.end()

    def _finish(self, index: int, task: Task, outcome: Outcome) -> None:
        error = outcome.problem and outcome.problem.error()
        if not isinstance(error, NeedsRanks) or not task.job.settings.devices:
            return self._done(index, outcome)
        try:
            job = task.job.changed(lambda own: with_ranks(own, error, len(task.slots)))
        except InputError as refusal:
            return self._done(index, Outcome.failed(task.job.cases, refusal))
        self._last[index] = Task(job, task.slots)
        return None

    def _alone(self, task: Task) -> Outcome:
        job = task.job
        if job.gpu_kind and not job.on_cpu:
            own = tuple(sorted(slot.index or 0 for slot in task.slots))
            job = job.changed(lambda x: dataclasses.replace(x, device=0, devices=own))
        return self._perform(self._executor, job)


def with_ranks(settings: RunSettings, needs: NeedsRanks, gpus: int) -> RunSettings:
    """For an engine that turned out to be multi-device, where only `--devices` was given."""
    try:
        return dataclasses.replace(settings, ranks=needs.ranks or gpus)
    except InputError as error:
        raise InputError(f"{needs.message}\n{error.message}") from None
