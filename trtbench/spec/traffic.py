"""One stretch of traffic for one model, and what came of it."""

from dataclasses import dataclass, field

from .result import Load, Summary
from .shapes import Shapes
from .traffic_settings import TraceForm
from .trial import PooledSamples


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The requests to send to one model, and how to batch them."""

    rate_per_s: float | None = None  # with None, a full batch is always waiting
    count: int  # how many requests; with no rate, the fewest
    seconds: float = 0.0  # with no rate, the least time to go on for
    arrivals: str = "poisson"  # a pattern, or the path of a trace
    form: TraceForm = field(default_factory=TraceForm)  # how to read a trace
    first: int = 0  # the number of the stamp that its replay starts from
    speed: float = 1.0  # the replay's pace, as a multiple of the trace's own
    seed: tuple[int, ...] = (0,)  # of random arrivals
    max_batch: int  # the most requests in a batch
    max_delay_s: float = 0.0  # the longest wait for a batch to fill
    streams: int = 1  # how many execution contexts serve, counted from the first
    buckets: tuple[int, ...] = ()  # the lengths to pad to, each of which has that many contexts


@dataclass(frozen=True, kw_only=True)
class Served:
    """The outcome of one stretch of traffic."""

    load: Load  # its rates and batches
    metrics: dict[str, Summary]  # of every request
    pools: dict[str, PooledSamples] = field(default_factory=dict)  # a fair sample of them
    bucket_pools: dict[str, dict[str, PooledSamples]] = field(default_factory=dict)  # by bucket


@dataclass(frozen=True, kw_only=True)
class RequestMix:
    """The requests of a folder or a trace, as far as their lengths matter to a search."""

    lengths: list[int]  # at which a bucket may end, rising; none unless requests have one length
    shares: list[float]  # of the requests, for which each is the least that holds them
    largest_batch: int  # that the model takes of the longest
    profiles: list[tuple[Shapes, ...]]  # the min, opt and max shapes that would be built for them
