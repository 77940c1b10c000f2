"""What is done with the figures once they are measured: limits, tolerances and verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from trtbench import units
from trtbench.errors import InputError
from trtbench.units import COUNT, SIZES, parse_float, parse_fraction, parse_ms, parse_word

from . import metrics
from .declaration import Flag, Settings, derived, setting

check_setting = partial(setting, needs=None, replay=False, comparability="ignored", rebuild=False)
_limit = partial(check_setting, group="limits", within=(0, COUNT))
_tolerance = partial(check_setting, group="tolerance", within=(0, 1e30))
_verdict = partial(check_setting, group="verdict")


class _Default(float):
    """A default that can be told from the same number given on purpose."""


class _DefaultNames(tuple[str, ...]):
    """A default list of names that can be told from the same list given on purpose."""


_ATOL = _Default(1e-2)
_RTOL = _Default(1e-2)
_GATE = _DefaultNames(["gpu"])


def _figure_name(text: str) -> str:
    """A figure's key. Reports print p99.9, so that may be typed for `p999`."""
    return parse_word(text).replace(".p99.9", ".p999")


def _gates(text: str) -> list[str]:
    return list(map(_figure_name, text.split(",")))


def _bound(text: str) -> tuple[str, float]:
    name, bound = units.parse_pair(text)
    name = _figure_name(name)
    return name, metrics.figure_named(name).metric.parse(bound)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """Absolute bounds that a run must keep. `others` are by the figures' names, as `h2d_ms.p99`."""

    gpu_ms: float | None = _limit(
        None, Flag("--max-gpu-time", "Median GPU time, as 2ms.", "TIME", parse_ms))
    latency_ms: float | None = _limit(
        None, Flag("--max-latency", "Median latency; under --rate, of requests.", "TIME", parse_ms))
    p99_ms: float | None = _limit(
        None, Flag("--max-p99", "99th percentile of latency.", "TIME", parse_ms))
    throughput_per_s: float | None = _limit(
        None, Flag("--min-throughput", "Inferences, that is batches, a second, as 1000/s.", "RATE", units.parse_rate))
    samples_per_s: float | None = _limit(
        None, Flag("--min-sample-rate", "Samples a second, as 2000/s.", "RATE", units.parse_rate))
    memory_bytes: int | None = _limit(
        None, Flag("--max-memory", "The process's GPU memory, as 2GiB.", "SIZE", units.parse_bytes),
        within=SIZES)
    others: Mapping[str, float] = _limit(
        {}, Flag("--limit", "A bound on any figure, as enqueue_ms.p99=1ms. May repeat.",
                 "FIGURE=BOUND", _bound, repeats=True),
        choices=metrics.figure_names)

    def shared(self) -> "Limits":
        """The limits that a model has figures for while it shares its process."""
        def applies(name: str) -> bool:
            metric = metrics.figure_named(name).metric
            return metric.of_requests or metric.key == "memory_bytes"

        others = {name: bound for name, bound in self.others.items() if applies(name)}
        return Limits(latency_ms=self.latency_ms, p99_ms=self.p99_ms, memory_bytes=self.memory_bytes, others=others)

    def bounds(self, under_load: bool = False) -> list[tuple[metrics.Figure, float]]:
        """Each bound that is set, with its figure. Under traffic, latency includes the queue."""
        latency = "request_ms" if under_load else "latency_ms"
        figure_by_field = {"latency_ms": latency, "p99_ms": f"{latency}.p99"}
        bounds = []
        for name, bound in vars(self).items():
            if isinstance(bound, int | float):
                bounds.append((metrics.figure_named(figure_by_field.get(name, name)), bound))
        for name, bound in self.others.items():
            if under_load:
                name = metrics.with_queue(name)
            bounds.append((metrics.figure_named(name), bound))
        return bounds


@dataclass(frozen=True, kw_only=True)
class Tolerance(Settings):
    """How far outputs may be from their reference: |error| <= atol + rtol * |reference|."""

    atol: float = _tolerance(
        _ATOL, Flag("--atol", "Absolute error allowed. Default: by each output's scale.", "X", parse_float))
    rtol: float = _tolerance(
        _RTOL, Flag("--rtol", "Relative error allowed. Default: 0.01.", "X", parse_float))
    min_cosine: float | None = _tolerance(
        None, Flag("--min-cosine", "Least cosine similarity.", "X", parse_float), within=(-1, 1))
    scaled: bool | None = derived()  # `atol` was not given, so each output's scale takes its place
    rtol_given: bool | None = derived(compare=False)  # even if at its default value

    def __post_init__(self) -> None:
        left_out = self.scaled
        if left_out is None:  # asked first, since the checks make the default a plain float
            left_out = self.atol is _ATOL
        rtol_given = self.rtol is not _RTOL if self.rtol_given is None else self.rtol_given
        super().__post_init__()
        object.__setattr__(self, "scaled", left_out and self.atol == _ATOL)
        object.__setattr__(self, "rtol_given", rtol_given or self.rtol != _RTOL)

    @property
    def is_given(self) -> bool:
        """Whether the user gave `atol` or `rtol`."""
        return bool(self.rtol_given or not self.scaled)


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    """How a difference becomes a verdict. Percentages are fractions: 0.02 is 2%."""

    threshold: float = _verdict(
        0.02, Flag("--threshold", "The change that matters. Default: 2%.", "PERCENT", parse_fraction),
        within=(0, 100))
    gate: tuple[str, ...] = _verdict(
        _GATE, Flag("--gate", "What to judge: gpu, latency, p99, throughput, memory, "
                    "engine-memory, or any figure, as enqueue_ms.p99. Default: gpu, and latency "
                    "past 10%.", "NAME,...", _gates, repeats=True),
        choices=lambda: (*metrics.GATES, *metrics.figure_names()))
    fail_on: Literal["regressed", "inconclusive", "never"] = _verdict(
        "regressed", Flag("--fail-on", "Exit 1 on: regressed (the default), inconclusive too, or "
                          "never.", "VERDICT", parse_word))
    noise: float | None = _verdict(
        None, Flag("--noise", "Noise to assume between stored results. Default: by the kind of "
                   "figure, from 1.7%.", "PERCENT", parse_fraction),
        within=(0, 100))
    force: bool = _verdict(False, Flag("--force", "Compare even unlike GPUs, shapes or methods."))
    check_outputs: bool = _verdict(
        False, Flag("--check-outputs", "Exit 1 unless both sides' outputs agree."),
        group="check outputs")
    resolution: float | None = _verdict(
        None, Flag("--resolution", "Add rounds until each gated interval is this narrow either "
                   "way. Default: a quarter of the threshold, if 3 s more allow.", "PERCENT", parse_fraction),
        group="resolution", within=(1e-5, 1))
    gates_waits: bool | None = derived()  # `gate` was not given, so what callers wait can fail too

    def __post_init__(self) -> None:
        left_out = self.gates_waits
        if left_out is None:  # asked first, since the checks make the default a plain tuple
            left_out = self.gate is _GATE
        super().__post_init__()
        object.__setattr__(self, "gates_waits", left_out and self.gate == _GATE)
        if not self.gate:
            raise InputError("gate must name at least one metric.")
# fmt: on
