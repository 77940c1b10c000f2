"""The workers of a multi-device engine, one for each rank, which are asked as if they were one."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from trtbench.errors import TrtbenchError
from trtbench.measure.processes.worker import STALL_S, Worker
from trtbench.models.engine.plan import Plan
from trtbench.spec import protocol
from trtbench.spec.protocol import Block, Energy, Footprint, Loaded, Request, Unavailable
from trtbench.spec.result import Rank, Run
from trtbench.spec.warnings import Notice

if TYPE_CHECKING:
    from trtbench.stats.summary import Series

T = TypeVar("T")


class Ranks:
    """`start` gives the worker of a rank, and `barrier` is a path that they can share.

    All get every request, since a rank that ran one inference more would wait for ever.
    """

    def __init__(self, start: Callable[[int], Worker], barrier: str) -> None:
        self._start, self._meeting, self._workers = start, barrier, [start(0)]
        self._gpus: tuple[int, ...] = ()
        self._own: defaultdict[int, dict[str, Series]] = defaultdict(dict)

    @property
    def notices(self) -> list[Notice]:
        return [notice for worker in self._workers for notice in worker.notices]

    def add_warnings(self, notices: Sequence[Notice]) -> None:
        self._workers[0].add_warnings(notices)

    def load(self, load: protocol.Load) -> Loaded:
        assert isinstance(load.source, Plan)
        self._gpus = load.settings.held_devices
        self._workers[0].ask(protocol.CheckGpus(load.source, load.settings))
        self._workers += map(self._start, range(1, len(self._gpus)))
        for worker in self._workers:
            worker.peers = self._workers
        each = self._ask_each(lambda i: dataclasses.replace(load, rank=i, barrier=self._meeting))
        return dataclasses.replace(
            each[0],
            run=self._run([own.run for own in each]),
            has_energy=all(own.has_energy for own in each),
            launch_us=max((own.launch_us for own in each if own.launch_us), default=None),
        )

    def _ask_each(
        self, request: Callable[[int], Request[T]], stall_s: float | None = STALL_S
    ) -> list[T]:
        answers = [own.send(request(i), stall_s) for i, own in enumerate(self._workers)]
        try:
            return [answer() for answer in answers]
        except TrtbenchError:
            for worker in self._workers:
                worker.kill()
            raise

    def ask(self, request: Request[T], stall_s: float | None = STALL_S) -> T:
        # Every rank infers, and only the first saves its outputs.
        others = protocol.Infer() if isinstance(request, protocol.Infer) else request
        each: list[Any] = self._ask_each(lambda i: others if i else request, stall_s)
        if isinstance(request, protocol.TakeBlock):
            return cast(T, self._block(each, request.warming))
        joins: dict[type, Callable[[list[Any]], object]] = {
            protocol.Finish: self._run,
            protocol.ReadEnergy: _energy,
            protocol.MeasureFootprint: _footprint,
        }
        return cast(T, joins[type(request)](each) if type(request) in joins else each[0])

    def _block(self, each: Sequence[Block | Unavailable], warming: bool) -> Block | Unavailable:
        from trtbench.stats.summary import Series  # late, so that NumPy does not delay a load

        blocks = [own for own in each if isinstance(own, Block)]
        if len(blocks) < len(each):
            return next(own for own in each if isinstance(own, Unavailable))
        for index, block in enumerate(() if warming else blocks):
            for metric, values in block.samples.items():
                self._own[index].setdefault(metric, Series()).add(values)
        readings = [own.reading for own in blocks if own.reading]
        reading = min(readings, key=lambda own: own.sm_clock_mhz or 0, default=None)
        return dataclasses.replace(
            blocks[0],
            samples={
                metric: list(map(max, zip(*(own.samples[metric] for own in blocks), strict=True)))
                for metric in blocks[0].samples
            },
            busy_ms=max(own.busy_ms for own in blocks),
            seconds=max(own.seconds for own in blocks),
            reading=reading
            and dataclasses.replace(
                reading,
                throttling=sorted({cause for own in readings for cause in own.throttling}),
                other_processes=max(own.other_processes or 0 for own in readings)
                or reading.other_processes,
            ),
        )

    def _run(self, runs: Sequence[Run]) -> Run:
        largest = max(runs, key=lambda x: (x.total_memory_bytes or 0, x.engine_memory_bytes or 0))
        ranks = [
            Rank(
                index=index,
                device=device,
                gpu=run.environment.gpu,
                gpu_uuid=run.environment.gpu_uuid,
                memory_bytes=run.memory_bytes,
            )
            for index, (device, run) in enumerate(zip(self._gpus, runs, strict=True))
        ]
        cold = {key: max(run.cold_start_ms[key] for run in runs) for key in runs[0].cold_start_ms}
        return dataclasses.replace(
            runs[0], memory_bytes=largest.memory_bytes, cold_start_ms=cold, ranks=ranks
        )

    def with_times(self, rank: Rank, metrics: Collection[str]) -> Rank:
        from trtbench.stats.summary import rounded

        own = self._own[rank.index]
        medians = {key: rounded(statistics.median(own[key].kept.tolist())) for key in metrics}
        return dataclasses.replace(rank, median_ms=medians)

    def dismiss(self) -> None:
        for worker in self._workers:
            worker.dismiss()

    def close(self) -> None:
        self.dismiss()
        for worker in self._workers:
            worker.close()


def _energy(each: Sequence[Energy]) -> Energy:
    known = [own.joules for own in each if own.joules is not None]
    return dataclasses.replace(each[0], joules=sum(known) if len(known) == len(each) else None)


def _footprint(each: Sequence[dict[str, Footprint]]) -> dict[str, Footprint]:
    """The ranks share the host, and each has a GPU of its own."""
    found = {}
    for memory in each[0]:
        known = [own[memory] for own in each if memory in own]
        used = [own.used for own in known]
        found[memory] = Footprint(
            used=sum(used) if memory == "host" else max(used), free=min(own.free for own in known)
        )
    return found
