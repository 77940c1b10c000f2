"""What the passes of one worker share."""

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from trtbench.spec.protocol import Block
from trtbench.spec.slices import slice_key
from trtbench.worker.runtime.calls import Request
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.workloads.ready_model import ReadyModel, Timings

from .overlap import OverlappedStream

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from trtbench.worker.cuda.driver import DeviceBuffer, Stream
    from trtbench.worker.cuda.markers import Markers
    from trtbench.worker.cuda.stream_hold import StreamHold
    from trtbench.worker.runtime.stream import WorkStream

_LEAST_PATIENCE_S = 0.2


class PassContext:
    """A model's requests on any device, and the instruments that time them."""

    def __init__(self, model: ReadyModel, worker: WorkerContext) -> None:
        self.model = model
        self.settings = worker.settings
        self.barrier = worker.barrier
        self.requests = model.requests  # by stream, and then by sample
        self.stream = model.requests[0][0].stream  # the first
        self.sample_count = len(model.requests[0])
        self.request_s = model.turn_s / self.sample_count  # how long a request takes, on average
        # Whether a request is copies in, one launch and copies out, which are queued on a GPU.
        self.is_one_gpu_launch = self.stream.is_gpu and model.is_one_launch
        self.overlapped: list[OverlappedStream] = []  # each stream, if so
        self.may_hold = self.stream.is_gpu and worker.instruments.allows("hold")
        self.hold: StreamHold | None = None  # for the first stream, where that can be held
        self.sustained = 0  # the inferences that the throughput pass has made, timed or not
        self._worker = worker
        self._flush: DeviceBuffer | None = None
        self._markers: Markers | None = None
        if self.is_one_gpu_launch:
            for requests in self.requests:
                self.overlapped.append(OverlappedStream(requests, self.settings.transfers))
            self._open_markers()
        if self.may_hold:
            self._open_hold()

    def _open_markers(self) -> None:
        from trtbench.worker.cuda.markers import Markers, under_nsight

        if under_nsight() or self.settings.context.nvtx not in (None, "none"):
            self._markers = Markers(self._worker.warn)

    def _open_hold(self) -> None:
        from trtbench.worker.cuda.driver import CudaError
        from trtbench.worker.cuda.stream_hold import StreamHold

        patience_s = max(_LEAST_PATIENCE_S, 3 * self.request_s)
        with self._worker.instruments.using("hold"), contextlib.suppress(CudaError):
            self.hold = StreamHold(cast("Stream", self.stream), patience_s)
        if not self.barrier.all(self.hold is not None):
            self.hold = None

    def turns(self, count: int) -> list[Request]:
        """The first stream's requests for this many turns."""
        return list(self.requests[0]) * count

    def before_request(self) -> None:
        """Do what the settings ask for between requests on the first stream."""
        if self._flush:
            self.flush_l2(self.stream)
        if self.settings.idle_s:
            time.sleep(self.settings.idle_s)
        self.barrier.wait()

    def flush_l2(self, stream: "WorkStream") -> None:
        if self._flush:
            stream.clear(self._flush.address, self._flush.size)
            stream.synchronize()

    def block_of(self, timings: Timings, by_shape: Sequence[str], streams: int = 1) -> Block:
        """A block of these times, in which some metrics are also told `by_shape` for a folder.

        Those must have a time for each sample in turn, and within that for each of the `streams`.
        """
        if groups := self.model.shape_groups:
            for metric in by_shape:
                for index, ms in enumerate(timings.whole.get(metric, ())):
                    group = groups[index // streams % len(groups)]
                    timings.slices[slice_key("shape", group)][metric].append(ms)
        slices = {key: dict(by_metric) for key, by_metric in timings.slices.items()}
        return Block(samples=dict(timings.whole), slices=slices)

    def timing(self, name: str, warming: bool) -> contextlib.AbstractContextManager[None]:
        """Each block runs within this."""
        if self.settings.flush_l2 and self._flush is None:
            from trtbench.worker.cuda.driver import DeviceBuffer

            self._flush = DeviceBuffer(2 * self._worker.gpu.attribute("L2_CACHE_SIZE"))
        if self._markers and not warming:
            return self._markers.timed(name)
        return contextlib.nullcontext()

    @property
    def own_bytes(self) -> int:
        """What it holds on the GPU, which is not the model's."""
        return self._flush.size if self._flush else 0

    def finish(self) -> None:
        if self._markers:
            self._markers.finish()
        if self._flush:
            self._flush.close()
            self._flush = None
