"""Where the ranks of one trial wait for each other, and agree on what to do next."""

import mmap
import os
from pathlib import Path

_VALUE_BITS = 48
_TURNS = 1 << 16


class RankBarrier:
    """A barrier for rank `index` of `count`, which share the file `path`, if there is one.

    Every rank must make the same calls in the same order. They spin, since waking from a sleep
    takes longer than a small inference. No wait has a limit: the parent ends all if one fails.
    """

    def __init__(self, path: str | None = None, index: int = 0, count: int = 1) -> None:
        self.index = index
        self.count = count if path else 1
        self._turn = 0
        self._shared = Path(f"{path}.shared")
        if path:
            with open(path, "a+b") as file:
                file.truncate(16 * count)
                self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")

    def most(self, value: int) -> int:
        """The largest of the ranks' values, once all have given theirs."""
        if self.count == 1:
            return value
        # One word holds the turn and the value, so they are seen together. Odd and even turns have
        # their own words, since a rank can be one turn ahead of another that is still reading.
        self._turn = turn = (self._turn + 1) % _TURNS
        words = self._words[turn % 2 :: 2]
        words[self.index] = turn << _VALUE_BITS | value
        while any(word >> _VALUE_BITS != turn for word in words):
            os.sched_yield()
        return max(words) % (1 << _VALUE_BITS)

    def wait(self) -> None:
        self.most(0)

    def all(self, holds: bool) -> bool:
        return not self.most(not holds)

    def from_first(self, data: bytes) -> bytes:
        """What rank 0 gave. This can be called only once."""
        if self.count > 1 and not self.index:
            self._shared.write_bytes(data)
        self.wait()
        return self._shared.read_bytes() if self.index else data
