"""One stretch of one model's traffic: its queues, its servers and its figures."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from trtbench.spec.traffic import Served, Traffic
from trtbench.stats import bucket_times, request_times
from trtbench.stats.summary import Floats
from trtbench.worker.batcher import Queue, SamplesOf
from trtbench.worker.runtime.interface import Runner
from trtbench.worker.runtime.stream import WorkStream
from trtbench.worker.servers import GpuServer, Server

from .ready_model import ReadyModel, RequestFor

if TYPE_CHECKING:
    from trtbench.worker.batching.collation import Collation
    from trtbench.worker.batching.collator import Collator
    from trtbench.worker.stages.chain import Chain

_BATCHES_IN_A_LAP = 1024  # after which a closed loop takes the same ones again

CopyStreams = dict[WorkStream, WorkStream]  # for each stream, one that copies its next batch in


class Stretch:
    """One stretch of traffic in one queue, whose batches take the model's samples in turn.

    One that is `endless` is only there to compete.
    """

    def __init__(
        self, model: ReadyModel, copy_streams: CopyStreams, traffic: Traffic, due: Floats | None, endless: bool
    ) -> None:
        self._model = model
        self._copy_streams = copy_streams
        self._traffic = traffic
        self._due = due
        self._servers: list[Server] = []
        self._first_tokens_ms: list[float] = []
        self.queues = self._queues(endless)
        for queue in self.queues:
            queue.has_fixed_dims = model.has_fixed_dims

    def _queues(self, endless: bool) -> list[Queue]:
        model = self._model
        servers = []
        for index, requests in enumerate(model.requests[: self._traffic.streams]):
            runners = model.plain_runners(index)
            servers.append(self._server(requests[0].stream, model.batches(index), runners))
        in_turn = itertools.cycle([[sample] for sample in range(len(model.requests[0]))])
        due = None if self._due is None else self._due.data
        return [Queue(servers, due, self._traffic, endless, lambda head, size: next(in_turn) * size)]

    def _server(self, stream: WorkStream, request_for: RequestFor, plain_runners: Sequence[Runner]) -> Server:
        def run(samples: Sequence[int]) -> None:
            request = request_for(samples)
            request.run()
            if self._model.generates:
                self._first_tokens_ms.append(cast("Chain", request).first_token_ms)

        if not (stream.is_gpu and self._model.is_one_launch):
            return Server(run)
        if stream not in self._copy_streams:
            self._copy_streams[stream] = type(stream)()
        server = GpuServer(stream, self._copy_streams[stream], request_for, plain_runners)
        self._servers.append(server)
        return server

    def is_over(self) -> bool:
        return self.queues[0].is_over

    def close(self) -> None:
        """Wait for the batches that are still running."""
        for server in self._servers:
            server.close()

    def served(self, arrivals: str) -> Served:
        timeline = self.queues[0].timeline
        timeline.first_token_ms = self._first_tokens_ms
        served = request_times.served(timeline, self._due, self._traffic, arrivals)
        least = self._model.batching.least
        if least == 1 or not self._traffic.rate_per_s:
            return served
        sizes = np.asarray(timeline.size)
        share = round(1 - float(sizes.sum() / sizes.clip(min=least).sum()), 4)
        return _with_load(served, padded_to=least, padding_share=share)


class CollatedStretch(Stretch):
    """The same for requests that each name a sample of their own. Each bucket has a queue."""

    @property
    def _collation(self) -> "Collation":
        assert self._model.collation
        return self._model.collation

    def _queues(self, endless: bool) -> list[Queue]:
        traffic, collation = self._traffic, self._collation
        by_bucket = collation.collators(traffic.buckets)
        collation.take_padded_work()
        self._least = max(collators[0].least_size for collators in by_bucket.values())
        if traffic.buckets and self._due is None:  # all wait at once, which keeps their mix
            self._due = np.zeros(traffic.count)
        if self._due is None:
            rows = collation.rows_of(traffic, _BATCHES_IN_A_LAP * traffic.max_batch)
            servers = self._collating_servers(by_bucket[None])
            return [Queue(servers, None, traffic, False, _taking(rows))]
        self._rows = collation.rows_of(traffic, self._due.size)
        buckets = collation.buckets_of(self._rows, traffic.buckets)
        self._parts: list[bucket_times.Part] = []
        queues = []
        for bucket, collators in by_bucket.items():
            requests = np.flatnonzero(buckets == (bucket or 0))
            count = int(np.searchsorted(requests, traffic.count))
            if not count:
                continue
            rate = traffic.rate_per_s and traffic.rate_per_s * count / traffic.count
            share = replace(traffic, count=count, rate_per_s=rate)
            due, rows = self._due[requests], self._rows[requests]
            queue = Queue(self._collating_servers(collators), due.data, share, False, _taking(rows))
            queues.append(queue)
            self._parts.append(bucket_times.Part(bucket, queue.timeline, requests, share))
        if not self._servers:  # on the CPU they take turns, so the wait for one is the others' too
            for queue in queues:
                queue.rivals = queues
        return queues

    def _collating_servers(self, collators: "Sequence[Collator]") -> list[Server]:
        servers = []
        for collator in collators[: self._traffic.streams]:
            runners = [] if self._collation.under_graph else [collator.runner]
            servers.append(self._server(collator.runner.stream, collator.request_for, runners))
        return servers

    def is_over(self) -> bool:
        """Once one bucket has given up, the others need not go on."""
        is_over = True
        for queue in self.queues:
            if queue.timeline.gave_up:
                for other in self.queues:
                    other.stop()
            is_over = is_over and queue.is_over
        return is_over

    def served(self, arrivals: str) -> Served:
        traffic = self._traffic
        if self._due is None:
            return request_times.served(self.queues[0].timeline, None, traffic, arrivals)
        sent = [part.requests[: int(sum(part.timeline.size))] for part in self._parts]
        real_work = self._collation.real_work(self._rows[np.concatenate(sent)])
        share = round(1 - real_work / (self._collation.take_padded_work() or 1), 4)
        if traffic.buckets:
            served = bucket_times.served(self._parts, self._due, traffic, arrivals)
        else:
            served = request_times.served(self.queues[0].timeline, self._due, traffic, arrivals)
        padded_to = self._least if self._least > 1 else None
        return _with_load(served, padded_to=padded_to, padding_share=share)


def _taking(rows: NDArray[np.intp]) -> SamplesOf:
    return lambda head, size: cast(Sequence[int], rows[head % rows.size :][:size])


def _with_load(served: Served, padded_to: int | None, padding_share: float) -> Served:
    load = replace(served.load, padded_to=padded_to, padding_share=padding_share)
    return replace(served, load=load)
