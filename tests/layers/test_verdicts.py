"""Layers' verdicts, on seeded simulations whose truth is known."""

import itertools
import random
from dataclasses import replace

import pytest

from .layer_cases import compared, layer, measured, profile

NET = {
    f"/layer{stage}/layer{stage}.{block}/conv{conv}/Conv": 0.004 + 0.002 * conv
    for stage, block, conv in itertools.product(range(1, 5), range(4), (1, 2, 3))
}
CULPRIT = "/layer2/layer2.1/conv2/Conv"


def processes(rng, net, count=10, drift=0.0):
    """Each has a speed of its own, from one of two humps, and each layer a jitter of 0.2 µs."""
    times = []
    for index in range(count):
        speed = rng.choice((0.998, 1.002))
        times.append([ms * speed * (1 + drift * index) + rng.gauss(0, 2e-4) for ms in net.values()])
    return measured(list(net), times)


def live(seed, new, base=NET, drift=0.0, **settings):
    rng = random.Random(seed)
    sides = [[processes(rng, net, drift=drift)] for net in (base, new)]
    return compared(*sides, live=True, **{"threshold": 0.002} | settings)


def blamed(result):
    return [row for row in result.layer_changes if row.verdict in ("regressed", "improved")]


def findings(result):
    return [(row.kind, row.label, row.count) for row in result.layer_findings if row.label]


def test_all_of_a_case_s_intervals_hold_at_once_as_often_as_they_claim():
    results = [live(seed, NET, drift=0.005) for seed in range(300)]
    held = []
    for result in results:
        intervals = [row.interval_ms for row in result.layer_changes]
        held.append(all(low <= 0 <= high for low, high in intervals))
    assert 0.925 <= sum(held) / len(held) <= 0.99
    assert sum(bool(blamed(result)) for result in results) <= 0.06 * len(results)
    for result in results:
        assert all(row.share is None for row in result.layer_changes if row not in blamed(result))


def test_a_planted_percent_is_found_and_named():
    planted = 0.01 * sum(NET.values())
    results = [live(seed, NET | {CULPRIT: NET[CULPRIT] + planted}) for seed in range(40)]
    for result in results:
        first = result.layer_changes[0]
        (whole,) = result.comparisons
        assert (first.onnx_nodes, first.verdict) == ([CULPRIT], "regressed")
        assert first.change_ms == pytest.approx(planted, rel=0.1)
        total = sum(finding.change_ms for finding in result.layer_findings)
        assert total == pytest.approx(whole.new - whole.base, abs=1e-6)
        assert sum(finding.count for finding in result.layer_findings) == len(NET)
    blame = "%): /layer2/layer2.1/conv2 accounts for "
    assert sum(blame in result.conclusion for result in results) >= 38


def test_an_added_block_is_one_finding():
    block = {f"/layer3/layer3.4/{part}/MatMul": 0.004 for part in ("qkv", "out", "up", "down")}
    result = live(0, NET | block)
    assert findings(result) == [("module", "/layer3/layer3.4", 4)]
    assert result.layer_findings[0].change_ms == pytest.approx(0.016, rel=0.02)
    assert "/layer3/layer3.4 (added) accounts for" in result.conclusion
    assert "/layer3/layer3.4 (removed) accounts for" in live(0, NET, NET | block).conclusion


def test_an_added_block_takes_the_layers_that_are_fused_across_its_edges():
    before = [layer("a", 4, "/blocks/0/MatMul"), layer("b", 1, "/blocks/0/Add", "/norm/Norm")]
    after = [
        before[0],
        layer("c", 1, "/blocks/0/Add", "/blocks/1/Norm"),
        layer("d", 4, "/blocks/1/MatMul"),
        layer("e", 1, "/blocks/1/Add", "/norm/Norm"),
    ]
    first, rest = compared([profile(before)], [profile(after)]).layer_findings
    assert (first.label, first.status, first.change_ms) == ("/blocks/1", "added", 5)
    assert (rest.kind, rest.change_ms) == ("rest", 0)


def test_a_module_that_was_renamed_is_not_called_added():
    base = [layer(f"/old/{op}", 1) for op in ("Conv", "MaxPool")]
    new = [layer(f"/new/{op}", 1) for op in ("Conv", "MaxPool", "Softmax")]
    assert findings(compared([profile(base)], [profile(new)])) == [("layer", "/new/Softmax", 1)]


def test_a_block_that_slowed_throughout_is_one_finding_unless_one_layer_is_most_of_it():
    block = {name: ms * 1.5 for name, ms in NET.items() if "layer2.1" in name}
    assert findings(live(1, NET | block)) == [("module", "/layer2/layer2.1", 3)]
    assert findings(live(1, NET | block | {CULPRIT: 0.1}))[0][:2] == ("layer", CULPRIT[:-5])


def test_a_change_that_is_spread_thin_blames_no_layer():
    result = live(2, {name: ms * 1.008 for name, ms in NET.items()})
    assert result.comparisons[0].verdict == "regressed"
    assert result.conclusion.endswith("%): no layer accounts for it with certainty.")


def test_another_card_is_not_blamed_on_the_layers():
    exact = [[1.0, 2.0], [1.0001, 2.0001], [1.0002, 2.0002]]
    slower = [[first * 1.016, second * 1.016] for first, second in exact]
    sides = [[measured(["/a/Conv", "/b/Conv"], times)] for times in (exact, slower)]
    assert not blamed(compared(*sides, threshold=0.002))
    assert len(blamed(compared(*sides, threshold=0.002, noise=0))) == 2


