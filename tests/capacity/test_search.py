"""The search against a full grid, on a made-up GPU whose streams slow each other."""

import itertools
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from trtbench.capacity import command
from trtbench.capacity.confirmation import Confirmed, Confirmer
from trtbench.capacity.search import Search, Setting, Space
from trtbench.capacity.sentence import conclude
from trtbench.capacity.steadiness import steadied
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Summary
from trtbench.spec.traffic import Traffic
from trtbench.stats import arrivals, request_times

BATCHES = (1, 2, 4, 8, 16, 32, 64)


def device(launch_ms, sample_ms, overlap):
    """A batch's launch overlaps with other streams' work, and so does `overlap` of its own work."""

    def probe(setting, rate, count, seconds, seed=0):
        streams, delay, most = setting
        count = max(count, round((rate or 0) * seconds))
        traffic = Traffic(rate_per_s=rate, count=count, max_batch=most, streams=streams, seed=(seed,))
        due = arrivals.due_times(traffic, None) if rate else np.zeros(count + most)
        timeline, free, head, gpu_free = request_times.Timeline(), [0.0] * streams, 0, 0.0
        while head < count:
            ready = min(due[head + most - 1], due[head] + delay)
            start = max(ready, freed := free.pop(0))
            size = int(np.searchsorted(due[head : head + most], start, "right"))
            begun = max(start + launch_ms / 1e3, gpu_free)
            gpu_free = begun + size * sample_ms / 1e3 * (1 - overlap)
            free = sorted([*free, end := begun + size * sample_ms / 1e3])
            values = dict(size=size, ready=ready, free=freed, start=start, end=end, blind=0)  # noqa: C408
            for name, value in values.items():
                getattr(timeline, name).append(value)
            head += size
        return request_times.served(timeline, due if rate else None, traffic, "poisson")

    return probe


def keeps(probe, setting, rate, limit_ms):
    served = probe(setting, rate, 3000, 3, seed=5)
    return not served.load.overloaded and served.metrics["request_ms"].p99 <= limit_ms


@pytest.mark.parametrize(
    "costs, limit_ms", [((2, 0.25, 0), 40), ((2, 0.25, 0), 12), ((0.5, 1, 0.5), 20), ((8, 0.1, 0), 22)]
)
def test_a_full_grid_finds_nothing_a_tenth_better(costs, limit_ms):
    probe = device(*costs)
    space = Space([(batch, streams) for streams in (1, 2, 3, 4) for batch in BATCHES])
    search = Search(probe, space, [(Figure("request_ms", "p99"), limit_ms)], 100)
    (setting, rate), *_ = search.highest_rates()
    assert keeps(probe, setting, 0.95 * 0.98 * rate, limit_ms)
    delays = [share * limit_ms / 1e3 for share in (0, 0.05, 0.1, 0.2, 0.5)]
    grid = itertools.starmap(Setting, itertools.product((1, 2, 3, 4), delays, (4, 8, 12, 24, 64)))
    assert [other for other in grid if keeps(probe, other, 1.1 * 0.98 * rate, limit_ms)] == []
    assert sum(map(len, search.tries.values())) < 60


@pytest.mark.parametrize("has_buckets", [False, True])
@pytest.mark.parametrize("limit_ms, least", [(10, 48_500), (2000, 43_000)])
def test_the_claim_is_as_near_the_true_ceiling_as_probes_can_tell(has_buckets, limit_ms, least):
    def probe(setting, *arguments):
        is_slowed = has_buckets and not setting.max_delay_s  # as by batches that are not full
        return device(0, 0.0215 if is_slowed else 0.02, 0)(setting, *arguments)

    space = Space([(16, 1)], delays=[0.001], overlaps=has_buckets)
    search = Search(probe, space, [(Figure("request_ms", "p99"), limit_ms)], 100)
    assert least < search.highest_rates()[0][1] < 50_400


@pytest.mark.parametrize("most", [90_000, 91_000, 92_500])
def test_heavy_traffic_is_claimed_closely(most):
    def probe(setting, rate, count, seconds):  # only a long one shows the limit
        return device(0, 0.02 if seconds > 1 and rate > most else 0.0105, 0)(setting, rate, 2000, 0)

    search = Search(probe, Space([(16, 1)], delays=[0]), [(Figure("request_ms", "p99"), 10)], 100)
    confirmer = Confirmer(
        None, Mock(wanted_rate=None), Mock(found=0, highest=[Mock(rate=search.highest_rates()[0][1])])
    )
    confirmer._run = lambda _, rate: Mock(rate=rate, overloaded=False, limits=[])
    assert 0.975 * most < confirmer.confirm_highest().run.rate < most


@pytest.mark.parametrize("slower, has_graph, share", [(1.5, False, 0.6), (1, False, 1), (1.5, True, 1)])
def test_a_rate_must_outlast_the_host_s_slow_spells(slower, has_graph, share):
    paces = iter(())

    def probe(*arguments):
        return device(0, 2 * next(paces, 1), 0)(*arguments)

    space = Space([(1, 1), (2, 1)], prunes=False, has_graph=has_graph)
    search = Search(probe, space, [(Figure("request_ms", "p99"), 100)], 100)
    best = search.highest_rates()
    paces = itertools.cycle([slower, slower, slower, 1, slower, 1, 1, slower])
    (_, rate), *others = steadied(search, best)
    assert share * 0.99 <= rate / best[0][1] <= min(share + 0.1, 1) and bool(others) == (share == 1)


