"""Telling the parent which optional instruments are in use, so that it knows what to leave out."""

import contextlib
from collections.abc import Callable, Collection, Iterator

from trtbench.spec.instruments import Instrument

Announce = Callable[[list[Instrument]], None]


class Instruments:
    def __init__(self, without: Collection[Instrument], announce: Announce) -> None:
        self._without = without
        self._announce = announce
        self._in_use: list[Instrument] = []

    def allows(self, instrument: Instrument) -> bool:
        return instrument not in self._without

    @contextlib.contextmanager
    def using(self, instrument: Instrument) -> Iterator[None]:
        """Mark it as in use. If the body raises, it still is when the parent hears of that."""
        if self.allows(instrument):
            self._note(self._in_use.append, instrument)
        yield
        if self.allows(instrument):
            self._note(self._in_use.remove, instrument)

    def _note(self, change: Callable[[Instrument], None], instrument: Instrument) -> None:
        change(instrument)
        self._announce(self._in_use)
