"""The ways to time a model. Each is one file in this folder, which lists it in `PASSES`."""

import abc
import importlib
import math
import pkgutil
from dataclasses import replace

from trtbench.spec.protocol import Block, Schedule, Unavailable

from .context import PassContext

_LEAD_IN_S = 0.005
_SLOW_S = 0.05  # beside a request this long, the cost of a pause is lost
_WARM_S = 0.3  # a longer turn has been warmed by those at the start
_ENOUGH_S = 2.0  # for the fewest samples of a pass, where a turn has many

# The pass that every model has, on either device.
LATENCY = Schedule(
    name="latency", doing="latency", order=20, metrics=("latency_ms", "enqueue_ms"),
    share=0.25, fewest=10, precision=0.02, stretch=2, warms_up=True,
)  # fmt: skip


class Pass(abc.ABC):
    """One way to time a model. Only its `schedule` and `sample` must be written.

    It counts in turns. A turn takes every sample once, so that none weighs more than another.
    """

    schedule: Schedule
    lead_in = 8  # the most requests at the start of a block that are not kept

    def __init__(self, context: PassContext) -> None:
        self.context = context

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return True

    @abc.abstractmethod
    def sample(self, count: int) -> Block | Unavailable:
        """Time `count` turns on each stream that it uses."""

    def fitted_schedule(self) -> Schedule:
        """Its schedule in this model's turns, with at least as many as are worth their time."""
        model = self.context.model
        schedule = self.schedule
        if model.is_fixed:
            return schedule
        samples = self.context.sample_count
        affordable = round(_ENOUGH_S / max(model.turn_s, 1e-9))
        yields = {}
        for metric in schedule.metrics or (schedule.name,):
            yields[metric] = samples * model.detail_metrics.get(metric, 1)
        return replace(
            schedule,
            fewest=max(min(math.ceil(schedule.fewest / samples), affordable), 1),
            warms_up=schedule.warms_up and model.turn_s < _WARM_S,
            yields=yields,
        )

    def block(self, count: int) -> Block | Unavailable:
        """`sample`, after a lead-in of requests that are made like the rest, but not kept.

        Between blocks the worker sleeps, and the host's next few requests are up to 60% slower.
        """
        context = self.context
        if not context.model.is_fixed:
            # A whole turn may be long, so the last sample alone leads in. The first follows it.
            if self.lead_in and context.request_s < _SLOW_S:
                for requests in context.requests:
                    requests[-1].run()
            return self.sample(count)
        pace_s = max(context.request_s + context.settings.idle_s, 1e-9)
        if not self.lead_in or pace_s >= _SLOW_S:
            return self.sample(count)
        lead = min(math.ceil(_LEAD_IN_S / pace_s), self.lead_in)
        block = self.sample(count + lead)
        if isinstance(block, Unavailable):
            return block

        def kept(samples: list[float]) -> list[float]:
            return samples[len(samples) * lead // (count + lead) :]

        return replace(
            block,
            samples={metric: kept(samples) for metric, samples in block.samples.items()},
            stream_latency_ms=list(map(kept, block.stream_latency_ms)),
            lead_in=lead,
        )


def pass_classes() -> list[type[Pass]]:
    """The `PASSES` of every module in this folder."""
    classes: list[type[Pass]] = []
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        classes += getattr(importlib.import_module(module.name), "PASSES", ())
    return classes
