"""`capacity` of requests that differ in length, and `--price`."""

import csv
import io
import itertools
import shlex
from functools import cache
from unittest.mock import MagicMock, Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.machines import one_line
from tests.run.test_samples import folder
from trtbench.capacity import samples
from trtbench.capacity.buckets import CostModel, Plan, cheapest
from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.price import parse_price

FLAGS = ("--max-p99", "60ms", "--max-batch", "2", "--streams", "1", "--duration", "0.5s")


@pytest.fixture
def slow(standin):
    standin.world |= {"poll_us": 300, "node_us": 500}
    return standin


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.dictionaries(st.integers(1, 512), st.integers(1, 99), min_size=1, max_size=8), st.floats(0, 1e4))
def test_no_buckets_are_cheaper_than_those_chosen(counts, launch):
    lengths = sorted(counts)

    def cost(share, length):
        return launch * share**0.5 + share * length**1.5

    def total(buckets):
        spans = itertools.pairwise((0, *buckets))
        return sum(cost(sum(counts[n] for n in lengths if a < n <= b), b) for a, b in spans)

    chosen = cheapest(lengths, [counts[length] for length in lengths], cost, 5)
    assert list(map(len, chosen)) == list(range(1, min(len(lengths), 5) + 1))
    for buckets in chosen:
        others = itertools.combinations(lengths[:-1], len(buckets) - 1)
        assert buckets[-1] == lengths[-1]
        assert total(buckets) == pytest.approx(min(total((*b, lengths[-1])) for b in others))


def test_shapes_that_must_be_compiled_are_fewer():
    lengths = [16, 24, 32, 48, 64, 96, 128, 192, 256, 512]
    times = {n: {size: 2e-4 + size * n * 1.5e-7 for size in (1, 256)} for n in (16, 512)}
    shapes = []
    for compiles in (True, False):
        plan = CostModel(lengths, [0.1] * 10, times, 0.05, compiles).best([1, 16, 64, 256])
        shapes.append(len(plan.buckets) * plan.batch)
    assert 16 < shapes[0] < shapes[1]


@pytest.mark.parametrize("rate, served", [(1, []), (999, [90, 80, 100, 90, 100, 90, 100])])
def test_the_compiled_plan_is_kept_unless_another_is_clearly_better(tmp_path, monkeypatch, rate, served):
    monkeypatch.setattr(disk, "cache_folder", lambda: tmp_path)
    seen, rivals = [], [Plan((90, 512), 8), Plan((80, 512), 8)]
    model = Mock(rate=lambda _: rate, worth=lambda plan: plan.buckets[0], rivals=lambda _: rivals)
    monkeypatch.setattr(samples.Contest, "worth", cache(lambda _, plan: seen.append(plan) or model.worth(plan)))
    planner = samples.SamplePlanner(MagicMock(), Mock(fewest_requests=100), None)
    kept = [planner._chosen(Plan((first, 512), 8), model, Mock(), samples.LastPlan()) for first in (100, 101, 150)]
    assert [plan.buckets[0] for plan in kept] == [100, 100, 100 if served else 150]
    assert [plan.buckets[0] for plan in seen] == served


@pytest.mark.parametrize("memory, buckets", [(1 << 30, [4, 8, 16]), ((8 << 20) + 8000, [8, 16])])
def test_buckets_that_overlap_beat_the_estimate_if_they_fit(slow, memory, buckets):
    slow.world["memory"] = memory  # a launch is nearly all the cost, and streams never slow each other
    folder(slow, [4, 8, 16])
    result = slow.json("capacity", slow.onnx("pooled"), "--input=samples", *FLAGS)
    assert result["runs"][0]["load"]["buckets"] == buckets


