"""The errors that trtbench raises on purpose. Each knows its exit code."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
INTERRUPTED = 130  # the exit code


class TrtbenchError(Exception):
    """An error with a message that says what went wrong and, where there is one, a remedy."""

    exit_code = 3
    unexplained = False  # a model failed inside a library, for a cause that we cannot see
    suspects: tuple[str, ...] = ()  # if so, the optional instruments that were in use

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
    """Mark an error as unexplained, and return it."""
    error.unexplained = True
    return error


def expected(value: T, kind: type | tuple[type, ...], noun: str) -> T:
    """An argument of the Python API, once it is known to be of the right type."""
    if not isinstance(value, kind):
        raise InputError(f"Expected a {noun}, not a {type(value).__name__}.")
    return value


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that is spelled most like `word`, if any is close."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a mistyped name: the nearest choice, or else the list of choices."""
    names = list(dict.fromkeys(choices))
    match = nearest(word, names)
    if match is not None:
        return f"Did you mean '{match}'?"
    if len(names) > 40:
        names[40:] = ["..."]
    return f"Choose from: {', '.join(names)}."
