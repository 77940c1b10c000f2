"""What one `--accuracy` asks for."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from trtbench.errors import InputError, suggest
from trtbench.units import parse_float

BUILT_IN = ("cosine", "top1", "top5", "boxes")

_FORM = "Write METRIC[@OUTPUT]=BOUND, as in top1=0.99, cosine@embedding=0.999 or my.py:score=0.9."
_METRIC = re.compile(r"(?P<metric>.+\.py:\w+|[^@]+?)\s*(?:@\s*(?P<output>.+))?", re.DOTALL)


@dataclass(frozen=True)
class Goal:
    """A metric, and the least value that it may have."""

    metric: str  # one of BUILT_IN, or FILE.py:FUNCTION
    output: str | None  # the one that it is to judge, if the user named one
    bound: float  # the least value that passes
    axis: int | None = None  # of the classes, if the user named it

    @property
    def is_code(self) -> bool:
        """Whether it is the user's Python, which only a worker may run."""
        return self.metric not in BUILT_IN

    def __str__(self) -> str:
        output = f"@{self.output}" if self.output else ""
        axis = "" if self.axis is None else f":{self.axis}"
        return f"{self.metric}{axis}{output}={self.bound!r}"


def parse_goal(text: str) -> Goal:
    subject, _, bound_text = text.rpartition("=")
    match = _METRIC.fullmatch(subject.strip())
    if not match or not bound_text.strip():
        raise InputError(f"'{text}' is not a metric with a bound.", _FORM)
    metric, axis = match["metric"], None
    if with_axis := re.fullmatch(r"(top-?[15]):(-?[0-9])", metric, re.IGNORECASE):
        metric, axis = with_axis[1], int(with_axis[2])
    if metric.lower().replace("-", "") in BUILT_IN:
        metric = metric.lower().replace("-", "")
    elif ".py" not in metric:
        choices = (*BUILT_IN, "FILE.py:FUNCTION")
        raise InputError(f"There is no metric '{metric}'.", suggest(metric, choices))
    elif not re.fullmatch(r".+\.py:\w+", metric):
        raise InputError(f"'{metric}' names no function.", _FORM)
    return Goal(metric, match["output"], _parse_bound(bound_text.strip()), axis)


def _parse_bound(text: str) -> float:
    bound = parse_float(text.removesuffix("%"))
    if not math.isfinite(bound):
        raise InputError(f"The bound '{text}' is not a finite number.")
    return round(bound / 100, 12) if text.endswith("%") else bound


def with_metric_file(text: str, change: Callable[[str], str]) -> str:
    """An `--accuracy` value in which the path of the metric's file, if it has one, is changed."""
    path, suffix, rest = text.strip().rpartition(".py:")
    return f"{change(f'{path}.py')}:{rest}" if suffix else text


def check_goals(goals: list[Goal], has_labels: bool) -> None:
    """Refuse a bound that nothing could keep, and labels that no metric could use."""
    for goal in goals:
        may_pass_one = has_labels and goal.metric != "cosine"  # it is then a ratio of two scores
        if not goal.is_code and goal.bound > (2 if may_pass_one else 1):
            raise InputError(f"{goal.metric} cannot reach {goal.bound:g}.", "Write a share as 0.99 or 99%.")
    if has_labels and all(goal.metric == "cosine" for goal in goals):
        raise InputError("--labels needs --accuracy with top1, top5, boxes or a function.")