def test_it_chooses_buckets_and_its_command_builds_their_profiles(slow):
    folder(slow, [7, 8, 8, 5, 6, 8, 8, 7, 900])
    flags = (slow.onnx("pooled"), "--input", "samples", *FLAGS, "--price", "$2.50/h")
    text = slow.cli("capacity", *flags, "-o", "r.json").stdout
    load = slow.read_json("r.json")["runs"][0]["load"]
    assert (load["buckets"][-2:], load["max_batch"]) == ([8, 900], 2)
    assert load["capacity_per_s"] > 2 * load["padded_to_longest"]["ceiling_per_s"]
    assert load["cost_per_million"] == pytest.approx(2.5e6 / 3600 / load["capacity_per_s"])
    for said in ("times that", "Bucket, ms", "a million requests, at $2.50 an hour"):
        assert said in one_line(text)
    assert load["build_command"] in text
    slow.cli(*shlex.split(load["build_command"])[1:], "-o", "made.engine")
    flags = ("--input", "samples", "--buckets", ",".join(map(str, load["buckets"])), *FLAGS)
    text = slow.cli("run", "made.engine", *flags, "--rate=100/s").stdout
    assert f"{len(load['buckets'])} profiles" in one_line(text) and "Bucket, ms" in text


def test_padding_to_the_longest_wins_if_the_buckets_hold_less(slow):
    folder(slow, [7, 8, 8, 5, 300])
    source = f"""
import trtbench
from trtbench.capacity.finalists import Finalists
gather = Finalists._gather
def find_none(self, *arguments):
    rivals = list(self.highest)
    gather(self, *arguments)
    self.highest = rivals
Finalists._gather = find_none
limits = trtbench.Limits(p99_ms=60)
settings = trtbench.RunSettings(inputs=["samples"], limits=limits, duration_s=0.5)
result = trtbench.capacity({str(slow.onnx("pooled"))!r}, settings, max_batch=2, streams=1)
print(result.runs[0].load.buckets, result.exit_code)
"""
    assert slow.python(source) == "[300] 0\n"


def test_padding_is_a_rival_even_if_its_rate_is_rough(monkeypatch):
    search = Mock(ceilings={0: 900}, tries={"setting": []})
    monkeypatch.setattr(samples, "steadied", lambda *_: [("setting", 50)])
    monkeypatch.setattr(samples, "start_search", lambda *_: search)
    planner = samples.SamplePlanner(Mock(), Mock(fewest_requests=100), None)
    planner._space = lambda *_: Mock(seconds=1)
    assert not planner._padded_rates(None, Mock(buckets=[8]), Mock(), [], []).capacity_per_s
    assert planner.rivals[0].rate == 50


def test_many_buckets_may_have_three_streams(slow):
    folder(slow, [2, 4, 6, 8])
    flags = ("--input=samples", "--buckets=2,4,6,8", "--max-batch=1", *FLAGS[:2], *FLAGS[6:])
    assert slow.json("capacity", slow.onnx("pooled"), *flags)["runs"][0]["method"]["streams"] == 3


def test_one_bucket_of_the_longest_is_not_set_against_itself(slow):
    folder(slow, [7, 30])
    said = slow.cli("capacity", slow.onnx("pooled"), "--input=samples", *FLAGS, "--buckets=30")
    assert "Gain None: its one bucket pads to the longest." in one_line(said.stdout)


