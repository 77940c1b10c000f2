"""Every figure that can be shown, gated or limited. One entry here reaches every format."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from trtbench import units
from trtbench.errors import InputError, suggest

if TYPE_CHECKING:
    from .result import Process, Run

STATISTICS = ("min", "median", "mean", "p90", "p95", "p99", "max")
# A percentile is given only if at least one sample lies beyond it.
SAMPLES_NEEDED = {"p90": 10, "p95": 20, "p99": 100, "p999": 1000}
PERCENTS = {"p90": 90, "p95": 95, "p99": 99, "p999": 99.9}
_UNITS: dict[str, tuple[Callable[[str], float], Callable[[float], str]]] = {
    "ms": (units.parse_ms, units.format_ms),
    "/s": (units.parse_rate, lambda value: f"{units.format_number(value)}/s"),
    "bytes": (units.parse_bytes, units.format_bytes),
}


@dataclass(frozen=True)
class Metric:
    """A quantity that is measured: sampled by a pass, or read as one value a run."""

    key: str  # in a result's `metrics`, or the name of that one value
    noun: str  # its name within a sentence
    meaning: str = ""  # what tables print beside it
    unit: str = "ms"  # of its values
    better: Literal["lower", "higher"] = "lower"  # which way is an improvement
    # whose speed its noise follows; `either` is the slower of the two
    paced_by: Literal["gpu", "host", "either"] = "either"
    part: bool = False  # a part of another metric stays out of overviews and trackers
    of_requests: bool = False  # it is measured under traffic, and also has p99.9
    detail: str = ""  # for the schema, where tables need no `meaning`
    # gives its value, if it is not sampled
    read: "Callable[[Run | Process], float | None] | None" = None

    @property
    def label(self) -> str:
        return self.noun if self.noun == self.key else self.noun[:1].upper() + self.noun[1:]

    @property
    def statistics(self) -> tuple[str, ...]:
        return (*STATISTICS[:-1], "p999", "max") if self.of_requests else STATISTICS

    def parse(self, text: str) -> float:
        if self.unit in _UNITS:
            parse, _ = _UNITS[self.unit]
            return parse(text)
        return units.parse_float(text.removesuffix(self.unit))

    def format(self, value: float) -> str:
        if self.unit in _UNITS:
            _, format_value = _UNITS[self.unit]
            return format_value(value)
        return f"{units.format_number(value)} {self.unit}".strip()

    def keeps(self, bound: float, value: float) -> bool:
        return value >= bound if self.better == "higher" else value <= bound


# fmt: off
METRICS = {metric.key: metric for metric in (
    Metric("gpu_ms", "GPU time", "the device's cost", paced_by="gpu"),
    Metric("pipelined_gpu_ms", "pipelined", "trtexec's GPU Compute Time, with waits for the host"),
    Metric("latency_ms", "latency", "a caller's wait"),
    Metric("trtexec_latency_ms", "latency*",
           "trtexec's, which is the copies plus the pipelined time"),
    Metric("first_token_ms", "first token", "the wait for it, with the prefill"),
    Metric("inter_token_ms", "next token", "the time between two"),
    Metric("enqueue_ms", "enqueue", paced_by="host", part=True, detail="the host's time to launch"),
    Metric("h2d_ms", "copy in", paced_by="host", part=True, detail="inputs to the GPU"),
    Metric("d2h_ms", "copy out", paced_by="host", part=True, detail="outputs to the host"),
    Metric("request_ms", "request", "from when it was due until its answer", of_requests=True),
    Metric("request_first_token_ms", "request's first token", of_requests=True,
           detail="the wait for it, with the queue"),
    Metric("queue_ms", "queue", part=True, of_requests=True, detail="the wait for its batch"),
    Metric("service_ms", "service", part=True, of_requests=True, detail="its batch's time"),
    Metric("gap_ms", "gaps", paced_by="host", part=True, detail="the time outside every stage"),
    Metric("tokens_per_s", "rate of tokens", unit="/s", better="higher",
           read=lambda source: source.tokens_per_s),
    Metric("throughput_per_s", "throughput", unit="/s", better="higher",
           read=lambda source: source.throughput_per_s),
    Metric("samples_per_s", "rate of samples", unit="/s", better="higher",
           read=lambda source: source.samples_per_s),
    Metric("memory_bytes", "memory", unit="bytes", read=lambda source: source.total_memory_bytes),
    Metric("engine_memory_bytes", "engine memory", unit="bytes",
           read=lambda source: source.engine_memory_bytes),
)}
# fmt: on

# Measures of one thing, of which the first that a run has is the best.
MAIN = ("gpu_ms", "pipelined_gpu_ms", "latency_ms")
LATENCIES = ("latency_ms", "trtexec_latency_ms")
TOKENS = ("first_token_ms", "inter_token_ms")
WAITS = ("request_ms", *LATENCIES)
# Each short name of a gate stands for the first of these figures that both sides have.
GATES = {
    "gpu": MAIN,
    "latency": WAITS,
    "p99": tuple(f"{key}.p99" for key in WAITS),
    "throughput": ("throughput_per_s",),
    "memory": ("memory_bytes",),
    "engine-memory": ("engine_memory_bytes",),
}


def metric(key: str) -> Metric:
    """The metric of a key. One that a later release stored takes its unit from the key's end."""
    if key in METRICS:
        return METRICS[key]
    endings = {"_ms": "ms", "_per_s": "/s", "_bytes": "bytes"}
    unit = next((unit for ending, unit in endings.items() if key.endswith(ending)), "")
    return Metric(key, key, "", unit, "higher" if unit == "/s" else "lower")


