import bz2
import gzip
import lzma
import os
import pickle
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.models.engine.header import MAGICS, declared_size, parse_header
from trtbench.models.engine.locate import is_onnx_model
from trtbench.spec.plan import Header, Plan

from .plans import (
    SAMPLES,
    find,
    make_old_plan,
    make_plan,
    onnx_model,
    refusal,
    relu_node,
    ultralytics,
    write,
    zipped,
)

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample plans are absent")


@pytest.mark.parametrize(
    "data, flavour, version",
    [
        (make_old_plan((7, 0, 0, 11)), "tensorrt", "7.0.0.11"),
        (make_old_plan((8, 5, 1, 7)), "tensorrt", "8.5.1.7"),
        (make_plan(version=(8, 6, 1, 6)), "tensorrt", "8.6.1.6"),
        (make_plan(version=(10, 16, 0, 72)), "tensorrt", "10.16.0.72"),
        (make_plan(version=(11, 1, 0, 3)), "tensorrt", "11.1.0.3"),
        (make_plan(version=(1, 6, 1, 120), magic=b"vtrt"), "rtx", "1.6.1.120"),
    ],
    ids=["7.0", "8.5", "8.6", "10", "11", "rtx"],
)
def test_header_gives_version_and_missing_bytes(tmp_path, data, flavour, version):
    path = write(tmp_path / "a.engine", data)
    header = Header(flavour=flavour, version=version)
    assert find(path) == Plan(source=str(path), path=str(path), size=600, header=header)
    assert not is_onnx_model(path)
    assert "is cut short by 100 bytes." in refusal(write(path, data[:500]))


@pytest.mark.parametrize("size", [600, 0x20A])
@pytest.mark.parametrize("version", [(10, 3, 0, 26), (8, 6, 1, 6), (11, 0, 0, 10)])
def test_a_plan_that_has_grown_is_refused(tmp_path, version, size):
    data = make_plan(size, version=version)
    for grown in (data.replace(b"\n", b"\r\n"), data + b"\0"):
        words = "longer than its header says, as after a text-mode copy"
        assert words in refusal(write(tmp_path / "a.engine", grown))


def test_size_is_not_trusted_in_unconfirmed_layouts(tmp_path):
    moved = bytearray(make_plan(version=(11, 0, 0, 1)))
    struct.pack_into("<Q", moved, 16, 1 << 20)
    assert find(write(tmp_path / "a", moved)).header.version == "11.0.0.1"
    assert find(write(tmp_path / "b", make_old_plan((8, 0, 1, 6))[:500])).size == 500


def test_magic_without_a_version_is_left_to_tensorrt(tmp_path):
    plan = find(write(tmp_path / "a", b"ftrt" + bytes(100)))
    assert plan.header == Header(flavour="tensorrt", version=None)


def test_unknown_binary_is_left_to_tensorrt(tmp_path):
    plan = find(write(tmp_path / "a.engine", bytes(range(256))))
    assert (plan.header, plan.wrapper, plan.size) == (None, None, 256)


@needs_samples
@pytest.mark.parametrize(
    "name, version, size", [("plan_7.0.trt", "7.0.0.11", 4583), ("plan_10.0.plan", "10.0.1.6", 3308)]
)
def test_real_plans(name, version, size):
    plan = find(SAMPLES / name)
    assert (plan.header, plan.size) == (Header(flavour="tensorrt", version=version), size)
    assert declared_size((SAMPLES / name).read_bytes()) == size


@needs_samples
def test_real_plan_cut_short():
    path = SAMPLES / "plan_8.2_first4096.engine"
    assert parse_header(path.read_bytes()).version == "8.2.1.8"
    assert "cut short by 1,780,553 bytes" in refusal(path)


def test_plan_built_by_tensorrt_rtx(tmp_path, host):
    trt = pytest.importorskip("tensorrt_rtx")
    data = host.engine("mlp").read_bytes()

    plan = find(write(tmp_path / "a.engine", data))
    assert (plan.header, plan.size) == (Header(flavour="rtx", version=trt.__version__), len(data))
    assert "cut short by 1 byte." in refusal(write(tmp_path / "b.engine", data[:-1]))
    later_release = data[:24] + bytes([2, 0, 0, 0]) + data[28:4096]
    assert declared_size(later_release) == len(data)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 3145728\n"
