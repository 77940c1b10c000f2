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
    """How many rounds reach the `resolution`, if `count` gave this interval of a ratio."""
    low, high = interval
    if not low or not resolution:
        return math.inf
    half = math.log(high / low) / 2
    return count * (half / math.log1p(resolution)) ** 2