def in_order(keys: Iterable[str]) -> list[Metric]:
    """The metrics of these keys, in the table's order. Unknown ones come last."""
    wanted = dict.fromkeys(keys)
    return [metric(key) for key in dict.fromkeys([*METRICS, *wanted]) if key in wanted]


@dataclass(frozen=True)
class Figure:
    """One number of a run: a statistic of a sampled metric, or a metric that has only one."""

    key: str  # the metric's
    statistic: str | None = None  # None for a metric that has one value

    @property
    def metric(self) -> Metric:
        return metric(self.key)

    @property
    def name(self) -> str:
        return f"{self.key}.{self.statistic}" if self.statistic else self.key

    @property
    def label(self) -> str:
        if self.statistic is None or self.statistic == "median":
            return self.metric.label
        return f"{self.metric.label} {statistic_label(self.statistic)}"

    def of(self, source: "Run | Process") -> float | None:
        if read := self.metric.read:
            return read(source)
        summary = source.metrics.get(self.key)
        value: float | None = getattr(summary, self.statistic or "median", None)
        return value


def statistic_label(statistic: str) -> str:
    return f"p{PERCENTS[statistic]:g}" if statistic in PERCENTS else statistic


def figure_names() -> tuple[str, ...]:
    names = list(METRICS)
    for key, entry in METRICS.items():
        if not entry.read:
            names += [f"{key}.{statistic}" for statistic in entry.statistics]
    return tuple(names)


@functools.cache
def figure_named(name: str) -> Figure:
    """The figure of a name: `gpu_ms` is its median, and `gpu_ms.p99` that statistic."""
    if name not in figure_names():
        raise InputError(f"There is no figure named '{name}'.", suggest(name, figure_names()))
    key, _, statistic = name.partition(".")
    return Figure(key, None if METRICS[key].read else statistic or "median")


def gate_figures(gate: str) -> list[Figure]:
    names = GATES.get(gate) or dict.fromkeys([with_queue(gate), gate])
    return list(map(figure_named, names))


def with_queue(name: str) -> str:
    """What a figure's name stands for under load, where a first token also waits for its turn."""
    return f"request_{name}" if name.startswith("first_token_ms") else name


def needing_tails(figures: Iterable[Figure]) -> tuple[str, ...]:
    """The metrics of which a percentile is to be judged. For p99.9 it is the figure's name."""
    names = set()
    for figure in figures:
        if figure.statistic in PERCENTS:
            names.add(figure.name if figure.statistic == "p999" else figure.key)
    return tuple(sorted(names))


def rate_of(runs: "Sequence[Run]") -> "tuple[str, Callable[[Run], float | None]]":
    """The unit in which these runs' rates can be set side by side, and how to read one."""
    if runs and all(run.tokens_per_s for run in runs):
        return "tokens/s", lambda run: run.tokens_per_s
    if all(run.samples_per_s for run in runs):
        return "samples/s", lambda run: run.samples_per_s
    return "inferences/s", lambda run: run.throughput_per_s
