"""What a suite saves, keeps and reports of its baseline."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import results
from tests.compare.test_gate import served
from tests.machines import UNGATED, one_line
from tests.stats.test_verdict import judged
from trtbench import CompareSettings, RunSettings, load
from trtbench.compare.pairing import Pair
from trtbench.spec.result import Result
from trtbench.suite.baseline import BaselineFile
from trtbench.suite.suite_file import Entry

SAVE, CHECK = ("--save-baseline", "b.json"), ("--baseline", "b.json")


@pytest.fixture
def suite(standin):
    """It writes a suite, and gives its command. A case is a model's name, and then keys."""

    def suite(file="s.toml", **cases):
        text = "[defaults]\niterations = 5\nwarmup = '0s'\n"
        for name, case in cases.items():
            model, _, keys = case.partition(" ")
            path = model if "*" in model else standin.engine(model)
            text += f"[[case]]\nname = '{name}'\nmodel = '{path}'\n{keys}\n"
        return "suite", standin.write(file, text)

    return suite


def stored(machine):
    return sorted(run["name"] for run in machine.read_json("b.json")["runs"])


def test_a_failed_gate_saves_nothing_and_saving_alone_accepts(standin, suite):
    standin.cli(*suite(a="mlp"), *SAVE)
    before, slower = standin.read("b.json"), suite(a="deep")
    for _ in range(2):
        assert "To accept" in standin.cli(*slower, *CHECK, *SAVE, code=1).stderr
        assert standin.read("b.json") == before
    assert "would replace a baseline" in standin.error(*slower, "-o", "b.json")
    standin.cli(*slower, *SAVE)
    standin.cli(*slower, *CHECK, *SAVE)


def test_a_baseline_that_follows_passing_jobs_does_not_ratchet(tmp_path):
    path, time = tmp_path / "b.json", 1.0
    results.save_baseline(path, Result(runs=[results.run("net", time)]), ["net"])
    while time < 2:
        time *= 1.015
        result = judged(Pair("net", load(path).runs, [results.run("net", time)]))
        if result.exit_code:
            break
        results.save_baseline(path, result, ["net"])
    assert time == pytest.approx(1.015**3)


def test_a_deleted_case_fails_whatever_the_first_case_says(standin, suite):
    standin.cli(*suite(a="mlp fail-on = 'never'", b="mlp"), *SAVE)
    command = (*suite(a="mlp fail-on = 'never'"), *CHECK)
    standin.cli(*command, *SAVE, code=1)
    standin.cli(*command, *UNGATED, *SAVE)
    assert stored(standin) == ["a", "b"]
    assert "Dropped" in standin.cli(*command[:2], *SAVE).stderr
    standin.cli(*command)


@pytest.mark.parametrize("flags, code", [(("--filter", "a"), 1), ((), 0)])
def test_only_whole_jobs_retire_a_case(standin, suite, flags, code):
    standin.cli(*suite(a="mlp", b="mlp"), "-o", "past/0.json")
    later = suite(a="mlp", b="mlp") if flags else suite(a="mlp")
    for job in (1, 2):
        standin.cli(*later, *flags, "-o", f"past/{job}.json")
    standin.cli(*suite(a="mlp"), "--baseline=past", code=code)


def test_a_filter_cannot_hide_a_renamed_case(standin, suite):
    standin.cli(*suite(text_a="mlp", text_b="mlp"), *SAVE)
    command = (*suite(text_a="mlp", text_c="deep"), *CHECK, "--filter")
    assert "nothing to judge" in standin.error(*command, "text_c")
    standin.cli(*command, "text", code=1)
    standin.cli(*command, "text_a")


