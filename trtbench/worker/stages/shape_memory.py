"""The host memory that a runtime keeps for each shape that it has met.

TensorRT-RTX keeps some for every layer at every length of a growing cache, and never gives it back.
"""

from collections.abc import Callable

from trtbench.errors import MachineError
from trtbench.spec.warnings import Warn
from trtbench.units import format_bytes
from trtbench.worker import host

_FIRST = 2  # the launches before this one may compile, which takes memory of its own
_EVERY = 32  # launches, between readings of the memory
_WORTH_SAYING = 256 << 20
_REMEDY = "A cache that is written in place has one shape, and takes none."


class ShapeMemory:
    """A launcher for the first request of a stage that makes `count` calls, each at a new shape."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._launches = 0
        self._first_bytes = self._latest_bytes = self._step_bytes = 0

    def __call__(self, launch: Callable[[], None]) -> None:
        launch()
        self._launches += 1
        steps = self._launches - _FIRST
        if steps < 0 or steps % _EVERY:
            return
        before = self._latest_bytes
        self._latest_bytes = now = host.memory_bytes() or 0
        if not steps:
            self._first_bytes = now
            return
        # The lesser rate, so that one large allocation is not taken for a trend.
        self._step_bytes = min((now - self._first_bytes) // steps, (now - before) // _EVERY)
        needed = self._step_bytes * (self._count - self._launches)
        free = host.free_memory_bytes()
        if steps > _EVERY and free is not None and needed > free:
            raise MachineError(
                f"{self._finding()} The steps that are left would take {format_bytes(needed)}, "
                f"and {format_bytes(free)} is free.",
                f"Ask for fewer --new-tokens. {_REMEDY}",
            )

    def _finding(self) -> str:
        size = format_bytes(self._step_bytes)
        return f"The runtime keeps {size} of host memory for each length of the growing cache."

    def report(self, warn: Warn) -> None:
        whole = self._step_bytes * self._count
        if whole > _WORTH_SAYING:
            warn("shapes-take-memory", f"{self._finding()} That is {format_bytes(whole)}. {_REMEDY}")
