"""What a caller waits, with one request at a time on each stream, and the parts of that."""

import time
from dataclasses import replace

from trtbench.spec.protocol import Block
from trtbench.worker.runtime.calls import Request
from trtbench.worker.workloads.ready_model import Timings

from . import LATENCY, Pass
from .context import PassContext

_BY_SHAPE = ("latency_ms", "first_token_ms")


class Latency(Pass):
    """The host's clock round each request."""

    schedule = LATENCY

    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        self._transfers = context.settings.transfers
        if context.is_one_gpu_launch:
            # Where the host sets the pace, processes differ by more than more samples could mend.
            self.schedule = replace(LATENCY, stretch=1)
        elif not context.model.is_one_launch:
            # Such requests cannot overlap, so this pass gives their throughput too.
            metrics = ("latency_ms", *context.model.detail_metrics)
            self.schedule = replace(LATENCY, metrics=metrics, share=0.5, counting=True)

    def sample(self, count: int) -> Block:
        if not self.context.is_one_gpu_launch:
            return self._whole(count)
        if len(self.context.requests) == 1:
            return self._alone(count)
        return self._together(count)

    def _whole(self, count: int) -> Block:
        """Requests whose launches cannot be timed apart from the rest."""
        context = self.context
        clock = time.perf_counter
        idle_s = context.settings.idle_s
        has_details = bool(context.model.detail_metrics)
        timings = Timings()
        waits = timings.whole["latency_ms"]
        for request in context.turns(count):
            if idle_s:
                time.sleep(idle_s)
            run = request.run
            start = clock()
            run()
            waits.append((clock() - start) * 1e3)
            if has_details:
                request.add_details(timings, waits[-1])
        block = context.block_of(timings, _BY_SHAPE)
        if self.schedule.counting:
            return replace(block, inferences=len(waits), busy_ms=sum(waits))
        return block

    def _queue(self, request: Request) -> float:
        """Queue one request, and give the milliseconds that its launch took."""
        transfers = self._transfers
        if transfers:
            request.upload(request.stream)
        start = time.perf_counter()
        request.launch()
        enqueue_s = time.perf_counter() - start
        if transfers:
            request.download(request.stream)
        return enqueue_s * 1e3

    def _alone(self, count: int) -> Block:
        context = self.context
        clock = time.perf_counter
        stream = context.stream
        timings = Timings()
        waits = timings.whole["latency_ms"]
        enqueues = timings.whole["enqueue_ms"]
        for request in context.turns(count):
            context.before_request()
            start = clock()
            enqueues.append(self._queue(request))
            stream.synchronize()
            waits.append((clock() - start) * 1e3)
        return context.block_of(timings, _BY_SHAPE)

    def _together(self, turns: int) -> Block:
        """Every stream keeps one request in flight until the slowest has had its turns."""
        context = self.context
        clock = time.perf_counter
        idle_s = context.settings.idle_s
        samples = context.sample_count
        count = turns * samples
        requests = {requests[0].stream: requests for requests in context.requests}
        waits: dict[object, list[float]] = {stream: [] for stream in requests}
        enqueues: dict[object, list[float]] = {stream: [] for stream in requests}
        started: dict[object, float] = {}  # the streams with a request in flight
        ready_at = dict.fromkeys(requests, 0.0)
        while (wants_more := min(map(len, waits.values())) < count) or started:
            for stream in requests:
                if stream in started and stream.is_idle():
                    waits[stream].append((clock() - started.pop(stream)) * 1e3)
                    ready_at[stream] = clock() + idle_s
                elif wants_more and stream not in started and clock() >= ready_at[stream]:
                    request = requests[stream][len(waits[stream]) % samples]
                    context.flush_l2(stream)
                    started[stream] = clock()
                    enqueues[stream].append(self._queue(request))
        timings = Timings()
        for index in range(count):
            for stream in requests:
                timings.whole["latency_ms"].append(waits[stream][index])
                timings.whole["enqueue_ms"].append(enqueues[stream][index])
        return replace(
            context.block_of(timings, _BY_SHAPE, len(requests)),
            stream_latency_ms=[times[:count] for times in waits.values()],
        )


PASSES = (Latency,)