def test_a_disturbed_run_replaces_no_good_one_and_excuses_no_slowdown(standin, suite):
    standin.cli(*suite(a="mlp"), *SAVE)
    good, slow = standin.read_json("b.json")["runs"], suite(a="deep")
    standin.world["throttle"] = 0x4
    assert "keeps its old runs" in one_line(standin.cli(*slow, *SAVE).stderr)
    assert standin.read_json("b.json")["runs"] == good
    standin.cli(*slow, "--save-baseline=past/disturbed.json")
    standin.cli(*slow, "--baseline=past")  # a card that is always throttled can still be gated
    del standin.world["throttle"]
    said = standin.cli(*suite(a="mlp"), "--baseline=past", code=2).stdout
    assert "was throttled, and the new side was not" in one_line(said)
    standin.copy(standin.folder / "b.json", "past/good.json")
    standin.cli(*suite(a="deep"), "--baseline=past", code=1)


def test_nor_does_an_overloaded_run_replace_one(tmp_path):
    for run in (served(3), served(900, overloaded=True)):
        results.save_baseline(tmp_path / "b.json", Result(runs=[run]), [run.name])
    assert load(tmp_path / "b.json").runs[0].median("request_ms") == 3


def test_two_suites_may_share_a_file(standin, suite):
    first, second = suite(a="mlp", b="mlp"), suite("t.toml", c="mlp")
    for command in (first, second):
        standin.cli(*command, *SAVE)
    assert stored(standin) == ["a", "b", "c"]
    for command in (first, second):
        standin.cli(*command, *CHECK)
    assert "another suite" in standin.error(*suite("t.toml", a="deep", c="mlp"), *SAVE)
    assert "another suite" in standin.error(*suite("u.toml", c="deep"), *SAVE)


def test_a_retry_fails_again_though_failed_jobs_join_the_history(standin, suite):
    standin.cli(*suite(a="mlp", b="mlp"), "-o", "past/0.json")
    for job in (1, 2, 3):
        standin.cli(*suite(a="mlp"), "--baseline=past", "-o", f"past/{job}.json", code=1)


def test_a_sweep_loses_a_setting_only_when_that_is_accepted(standin, suite):
    standin.cli(*suite(a="affine batch = [1, 2, 8]"), *SAVE)
    fewer = suite(a="affine batch = [1, 2]")
    standin.cli(*fewer, *CHECK, *SAVE, *UNGATED)
    assert len(stored(standin)) == 3
    assert "a batch=8" in standin.cli(*fewer, *SAVE).stderr


def test_a_pattern_s_missing_engine_keeps_its_baseline(standin, suite):
    for name in "xy":
        standin.copy(standin.engine("mlp"), f"m/{name}.engine")
    standin.cli(*(command := suite(n="m/*.engine")), *SAVE)
    (standin.folder / "m" / "y.engine").unlink()
    assert "--prune" in standin.cli(*command, *SAVE).stderr
    standin.cli(*command, *CHECK, code=1)
    standin.cli(*command, *SAVE, "--prune")
    assert len(stored(standin)) == 1


NAMES = st.sets(st.sampled_from("abcdef"), min_size=1)


@given(st.lists(st.tuples(st.sampled_from("st"), NAMES, NAMES, st.booleans(), st.booleans())))
def test_no_save_loses_a_case_that_it_was_not_asked_to_drop(tmp_path_factory, saves):
    path = tmp_path_factory.mktemp("saves") / "b.json"
    listed_by = {}  # the suite whose file named each stored case, or None if a pattern found it
    for suite, cases, measured, by_pattern, is_whole in saves:
        entry = Entry("", [path], [RunSettings()], CompareSettings(), by_pattern=by_pattern)
        entries = [replace(entry, name=name) for name in cases]
        file = BaselineFile(path, path.with_name(suite), entries, "removed" if is_whole else "nothing")
        file.save(Result(runs=[results.run(name) for name in cases & measured]))
        taken_out = {name for name in listed_by.keys() - cases if listed_by[name] == suite}
        listed_by = {x: by for x, by in listed_by.items() if not (is_whole and x in taken_out)}
        listed_by |= dict.fromkeys(cases & measured, None if by_pattern else suite)
        assert {run.name for run in load(path).runs} == listed_by.keys()
