"""The unit of work and what comes of it. Both are plain data, so they can be hashed and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from trtbench.spec.instruments import Instrument
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings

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
    settings: RunSettings


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One model, run one way, in one fresh process."""

    model: str  # its path
    settings: RunSettings
    kind: TrialKind = "run"
    repeat: int = 0  # its number among the processes of one run; the first checks the outputs
    repeats: int = 1  # how many of those there are at least
    side: int = 0  # tells like trials of one round apart
    build_number: int = 0  # tells like builds apart, so that no two sides share one
    # A round's time goes to these: of each list of metrics, the first that every side has.
    judged: tuple[tuple[str, ...], ...] = ()
    needs_tail: tuple[str, ...] = ()  # the metrics that must have samples enough for p99
    times_layers: bool = False
    keeps_outputs: bool = False  # in a file that its record names
    without: tuple[Instrument, ...] = ()  # the instruments that it leaves out
    colocated: tuple[ColocatedModel, ...] = ()
    meters_energy: bool = False  # it runs long enough for the card's energy counter

    @property
    def models(self) -> list[tuple[str, RunSettings]]:
        """All that its process loads."""
        return [(self.model, self.settings), *((x.model, x.settings) for x in self.colocated)]


@dataclass(frozen=True)
class Round:
    """Trials that share one GPU and take turns on it. They start loading in this order."""

    label: str
    trials: Sequence[Trial]


@dataclass(frozen=True, kw_only=True)
class PooledSamples:
    """A metric's samples, for pooling over processes. `samples` has every `stride`th one."""

    count: int
    least: float
    most: float
    total: float
    squares: float
    stride: int
    samples: list[float]


@dataclass(frozen=True, kw_only=True)
class Record:
    """What one trial measured: a `run` of that one process, which is not yet judged.

    A trial that is one of several also has `pools`, by metric, `stream_pools` of latency, and
    `slice_pools`.
    `outputs` is the path of an .npz file, if the trial keeps them.
    """

    run: Run
    pools: dict[str, PooledSamples] = field(default_factory=dict)
    stream_pools: list[PooledSamples] = field(default_factory=list)
    slice_pools: dict[str, dict[str, PooledSamples]] = field(default_factory=dict)
    outputs: str | None = None
