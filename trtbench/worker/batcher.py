"""The open loop: requests come due, wait in a queue, and go in batches to whichever lane is free.

The rule is that of Triton's dynamic batcher with no preferred sizes. A batch is ready when it is
full or its oldest request has waited for the delay, and takes all that are due once a lane is free.
A lane is free once its outputs are on the host, where Triton's is once its inputs are consumed.
"""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from trtbench.spec.traffic import Traffic
from trtbench.stats.request_times import Timeline
from trtbench.worker import host

# It gives up after this many windows in a row, in each of which it was behind and lost ground.
_LOSING_WINDOWS, _WINDOW_S, _LOSING = 3, 0.1, 0.97
_LONGEST_WAIT_S = 0.1  # after which it asks again whether it is over


@dataclass(slots=True)
class Server:
    """One lane. `send` starts a batch of each size, which `is_done` then asks after."""

    send: Mapping[int, Callable[[], None]]
    is_done: Callable[[], bool]
    free_at: float = 0.0
    asked_at: float = 0.0
    batch: int = 0


class Queue:
    """One model's traffic. With no `due` times, a full batch is always waiting.

    One that is `endless` is only there to compete: it starts its arrivals again and keeps nothing.
    """

    def __init__(
        self,
        servers: Sequence[Server],
        due: Sequence[float] | None,
        traffic: Traffic,
        endless: bool = False,
    ) -> None:
        self.timeline, self.running = Timeline(), list[Server]()
        self._free, self._due, self._traffic, self._endless = deque(servers), due, traffic, endless
        self._most, self._delay_s = traffic.max_batch, traffic.max_delay_s
        self._head, self._lap_s = 0, 0.0
        self._window, self._losing = (0.0, 0), 0
        self.ready_at = 0.0
        self._plan_next(0.0)

    def _plan_next(self, now: float) -> None:
        """Work out when the next batch is ready. It never is once the traffic is over."""
        due, traffic = self._due, self._traffic
        if due is None:
            over = not self._endless and self._head >= traffic.count and now >= traffic.seconds
            self.ready_at = math.inf if over else 0.0
            return
        if self._head >= traffic.count or (self.timeline.gave_up and not self._endless):
            if not self._endless:
                self.ready_at = math.inf
                return
            # A trace starts at once, so its last request is due a gap before its lap ends.
            self._lap_s += max(
                due[self._head - 1], traffic.count / (traffic.rate_per_s or math.inf)
            )
            self._head = 0
        last = self._head + self._most - 1
        full_at = due[last] if last < len(due) else math.inf
        self.ready_at = self._lap_s + min(full_at, due[self._head] + self._delay_s)

    def step(self, origin: float) -> None:
        """See which batches have ended, and start one if it is ready. This is the timed path."""
        clock, timeline = time.perf_counter, self.timeline
        for server in self.running:
            asked_at = clock() - origin
            if not server.is_done():
                server.asked_at = asked_at
                continue
            server.free_at = now = clock() - origin
            if not self._endless:
                timeline.end[server.batch], timeline.blind[server.batch] = (
                    now,
                    now - server.asked_at,
                )
            self.running.remove(server)
            self._free.append(server)
            break
        if not self._free or (now := clock() - origin) < self.ready_at:
            return
        server, head, size = self._free.popleft(), self._head, self._most
        if (due := self._due) is not None:
            last = min(head + size, len(due))
            size = max(bisect_right(due, now - self._lap_s, head, last) - head, 1)
        server.send[size]()
        server.asked_at = clock() - origin
        self.running.append(server)
        self._head += size
        if not self._endless:
            self._note(server, size, now)
        self._plan_next(now)

    def _note(self, server: Server, size: int, start: float) -> None:
        timeline = self.timeline
        server.batch = len(timeline.size)
        timeline.size.append(size)
        timeline.ready.append(self.ready_at)
        timeline.free.append(server.free_at)
        timeline.start.append(start)
        timeline.end.append(0.0)
        timeline.blind.append(0.0)
        if size < self._most or self.ready_at > server.free_at:
            self._window, self._losing = (start, self._head), 0
        elif start - self._window[0] > _WINDOW_S and (rate := self._traffic.rate_per_s):
            seconds, done = start - self._window[0], self._head - self._window[1]
            if done >= 2 * self._most * self._traffic.streams:
                self._losing = self._losing + 1 if done < _LOSING * rate * seconds else 0
                self._window = start, self._head
                timeline.gave_up = self._losing >= _LOSING_WINDOWS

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