@pytest.mark.parametrize("rate, steady", [(19_000, 19_000), (21_000, 19_900)])
def test_a_graph_hides_the_host_only_below_so_many_batches(rate, steady):
    search = Mock(spent_s=0, space=Space([], has_graph=True))
    search.try_once.return_value.passed = False
    assert steadied(search, [(Setting(1, 0, 2), rate)])[0][1] == steady


def test_a_rate_that_was_never_steady_is_not_claimed_when_time_runs_out():
    search = Mock(spent_s=0, space=Space([], confirm_s=20))
    search.try_once = lambda *_: setattr(search, "spent_s", search.spent_s + 20) or Mock(passed=False)
    assert steadied(search, [(Setting(1, 0, 1), 1000)])[0][1] == 500


def test_of_settings_with_one_capacity_the_quickest_wins():
    probe = device(0, 1, 0)

    def slow_when_simple(setting, *arguments):
        served = probe(setting._replace(max_batch=1), *arguments)
        waits = served.metrics["request_ms"]
        slower = replace(waits, p99=(waits.p99 or 0) + 400 / setting.max_batch)
        return replace(served, metrics=served.metrics | {"request_ms": slower})

    search = Search(slow_when_simple, Space([(1, 1), (4, 1)], prunes=False), [], 100)
    assert search.highest_rates()[0][0].max_batch == 4


def test_queues_that_overlap_keep_a_stream_that_gains_little():
    def probe(setting, *arguments):
        return device(0, 1 - setting.streams / 100, 0)(setting, *arguments)

    assert (1, 2) in Search(probe, Space([(1, 1), (1, 2)], overlaps=True), [], 1).ceilings


def test_a_search_keeps_to_its_time():
    space = Space([(batch, 1) for batch in BATCHES], seconds=6)
    search = Search(device(5, 10, 0), space, [(Figure("request_ms", "p99"), 300)], 100)
    assert search.highest_rates()[0][1] > 50
    tries = itertools.chain(*search.tries.values())
    assert sum(tried.served.load.requests / tried.rate for tried in tries) < 10


def test_a_runner_up_that_is_quicker_at_the_confirmed_rate_wins():
    def run_of(finalist, rate):
        metrics = {"request_ms": Summary(p99=finalist.p99)}
        load = Mock(offered_per_s=rate)
        return Mock(metrics=metrics, load=load, overloaded=False, limits=[])

    slow, quick = (Mock(rate=rate, p99=p99, search=1) for rate, p99 in ((100, 491), (99, 120)))
    slow.served, quick.served = run_of(slow, 100), run_of(quick, 99)
    confirmer = Confirmer(None, Mock(wanted_rate=None), Mock(found=0, highest=[slow, quick]))
    confirmer._run = run_of
    assert confirmer.confirm_highest().finalists[0] is quick


@pytest.mark.parametrize("holds, opening", [(300, "This CPU holds 250 "), (1, "No rate could be confirmed")])
def test_a_machine_that_slows_after_the_search_is_not_said_to_hold_nothing(holds, opening):
    def run_of(_, rate):
        load = Mock(offered_per_s=rate, buckets=None, max_batch=1, cost_per_million=None)
        return Mock(load=load, overloaded=rate > holds, limits=[])

    goal = Mock(wanted_rate=None, is_hurried=True)
    confirmer = Confirmer(None, goal, Mock(found=0, highest=[Mock(rate=1000)]))
    confirmer._run = run_of
    confirmed = confirmer.confirm_highest()
    text = conclude(confirmed.run, None, confirmed.missed_rate)
    assert text.startswith(opening) and "The search had found 1,000 requests/s" in text


def test_a_setting_that_failed_its_fresh_run_is_no_runner_up():
    failing, *others = (Mock(rate=rate, search=1) for rate in (1000, 995, 900))
    confirmer = Confirmer(None, Mock(wanted_rate=None, is_hurried=False), Mock(found=0, highest=[failing, *others]))
    confirmer._run = lambda finalist, _: Mock(overloaded=finalist is failing, limits=[])
    confirmer._quickest = lambda run, best, rest: Confirmed(run, [best, *rest])
    assert confirmer.confirm_highest().finalists == others


def test_one_device_that_holds_the_wanted_rate_at_last_is_enough():
    confirmer = Confirmer(None, Mock(wanted_rate=600.5), Mock(found=0, highest=[Mock(rate=1000)]))
    confirmer._run = lambda _, rate: Mock(rate=rate, overloaded=False, limits=[])
    confirmed = confirmer.confirm_highest()
    assert confirmed.holds_wanted_rate and confirmed.run.rate == 600.5


@pytest.mark.parametrize("rates, best", [([900, 1900], 1900), ([900, 900], 1000), ([1500], 1500)])
def test_buckets_that_lose_to_padding_on_a_cpu_are_searched_again(monkeypatch, rates, best):
    found, left = Mock(highest=[], holding=[]), iter(rates)
    found.search = lambda _: found.highest.append(Mock(rate=next(left)))
    monkeypatch.setattr(command, "Confirmer", Mock())
    command._search_and_confirm(None, Mock(), found, [Mock(rate=1000)])
    assert max(each.rate for each in found.highest) == best
