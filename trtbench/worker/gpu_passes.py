"""The timed passes on a GPU that take one request at a time. pipeline.py has the others."""

import contextlib
import time
from collections.abc import Sequence

from trtbench.device.cuda import CudaError, DeviceBuffer, Event
from trtbench.device.gate import Gate
from trtbench.device.gpu import Gpu
from trtbench.device.markers import Markers, under_nsight
from trtbench.execute.protocol import Block, Pass
from trtbench.runtime.lane import Lane
from trtbench.spec.result import Warn
from trtbench.spec.settings import RunSettings
from trtbench.worker.host_passes import with_lead_in, without_collector
from trtbench.worker.pipeline import Pipelines

_LEAST_PATIENCE_S = 0.2


class GpuPasses:
    def __init__(
        self, lanes: Sequence[Lane], gpu: Gpu, settings: RunSettings, request_s: float, warn: Warn
    ) -> None:
        self.names: list[Pass] = ["gpu", "latency", "pipelined", "throughput"]
        self.names += ["copies"] if settings.transfers else []
        self._request_s = request_s + settings.idle_s
        self._lanes, self._lane = lanes, lanes[0]
        self._settings, self._warn = settings, warn
        self._gpu = gpu
        self._events = [Event() for _ in range(3)]
        self._pipelines = Pipelines(lanes, settings)
        self._flush: DeviceBuffer | None = None
        marked = under_nsight() or settings.context.nvtx not in (None, "none")
        self._markers = Markers(warn) if marked else None
        self.gate: Gate | None = None
        with contextlib.suppress(CudaError):
            self.gate = Gate(self._lane.stream, max(_LEAST_PATIENCE_S, 3 * request_s))

    @property
    def sustained(self) -> int:
        return self._pipelines.sustained

    def run(self, name: Pass, count: int, warming: bool) -> Block:
        method = {
            "gpu": self._held,
            "latency": self._latency if len(self._lanes) == 1 else self._concurrent_latency,
            "copies": self._copies,
            "pipelined": self._pipelines.two_in_flight,
            "trace": lambda count: self._pipelines.trace(count, overlap=True),
            "serial-trace": lambda count: self._pipelines.trace(count, overlap=False),
            "throughput": self._pipelines.back_to_back,
        }[name]
        if self._settings.flush_l2 and self._flush is None:
            self._flush = DeviceBuffer(2 * self._gpu.attribute("L2_CACHE_SIZE"))
        mark = self._markers.timed(name) if self._markers and not warming else None
        with without_collector(), mark or contextlib.nullcontext():
            if name in ("gpu", "latency", "copies", "pipelined"):
                return with_lead_in(method, count, self._request_s)
            return method(count)

    def finish(self) -> None:
        if self._markers:
            self._markers.finish()
        if self._flush:  # it is not the engine's memory
            self._flush.close()
            self._flush = None

    def _between_requests(self, lane: Lane) -> None:
        if self._flush:
            self._flush.clear(lane.stream)
            lane.stream.synchronize()
        if self._settings.idle_s:
            time.sleep(self._settings.idle_s)

    def _held(self, count: int) -> Block:
        """The GPU starts only once the whole inference is queued, and so never waits for us."""
        if self.gate is None:
            return self._cannot_hold("this platform has no stream memory operations")
        gate, lane, (start, end, *_) = self.gate, self._lane, self._events
        samples: list[float] = []
        trips = 0
        with gate.watched():
            while len(samples) < count and trips < 2:
                self._between_requests(lane)
                gate.hold()
                start.record(lane.stream)
                lane.launch()
                end.record(lane.stream)
                held = gate.release()
                end.synchronize()
                trips = 0 if held else trips + 1  # once could be the host's scheduler
                if held:
                    samples.append(end.ms_since(start))
        if trips:
            self.gate = None
            return self._cannot_hold(
                "ONNX Runtime waits for the GPU, as some providers do after a graph or a CPU node"
                if self._settings.provider
                else "the enqueue waits for the GPU, as it does with data-dependent shapes, some "
                "plugins, or over a thousand launches (which --cuda-graph mends)"
            )
        return Block(samples={"gpu_ms": samples})

    def _cannot_hold(self, reason: str) -> Block:
        self._warn(
            "stream-not-held",
            f"There is no GPU time, because the stream cannot be held: {reason}. "
            "Go by the pipelined time, which includes waits for the host.",
        )
        return Block(impossible=True)

    def _request(self, lane: Lane) -> float:
        """Queue one request, and give the milliseconds that its launch took."""
        if transfers := self._settings.transfers:
            lane.upload(lane.stream)
        start = time.perf_counter()
        lane.launch()
        enqueue_s = time.perf_counter() - start
        if transfers:
            lane.download(lane.stream)
        return enqueue_s * 1e3

    def _latency(self, count: int) -> Block:
        lane, clock, waits, enqueues = self._lane, time.perf_counter, [], []
        for _ in range(count):
            self._between_requests(lane)
            start = clock()
            enqueues.append(self._request(lane))
            lane.stream.synchronize()
            waits.append((clock() - start) * 1e3)
        return Block(samples={"latency_ms": waits, "enqueue_ms": enqueues})

    def _concurrent_latency(self, count: int) -> Block:
        """Every stream keeps one request in flight until the slowest has made `count`."""
        clock, idle_s = time.perf_counter, self._settings.idle_s
        samples: dict[Lane, list[float]] = {lane: [] for lane in self._lanes}
        enqueues: dict[Lane, list[float]] = {lane: [] for lane in self._lanes}
        started: dict[Lane, float] = {}
        ready_at = dict.fromkeys(self._lanes, 0.0)
        while (more := min(map(len, samples.values())) < count) or started:
            for lane in self._lanes:
                if lane in started and lane.stream.is_idle():
                    samples[lane].append((clock() - started.pop(lane)) * 1e3)
                    ready_at[lane] = clock() + idle_s
                elif more and lane not in started and clock() >= ready_at[lane]:
                    if self._flush:
                        self._flush.clear(lane.stream)
                        lane.stream.synchronize()
                    started[lane] = clock()
                    enqueues[lane].append(self._request(lane))

        def pooled(times: dict[Lane, list[float]]) -> list[float]:
            return [own[turn] for turn in range(count) for own in times.values()]

        return Block(
            samples={"latency_ms": pooled(samples), "enqueue_ms": pooled(enqueues)},
            stream_latency_ms=[times[:count] for times in samples.values()],
        )

    def _copies(self, count: int) -> Block:
        """With no inference between them they are cheap, so even a slow model has many samples."""
        gate, lane, (first, copied, last) = self.gate, self._lane, self._events
        samples: dict[str, list[float]] = {"h2d_ms": [], "d2h_ms": []}
        with gate.watched() if gate else contextlib.nullcontext():
            for _ in range(count):
                self._between_requests(lane)
                if gate:
                    gate.hold()
                first.record(lane.stream)
                lane.upload(lane.stream)
                copied.record(lane.stream)
                lane.download(lane.stream)
                last.record(lane.stream)
                if gate:
                    gate.release()
                last.synchronize()
                samples["h2d_ms"].append(copied.ms_since(first))
                samples["d2h_ms"].append(last.ms_since(copied))
        return Block(samples=samples)
