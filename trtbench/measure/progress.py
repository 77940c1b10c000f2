"""How the measuring code tells the user where it has got to, without printing."""

import contextlib
from collections.abc import Callable, Iterator

from trtbench.spec.result import Result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had finished by then."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result

    @classmethod
    @contextlib.contextmanager
    def finishing(cls, finish: Callable[[Result], Result]) -> Iterator[None]:
        """Have `finish` do to a partial result what is done next to a whole one."""
        try:
            yield
        except Interrupted as interruption:
            raise cls(finish(interruption.result)) from None


class Progress:
    """A receiver of news about the work. This one drops it, and the command line's shows it."""

    def stage(self, text: str) -> None:
        """A step that deserves a line in a CI log: a model, a build, a round."""

    def update(self, text: str, fraction: float | None = None) -> None:
        """A passing state within the stage."""

    def log(self, line: str) -> None:
        """A line that stays: one of TensorRT's log, or the reason for a wait."""

    def waiting(self) -> None:
        """Another command has the GPU. This comes several times a second, for as long as it has."""

    def count(self, done: int, total: int) -> None:
        """How many of the cases have ended."""

    def steps(self, done: float, total: float) -> None:
        """How far the present case is, as in rounds. `total` may be a guess."""

    def seconds(self, done: float, left: float) -> None:
        """The same in seconds of traffic. A pause, as to compile, says nothing of those left."""

    def wave(self, rounds: int) -> None:
        """How many of those rounds the stage measures at once."""

    def at(self, place: str, text: str | None, is_stage: bool = True) -> None:
        """What one of several GPUs is doing. None is nothing more."""


class DeviceProgress(Progress):
    """The progress of one of several GPUs, which it passes to the `whole` under its `place`."""

    def __init__(self, whole: Progress, place: str) -> None:
        self._whole = whole
        self._place = place
        self._stage = ""

    def stage(self, text: str) -> None:
        self._stage = text
        self._whole.at(self._place, text)

    def update(self, text: str, fraction: float | None = None) -> None:
        self._whole.at(self._place, f"{self._stage}: {text}", is_stage=False)

    def log(self, line: str) -> None:
        self._whole.log(f"{self._place}: {line}")

    def end(self) -> None:
        self._whole.at(self._place, None)
