"""How many rounds make an interval narrow enough, without making it wrong more often.

Only the rounds' scatter decides, and never the change that they show, as in Stein's two stages.
Rounds that agree by chance still end a comparison early, with too narrow an interval. To pay for
that, Student's t keeps `DEGREES` degrees of freedom however many rounds there are.
"""

import math

FIRST_ROUNDS = 10
DEGREES = FIRST_ROUNDS - 2
_OF_THRESHOLD = 0.25


def default(threshold: float) -> float:
    return threshold * _OF_THRESHOLD


def rounds_needed(count: int, interval: tuple[float, float], resolution: float) -> float:
    """In all, if `count` rounds gave this interval of a ratio."""
    half = math.log(interval[1] / interval[0]) / 2 if interval[0] else math.inf
    return count * (half / math.log1p(resolution)) ** 2 if resolution else math.inf
