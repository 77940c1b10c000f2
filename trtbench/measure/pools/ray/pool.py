"""Handing jobs to Ray, which places them, holds their GPUs and retries those of a lost node."""

import functools
import json
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.queue import Queue

from trtbench import codec
from trtbench.errors import MachineError, TrtbenchError
from trtbench.files import disk
from trtbench.files.digests import file_digest
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.journal import lasting_part
from trtbench.measure.pools import DeviceSlot, RunJob, Task
from trtbench.spec.warnings import Notice, notice

from . import job_files, members, node

_CHUNK_BYTES = 32 << 20
_RETRIES = 3
_CANCEL_S = 15
_AHEAD = 2  # jobs in Ray's hands for each slot, so that its store holds only the files of those
_ALL_LOST = "Every node that could run it was lost."
_ON_THE_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
# The task's own process never opens the GPU, so it can be used again.
_RUN: Any = ray.remote(max_calls=0, max_retries=_RETRIES)(node.run)


@dataclass(frozen=True)
class _JournalEntry:
    """An outcome in the journal. It stands while a slot of that name has the same software."""

    outcome: Outcome  # of a job in which nothing failed
    slot: str  # the name of the device that it ran on
    software: str  # as the node's inventory gave it


@dataclass
class _SentTask:
    number: int  # its index among the tasks
    task: Task  # the job, and the slots that suit it
    entry: Path  # where the journal is to keep its outcome
    digests: list[str]  # of the files that it needs in Ray's store
    place: str | None = None  # where it runs, once it has said so


