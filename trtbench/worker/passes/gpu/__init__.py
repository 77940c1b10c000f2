"""The passes of a model on a GPU, and what they share."""

import contextlib

from trtbench.worker.cuda.driver import CudaError, DeviceBuffer
from trtbench.worker.cuda.markers import Markers, under_nsight
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.passes import PassContext
from trtbench.worker.passes.overlap import OverlappedStream
from trtbench.worker.runtime.lane import Lane
from trtbench.worker.runtime.model import GpuModel
from trtbench.worker.runtime.worker_context import WorkerContext

_LEAST_PATIENCE_S = 0.2


class GpuPassContext(PassContext):
    """`hold` holds the first lane's stream, where that can be done.

    `sustained` counts the inferences that the throughput pass has made, timed or not.
    """

    def __init__(self, model: GpuModel, worker: WorkerContext) -> None:
        super().__init__(model, worker)
        self.lanes, self.lane, self._gpu = model.lanes, model.lanes[0], worker.gpu
        self.overlapped = [OverlappedStream(lane, self.settings.transfers) for lane in self.lanes]
        self.sustained = 0
        self._flush: DeviceBuffer | None = None
        marked = under_nsight() or self.settings.context.nvtx not in (None, "none")
        self._markers = Markers(worker.warn) if marked else None
        self.may_hold = worker.instruments.allows("gate")
        with worker.instruments.using("gate"), contextlib.suppress(CudaError):
            patience_s = max(_LEAST_PATIENCE_S, 3 * self.request_s)
            self.hold = StreamHold(self.lane.stream, patience_s) if self.may_hold else None
        if not self.barrier.all(self.hold is not None):
            self.hold = None

    def timing(self, name: str, warming: bool) -> contextlib.AbstractContextManager[None]:
        if self.settings.flush_l2 and self._flush is None:
            self._flush = DeviceBuffer(2 * self._gpu.attribute("L2_CACHE_SIZE"))
        if self._markers and not warming:
            return self._markers.timed(name)
        return contextlib.nullcontext()

    @property
    def own_bytes(self) -> int:
        """What it holds on the GPU, which is not the engine's."""
        return self._flush.size if self._flush else 0

    def flush_l2(self, lane: Lane) -> None:
        if self._flush:
            self._flush.clear(lane.stream)
            lane.stream.synchronize()

    def before_request(self) -> None:
        self.flush_l2(self.lane)
        self.idle()
        self.barrier.wait()

    def finish(self) -> None:
        if self._markers:
            self._markers.finish()
        if self._flush:
            self._flush.close()
            self._flush = None
