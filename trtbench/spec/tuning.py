"""What `tune` found. These dataclasses are part of the result file."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["chosen", "slower", "inaccurate", "failed", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to build the model, and what became of it."""

    name: str  # its changes to the start
    outcome: Outcome  # whether it won
    reason: str  # why, in words
    ratio: float | None = None  #: its time over the start's
    interval: tuple[float, float] | None = None  #: bounds that at 99%, if it went to a confirmation
    accuracy: float | None = None  #: `tuning.metric` in tuning, or held out if it failed there
    command: str | None = None  #: the one that builds it


@dataclass(frozen=True, kw_only=True)
class GraphGain:
    """What a CUDA graph does to the winner's latency. It is no part of the engine."""

    ratio: float  #: with a graph over without
    interval: tuple[float, float]  # bounds the ratio


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """A search for the fastest build that keeps its bound."""

    model: str  # as the user named it
    start: str  #: the candidate that the others were set against
    metric: str  #: the first of --accuracy, or else the least cosine similarity of any output
    bound: float | None = None  # of that metric
    confirmed: bool = False  #: whether fresh processes showed that the winner beats the start
    caveats: list[str] = field(default_factory=list)  #: what was not checked, or only weakly
    tuning_samples: list[str] = field(default_factory=list)  # by name
    held_out_samples: int = 0  # how many real ones no build or choice saw
    graph: GraphGain | None = None  # if it was measured
    files: list[str] = field(default_factory=list)  #: those that were written
    builds: int = 0  #: those that the cache did not have
    seconds: float = 0.0  #: without the waits for another command's turn on the GPU
    interrupted: bool = False  # by Ctrl-C