class Cluster:
    """A Ray cluster, as a Pool. An `answer` is Ray's reference to what a task will return."""

    def __init__(self, harness: Harness) -> None:
        assert harness.journal
        self._harness = harness
        self._progress = harness.progress
        self._journal = harness.journal
        self.notices: list[Notice] = []
        self._sent: dict[Any, _SentTask] = {}  # by their answers
        self._chunks: dict[str, list[Any]] = {}  # each file in Ray's store, by its digest
        self._tasks_by_digest: Counter[str] = Counter()  # how many sent tasks need each of those

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        self._progress.stage("Asking the cluster's nodes what they have")
        on_cpu = [job.on_cpu for job in jobs]
        self._members, refusals = members.survey(wants_gpus=not all(on_cpu), wants_cpu=any(on_cpu))
        slots = []
        for member in self._members.values():
            slots += member.slots
        if refusals and not slots:
            raise MachineError("\n".join(["No node of the cluster can run the cases.", *refusals]))
        self.notices += [notice("node-refused", refusal) for refusal in refusals]
        return slots

    def run(self, tasks: Sequence[Task], run_job: RunJob, done: Callable[[int, Outcome], None]) -> None:
        self._run_job = run_job
        self._done = done
        self._news = Queue(actor_options=_ON_THE_HEAD)
        waiting: defaultdict[frozenset[DeviceSlot], deque[tuple[int, Task]]] = defaultdict(deque)
        for number, task in enumerate(tasks):
            waiting[task.slots].append((number, task))
        checked_at = time.monotonic()
        try:
            while self._sent or any(waiting.values()):
                for slots, queue in waiting.items():
                    self._send_ahead(slots, queue)
                ready = []
                if self._sent:
                    ready, _ = ray.wait(list(self._sent), timeout=0.2)
                self._show_news()
                for answer in ready:
                    self._receive(answer)
                if time.monotonic() - checked_at > 1:
                    self._drop_lost_nodes()
                    checked_at = time.monotonic()
        finally:
            self._cancel()

    def _send_ahead(self, slots: frozenset[DeviceSlot], queue: deque[tuple[int, Task]]) -> None:
        """Send the next tasks that wait for these slots, until Ray has enough of them."""
        sent_count = sum(sent.task.slots == slots for sent in self._sent.values())
        while queue and sent_count < _AHEAD * len(slots):
            number, task = queue.popleft()
            if self._start(number, task):
                sent_count += 1

    def _nodes_for(self, task: Task) -> list[members.Member]:
        """The nodes that are left, and that have slots enough for its ranks."""
        slots_by_node = Counter(slot.node for slot in task.slots)
        ranks = task.job.settings.ranks or 1
        return [member for member in self._members.values() if slots_by_node[member.id] >= ranks]

    def _start(self, number: int, task: Task) -> bool:
        """Send a task to Ray. False if it is done instead: it was resumed, or it cannot run."""
        job = task.job.on_its_only_gpu()
        try:
            inputs = job_files.read_by(job, self._harness.scratch)
            digests = {path: file_digest(Path(path)) for path in inputs}
            contents = job_files.by_lasting_name(digests, self._harness.scratch)
            entry = self._journal.entry_for([codec.encode(job.changed(lasting_part)), contents])
            if outcome := self._reuse(entry, task):
                self._progress.stage(f"{job.cases[0].name}: done before")
                self._done(number, outcome)
                return False
            nodes = self._nodes_for(task)
            if not nodes:
                raise self._no_node_error(task)
            # Caches travel too, but the journal's entry does not depend on them.
            caches = filter(os.path.isfile, job_files.paths_named(job, "cache"))
            digests |= {path: file_digest(Path(path)) for path in caches}
            chunks = {digest: self._put(path, digest) for path, digest in digests.items()}
        except TrtbenchError as error:
            self._done(number, Outcome.failed(job.cases, error))
            return False
        ids = {member.id: member.inventory.ids for member in nodes}
        order = node.Order(number=number, job=job, folder=os.getcwd(), digests=digests, ids=ids)
        # A job on the CPU takes all of it, and one on a GPU takes enough to keep that out.
        cpus = min(member.cpus for member in nodes)
        if job.on_cpu:
            resources = {"num_gpus": 0, "num_cpus": cpus}
        else:
            resources = {"num_gpus": job.settings.ranks or 1, "num_cpus": min(cpus, 0.01)}
        run = _RUN.options(**resources, label_selector=members.on_nodes(list(ids)))
        answer = run.remote(json.dumps(codec.encode(order)), chunks, self._news, self._run_job)
        self._sent[answer] = _SentTask(number, task, entry, list(chunks))
        self._tasks_by_digest.update(list(chunks))
        return True

    def _no_node_error(self, task: Task) -> MachineError:
        if {slot.node for slot in task.slots} <= self._members.keys():
            return MachineError(f"No node has {task.job.settings.ranks} GPUs for its ranks.")
        return MachineError(_ALL_LOST)

    def _put(self, path: str, digest: str) -> list[Any]:
        """The references to a file's chunks, which go into Ray's store unless they are there."""
        if digest not in self._chunks:
            with disk.open_input(Path(path)) as file:
                chunks = iter(functools.partial(file.read, _CHUNK_BYTES), b"")
                self._chunks[digest] = [ray.put(chunk) for chunk in chunks]
        return self._chunks[digest]

    def _reuse(self, entry: Path, task: Task) -> Outcome | None:
        """The journal's outcome, if the task could still run on what gave it."""
        kept = self._journal.read(entry, _JournalEntry, job_files.paths_named(task.job, "written"))
        if not kept:
            return None
        for slot in task.slots:
            member = self._members.get(slot.node)
            if member and slot.name == kept.slot and member.inventory.software == kept.software:
                self._journal.reuse(entry, task.job.cases[0].name)
                return kept.outcome
        return None

    def _forget(self, answer: Any) -> _SentTask:
        """Drop a task that has ended, with the files and the line of progress that only it had."""
        sent = self._sent.pop(answer)
        self._tasks_by_digest.subtract(sent.digests)
        for digest in sent.digests:
            if not self._tasks_by_digest[digest]:
                del self._chunks[digest]
        if sent.place and all(other.place != sent.place for other in self._sent.values()):
            self._progress.at(sent.place, None)
        return sent

    def _receive(self, answer: Any) -> None:
        sent = self._forget(answer)
        try:
            node_id, outcome_json, files = ray.get(answer)
            outcome = codec.decode(Outcome, json.loads(outcome_json))
            self._write(sent.task.job, files)
        except ray.exceptions.TaskUnschedulableError:  # its one node has gone
            self._fail(sent, MachineError(_ALL_LOST))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            self._fail(sent, MachineError(f"Ray could not run it: {type(cause).__name__}: {cause}"))
        except TrtbenchError as error:
            self._fail(sent, error)
        else:
            if not outcome.failures and node_id in self._members:
                slot_name = next(slot.name for slot in sent.task.slots if slot.node == node_id)
                software = self._members[node_id].inventory.software
                self._journal.write(sent.entry, _JournalEntry(outcome, slot_name, software))
            self._done(sent.number, outcome)

    def _fail(self, sent: _SentTask, error: TrtbenchError) -> None:
        self._done(sent.number, Outcome.failed(sent.task.job.cases, error))

    def _write(self, job: Job, files: node.Files) -> None:
        """Write the files that came back, but only where the job was to write."""
        logs = {Path(path) for path in job_files.paths_named(job, "log")}
        allowed = [os.path.abspath(path) for path in job_files.paths_named(job, "written", "cache")]
        for path, data in files.items():
            if Path(path) in logs:
                self._harness.logs.open(path).write(disk.decode_text(data).rstrip("\n"))
            elif any(map(Path(os.path.abspath(path)).is_relative_to, allowed)):
                disk.write_bytes(Path(path), data)

    def _show_news(self) -> None:
        by_number = {sent.number: sent for sent in self._sent.values()}
        for line in self._news.get_nowait_batch(self._news.size()):
            number, place, kind, text = json.loads(line)
            if kind == "log":
                self._progress.log(f"{place}: {text}")
            elif sent := by_number.get(number):
                if sent.place and sent.place != place:  # Ray has moved it
                    self._progress.at(sent.place, None)
                sent.place = place
                self._progress.at(place, text)

    def _drop_lost_nodes(self) -> None:
        """Fail the tasks whose nodes are all gone, which Ray would keep waiting for ever."""
        for node_id in self._members.keys() - members.alive():
            member = self._members.pop(node_id)
            warning = notice("node-lost", f"The node {member.label} was lost.")
            self._progress.log(warning.message)
            self.notices.append(warning)
        stranded = [answer for answer, sent in self._sent.items() if not self._nodes_for(sent.task)]
        for answer in stranded:
            ray.cancel(answer, force=True)
            sent = self._forget(answer)
            self._fail(sent, self._no_node_error(sent.task))

    def _cancel(self) -> None:
        """Send each task a KeyboardInterrupt, so that it ends its workers and removes its files."""
        for answer in reversed(self._sent):  # those that wait go first, or they would start
            ray.cancel(answer)
        if self._sent:
            ray.wait(list(self._sent), num_returns=len(self._sent), timeout=_CANCEL_S)
