"""What only release 0.1.0's files can show."""

import pytest

from .frozen import holds, stored, user_of


@pytest.fixture
def user(standin):
    return user_of("0.1.0", standin)


def test_the_suite_file_runs_against_its_baseline_and_updates_it(user):
    files = ("--baseline", "baseline.json", "--save-baseline", "baseline.json")
    result = user.json("suite", "bench.toml", *files, "--filter", "swept")
    assert [(r["name"], r["verdict"]) for r in result["comparisons"] if r["gated"]] == [
        ("swept batch=1", "same"),
        ("swept batch=8", "same"),
    ]
    kept = {run["name"]: run for run in user.json("show", "baseline.json")["runs"]}
    assert holds(kept["mlp"], stored("0.1.0", "baseline.json")["runs"][-1])


def test_a_stored_run_is_still_a_base_for_an_engine(user):
    result = user.json("compare", "run.json", "affine.engine", "--threshold", "5%")
    assert result["comparisons"][0]["verdict"] == "same"
    assert [row["what"] for row in result["differences"]] == ["cpu"]


@pytest.mark.parametrize(
    "line, code",
    [
        ("--version", 0),
        ("build affine.onnx -o built.engine --shapes x:2x16", 0),
        ("trtexec --loadEngine=mlp.engine --duration=0 --warmUp=0", 0),
        ("show compare.json", 0),
        ("compare compare.json mlp.engine", 0),
        ("run mlp.engine --iterations 3 --max-latency 1ns", 1),
        ("compare affine.engine tripled.engine --iterations 3 --rounds 2 --check-outputs", 1),
        ("run missing.engine", 2),
        ("run mlp.engine --duration 3", 2),
        ("compare run.json sweep.json", 2),
        ("run mlp.engine --device 7", 3),
    ],
)
def test_exit_codes(user, line, code):
    assert user.cli(*line.split(), code=code).returncode == code
