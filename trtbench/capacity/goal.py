"""What `capacity` is asked, and the runs by which a setting is held to that."""

import math
from dataclasses import replace
from pathlib import Path

from trtbench.measure.case import Case
from trtbench.measure.case_names import model_names
from trtbench.measure.harness import Harness
from trtbench.measure.traffic_budget import requests_for_tails
from trtbench.run.case_run import run_case
from trtbench.spec import metrics
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.units import format_delay

from .search import Setting


class Goal:
    """A model, the limits that it must keep, and the rate that is wanted of it, if one is."""

    def __init__(self, model: Path, settings: RunSettings, wanted_rate: float | None) -> None:
        self.model = model
        (self.name,) = model_names([model], settings.name)
        self.wanted_rate = wanted_rate
        bounds = settings.limits.bounds(under_load=True)
        # A probe can judge the first kind. The others, such as memory, take a run of their own.
        self.request_bounds = [(figure, bound) for figure, bound in bounds if figure.metric.of_requests]
        self.limit_s = min((bound for _, bound in self.request_bounds), default=math.inf) / 1e3
        self.other_bounds = [pair for pair in bounds if pair not in self.request_bounds]
        judged = [figure for figure, _ in self.request_bounds]
        tails = metrics.needing_tails(judged or [metrics.Figure("request_ms", "p99")])
        self.fewest_requests = requests_for_tails(tails)  # by which a probe can be judged
        self.is_hurried = False  # whether its requests are so slow that runs must be few and short

    def run_name(self, settings: RunSettings) -> str:
        profile = f" profile={settings.opt_profile}" if settings.opt_profile else ""
        return (
            f"{self.name}{profile} max-batch={settings.load.max_batch} "
            f"delay={format_delay(settings.load.max_delay_s)} streams={settings.streams}"
        )

    def measure(self, harness: Harness, settings: RunSettings, loaded: RunSettings, doing: str) -> Run:
        """A run in a fresh worker, of the engine that was built for the `loaded` settings."""
        harness.models.share(self.model, settings, like=loaded)
        case = Case(self.run_name(settings), self.model, settings)
        return run_case(harness, case, f"{doing} {case.name}")


def with_setting(settings: RunSettings, setting: Setting, rate: float | None = None) -> RunSettings:
    traffic = replace(
        settings.load,
        rate_per_s=rate or settings.load.rate_per_s,
        max_batch=setting.max_batch,
        max_delay_s=setting.max_delay_s,
    )
    return replace(settings, streams=setting.streams, load=traffic)
