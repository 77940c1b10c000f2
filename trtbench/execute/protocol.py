"""What a worker sends back. Each message is one line of JSON, so nothing is unpickled."""

from dataclasses import dataclass, field
from typing import Any, Literal

from trtbench import errors
from trtbench.spec.result import Layer, LayerProfile, Notice, Reading, Run

# `trace` is the pipelined pass with a time stamp on every step, as trtexec exports it.
# `serial-trace` is the same with one inference in flight.
Pass = Literal["gpu", "latency", "copies", "pipelined", "throughput", "trace", "serial-trace"]

_ERRORS = (errors.InputError, errors.MachineError, errors.GpuMemoryError, errors.NoGpuError)


@dataclass(frozen=True, kw_only=True)
class Problem:
    kind: str
    message: str
    remedy: str | None = None
    unexplained: bool = False

    @classmethod
    def of(cls, error: errors.TrtbenchError) -> "Problem":
        kind = next((kind for kind in type(error).__mro__ if kind in _ERRORS), errors.MachineError)
        return cls(
            kind=kind.__name__,
            message=error.message,
            remedy=error.remedy,
            unexplained=error.unexplained,
        )

    def error(self) -> errors.TrtbenchError:
        kind = next(kind for kind in _ERRORS if kind.__name__ == self.kind)
        error = kind(self.message, self.remedy)
        error.unexplained = self.unexplained
        return error


@dataclass(frozen=True, kw_only=True)
class Message:
    """A log line or a notice, which may come at any time, or else the answer to a request."""

    log: str | None = None
    notice: Notice | None = None
    problem: Problem | None = None
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """`request_s` is how long one whole request took, which sizes the first blocks."""

    run: Run
    passes: list[Pass]
    request_s: float
    allocates_per_inference: bool


@dataclass(frozen=True, kw_only=True)
class Block:
    """One stretch of one pass. The throughput pass gives `inferences` in `busy_ms`."""

    samples: dict[str, list[float]] = field(default_factory=dict)
    stream_latency_ms: list[list[float]] = field(default_factory=list)
    inferences: int = 0
    busy_ms: float = 0.0
    seconds: float = 0.0
    reading: Reading | None = None
    impossible: bool = False


@dataclass(frozen=True, kw_only=True)
class Energy:
    """The card's energy counter, and the inferences that the throughput pass has made so far."""

    joules: float | None = None
    inferences: int = 0


@dataclass(frozen=True, kw_only=True)
class Layers:
    layers: list[Layer]
    profile: LayerProfile
