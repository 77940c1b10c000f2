"""Holding a stream until a whole launch is queued, so that the host's pace is not timed."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator

from .driver import PinnedBuffer, Stream, check, driver


class StreamHold:
    """A way to hold a stream, which waits for a word of host memory to reach a ticket number.

    An enqueue that synchronises, or that overfills the launch queue, would wait on the held stream
    for ever. So it may be held only while `watched`, when a thread stands by to release it.
    """

    def __init__(self, stream: Stream, patience_s: float) -> None:
        self._stream = stream
        self._patience_s = patience_s
        self._memory = PinnedBuffer(4)
        self._word = ctypes.c_uint32.from_address(self._memory.address)
        self._word.value = self._ticket = 0
        self._pointer = check(driver.cuMemHostGetDevicePointer(self._memory.address, 0))
        self._at_least = int(driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ)
        self._lock = threading.Lock()  # a late write of an old ticket would hold the stream again
        # Ticket 0 passes at once. A platform that cannot hold streams fails here and not later.
        check(driver.cuStreamWaitValue32(stream.handle, self._pointer, 0, self._at_least))

    def engage(self) -> None:
        self._ticket = ticket = (self._ticket + 1) & 0xFFFFFFFF
        stream = self._stream.handle
        check(driver.cuStreamWaitValue32(stream, self._pointer, ticket, self._at_least))

    def release(self) -> bool:
        """Let the stream go on. False if the watchdog already had to."""
        with self._lock:
            was_held = self._word.value != self._ticket
            self._word.value = self._ticket
        return was_held

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        done = threading.Event()
        watchdog = threading.Thread(target=self._watch, args=(done,), daemon=True)
        watchdog.start()
        try:
            yield
        finally:
            self.release()
            done.set()
            watchdog.join()

    def _watch(self, done: threading.Event) -> None:
        seen = None
        while not done.wait(self._patience_s):
            if seen == self._ticket:
                self.release()
            seen = self._ticket
