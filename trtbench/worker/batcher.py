"""The open loop: requests come due, wait in a queue, and go in batches to a free stream.

The rule is that of Triton's dynamic batcher with no preferred sizes. A batch is ready when it is
full or its oldest request has waited for the delay. The streams take batches in turn, and a batch
takes all that are due once its stream has consumed the inputs of the one before.
"""

import itertools
import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence

from trtbench.spec.traffic import Traffic
from trtbench.stats.request_times import Timeline

from . import host
from .servers import Server

# It gives up after this many windows in a row, in each of which it was behind and lost ground.
_LOSING_WINDOWS = 3
_WINDOW_S = 0.1
_LOSING = 0.97  # of the offered rate
_LONGEST_WAIT_S = 0.1  # after which it asks again whether it is over
_BATCHER_SLEEP_S = 0.5
_AWAY_S = 20e-6  # an end that was not looked for in this long is dated by the GPU's clock

SamplesOf = Callable[[int, int], Sequence[int]]  # those of a batch, by its first request and size


class Queue:
    """One model's traffic. With no `due` times, a full batch is always waiting.

    One that is `endless` is only there to compete: it starts its arrivals again and keeps nothing.
    Its `rivals` are the queues whose batches run in the same thread, and so hold it up.
    `has_fixed_dims` says that no input of its model has a dynamic axis besides the batch.
    """

    def __init__(
        self,
        servers: Sequence[Server],
        due: Sequence[float] | None,
        traffic: Traffic,
        endless: bool = False,
        samples_of: SamplesOf = lambda head, size: [0] * size,
    ) -> None:
        self.timeline = Timeline()
        self.running: list[Server] = []  # those with a batch in service
        self._in_turn = itertools.cycle(servers)
        self._next = next(self._in_turn)
        self._free_at = 0.0  # when the last batch had a server to go to
        self._due = due
        self._traffic = traffic
        self._endless = endless
        self._most = traffic.max_batch
        self._delay_s = traffic.max_delay_s
        self._samples_of = samples_of
        self.rivals: Sequence[Queue] = ()
        self.has_fixed_dims = False
        self._sent_at = 0.0  # when its last batch was
        self.ended_at = 0.0  # when its last batch did
        self._head = 0  # the first request that has not been sent
        self._lap_s = 0.0  # when its arrivals last started again
        self._window = (0.0, 0)  # the time and the head at the start of the present window
        self._losing = 0  # the windows in a row in which it has lost ground
        self.ready_at = 0.0
        self._plan_next(0.0)

    def _plan_next(self, now: float) -> None:
        """Work out when the next batch is ready. It never is once the traffic is over."""
        due = self._due
        traffic = self._traffic
        if due is None:
            over = not self._endless and self._head >= traffic.count and now >= traffic.seconds
            self.ready_at = math.inf if over else 0.0
            return
        if self._head >= traffic.count or (self.timeline.gave_up and not self._endless):
            if not self._endless:
                self.ready_at = math.inf
                return
            # A trace starts at once, so its last request is due a gap before its lap ends.
            self._lap_s += max(due[self._head - 1], traffic.count / (traffic.rate_per_s or math.inf))
            self._head = 0
        last = self._head + self._most - 1
        full_at = due[last] if last < len(due) else math.inf
        self.ready_at = self._lap_s + min(full_at, due[self._head] + self._delay_s)

    def step(self, origin: float) -> None:
        """See which batches have ended, and start one if it is ready. This is the timed path."""
        clock = time.perf_counter
        for server in self.running:
            asked_at = clock() - origin
            if server.has_ended():
                self._end(server, clock() - origin)
                break
            server.asked_at = asked_at
        now = clock() - origin
        if now < self.ready_at:
            return
        server = self._next
        if not server.batches:
            self._free_at = max(self._free_at, server.ended_at)
            for rival in self.rivals:
                if rival.ready_at < self.ready_at:  # the batch that was ready first goes first
                    return
                self._free_at = max(self._free_at, rival.ended_at)
        elif server.has_consumed():
            self._free_at = now = clock() - origin
        else:
            return
        size = self._most
        due = self._due
        if size > 1 and due is not None:
            head = self._head
            last = head + size if head + size < len(due) else len(due)  # quicker than min()
            size = bisect_right(due, now - self._lap_s, head + 1, last) - head
            if self.has_fixed_dims and self._delay_s and self.ready_at > self._sent_at:
                size = self._size_when_closed(due, now, size)
        self._sent_at = now
        server.send(self._samples_of(self._head, size))
        if not server.batches:
            server.asked_at = clock() - origin
            self.running.append(server)
        server.batches.append(len(self.timeline.size))
        self._next = next(self._in_turn)
        self._head += size
        if not self._endless:
            self._note(size, now)
        self._plan_next(now)
        if server.blocks:
            self._end(server, clock() - origin)

    def _size_when_closed(self, due: Sequence[float], now: float, size: int) -> int:
        """The size of a batch whose delay ran out while the one before it was in service.

        With fixed dims, Triton's batcher then sleeps until a whole further batch has come, or for
        half a second, so the requests that come meanwhile miss this batch.
        """
        head = self._head
        closed = bisect_right(due, self.ready_at - self._lap_s, head + 1, head + size)
        waking = closed + self._most - 1
        has_woken = waking < len(due) and due[waking] <= now - self._lap_s
        return size if has_woken or now - self.ready_at > _BATCHER_SLEEP_S else closed - head

    def _end(self, server: Server, now: float) -> None:
        end, blind = now, now - server.asked_at
        # A launch may keep this thread away for longer than a batch takes.
        if blind > _AWAY_S and (seconds := server.seconds_between_ends()) is not None:
            end, blind = min(max(server.ended_at + seconds, server.asked_at), now), 0.0
        self.ended_at = server.ended_at = server.asked_at = end
        batch = server.batches.popleft()
        if not server.batches:
            self.running.remove(server)
        if self._endless:
            return
        timeline = self.timeline
        timeline.end[batch] = end
        timeline.blind[batch] = blind
        for following in server.batches:  # which has been waiting behind it until now
            timeline.start[following] = max(timeline.start[following], end)
            timeline.free[following] = end

    def _note(self, size: int, start: float) -> None:
        """Add a batch to the timeline, and see whether the queue is falling behind."""
        timeline = self.timeline
        timeline.size.append(size)
        timeline.ready.append(self.ready_at)
        timeline.free.append(self._free_at)
        timeline.start.append(start)
        timeline.end.append(0.0)
        timeline.blind.append(0.0)
        if size < self._most or self.ready_at > self._free_at:
            self._window = start, self._head
            self._losing = 0
        elif start - self._window[0] > _WINDOW_S and self._traffic.rate_per_s:
            seconds = start - self._window[0]
            done = self._head - self._window[1]
            if done >= 2 * self._most * self._traffic.streams:
                offered = self._traffic.rate_per_s * seconds
                self._losing = self._losing + 1 if done < _LOSING * offered else 0
                self._window = start, self._head
                timeline.gave_up = self._losing >= _LOSING_WINDOWS

    def stop(self) -> None:
        """Send no more batches."""
        self.ready_at = math.inf

    @property
    def is_over(self) -> bool:
        return self.ready_at == math.inf and not self.running


def serve(queues: Sequence[Queue], is_over: Callable[[], bool], spin_s: float) -> None:
    """One thread serves them all. With nothing running, it sleeps until `spin_s` before a batch."""
    origin = time.perf_counter()
    while True:
        idle = True
        for queue in queues:
            queue.step(origin)
            if queue.running:
                idle = False
        if is_over():
            return
        if idle:
            ready_at = origin + min(queue.ready_at for queue in queues)
            host.wait_until(min(ready_at, time.perf_counter() + _LONGEST_WAIT_S), spin_s)
