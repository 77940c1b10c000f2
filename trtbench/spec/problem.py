"""An error on its way from a worker to its parent."""

from dataclasses import dataclass

from trtbench import errors

_ERRORS = (
    errors.InputError,
    errors.NeedsRanks,
    errors.WrongOutputs,
    errors.MachineError,
    errors.GpuMemoryError,
    errors.NoGpuError,
)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A TrtbenchError as plain data."""

    kind: str  # the name of its class
    message: str  # what went wrong
    remedy: str | None = None  # what to do about it
    unexplained: bool = False  # a library failed, for a cause that we cannot see
    ranks: int | None = None  # how many a multi-device engine needs

    @classmethod
    def of(cls, error: errors.TrtbenchError) -> "Problem":
        kind = next((kind for kind in type(error).__mro__ if kind in _ERRORS), errors.MachineError)
        return cls(
            kind=kind.__name__,
            message=error.message,
            remedy=error.remedy,
            unexplained=error.unexplained,
            ranks=error.ranks if isinstance(error, errors.NeedsRanks) else None,
        )

    def error(self) -> errors.TrtbenchError:
        kind = next(kind for kind in _ERRORS if kind.__name__ == self.kind)
        error = kind(self.message, self.remedy)
        error.unexplained = self.unexplained
        if isinstance(error, errors.NeedsRanks):
            error.ranks = self.ranks
        return error
