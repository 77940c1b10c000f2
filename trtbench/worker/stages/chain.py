"""A request of several launches: a pipeline, a generation, or a step of carried state."""

import itertools
import statistics
import time
from collections.abc import Sequence

from trtbench.spec.slices import slice_key
from trtbench.worker.runtime.calls import Launcher, Request
from trtbench.worker.runtime.stream import TimingEvent
from trtbench.worker.workloads.ready_model import Timings

from . import description
from .call_plan import at_once
from .stage import Stage

Stamps = Sequence[tuple[TimingEvent, TimingEvent]]  # the start and the end of each stage


class Chain(Request):
    """One sample's way through every stage. Its copies lie among its launches, in `launch`.

    Only a pipeline has `stamps`. `generator` is the last stage that generates.
    """

    def __init__(self, stages: Sequence[Stage], sample: int, stamps: Stamps, generator: Stage | None) -> None:
        super().__init__(stages[0].resources.stream)
        self._stage_names = [stage.source.name for stage in stages]
        self._call_plans = [stage.call_plan(sample) for stage in stages]
        self._stamps = stamps
        self._started = 0.0
        self._generation = generator.call_plan(sample) if generator else None
        self._contexts = description.contexts(generator, sample) if generator else []

    def launch(self, launchers: Sequence[Launcher] | None = None) -> None:
        self._started = time.perf_counter()
        for index, call_plan in enumerate(self._call_plans):
            call_plan.begin()
            if self._stamps:
                self._stamps[index][0].record(self.stream)
            call_plan.launch_all(launchers[index] if launchers else at_once)
            if self._stamps:
                self._stamps[index][1].record(self.stream)
            call_plan.end()

    def run(self) -> None:
        self.launch()
        self.stream.synchronize()

    def run_with(self, launchers: Sequence[Launcher]) -> None:
        self.launch(launchers)
        self.stream.synchronize()

    @property
    def first_token_ms(self) -> float:
        """That of the last run, if it generates."""
        assert self._generation
        return (self._generation.times[0] - self._started) * 1e3

    def add_details(self, timings: Timings, latency_ms: float) -> None:
        if self._stamps:
            self._add_stages(timings, latency_ms)
        if not self._generation:
            return
        timings.whole["first_token_ms"].append(self.first_token_ms)
        moments = itertools.pairwise(self._generation.times)
        steps_ms = [(end - start) * 1e3 for start, end in moments]
        if not steps_ms:
            return
        timings.whole["inter_token_ms"] += steps_ms
        for name, first, end in self._contexts:
            if steps_ms[first:end]:
                timings.slices[slice_key("context", name)]["inter_token_ms"] += steps_ms[first:end]
        if self.stream.is_gpu:
            launch_s = statistics.median(self._generation.launches_s[1:])
            timings.whole["enqueue_ms"].append(launch_s * 1e3)

    def _add_stages(self, timings: Timings, latency_ms: float) -> None:
        outside_ms = latency_ms
        for index, (start, end) in enumerate(self._stamps):
            stage = timings.slices[slice_key("stage", self._stage_names[index])]
            stage_ms = end.ms_since(start)
            stage["latency_ms"].append(stage_ms)
            outside_ms -= stage_ms
            if index:
                stage["gap_ms"].append(start.ms_since(self._stamps[index - 1][1]))
        timings.whole["gap_ms"].append(max(outside_ms, 0.0))
