"""The workers of a multi-device engine, one for each rank, which are asked as if they were one."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from trtbench.errors import TrtbenchError
from trtbench.spec import protocol
from trtbench.spec.plan import Plan
from trtbench.spec.protocol import Block, Energy, Footprint, Loaded, Request, Unavailable
from trtbench.spec.result import Rank, Run
from trtbench.spec.warnings import Notice

from .worker import STALL_S, Worker

if TYPE_CHECKING:
    from trtbench.stats.summary import Series

T = TypeVar("T")


class Ranks:
    """One worker for each rank, behind the interface of a single `Worker`.

    `start` gives the worker of a rank, and `barrier` is a path that they can share. All get every
    request, since a rank that ran one inference more would wait for ever.
    """

    def __init__(self, start: Callable[[int], Worker], barrier: str) -> None:
        self._start, self._barrier, self._workers = start, barrier, [start(0)]
        self._gpus: tuple[int, ...] = ()
        self._series_by_rank: defaultdict[int, dict[str, Series]] = defaultdict(dict)

    @property
    def notices(self) -> list[Notice]:
        return [notice for worker in self._workers for notice in worker.notices]

    def add_warnings(self, notices: Sequence[Notice]) -> None:
        self._workers[0].add_warnings(notices)

    def load(self, load: protocol.Load) -> Loaded:
        """Start the other ranks, once the first has found their GPUs, and load the plan on all."""
        assert isinstance(load.source, Plan)
        self._gpus = load.settings.held_devices
        self._workers[0].ask(protocol.CheckGpus(load.source, load.settings))
        self._workers += map(self._start, range(1, len(self._gpus)))
        for worker in self._workers:
            worker.peers = self._workers
        answers = self._ask_each(lambda rank: replace(load, rank=rank, barrier=self._barrier))
        return replace(
            answers[0],
            run=self._join_runs([answer.run for answer in answers]),
            has_energy=all(answer.has_energy for answer in answers),
            launch_us=max((answer.launch_us for answer in answers if answer.launch_us), default=None),
        )

    def _ask_each(self, request_for: Callable[[int], Request[T]], stall_s: float | None = STALL_S) -> list[T]:
        """Each rank's answer. If one fails, all are killed, since they may be waiting for it."""
        answers = [worker.send(request_for(rank), stall_s) for rank, worker in enumerate(self._workers)]
        try:
            return [answer() for answer in answers]
        except TrtbenchError:
            for worker in self._workers:
                worker.kill()
            raise

    def ask(self, request: Request[T], stall_s: float | None = STALL_S) -> T:
        """The ranks' answers joined into one, or the first rank's where they need no joining."""
        # Every rank infers, and only the first saves its outputs.
        for_others = protocol.Infer() if isinstance(request, protocol.Infer) else request
        answers: list[Any] = self._ask_each(lambda rank: for_others if rank else request, stall_s)
        if isinstance(request, protocol.TakeBlock):
            return cast(T, self._join_blocks(answers, request.warming))
        joins: dict[type, Callable[[list[Any]], object]] = {
            protocol.Finish: self._join_runs,
            protocol.ReadEnergy: _join_energies,
            protocol.MeasureFootprint: _join_footprints,
        }
        return cast(T, joins[type(request)](answers) if type(request) in joins else answers[0])

    def _join_blocks(self, answers: Sequence[Block | Unavailable], warming: bool) -> Block | Unavailable:
        """A block in which each sample is the slowest rank's. Each rank's own are kept too."""
        from trtbench.stats.summary import Series  # late, so that NumPy does not delay a load

        blocks = [answer for answer in answers if isinstance(answer, Block)]
        if len(blocks) < len(answers):
            return next(answer for answer in answers if isinstance(answer, Unavailable))
        for rank, block in enumerate(() if warming else blocks):
            for metric, values in block.samples.items():
                self._series_by_rank[rank].setdefault(metric, Series()).add(values)
        readings = [block.reading for block in blocks if block.reading]
        slowest = min(readings, key=lambda reading: reading.sm_clock_mhz or 0, default=None)
        return replace(
            blocks[0],
            samples={
                metric: list(map(max, zip(*(block.samples[metric] for block in blocks), strict=True)))
                for metric in blocks[0].samples
            },
            busy_ms=max(block.busy_ms for block in blocks),
            seconds=max(block.seconds for block in blocks),
            # The slowest GPU's reading, with whatever has disturbed any of them.
            reading=slowest
            and replace(
                slowest,
                throttling=sorted({cause for reading in readings for cause in reading.throttling}),
                other_processes=max(reading.other_processes or 0 for reading in readings) or slowest.other_processes,
            ),
        )

    def _join_runs(self, runs: Sequence[Run]) -> Run:
        """The first rank's run, with the largest memory and the longest cold start of any."""
        largest = max(runs, key=lambda run: (run.total_memory_bytes or 0, run.engine_memory_bytes or 0))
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
        cold_start_ms = {step: max(run.cold_start_ms[step] for run in runs) for step in runs[0].cold_start_ms}
        return replace(runs[0], memory_bytes=largest.memory_bytes, cold_start_ms=cold_start_ms, ranks=ranks)

    def with_times(self, rank: Rank, metrics: Collection[str]) -> Rank:
        """The same rank, with the medians of its own samples."""
        from trtbench.stats.summary import rounded

        series = self._series_by_rank[rank.index]
        medians = {key: rounded(statistics.median(series[key].kept.tolist())) for key in metrics}
        return replace(rank, median_ms=medians)

    def dismiss(self) -> None:
        for worker in self._workers:
            worker.dismiss()

    def close(self) -> None:
        self.dismiss()
        for worker in self._workers:
            worker.close()


def _join_energies(energies: Sequence[Energy]) -> Energy:
    """The sum over the GPUs, which is unknown unless each has a counter."""
    joules = [energy.joules for energy in energies if energy.joules is not None]
    return replace(energies[0], joules=sum(joules) if len(joules) == len(energies) else None)


def _join_footprints(answers: Sequence[dict[str, Footprint]]) -> dict[str, Footprint]:
    """The sum on the host, which the ranks share, and the most on any one's GPU."""
    joined = {}
    for memory in answers[0]:
        footprints = [answer[memory] for answer in answers if memory in answer]
        used = [footprint.used for footprint in footprints]
        joined[memory] = Footprint(
            used=sum(used) if memory == "host" else max(used), free=min(footprint.free for footprint in footprints)
        )
    return joined