def test_times_that_agree_only_to_the_clock_s_step_prove_nothing():
    sides = [[measured(["/a/Conv"], [[ms]] * 2)] for ms in (0.000992, 0.001024)]
    assert not blamed(compared(*sides, live=True))


def test_a_history_s_layers_come_from_the_jobs_of_its_level():
    rng = random.Random(3)
    jobs = [processes(rng, NET, 1) for _ in range(7)]
    jobs[3] = processes(rng, {name: ms * 2 for name, ms in NET.items()}, 1)
    result = compared(jobs, [processes(rng, NET | {CULPRIT: 0.04}, 1)])
    assert [row.onnx_nodes for row in blamed(result)] == [[CULPRIT]]
    assert abs(result.layer_findings[-1].change_ms) < 1e-4


def test_builds_that_fuse_in_their_own_ways_each_count():
    def build(a, b, split=False):
        first = [layer("x", a / 2, "/a/Conv"), layer("y", a / 2, "/a/Relu")]
        layers = first if split else [layer("xy", a, "/a/Conv", "/a/Relu")]
        whole = measured(["all"], [[a + b]])
        return replace(whole, layers=[*layers, layer("z", b, "/b/Conv")])

    base = [build(1.0, 1.0, split=True), build(1.01, 1.2), build(0.99, 0.9)]
    new = [build(1.2, 1.1), build(1.21, 1.0, split=True), build(1.19, 1.3)]
    rows = compared(base, new, live=True).layer_changes
    assert [(row.base_ms, row.verdict) for row in rows] == [
        (1.0, "regressed"),
        (pytest.approx(3.1 / 3), "inconclusive"),
    ]


def scaled(**factors):
    """NET, with the layers of each `layerN_M` module scaled by the first factor that fits."""
    net = dict(NET)
    for name in net:
        for module, factor in factors.items():
            if module.replace("_", ".") in name:
                net[name] *= factor
                break
    return net


@pytest.mark.parametrize(
    "factors, first",
    [
        ({"layer2": 1.5}, "/layer2"),
        ({"layer2_1": 3, "layer2": 1.2}, "/layer2/layer2.1"),
        ({"layer2_3": 1, "layer2_0": 1.6, "layer2": 1.5}, "/layer2/layer2.0"),
    ],
)
def test_a_module_hides_no_part_that_stands_out_or_stood_still(factors, first):
    assert live(4, scaled(**factors)).layer_findings[0].label == first


def test_a_block_that_was_put_in_is_one_finding_though_its_name_is_an_old_one():
    def net(times):
        layers = {}
        for index, ms in enumerate(times):
            layers |= {f"/b/b.{index}/MatMul": ms, f"/b/b.{index}/Add": ms}
        return layers

    short, long = net([0.1, 0.2, 0.4]), net([0.1, 0.9, 0.2, 0.4])
    assert "/b/b.1 (added) accounts for" in live(0, long, short).conclusion
    assert "/b/b.1 (removed) accounts for" in live(0, short, long).conclusion


def test_a_module_that_both_sides_have_is_neither_added_nor_removed():
    base = {"/a/Conv": 1, "/b/old/Softmax": 0.1, "/b/old/Exp": 0.1}
    result = live(0, {"/a/Conv": 1, "/b/new/Sin": 0.15, "/b/new/Cos": 0.1}, base)
    assert [label for _, label, _ in findings(result)] == ["/b/new", "/b/old"]
    assert result.conclusion.endswith("/b/new (added) changed most, and other changes offset 80% of that.")


def test_a_layer_is_not_called_by_the_name_of_a_module_that_holds_others():
    net = {"/block/fc/MatMul": 1, "/block/Add": 1}
    assert findings(live(0, net | {"/block/Add": 2}, net)) == [("layer", "/block/Add", 1)]


@pytest.mark.parametrize("threshold", [0.02, 1])
def test_a_large_layer_that_moved_a_little_is_shown(threshold):
    def side(ms):
        return [measured(["/big/Conv", "/small/Relu"], [[ms + i * 1e-4, 0.01] for i in range(5)])]

    sides = side(10), side(10.15)
    assert findings(compared(*sides, live=True, threshold=threshold)) == [("layer", "/big", 1)]


def test_a_level_with_no_layer_times_is_not_explained_by_an_earlier_one():
    rng = random.Random(5)
    slower = {name: ms * 1.5 for name, ms in NET.items()}
    old = [processes(rng, NET, 1) for _ in range(4)]
    level = [replace(processes(rng, slower, 1), layers=[]) for _ in range(3)]
    result = compared([*old, *level], [processes(rng, slower | {CULPRIT: 0.1}, 1)])
    assert (result.layer_changes, result.comparisons[0].verdict) == ([], "regressed")
    assert "layers-not-compared" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("lacking", [0, 7])
def test_a_layer_that_most_builds_have_counts_whichever_build_lacks_it(lacking):
    def build(index, copies):
        times = {"/a/Conv": 1 + index / 1000}
        if copies:
            times["/a/Transpose"] = 0.2
        return measured(list(times), [list(times.values())])

    base = [build(i, copies=False) for i in range(8)]
    new = [build(i, copies=i != lacking) for i in range(8)]
    (row,) = blamed(compared(base, new, live=True))
    assert (row.status, row.change_ms) == ("added", pytest.approx(0.175))
