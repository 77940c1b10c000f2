"""Commands that would ignore a flag or pass by mistake, and so are refused."""

import pytest

from tests.machines import QUICK, TIMED


@pytest.mark.parametrize(
    "command, flag, words",
    [
        ("run", ("--rtol", "0.5"), "need --expect"),
        ("compare", ("--min-cosine", "0.9"), "need --check-outputs"),
        ("compare", ("--noise", "5%"), "is for stored results"),
    ],
)
def test_a_flag_that_would_do_nothing(standin, command, flag, words):
    assert words in standin.error(command, standin.engine("mlp"), standin.engine("deep"), *flag)


def test_different_models_in_a_folder_are_not_taken_for_builds(standin):
    for name in ("mlp", "deep"):
        standin.copy(standin.engine(name), f"both/{name}.engine")
    said = standin.error("compare", "both", "both", *TIMED)
    assert "builds of one model, but both/deep.engine takes 4." in said


def test_another_suite_s_baseline(standin):
    standin.cli("run", standin.engine("mlp"), *QUICK, "-o", "base.json")
    standin.write("s.toml", f"[[case]]\nmodel = '{standin.engine('deep')}'")
    said = standin.error("suite", "s.toml", "--baseline=base.json", "--shard", "2/2")
    assert "no case in common" in said


@pytest.mark.parametrize("words", [("--loadEngine=m.engine",), ("run", "m.engine", "--fp16")])
def test_trtexec_s_flags_are_sent_to_its_command(host, words):
    assert "`trtbench trtexec` takes those" in host.error(*words)
