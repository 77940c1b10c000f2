"""The errors that trtbench raises on purpose. Each knows its exit code."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
INTERRUPTED = 130  # the exit code


class TrtbenchError(Exception):
    """What went wrong and, where there is one, what to do about it.

    It is `unexplained` if a model failed in a library's hands, for a cause that we cannot see.
    `suspects` are then the optional instruments that were in use.
    """

    exit_code = 3
    unexplained = False
    suspects: tuple[str, ...] = ()

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class InputError(TrtbenchError):
    """A flag, a setting or a file is wrong."""

    exit_code = 2


class NeedsRanks(InputError):
    """A multi-device engine was loaded with no ranks. `ranks` is how many, if that is known."""

    def __init__(self, message: str, remedy: str | None = None, ranks: int | None = None) -> None:
        super().__init__(message, remedy)
        self.ranks = ranks


class WrongOutputs(TrtbenchError):
    """An engine would not compute what its model does, so it was not written."""

    exit_code = 1


class MachineError(TrtbenchError):
    """This machine cannot do it: no GPU, no TensorRT, a crash or a time-out."""


class GpuMemoryError(MachineError):
    """The GPU ran out of memory."""


class NoGpuError(MachineError):
    """There is no driver, or it shows no GPU."""


def unexplained(error: TrtbenchError) -> TrtbenchError:
    error.unexplained = True
    return error


def expected(value: T, kind: type | tuple[type, ...], noun: str) -> T:
    """An argument of the Python API, once it is known to be of the right type."""
    if not isinstance(value, kind):
        raise InputError(f"Expected a {noun}, not a {type(value).__name__}.")
    return value


def nearest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return known[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a mistyped name: the nearest choice, or else the list of choices."""
    shown = list(dict.fromkeys(choices))
    if (close := nearest(word, shown)) is not None:
        return f"Did you mean '{close}'?"
    return f"Choose from: {', '.join(shown[:40])}{', ...' if len(shown) > 40 else ''}."
