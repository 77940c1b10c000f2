"""What was not judged is never a pass."""

import shutil
from xml.etree import ElementTree

import pytest

from tests import results
from tests.machines import OUTPUTS_ONLY, QUICK, UNGATED, message
from tests.trtexec_samples import log, profile, times, write
from trtbench.files import result_json as result_json
from trtbench.spec.result import Failure, Result


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): [child.tag for child in case] for case in cases}


def stored(*runs, **fields):
    return result_json.render(Result(runs=list(runs), **fields))


@pytest.mark.parametrize("text", [stored(results.run()), log(), times()], ids=lambda t: t[:9])
@pytest.mark.parametrize("new", ["past/a.json", "past", "copy.json"])
def test_a_run_against_itself_is_an_error(host, text, new):
    write(host.folder, {"past/a.json": text, "copy.json": text})
    said = host.error("compare", "past", new, *UNGATED)
    assert "nothing to judge" in said
    assert "the same measurement" in said


def test_a_case_that_was_only_carried_over_is_skipped(host):
    carried = results.run("b")
    sides = {f"{ms}.json": stored(results.run("a", ms), carried) for ms in (2, 2.001)}
    command = ("compare", *write(host.folder, sides), "-o", "j.xml")
    assert host.json(*command)["conclusion"].endswith("1 case was not judged.")
    assert outcomes(host.folder / "j.xml")["b"] == ["skipped"]
    host.cli(*command, "--fail-on=inconclusive", code=1)


@pytest.mark.parametrize("gate", [("--gate", "gpu"), ("--threshold", "2%"), ("--fail-on", "inconclusive")])
def test_profiles_alone_cannot_be_gated(host, gate):
    sides = write(host.folder, {"a/p.json": profile(), "b/p.json": profile()})
    assert "layer times alone give no verdict" in host.error("compare", *sides, *gate)
    assert host.json("compare", *sides, "-o", "j.xml")["layer_changes"]
    assert list(outcomes(host.folder / "j.xml").values()) == [["skipped"]]


def test_a_new_side_with_no_runs_is_an_error_even_if_nothing_may_fail(host):
    sides = write(host.folder, {"a.json": stored(results.run()), "b.json": stored()})
    assert "nothing to judge" in host.error("compare", *sides, *UNGATED)


def test_an_interrupted_job_s_file_lacks_a_case_and_is_no_interruption(host):
    cut = Failure(name="b", message="Interrupted before it finished.", exit_code=130)
    base = stored(results.run("a"), results.run("b"))
    sides = {"base.json": base, "new.json": stored(results.run("a", 2.001), failures=[cut])}
    (failure,) = host.json("compare", *write(host.folder, sides), code=1)["failures"]
    assert failure["message"] == "It is in the base, but was interrupted on the new side."


def test_implicit_batches_must_be_alike(host):
    flags = {"1.log": "", "4.log": " --batch=4", "8.log": " --batch=8"}
    write(host.folder, {name: log(f"--loadEngine=net.plan{flag}") for name, flag in flags.items()})
    assert "batch: base 4, new 8" in host.error("compare", "4.log", "8.log")
    assert "batch: base 1, new 8" in host.error("compare", "1.log", "8.log")


@pytest.fixture
def suite(standin):
    shutil.copy(standin.engine("mlp"), standin.folder)

    def write(*cases):
        tables = (f"[[case]]\nmodel = 'mlp.engine'\nname = '{name}'\n{keys}\n" for name, keys in cases)
        standin.write("s.toml", "".join(tables))
        return "suite", "s.toml", *QUICK

    return write


def test_a_shard_s_case_with_no_baseline(standin, suite):
    standin.cli(*suite(("old", "")), "--save-baseline=base.json")
    command = (*suite(("old", ""), ("new", "")), "--baseline=base.json", "--shard", "2/2")
    files = ("-o", "j.xml", "-o", "t.csv")
    assert "skipped: new: It was not judged: it has no baseline." in standin.cli(*command, *files).stdout
    assert outcomes(standin.folder / "j.xml") == {"new": ["skipped"]}
    assert "\nnew,not-judged," in standin.read("t.csv")
    standin.cli(*command, *files, "--fail-on=inconclusive", code=1)
    assert outcomes(standin.folder / "j.xml") == {"new": ["failure"]}


def test_a_threshold_with_no_baseline(standin, suite):
    command = suite(("a", "threshold = '1%'\nfail-on = 'inconclusive'"), ("b", ""))
    result = standin.json(*command, code=1)
    assert [case["name"] for case in result["unjudged"]] == ["a"]
    assert "Without --baseline, --threshold" in message(result, "no-baseline")
    assert standin.json(*command, "--save-baseline=base.json")["unjudged"] == []


@pytest.mark.parametrize(
    "cases, words",
    [
        ([("a", "streams = [1, 2]\nsave-outputs = 'y.npz'")], "would both write y.npz"),
        ([("a", "save-outputs = 'y.npz'"), ("b", "save-outputs = './y.npz'")], "would both write"),
        ([("a", "streams = [1, 2]"), ("a streams=2", "")], "Two cases are named 'a streams=2'"),
        ([("a", "atol = 0.5")], "in case 'a', --atol, --rtol and --min-cosine need --expect"),
        ([("a", "expect = ['a.npz', 'b.npz']")], "takes one value"),
    ],
)
def test_a_suite_makes_the_checks_that_run_makes(standin, suite, cases, words):
    assert words in standin.error(*suite(*cases))


def test_a_suite_s_result_does_not_replace_a_case_s_outputs(standin, suite):
    command = suite(("a", "save-outputs = 'y.npz'"))
    assert "another flag's file" in standin.error(*command, "-o", "json:y.npz")


def test_a_softmax_is_checked_against_its_own_scale(standin):
    sides = standin.engine("classifier"), standin.engine("other-classifier")
    command = ("compare", *sides, *OUTPUTS_ONLY)
    assert "1 output misses" in standin.json(*command, code=1)["conclusion"]
    standin.cli(*command, "--atol", "0.01")


def test_the_engine_s_own_memory_is_gated_live(standin):
    sides = standin.engine("mlp"), standin.engine("deep")
    flags = ("--rounds=2", "--gate=engine-memory", "-o", "out.json")
    assert "Engine memory" in standin.cli("compare", *sides, *QUICK, *flags, code=1).stdout
    row = standin.read_json("out.json")["comparisons"][0]
    assert (row["new"] - row["base"], row["evidence"]) == (9 * 64 * 64 * 4, "rounds")
