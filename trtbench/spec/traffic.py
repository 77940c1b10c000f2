"""One stretch of traffic for one model, and what came of it."""

from dataclasses import dataclass, field

from trtbench.spec.result import Load, Summary
from trtbench.spec.traffic_settings import TraceForm
from trtbench.spec.trial import PooledSamples


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """`count` requests at `rate_per_s`, served by the first `streams` lanes.

    With no rate, a full batch is always waiting, for `count` requests and `seconds` at least.
    `arrivals` is a pattern or the path of a trace, which is replayed from its stamp number `first`,
    at `speed` times its own pace.
    """

    rate_per_s: float | None = None
    count: int
    seconds: float = 0.0
    arrivals: str = "poisson"
    form: TraceForm = field(default_factory=TraceForm)
    first: int = 0
    speed: float = 1.0
    seed: tuple[int, ...] = (0,)
    max_batch: int
    max_delay_s: float = 0.0
    streams: int = 1


@dataclass(frozen=True, kw_only=True)
class Served:
    """`metrics` are of every request, and `pools` hold a fair sample of them."""

    load: Load
    metrics: dict[str, Summary]
    pools: dict[str, PooledSamples] = field(default_factory=dict)