TORCH2TRT = pickle.dumps({"engine": bytearray(make_plan()), "input_names": ["x"]}, 2)
NOT_PLANS = {
    "is empty": b"",
    "it ends after 4 bytes": b"ftrt",
    "it ends after 20 bytes": make_plan()[:20],
    "Git LFS pointer to a file of 3.00 MiB": LFS,
    "git lfs pull": LFS.replace(b"\n", b"\r\n"),
    "a PyTorch checkpoint": zipped({"a/data.pkl": pickle.dumps({"w": 1}, 2), "a/data/0": b"0"}),
    "another pickle": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "a torch2trt state dict": zipped({"a/data.pkl": TORCH2TRT}),
    "safetensors": struct.pack("<Q", 8) + b'{"w":{}}',
    "GGUF": b"GGUF\x03\0\0\0",
    "is a zip archive, not": zipped({"a.engine": make_plan()}),
    "an empty zip": zipped({}),
    "zip archive that is cut short": zipped({"a/data.pkl": bytes(99)})[:80],
    "gzip": gzip.compress(make_plan()),
    "bzip2": bz2.compress(make_plan()),
    "an xz archive": lzma.compress(make_plan()),
    "a tar archive": tarfile.TarInfo("a.engine").tobuf(),
    "an HTML page": b"\n<!DOCTYPE html><title>Sign in</title>",
    "text that begins '404: Not Found'": b"404: Not Found\n",
    "text that begins 'Access denied'": "Access denied\r\n".encode("utf-16"),
    "a JSON file": b'{\n  "schema": 1}',
    "--plugin": b"\x7fELF\x02\x01\x01\0",
}


@pytest.mark.parametrize("reason", NOT_PLANS)
def test_a_file_that_is_no_plan_gets_its_reason(tmp_path, reason):
    path = write(tmp_path / "a.engine", NOT_PLANS[reason])
    message = refusal(path)
    assert message.startswith(str(path))
    assert reason in message.replace(str(path), "")
    assert not is_onnx_model(path)


def test_onnx_is_known_by_content(tmp_path):
    model = write(tmp_path / "a.engine", onnx_model(relu_node("EPContext")))
    assert is_onnx_model(model)
    assert "is an ONNX model" in refusal(model)
    assert "`trtbench build`" in refusal(model)
    assert not is_onnx_model(write(tmp_path / "a.onnx", make_plan()))
    assert find(tmp_path / "a.onnx").size == 600
    assert not is_onnx_model(write(tmp_path / "b.onnx", ultralytics(make_plan(), b'{"a": 1}')))
    assert not is_onnx_model(tmp_path)


def test_damaged_onnx(tmp_path):
    whole = onnx_model(relu_node())
    cut = write(tmp_path / "cut.onnx", whole[: whole.rindex(b"\x42") - 10])  # before the opsets
    inside = write(tmp_path / "inside.onnx", whole[:4] + b"\xff" * 20 + whole[24:])
    noise = write(tmp_path / "noise.onnx", bytes(range(256)))
    assert "an ONNX model, is cut short by at least 10 bytes" in refusal(cut)
    assert "is a damaged ONNX model" in refusal(inside)
    assert "is damaged, or is not an ONNX model" in refusal(noise)
    assert not any(map(is_onnx_model, (cut, inside, noise)))


def test_missing_file(tmp_path):
    write(tmp_path / "model.engine", make_plan())
    assert "Did you mean 'model.engine'?" in refusal(tmp_path / "modle.engine")
    assert "Did you mean" not in refusal(tmp_path / "vit.engine")
    with pytest.raises(InputError, match="does not exist"):
        is_onnx_model(tmp_path / "a.onnx")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is not a regular file" in refusal(tmp_path / "pipe")


def test_multi_device_rank(tmp_path):
    assert "on every rank" in refusal(write(tmp_path / "model.plan.rank1", make_plan()))


def test_a_bare_plan_has_nothing_to_pick(tmp_path):
    assert "nothing to pick" in refusal(write(tmp_path / "a.engine", make_plan()), "1")


def test_locating_imports_nothing_heavy():
    code = "import sys, trtbench.models.engine.locate; print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert "trtbench.models.engine.locate" in modules
    assert not {"numpy", "onnx", "google.protobuf", "torch"} & set(modules)


@settings(max_examples=200)
@given(st.sampled_from(MAGICS), st.binary(max_size=120))
def test_any_bytes_after_a_magic_give_a_header(magic, rest):
    header = parse_header(magic + rest)
    assert header.flavour == ("rtx" if magic == b"vtrt" else "tensorrt")
    assert header.version is not None or declared_size(magic + rest) is None
