"""Handing jobs to Ray, which places them, holds their GPUs and retries those of a lost node."""

import dataclasses
import functools
import json
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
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
from trtbench.measure.journal import essence
from trtbench.measure.pools import DeviceSlot, RunJob, Task
from trtbench.measure.pools.ray import job_files, members, node
from trtbench.spec.warnings import Notice, notice

_CHUNK, _RETRIES, _CANCEL_S = 32 << 20, 3, 15
_AHEAD = 2  # jobs in Ray's hands for each slot, so that its store holds only the files of those
_ALL_LOST = "Every node that could run it was lost."
_ON_THE_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
# The task's own process never opens the GPU, so it can be used again.
_RUN: Any = ray.remote(max_calls=0, max_retries=_RETRIES)(node.run)


@dataclasses.dataclass(frozen=True)
class _JournalEntry:
    """An outcome in the journal. It stands while a slot of that name has the same software."""

    outcome: Outcome
    slot: str
    software: str


@dataclasses.dataclass
class _SentTask:
    number: int
    task: Task
    entry: Path
    digests: list[str]
    place: str | None = None


class Cluster:
    def __init__(self, harness: Harness) -> None:
        assert harness.journal
        self._harness, self._progress, self._journal = harness, harness.progress, harness.journal
        self.notices: list[Notice] = []
        self._sent: dict[Any, _SentTask] = {}
        self._chunks: dict[str, list[Any]] = {}
        self._tasks_by_digest: Counter[str] = Counter()

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        self._progress.stage("Asking the cluster's nodes what they have")
        on_cpu = {job.on_cpu for job in jobs}
        self._members, refused = members.survey(False in on_cpu, True in on_cpu)
        slots = [slot for member in self._members.values() for slot in member.slots]
        if refused and not slots:
            raise MachineError("\n".join(["No node of the cluster can run the cases.", *refused]))
        self.notices += [notice("node-refused", why) for why in refused]
        return slots

    def run(
        self, tasks: Sequence[Task], run_job: RunJob, done: Callable[[int, Outcome], None]
    ) -> None:
        self._run_job, self._done, self._news = run_job, done, Queue(actor_options=_ON_THE_HEAD)
        waiting: defaultdict[frozenset[DeviceSlot], deque[tuple[int, Task]]] = defaultdict(deque)
        for number, task in enumerate(tasks):
            waiting[task.slots].append((number, task))
        checked_at = time.monotonic()
        try:
            while self._sent or any(waiting.values()):
                for slots, own in waiting.items():
                    ahead = sum(each.task.slots == slots for each in self._sent.values())
                    while own and ahead < _AHEAD * len(slots):
                        ahead += self._start(*own.popleft())
                ready, _ = ray.wait(list(self._sent), timeout=0.2) if self._sent else ([], [])
                self._show_news()
                for answer in ready:
                    self._receive(answer)
                if time.monotonic() - checked_at > 1:
                    self._drop_lost_nodes()
                    checked_at = time.monotonic()
        finally:
            self._cancel()

    def _nodes_for(self, task: Task) -> list[members.Member]:
        """Those that are left, and that have GPUs enough."""
        counts, ranks = Counter(slot.node for slot in task.slots), task.job.settings.ranks or 1
        return [own for id, own in self._members.items() if counts[id] >= ranks]

    def _start(self, number: int, task: Task) -> bool:
        """Whether it was sent. If not, it is done."""
        job = task.job.on_its_only_gpu()
        try:
            read = {x: file_digest(Path(x)) for x in job_files.read_by(job, self._harness.scratch)}
            entry = self._journal.entry_for([codec.encode(job.changed(essence)), read])
            if kept := self._reuse(entry, task):
                self._progress.stage(f"{job.cases[0].name}: done before")
                self._done(number, kept)
                return False
            if not (nodes := self._nodes_for(task)):
                raise self._no_node_error(task)
            caches = filter(os.path.isfile, job_files.paths_named(job, "cache"))
            read |= {path: file_digest(Path(path)) for path in caches}
            chunks = {digest: self._put(path, digest) for path, digest in read.items()}
        except TrtbenchError as error:
            self._done(number, Outcome.failed(job.cases, error))
            return False
        ids = {own.id: own.inventory.ids for own in nodes}
        order = node.Order(number=number, job=job, folder=os.getcwd(), digests=read, ids=ids)
        # A job on the CPU takes all of it, and one on a GPU takes enough to keep that out.
        cpus = min(own.cpus for own in nodes)
        answer = _RUN.options(
            num_gpus=0 if job.on_cpu else job.settings.ranks or 1,
            num_cpus=cpus if job.on_cpu else min(cpus, 0.01),
            label_selector=members.on_nodes(list(ids)),
        ).remote(json.dumps(codec.encode(order)), chunks, self._news, self._run_job)
        self._sent[answer] = _SentTask(number, task, entry, list(chunks))
        self._tasks_by_digest.update(list(chunks))
        return True

    def _no_node_error(self, task: Task) -> MachineError:
        if {slot.node for slot in task.slots} <= self._members.keys():
            return MachineError(f"No node has {task.job.settings.ranks} GPUs for its ranks.")
        return MachineError(_ALL_LOST)

    def _put(self, path: str, digest: str) -> list[Any]:
        if digest not in self._chunks:
            with disk.open_input(Path(path)) as file:
                pieces = iter(functools.partial(file.read, _CHUNK), b"")
                self._chunks[digest] = [ray.put(piece) for piece in pieces]
        return self._chunks[digest]

    def _reuse(self, entry: Path, task: Task) -> Outcome | None:
        kept = self._journal.read(entry, _JournalEntry, job_files.paths_named(task.job, "written"))
        there = (x for x in task.slots if kept and x.name == kept.slot and x.node in self._members)
        if not kept or kept.software not in {
            self._members[x.node].inventory.software for x in there
        }:
            return None
        self._journal.reuse(entry, task.job.cases[0].name)
        return kept.outcome

    def _forget(self, answer: Any) -> _SentTask:
        sent = self._sent.pop(answer)
        self._tasks_by_digest.subtract(sent.digests)
        for digest in (each for each in sent.digests if not self._tasks_by_digest[each]):
            del self._chunks[digest]
        if sent.place and all(other.place != sent.place for other in self._sent.values()):
            self._progress.at(sent.place, None)
        return sent

    def _receive(self, answer: Any) -> None:
        sent = self._forget(answer)
        try:
            at, text, files = ray.get(answer)
            outcome = codec.decode(Outcome, json.loads(text))
            self._write(sent.task.job, files)
        except ray.exceptions.TaskUnschedulableError:  # its one node has gone
            lost = MachineError(_ALL_LOST)
            return self._done(sent.number, Outcome.failed(sent.task.job.cases, lost))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            failure = MachineError(f"Ray could not run it: {type(cause).__name__}: {cause}")
            return self._done(sent.number, Outcome.failed(sent.task.job.cases, failure))
        except TrtbenchError as error:
            return self._done(sent.number, Outcome.failed(sent.task.job.cases, error))
        if not outcome.failures and at in self._members:
            slot = next(slot.name for slot in sent.task.slots if slot.node == at)
            software = self._members[at].inventory.software
            self._journal.write(sent.entry, _JournalEntry(outcome, slot, software))
        return self._done(sent.number, outcome)

    def _write(self, job: Job, files: node.Files) -> None:
        """Only where the job was to write."""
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
                if sent.place not in (None, place):  # Ray has moved it
                    self._progress.at(sent.place or "", None)
                sent.place = place
                self._progress.at(place, text)

    def _drop_lost_nodes(self) -> None:
        """Ray would keep a job waiting for ever for a node that is gone."""
        for id in self._members.keys() - members.alive():
            lost = notice("node-lost", f"The node {self._members.pop(id).label} was lost.")
            self._progress.log(lost.message)
            self.notices.append(lost)
        for answer in [
            answer for answer, sent in self._sent.items() if not self._nodes_for(sent.task)
        ]:
            ray.cancel(answer, force=True)
            sent = self._forget(answer)
            self._done(
                sent.number, Outcome.failed(sent.task.job.cases, self._no_node_error(sent.task))
            )

    def _cancel(self) -> None:
        """Each gets a KeyboardInterrupt, and so ends its workers and removes its files."""
        for answer in reversed(self._sent):  # those that wait go first, or they would start
            ray.cancel(answer)
        if self._sent:
            ray.wait(list(self._sent), num_returns=len(self._sent), timeout=_CANCEL_S)
