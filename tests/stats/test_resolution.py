"""Intervals cover as they claim, though the scatter decides how many rounds there are."""

import math
import random

import pytest

from trtbench.stats import resolution, verdict

# The log of one process's time about its engine's. A round's difference scatters by about 0.4%.
NOISES = {
    "normal": lambda rng, first: rng.gauss(0, 0.0028),
    "two humps": lambda rng, first: rng.choice((-0.0027, 0.0027)) + rng.gauss(0, 0.0007),
    "a rare hump": lambda rng, first: 0.009 * (rng.random() < 0.1) + rng.gauss(0, 0.0007),
    "the first to load is slow": lambda rng, first: 0.0035 * first + rng.gauss(0, 0.0014),
}
CHANGE = 1.005


def coverage(estimates):
    """The share of the intervals that hold the true change."""
    intervals = [estimate.interval for estimate in estimates]
    return sum(low <= CHANGE <= high for low, high in intervals) / len(intervals)


def comparison(rng, noise, wanted, confidence):
    """Waves of up to 8 rounds, on a GPU that slows by 1% with each."""
    sides = [], []
    count = resolution.FIRST_ROUNDS
    level = 0.0
    while True:
        level += 0.01
        for _ in range(min(count - len(sides[0]), 8)):
            first = rng.randrange(2)
            for side, times in enumerate(sides):
                times.append(math.exp(level + noise(rng, side == first)) * CHANGE**side)
        if len(sides[0]) >= resolution.FIRST_ROUNDS:
            estimate = verdict.paired(*sides, confidence, sequential=True)
            count = math.ceil(resolution.rounds_needed(estimate.count, estimate.interval, wanted))
            if count <= estimate.count:
                return estimate


@pytest.mark.parametrize("wanted, confidence", [(0.005, 0.95), (0.002, 0.95), (0.003, 0.99)])
@pytest.mark.parametrize("noise", NOISES)
def test_coverage(noise, wanted, confidence):
    rng = random.Random(0)
    estimates = [comparison(rng, NOISES[noise], wanted, confidence) for _ in range(4000)]
    covered = coverage(estimates)
    rounds = sum(estimate.count for estimate in estimates) / 4000
    print(f"{noise}, {wanted:.1%}: {covered:.1%} for {confidence:.0%}, in {rounds:.0f} rounds")
    assert confidence - 0.01 <= covered
    assert max(estimate.half for estimate in estimates) <= math.log1p(wanted)


@pytest.mark.parametrize("effects", [(0.09, 0.09), (0.09, 0.03), (0, 0)], ids=str)
def test_coverage_when_the_cost_of_a_launch_is_taken_out(effects):
    """It falls in two groups 0.2 µs apart, and moves each side's log time by its own `effects`."""
    rng = random.Random(0)
    estimates = []
    while len(estimates) < 3000:
        sides = [], []
        luck = []
        count = resolution.FIRST_ROUNDS
        while len(luck) < count:
            costs = [rng.choice((-0.1, 0.1)) for _ in sides]
            for side, times in enumerate(sides):
                noise = effects[side] * costs[side] + rng.gauss(0, 0.003)
                times.append(math.exp(noise) * CHANGE**side)
            luck.append(costs[1] - costs[0] + rng.gauss(0, 0.03))
            if len(luck) == count:
                estimate = verdict.paired_by_luck(*sides, luck, 0.95, sequential=True)
                count = math.ceil(resolution.rounds_needed(count, estimate.interval, 0.005))
        estimates.append(estimate)
    covered = coverage(estimates)
    rounds = sum(estimate.count for estimate in estimates) / 3000
    print(f"Launch costs, {effects}: {covered:.1%}, in {rounds:.0f} rounds")
    assert covered >= 0.94
    assert rounds < 15  # without the line, the first takes about 35


def test_a_sequential_interval_pays_for_having_looked():
    base, new = [1.0] * 30, [1.0, 1.01] * 15
    looked = verdict.paired(base, new, 0.95, sequential=True).half
    fixed = verdict.paired(base, new, 0.95).half
    assert looked / fixed == pytest.approx(2.306 / 2.045, rel=1e-3)
