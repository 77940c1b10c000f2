"""Triton's and DeepStream's configs, followed to their engines."""

import pytest

from .plans import find, make_plan, plan_bytes, refusal, write

A, B = make_plan(600), make_plan(2048)
INI = "[property]\nmodel-engine-file=../models/a 1.engine\nbatch-size=1\n"
APPLICATION = """[application]
enable-perf-measurement=1
[primary-gie]
enable=1
model-engine-file=a.engine
config-file=infer/b.txt
[secondary-gie0]
config-file=infer/b.txt
[secondary-gie1]
enable=0
model-engine-file=a.engine
[secondary-gie2]
config-file=lost.txt
"""


@pytest.mark.parametrize(
    "content",
    [
        INI.encode(),
        INI.replace("\n", "\r\n").encode("utf-8-sig"),
        INI.replace("\n", "\r\n").encode("utf-16"),
        ("# A licence.\n" * 500 + INI + "#model-engine-file=old.engine\n").encode(),
        b'[Property]\ngpu-id=0\n  Model-Engine-File = "../models/a 1.engine"  # FP16\n',
        b"[property]\nmodel-engine-file=old.engine\nmodel-engine-file=../models/a 1.engine ; new",
        b"---\nproperty:\n  model-engine-file: ../models/a 1.engine # FP16\nclass-attrs-all:\n",
        b"property:  # nvinfer\n  onnx-file: a.onnx\n  model-engine-file: '../models/a 1.engine'\n",
    ],
)
def test_a_deepstream_config_leads_to_its_engine(tmp_path, content):
    write(tmp_path / "models" / "a 1.engine", A)
    config = write(tmp_path / "configs" / "infer.txt", content)
    plan = find(config)
    assert (plan_bytes(plan), plan.wrapper, plan.source) == (A, "deepstream", str(config))


def test_an_application_has_several_engines(tmp_path):
    write(tmp_path / "a.engine", A)
    write(tmp_path / "infer" / "b.engine", B)
    write(tmp_path / "infer" / "b.txt", b"[property]\nmodel-engine-file=b.engine")
    config = write(tmp_path / "app.txt", APPLICATION.encode())
    names = [line.split()[1] for line in refusal(config).splitlines()[1:-1]]
    assert names == ["primary-gie", "secondary-gie0", "secondary-gie2"]
    assert (plan_bytes(find(config, "primary-gie")), plan_bytes(find(config, "2"))) == (A, B)
    assert "lost.txt, which does not exist" in refusal(config, "3")


@pytest.mark.parametrize(
    "content, words",
    [
        (INI, "a 1.engine, which does not exist"),
        ("[property]\nonnx-file=a.onnx\n", "a.onnx, which does not exist, to `trtbench run`"),
        ("[property]\nmodel-engine-file=\n", "names no engine"),
        ("[primary-gie]\nenable=0\n", "no inference group is enabled"),
        ("[property]\n=a.engine\n", "a line that has no key"),
    ],
)
def test_a_deepstream_config_without_an_engine(tmp_path, content, words):
    assert words in refusal(write(tmp_path / "infer.txt", content.encode()))


def test_a_triton_config_leads_to_its_plans(tmp_path):
    config = write(tmp_path / "config.pbtxt", b'name: "net"\n')
    assert "its engine is missing" in refusal(config)
    write(tmp_path / "1" / "model.plan", A)
    write(tmp_path / "1" / "b.plan", B)
    plan = find(config)
    assert (plan_bytes(plan), plan.wrapper, plan.metadata["model"]) == (A, "triton", "net")
    other = write(tmp_path / "configs" / "h100.pbtxt", b'default_model_filename: "b.plan"')
    assert plan_bytes(find(other)) == B
    assert "for 'python', not for TensorRT" in refusal(write(config, b'backend: "python"'))


SERVED = """# infer_config { backend { triton { model_name: "old" } } }
infer_config {
max_batch_size: 4
  backend {
    inputs: [{name: "x" dims: [3, 8, 8]}, {name: "y"}]
    triton { model_name: "det" version: -1 model_repo { log_level: 2 root: "../repo" } }
  }
}
input_control { process_mode: PROCESS_MODE_FULL_FRAME }
"""


def repository(folder):
    write(folder / "repo" / "det" / "9" / "model.plan", A)
    write(folder / "repo" / "det" / "10" / "model.plan", B)
    write(folder / "repo" / "other" / "config.pbtxt", b'backend: "onnxruntime"')


@pytest.mark.parametrize(
    "old, new, data",
    [("", "", B), ("-1", "9", A), ("triton {", "trt_is: {", B), ('"../repo"', '["gs://models", "lost", "../repo"]', B)],
)
def test_an_nvinferserver_config_leads_to_the_version_that_it_serves(tmp_path, old, new, data):
    repository(tmp_path)
    plan = find(write(tmp_path / "configs" / "infer.txt", SERVED.replace(old, new).encode()))
    assert (plan_bytes(plan), plan.wrapper, plan.metadata["model"]) == (data, "deepstream", "det")


def test_an_application_may_use_nvinferserver(tmp_path):
    repository(tmp_path)
    write(tmp_path / "configs" / "infer.txt", SERVED.encode())
    write(tmp_path / "a.engine", A)
    text = b"[primary-gie]\nplugin-type=1\nmodel-engine-file=a.engine\nconfig-file=configs/infer.txt"
    assert plan_bytes(find(write(tmp_path / "app.txt", text))) == B


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("-1", "3", "version 3 of"),
        ('"det"', '"lost"', "the model 'lost', which was not found in"),
        ('"det"', '"other"', "for 'onnxruntime', not for TensorRT"),
        ('model_name: "det"', "", "no model_name"),
        ("../repo", "s3://models", "not on this machine"),
        ("model_repo {", 'grpc { url: "triton:8001"', "a server at 'triton:8001'"),
    ],
)
def test_an_nvinferserver_config_without_a_plan(tmp_path, old, new, words):
    repository(tmp_path)
    config = write(tmp_path / "configs" / "infer.txt", SERVED.replace(old, new).encode())
    assert words in refusal(config)


@pytest.mark.parametrize(
    "content, is_cut_off",
    [(B[:-100], True), (B[:6], True), (b"Notes on the model\n", False), (b"<html></html>", False)],
)
def test_only_a_file_that_is_cut_off_may_be_a_failed_download(tmp_path, content, is_cut_off):
    assert ("download may have failed" in refusal(write(tmp_path / "m", content))) == is_cut_off
