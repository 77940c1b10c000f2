"""The search's choices, on made-up times: the winner, the blocks, and the split of the samples."""

import json
import math
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from tests import results
from trtbench import BuildSettings, RunSettings, TuneSettings
from trtbench.files import held_out
from trtbench.files.labels import labels_of
from trtbench.files.samples import list_samples
from trtbench.measure.progress import Progress
from trtbench.spec.result import Layer, OutputCheck, Quantisation
from trtbench.spec.trial import OutputVerdict
from trtbench.tune import blocks
from trtbench.tune.entry import Change, Entry
from trtbench.tune.search import Search
from trtbench.tune.timing import Timer


def choose(times, noise, rng, fails_held_out=()):
    """The winner's index, or None, and those that the held-out samples judged."""
    built = SimpleNamespace(files=["file"])
    start = Entry("start", BuildSettings(), kept=built)
    entries = [replace(start.changed(Change(str(i), {})), kept=built) for i in range(len(times))]
    truth = {"start": 1.0} | {str(index): time for index, time in enumerate(times)}
    judged = []

    def rounds(cases, count, deadline):
        runs = []
        for case in cases:
            each = [truth[case.name] * math.exp(rng.gauss(0, noise)) for _ in range(count)]
            processes = [results.run(gpu_ms=time).processes[0] for time in each]
            runs.append(results.run(gpu_ms=sum(each) / count, processes=processes))
        return runs

    def judge_held_out(entry, deadline):
        judged.append(int(entry.name))
        if judged[-1] in fails_held_out:
            entry.loss = "inaccurate", ""

    clock = SimpleNamespace(now=0.0)
    timer = Timer(clock, SimpleNamespace(timing=RunSettings()))
    timer._rounds = rounds
    workshop = SimpleNamespace(judge_held_out=judge_held_out)
    search = Search(TuneSettings(), clock, Progress(), workshop, timer, None)
    search.entries = [start, *entries]
    timer.screen(start, entries, math.inf)
    winner = search.choose(start)
    return None if winner is start else int(winner.name), judged


def test_identical_candidates_seldom_claim_a_gain_and_a_real_one_is_found():
    rng = random.Random(0)
    for noise in (0.004, 0.03, 0.15):  # between processes: an H100's, and a CPU's
        claims = 0
        for _ in range(40):
            builds = [math.exp(rng.gauss(0, 0.005)) for _ in range(14)]
            claims += choose(builds, noise, rng)[0] is not None
        assert claims <= 1
    assert {choose([1, 0.96, 1.2], 0.004, rng)[0] for _ in range(20)} == {1}


def test_the_held_out_samples_judge_three_at_most_in_order_of_speed():
    rng, times = random.Random(0), [0.8, 0.5, 0.6, 0.7]
    assert choose(times, 0.004, rng) == (1, [1])
    assert choose(times, 0.004, rng, fails_held_out=[1]) == (2, [1, 2])
    assert choose(times, 0.004, rng, fails_held_out=[1, 2, 3]) == (None, [1, 2, 3])


def test_blocks_are_weighed_by_their_gain_and_their_error():
    nodes = [f"/layer{index}/{part}/MatMul" for index in (0, 1) for part in ("small", "large")]
    errors = dict(zip(nodes, (0.01, 0.01, 0.01, 0.05), strict=True))
    quantisation = Quantisation(to="int8", nodes=nodes, errors=errors)
    wide, narrow = [], []
    for node in nodes:
        wide.append(Layer(name=node, onnx_nodes=[node], ms=2 if "small" in node else 10))
        narrow.append(Layer(name=f"convert {len(narrow)}", reformat=True, ms=1.5))
        narrow.append(replace(wide[-1], ms=wide[-1].ms / 2))
    gains = blocks.gains(quantisation, results.run(layers=wide), results.run(layers=narrow), 0.75)
    assert [round(24 * gain, 6) for gain in gains.values()] == [-0.5, 3.5, -0.5, 3.5]
    for passed, more in ((True, []), (False, ["/layer1/large/MatMul"])):
        verdict = OutputVerdict([OutputCheck(name="y", passed=passed)])
        (kept,) = blocks.to_keep_wide(quantisation, gains, verdict, 0.02)
        assert blocks.as_patterns(quantisation, kept) == ["/layer*/small/MatMul", *more]


def test_the_tuning_part_spans_the_shapes_and_keeps_its_labels(tmp_path):
    lengths = [4] * 9 + [2, 4, 9]
    steps = []
    for index, length in enumerate(lengths):
        np.save(tmp_path / f"{index}.npy", np.ones((1, length)))
        steps.append({"x": [index]})
    (tmp_path / "labels.txt").write_text("\n".join(map(str, range(12))))
    (tmp_path / "all.json").write_text(json.dumps({"data": steps}))
    for source in (tmp_path / "all.json", tmp_path):
        settings = RunSettings(inputs=[source], accuracy=["top1=1"], labels=tmp_path / "labels.txt")
        tuning, unseen = held_out.split(settings)
        part = held_out.with_only(settings, unseen, tmp_path / f"part-{source.name}")
        names = [sample.name for sample in list_samples(part.inputs)]
        assert sorted(map(int, [*names, *(sample.name for sample in tuning)])) == list(range(12))
        assert len(names) == 6 and all(labels_of(part)[name] == int(name) for name in names)
    assert {"9", "11"}.isdisjoint(names)
