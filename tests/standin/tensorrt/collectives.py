"""A context's part in a multi-device engine, which is one whose model names a `world_size`."""

import functools
import mmap
import os
import re
import signal

import world
from cuda.bindings import driver
from cuda.pathfinder import _communicator

# A GPU goes on working while its host spins.
os.sched_yield = lambda real=os.sched_yield: (driver._pump(), real())


class Collectives:
    """The part of an execution context that waits for the other ranks."""

    _counts = None
    _has_arrived = False

    @functools.cached_property
    def _world_size(self):
        match = re.search(rb"world_size\W+(\d+)", self._engine._model)
        return int(match[1]) if match else None

    def set_communicator(self, communicator):
        assert '"ncclComm_t"' in repr(communicator)
        if not self._world_size:
            return self._fail("Error Code 3: The engine is not a multi-device engine.")
        with _communicator.path.open("r+b") as file:
            self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")[: _communicator.count]
        return True

    def _queue_collective(self, stream):
        if not self._world_size:
            return True
        if not _communicator.is_loaded:
            return self._fail("Error Code 1: Myelin (NCCL library not found.)")
        if _communicator.count != self._world_size:
            return self._fail(
                f"Runtime world_size ({_communicator.count}) does not match the world_size used "
                f"during compilation ({self._world_size})"
            )
        return driver._queue(stream, self._collective)

    def _collective(self, start):
        counts = self._counts
        rank = _communicator.rank
        if not self._has_arrived:
            if number := world.stall("halt"):
                signal.raise_signal(number)
            world.log("collective")
            counts[rank] += 1
        self._has_arrived = min(counts) < counts[rank]
        return None if self._has_arrived else start
