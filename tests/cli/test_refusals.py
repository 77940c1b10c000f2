"""Commands that would lose a file, ignore a flag or pass by mistake, and so are refused."""

import numpy as np
import onnx
import pytest

from tests.machines import QUICK


@pytest.mark.parametrize(
    "flags",
    [
        ("run", "m.engine", "--log-file", "m.engine"),
        ("run", "m.engine", "--save-outputs", "./m.engine"),
        ("run", "m.engine", "--input", "x=x.npy", "--save-outputs", "x.npy"),
        ("run", "m.engine", "--expect", "x.npy", "--save-outputs", "x.npy"),
        ("build", "m.onnx", "-o", "new.engine", "--log-file", "m.onnx"),
        ("build", "m.onnx", "-o", "weights.bin"),
    ],
)
def test_no_output_replaces_an_input(standin, flags):
    folder = standin.folder
    standin.copy(standin.engine("mlp"), "m.engine")
    model = onnx.load(standin.onnx("mlp"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights.bin")
    np.save(folder / "x.npy", np.ones((4, 16), np.float32))
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    assert "Choose another path" in standin.error(*flags)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("command", "flag", "words"),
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
    said = standin.error("compare", "both", "both", "--rounds", "2", *QUICK)
    assert "builds of one model, but both/deep.engine takes 4." in said


def test_another_suite_s_baseline(standin):
    standin.cli("run", standin.engine("mlp"), *QUICK, "-o", "base.json")
    standin.write("s.toml", f"[[case]]\nmodel = '{standin.engine('deep')}'")
    said = standin.error("suite", "s.toml", "--baseline", "base.json", "--shard", "2/2")
    assert "no case in common" in said


@pytest.mark.parametrize("words", [("--loadEngine=m.engine",), ("run", "m.engine", "--fp16")])
def test_trtexec_s_flags_are_sent_to_its_command(host, words):
    assert "`trtbench trtexec` takes those" in host.error(*words)
