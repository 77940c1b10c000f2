"""The unit of work and what comes of it. Both are plain data, so they can be hashed and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .instruments import Instrument
from .result import Accuracy, OutputCheck, Run
from .settings import RunSettings
from .warnings import Notice

LARGEST_WAVE = 20  # workers that share the GPU at once

# Only `trace` times anything, so workers can take the other two steps side by side.
LayerStep = Literal["start", "trace", "label"]


# A whole `run` of its own, or the less that one `round` of a comparison takes.
TrialKind = Literal["run", "round"]


@dataclass(frozen=True)
class ColocatedModel:
    """A model that runs in a trial's process all the while that the trial's own is timed."""

    name: str  # as the result's `shared_with` gives it
    model: str  # its path
    settings: RunSettings  # its own, with its rate


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One model, run one way, in one fresh process."""

    model: str  # its path
    settings: RunSettings  # how it is run
    kind: TrialKind = "run"  # how much it measures
    repeat: int = 0  # its number among the processes of one run; the first checks the outputs
    repeats: int = 1  # how many of those there are at least
    side: int = 0  # tells like trials of one round apart
    build_number: int = 0  # tells like builds apart, so that no two sides share one
    # A round's time goes to these: of each list of metrics, the first that every side has.
    judged: tuple[tuple[str, ...], ...] = ()
    needs_tail: tuple[str, ...] = ()  # the metrics that must have samples enough for p99
    times_layers: bool = False  # in a pass after the others
    keeps_outputs: bool = False  # in a file that its record names
    without: tuple[Instrument, ...] = ()  # the instruments that it leaves out
    colocated: tuple[ColocatedModel, ...] = ()  # the models that share its process
    meters_energy: bool = False  # it runs long enough for the card's energy counter

    @property
    def models(self) -> list[tuple[str, RunSettings]]:
        """All that its process loads."""
        others = [(other.model, other.settings) for other in self.colocated]
        return [(self.model, self.settings), *others]


@dataclass(frozen=True)
class Round:
    """Trials that share one GPU and take turns on it. They start loading in this order."""

    label: str  # for the progress
    trials: Sequence[Trial]  # one for each side


@dataclass(frozen=True, kw_only=True)
class PooledSamples:
    """A metric's samples from one process, in a form that can be pooled with other processes'."""

    count: int  # how many were taken
    least: float  # the smallest of them all
    most: float  # the largest
    total: float  # their sum
    squares: float  # the sum of their squares
    stride: int  # how many each of `samples` stands for
    samples: list[float]  # one of every `stride`


@dataclass(frozen=True)
class OutputVerdict:
    """What came of holding a run's outputs to their reference."""

    checks: Sequence[OutputCheck] = ()  # value by value
    accuracy: Sequence[Accuracy] = ()  # by task metrics
    notices: Sequence[Notice] = ()  # of what those leave open

    @property
    def passed(self) -> bool:
        return self.added_to(Run(name="")).outputs_pass

    def added_to(self, run: Run) -> Run:
        return replace(
            run, output_checks=list(self.checks), accuracy=list(self.accuracy), warnings=[*run.warnings, *self.notices]
        )


@dataclass(frozen=True, kw_only=True)
class Record:
    """What one trial measured. Only a trial that is one of several has the pools."""

    run: Run  # of that one process, and not yet judged
    pools: dict[str, PooledSamples] = field(default_factory=dict)  # by metric
    stream_pools: list[PooledSamples] = field(default_factory=list)  # each stream's latency
    # By the slice's key, and then by metric.
    slice_pools: dict[str, dict[str, PooledSamples]] = field(default_factory=dict)
    outputs: str | None = None  # the path of an .npz file, if the trial keeps them
