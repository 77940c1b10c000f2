"""No command writes over a file that it reads."""

import numpy as np
import onnx
import pytest

from tests import small_models
from tests.machines import CPU, QUICK
from trtbench.models.files_read import sources_of
from trtbench.spec.settings import RunSettings

TRAFFIC = "--arrivals trace.csv"


@pytest.fixture
def user(standin):
    folder = standin.folder
    standin.copy(standin.engine("affine"), "m.engine")
    standin.copy(standin.engine("affine"), "builds/a.engine")
    standin.copy(standin.engine("affine"), "repo/m/1/model.plan")
    standin.write("repo/m/config.pbtxt", 'backend: "tensorrt"')
    standin.write("app.txt", "[primary-gie]\nconfig-file=infer.txt")
    standin.write("infer.txt", "[property]\nmodel-engine-file=m.engine")
    standin.write("trace.csv", "\n".join(str(i / 500) for i in range(50)))
    (folder / "samples").mkdir()
    for path in ("samples/a.npz", "stage.npz", "other.npz"):
        np.savez(folder / path, x=np.ones((2, 16), np.float32))
    (folder / "link.npz").symlink_to("samples/a.npz")
    onnx.save(small_models.mlp().model(), folder / "w.onnx", save_as_external_data=True, location="w.bin")
    standin.write("p.toml", "[[stage]]\nmodel = 'm.engine'\ninput = 'stage.npz'")
    text = "[defaults]\nmodel = 'm.engine'\n[[case]]\nname = 'm'\narrivals = 'trace.csv'\n"
    standin.write("s.toml", text)
    text += "[[case]]\nname = 'a'\ninput = 'other.npz'\n"
    text += "[[case]]\nsave-outputs = 'other.npz'\nname = 'b'"
    standin.write("saves.toml", text)
    standin.write("expects.toml", text.replace("input =", "expect ="))
    return standin


def with_a_history(user):
    user.cli("run", "m.engine", *TRAFFIC.split(), "-o", "past/1.json")


@pytest.mark.parametrize(
    "line, file",
    [
        (f"run m.engine {TRAFFIC} -o trace.csv", "trace.csv"),
        ("run m.engine --input samples --save-outputs samples/a.npz", "samples/a.npz"),
        ("run m.engine --input samples --save-outputs link.npz", "samples/a.npz"),
        ("run m.engine --input samples -o json:samples/a.npz", "samples/a.npz"),
        ("run m.engine --save-outputs ./m.engine", "m.engine"),
        ("run m.engine --input x=other.npz --save-outputs other.npz", "other.npz"),
        ("run m.engine --expect other.npz --save-outputs other.npz", "other.npz"),
        ("run m.engine --log-file m.engine", "m.engine"),
        ("run repo --log-file repo/m/1/model.plan", "repo/m/1/model.plan"),
        ("run repo/m/1 -o json:repo/m/config.pbtxt", "repo/m/config.pbtxt"),
        ("run app.txt --log-file infer.txt", "infer.txt"),
        ("run app.txt --log-file m.engine", "m.engine"),
        ("run p.toml --save-outputs stage.npz", "stage.npz"),
        ("run p.toml -o json:m.engine", "m.engine"),
        ("run w.onnx --log-file w.bin", "w.bin"),
        ("run m.engine --input other.npz --runtime-cache other.npz", "other.npz"),
        (f"compare m.engine m.engine {TRAFFIC} -o trace.csv", "trace.csv"),
        ("compare past/1.json m.engine -o trace.csv", "trace.csv"),
        ("compare past m.engine -o past/1.json", "past/1.json"),
        ("compare past m.engine --log-file past/1.json", "past/1.json"),
        ("compare builds m.engine -o json:builds/a.engine", "builds/a.engine"),
        ("capacity m.engine --max-p99 1s --input samples -o json:link.npz", "samples/a.npz"),
        ("suite s.toml -o trace.csv", "trace.csv"),
        ("suite s.toml --baseline past -o past/1.json", "past/1.json"),
        ("suite saves.toml", "other.npz"),
        ("suite expects.toml", "other.npz"),
        ("suite s.toml --baseline past --save-baseline past/1.json", "past/1.json"),
        ("inspect m.engine --log-file m.engine", "m.engine"),
        ("show past -o past/1.json", "past/1.json"),
        ("inspect w.onnx -o dot:w.bin", "w.bin"),
        ("build w.onnx -o w.bin", "w.bin"),
        ("build w.onnx --log-file w.onnx", "w.onnx"),
        ("build w.onnx --timing-cache w.bin", "w.bin"),
        ("trtexec --onnx=w.onnx --exportTimes=w.bin", "w.bin"),
    ],
)
def test_it_is_refused_and_the_file_is_kept(user, line, file):
    if "past" in line:
        with_a_history(user)
    before = (user.folder / file).read_bytes()
    done = user.cli(*line.split(), code=2)
    assert any(words in done.stdout + done.stderr for words in ("also an input", "model's weights"))
    assert (user.folder / file).read_bytes() == before


def test_a_report_beside_the_inputs_may_be_written_again(user):
    with_a_history(user)
    for _ in range(2):
        user.cli("show", "past", "-o", "past/trend.html")
        user.cli("run", "m.engine", *QUICK, "--input=samples", "-o", "samples/result.json")
        user.cli("run", "w.onnx", *CPU, *QUICK, "--save-outputs=out.npz")


def test_a_pipeline_that_lacks_one_model_still_reads_the_others(tmp_path):
    (tmp_path / "p.toml").write_text("[[stage]]\nmodel = 'gone.onnx'\n[[stage]]\nmodel = 'b.engine'")
    assert tmp_path / "b.engine" in sources_of(tmp_path / "p.toml", RunSettings(), None)