def test_given_buckets_are_kept_and_a_rate_costs_the_gpus_that_it_needs(slow):
    rows = "".join(f"{index / 99 + index % 3 / 999},{3 + index % 5 * 6}\n" for index in range(150))
    slow.write("t.csv", f"time,ContextTokens\n{rows}")
    flags = (slow.engine("pooled"), "--arrivals", "t.csv", *FLAGS, "--price", "3 EUR/h")
    result = slow.json("capacity", *flags, "--buckets=10,32", "--rate=5000/s", "-o", "c.json")
    load = result["runs"][0]["load"]
    assert (load["buckets"], load["padded_to_longest"]["length"]) == ([10, 32], 27)
    assert load["requests"] > 150  # a short trace is repeated, at its rate
    assert load["achieved_per_s"] == pytest.approx(load["capacity_per_s"], rel=0.1)
    assert load["cost_per_hour"] == 3 * load["gpus_needed"] > 3
    assert load["cost_per_million"] == pytest.approx(load["cost_per_hour"] / 18)
    slow.cli("compare", "c.json", flags[0], "--fail-on=never")
    call = f"t.compare('c.json', '{flags[0]}', settings=t.RunSettings(save_outputs='o.npz'))"
    with pytest.raises(AssertionError, match="timed_requests: base"):
        slow.python(f"import trtbench as t; {call}")
    slow.cli("run", *flags, "--rate=50/s", "-o", "r.json")
    assert "timed_requests" in slow.error("compare", "c.json", "r.json")
    slow.write("c.json", (slow.folder / "c.json").read_text().replace('"timed_requests": ', '"timed_requests": 999'))
    assert "from 1 to 512" in slow.error("compare", "c.json", flags[0])
    assert "past the last bucket" in slow.error("capacity", *flags, "--buckets=16")


@pytest.mark.parametrize("burst, gap, least", [(4, 3e-4, 550), (16, 0, 1800)])
def test_a_delay_gathers_a_trace_s_bursts(slow, burst, gap, least):
    slow.world["node_us"] = 1500
    slow.write("t.csv", "".join(f"{n // burst / 30 + n % burst * gap:.6f}\n" for n in range(320)))
    flags = (slow.engine("batched"), "--arrivals=t.csv", "--max-p99=8ms", "--streams=1")
    load = slow.json("capacity", *flags)["runs"][0]["load"]
    assert load["capacity_per_s"] > least
    slow.cli("run", *flags, f"--max-batch={load['max_batch']}", f"--max-delay={load['max_delay_ms']}ms")


def test_a_model_with_no_mask_is_served_only_unpadded(slow):
    folder(slow, [4, 32])
    flags = (slow.engine("unmasked"), "--input", "samples", *FLAGS[:2], *FLAGS[4:])
    assert "--max-batch 1 --buckets none" in one_line(slow.error("capacity", *flags, code=1))
    result = slow.json("capacity", *flags, "--max-batch=1", "--buckets=none")
    assert "buckets" not in result["runs"][0]["load"]


def test_a_suite_s_generation_costs_by_the_token(slow):
    case = f'name = "a"\nmodel = "{slow.engine("decoder")}"\nrate = "2/s"\niterations = 3\n'
    slow.write("s.toml", f'[[case]]\n{case}prompt-tokens = 4\nnew-tokens = 5\nprice = "3,60 €/h"')
    row = next(csv.DictReader(io.StringIO(slow.cli("suite", "s.toml", "--format=csv").stdout)))
    assert (float(row["cost_per_million"]), row["currency"]) == (100, "€")
    assert "needs --rate" in slow.error("run", slow.engine("batched"), "--price", "1/h")


@pytest.mark.parametrize(
    "text",
    ["2.50/h", "$2.50/h", "2,50 €/h", "USD 2.5 per hour", "£60 a day", "$1,825/month",
     "1.825,00 € / Month", "1 825 kr/mo", "2.5$/hr", "$2.500/GPU-hour", "21900/years",
     "$2.50 GPU/h"],
)  # fmt: skip
def test_a_price_is_read_as_people_write_it(text):
    assert parse_price(text).per_hour == pytest.approx(2.5) and parse_price(text).currency != "GPU"


@pytest.mark.parametrize(
    "text", ["2.50", "$2.50", ".50/h", "0/h", "-1/h", "2/m", "1.800 €/month", "2k/mo", "1.2.3/h",
             "Rp15.000/h", "2,500 kr/h", "2,500 €/h"],
)  # fmt: skip
def test_a_price_that_is_unclear_is_refused(text):
    with pytest.raises(InputError):
        parse_price(text)
