"""Jobs spread over this machine's GPUs, each of which has a thread that takes the next."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from trtbench.errors import InputError, NeedsRanks, NoGpuError
from trtbench.measure import cores
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.progress import DeviceProgress
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice

from . import DeviceSlot, RunJob, Task


class LocalGpus:
    """The pool of this machine's devices.

    Jobs with ranks, and those on the CPU, come last, and each has the machine to itself.
    """

    def __init__(self, harness: Harness) -> None:
        self.notices: list[Notice] = []
        self._harness = harness
        self._gpus: list[tuple[str, str]] = []
        self._waiting: dict[int, Task] = {}
        self._last: dict[int, Task] = {}
        self._lock = threading.Lock()
        self._stop = threading.Event()

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        if not all(job.on_cpu for job in jobs):
            try:
                self._gpus = self._harness.list_gpus()
            except NoGpuError:
                if not any(job.on_cpu for job in jobs):  # those can still run
                    raise
        gpus = [DeviceSlot(name=name, index=index) for index, (name, _) in enumerate(self._gpus)]
        return [*gpus, DeviceSlot(name="CPU", index=None)]

    def run(self, tasks: Sequence[Task], run_job: RunJob, done: Callable[[int, Outcome], None]) -> None:
        self._run_job = run_job
        self._done = done
        used: set[DeviceSlot] = set()
        for index, task in enumerate(tasks):
            if task.job.on_cpu or task.job.settings.ranks:
                self._last[index] = task
            else:
                self._waiting[index] = task
                used |= task.slots
        slots = sorted(used, key=lambda slot: slot.index or 0)
        with ThreadPoolExecutor(len(slots) or 1) as threads:
            try:
                shares = zip(slots, cores.shares(len(slots)), strict=True)
                working = [threads.submit(self._work_on, slot, share) for slot, share in shares]
                for thread in as_completed(working):
                    thread.result()
            finally:
                self._stop.set()
        for index, task in self._last.items():
            done(index, self._run_alone(task))

    def _take(self, slot: DeviceSlot) -> tuple[int, Task] | None:
        with self._lock:
            for index, task in self._waiting.items():
                if slot in task.slots:
                    return index, self._waiting.pop(index)
        return None

    def _work_on(self, slot: DeviceSlot, share: tuple[int, ...] | None) -> None:
        """Run jobs on one GPU, with this share of the cores, until none that suits it is left."""
        progress = DeviceProgress(self._harness.progress, f"GPU {slot.index}")
        cards = [uuid for _, uuid in self._gpus]
        with cores.held_to(share):
            while not self._stop.is_set() and (taken := self._take(slot)):
                index, task = taken
                with self._harness.branch(progress, cards[slot.index or 0], cards, self._stop) as harness:
                    outcome = self._run_job(harness, task.job.on_its_only_gpu())
                with self._lock:
                    self._finish(index, task, replace(outcome, cores=share))
        progress.end()

    def _finish(self, index: int, task: Task, outcome: Outcome) -> None:
        """An engine that turns out to need ranks is tried again at the end, with all the GPUs."""
        error = outcome.problem and outcome.problem.error()
        if not isinstance(error, NeedsRanks) or not task.job.settings.devices:
            self._done(index, outcome)
            return
        try:
            job = task.job.changed(lambda settings: with_ranks(settings, error, len(task.slots)))
            self._last[index] = Task(job, task.slots)
        except InputError as refusal:
            self._done(index, Outcome.failed(task.job.cases, refusal))

    def _run_alone(self, task: Task) -> Outcome:
        job = task.job
        if job.gpu_kind and not job.on_cpu:
            gpus = tuple(sorted(slot.index or 0 for slot in task.slots))
            job = job.changed(lambda settings: replace(settings, device=0, devices=gpus))
        return self._run_job(self._harness, job)


def with_ranks(settings: RunSettings, needs: NeedsRanks, gpus: int) -> RunSettings:
    """For an engine that turned out to be multi-device, where only `--devices` was given."""
    try:
        return replace(settings, ranks=needs.ranks or gpus)
    except InputError as error:
        raise InputError(f"{needs.message}\n{error.message}") from None
