"""What only release 0.2.0's files can show."""

import pytest

from .frozen import user_of


@pytest.fixture
def user(standin):
    return user_of("0.2.0", standin)


def test_the_suite_file_runs_against_its_baseline(user):
    result = user.json("suite", "bench.toml", "--baseline", "baseline.json")
    judged = {row["name"] for row in result["comparisons"] if row["gated"]}
    assert judged == {"swept batch=1", "swept batch=8", "placed on Stand-in", "live", "staged"}


def test_a_pipeline_file_means_what_it_did(user):
    """The first stage gives y = 2 and a state of 1, and each of three repeats adds that y."""
    outputs, _ = user.outputs(user.folder / "repeated.toml")
    assert outputs["counter.y"].tolist() == [[14] * 4]


@pytest.mark.parametrize(
    "base, model",
    [
        ("run.json", "affine.engine"),
        ("generation.json", "decoder.engine"),
        ("pipeline.json", "whisper.toml"),
        ("fp16.json", "affine.onnx"),
    ],
)
def test_a_stored_run_is_still_a_base_for_its_model(user, base, model):
    result = user.json("compare", base, model, "--threshold", "20%")
    assert result["comparisons"][0]["ratio"] == pytest.approx(1, abs=0.05)
