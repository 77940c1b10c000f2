"""Plans inside Ultralytics, ONNX Runtime and Torch-TensorRT files, and in Triton folders."""

import base64
import contextlib
import json
import pickle
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.models.engine.locate import is_onnx_model, locate

from .plans import (
    context_node,
    engine_state,
    find,
    make_plan,
    onnx_model,
    plan_bytes,
    plan_header,
    refusal,
    relu_node,
    torch_archive,
    ultralytics,
    write,
    zipped,
)

A, B = make_plan(600), make_plan(2048)
CONFIG = b"""name: "net"  # default_model_filename: "old.plan"
platform: "tensorrt_plan"
input [ { name: "x" dims: [ 3, -1 ] } ]
parameters { key: "9.0" value: { string_value: "b.plan" } }
default_model_filename: "a.plan"
cc_model_filenames [ { key: "8.9", value: "b.plan" }, { value: "../c.plan" key: "7.5" } ]
"""


def test_ultralytics(tmp_path):
    text = b'{"task": "detect", "imgsz": [640, NaN, 1e999], "names": {"0": "\\ud800"}}'
    path = write(tmp_path / "yolo.engine", ultralytics(A, text))
    plan = find(path)
    assert (plan.wrapper, plan.path, plan.offset) == ("ultralytics", str(path), 4 + len(text))
    assert (plan_bytes(plan), plan.header.version) == (A, "10.3.0.26")
    assert plan.metadata == {"task": "detect", "imgsz": [640, None, None], "names": {"0": "?"}}


def test_damaged_ultralytics(tmp_path):
    path = tmp_path / "a"
    whole = ultralytics(A, b'{"batch": 1}')
    assert "cut short by 7 bytes" in refusal(write(path, whole[:-7]))
    assert "it ends after 0 bytes" in refusal(write(path, whole[:16]))
    assert "cut short by at least 6 bytes" in refusal(write(path, whole[:10]))
    for text in (b'{"a": }', b'{"a":' + b"[" * 9999 + b"]" * 9999 + b"}"):
        assert "metadata is damaged" in refusal(write(path, ultralytics(A, text)))


def test_embedded_context(tmp_path):
    node = context_node("trt_0", A, hardware_architecture="89")
    path = write(tmp_path / "ctx.onnx", onnx_model(node))
    plan = find(path)
    assert (plan.wrapper, plan.path, plan_bytes(plan)) == ("onnxruntime", str(path), A)
    assert plan.metadata == {"name": "trt_0", "embedded": True, "hardware_architecture": "89"}
    assert not is_onnx_model(path)


@pytest.mark.parametrize("name", ["cache/a.engine", "./cache/a.engine", "cache\\a.engine"])
def test_context_beside_the_model(tmp_path, name):
    path = write(tmp_path / "ctx.onnx", onnx_model(context_node("n", name)))
    assert "a.engine, which does not exist" in refusal(path)
    engine = write(tmp_path / "cache" / "a.engine", A)
    plan = find(path)
    assert (plan.source, plan.path, plan.offset, plan.size) == (str(path), str(engine), 0, 600)
    write(engine, A[:-9])
    assert "a.engine is cut short by 9 bytes" in refusal(path)


@pytest.mark.parametrize("name", ["../a.engine", "{}/a.engine", "C:\\a.engine", "link.engine"])
def test_context_stays_in_its_folder(tmp_path, name):
    outside = write(tmp_path / "a.engine", A)
    path = write(tmp_path / "m" / "ctx.onnx", onnx_model(context_node("n", name.format(tmp_path))))
    (tmp_path / "m" / "link.engine").symlink_to(outside)
    assert "outside its own folder" in refusal(path)


def test_context_in_a_download_cache(tmp_path):
    (tmp_path / "m").mkdir()
    model = write(tmp_path / "blobs" / "1", onnx_model(context_node("n", "a.engine")))
    (tmp_path / "m" / "ctx.onnx").symlink_to(model)
    (tmp_path / "m" / "a.engine").symlink_to(write(tmp_path / "blobs" / "2", A))
    assert plan_bytes(find(tmp_path / "m" / "ctx.onnx")) == A


def test_context_of_another_provider(tmp_path):
    path = write(tmp_path / "a.onnx", onnx_model(context_node("n", b"\1\2", source="QNN")))
    assert "for QNN that holds no TensorRT plan" in refusal(path)


def test_picking(tmp_path):
    nodes = context_node("encoder", A), relu_node(), context_node("decoder", B)
    path = write(tmp_path / "ctx.onnx", onnx_model(*nodes))
    assert refusal(path).splitlines() == [
        f"{path} holds 2 plans:",
        "   1  encoder  600 B",
        "   2  decoder  2.00 KiB",
        "Choose one with --pick NAME_OR_INDEX.",
    ]
    assert [plan_bytes(find(path, pick)) for pick in ("1", "2", "decoder")] == [A, B, B]
    assert find(path, "1").metadata["note"] == (
        "The model also holds 1 other plan and 1 operation outside TensorRT, which will not be timed."
    )
    assert "Did you mean 'decoder'?" in refusal(path, "decodr")
    assert "an index from 1 to 2" in refusal(path, "0")
    write(path, onnx_model(context_node("n", A), context_node("n", B)))
    assert "2 plans named 'n'" in refusal(path, "n")


@pytest.mark.parametrize("embedded", [False, True])
def test_a_large_file_is_not_read(tmp_path, embedded):
    def field(key, length):
        return bytes([key, *(length >> shift & 0x7F | 0x80 for shift in range(0, 35, 7)), 0])

    size = 2_000_000_000
    prefix = b""
    if embedded:
        prefix = b"\x0a\x10ep_cache_context" + field(0x22, size)
        prefix = b"\x22\x09EPContext\x3a\x0dcom.microsoft" + field(0x2A, len(prefix) + size) + prefix
        for key in (0x0A, 0x3A):
            prefix = field(key, len(prefix) + size) + prefix
    path = write(tmp_path / "large", prefix + plan_header(size))
    with path.open("r+b") as file:
        file.truncate(len(prefix) + size)  # sparse, so it takes no disk
    tracemalloc.start()
    try:
        plan = find(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        path.unlink()
    assert (plan.offset, plan.size, plan.header.version) == (len(prefix), size, "10.3.0.26")
    assert peak < 4 << 20


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size", [600, 601, 1_600_001])
def test_torch_archive(tmp_path, method, size):
    path = write(tmp_path / "a.ep", torch_archive({"engine_0": make_plan(size)}, method))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    plan = locate(path, None, scratch)
    assert (plan.wrapper, plan_bytes(plan)) == ("torch-tensorrt", make_plan(size))
    assert list(scratch.iterdir()) == [Path(plan.path)]
    assert plan.metadata == {
        "name": "engine_0",
        "abi_version": "7",
        "gpu": "NVIDIA L4",
        "compute_capability": "8.9",
        "member": "m/data/constants/custom_obj_0/a/data.pkl",
    }


def test_torch_archive_with_more_than_a_plan(tmp_path):
    others = ("aten.add.Tensor", "aten.sym_size.int", "aten.nonzero.default")
    path = write(tmp_path / "a.pt2", torch_archive({"a": A, "b": B}, operations=others))
    assert "   1  a  600 B\n   2  b  2.00 KiB" in refusal(path)
    assert plan_bytes(find(path, "b")) == B
    assert "1 other plan and 2 operations outside TensorRT" in find(path, "b").metadata["note"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_torchscript_is_not_unpickled(tmp_path, protocol):
    class Trap:
        """An object that makes a file if it is unpickled."""

        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = [Trap(), engine_state("a_Xyz", A), engine_state("b", B)]
    code = b"x = ops.tensorrt.execute_engine(a, b)\ny = torch.relu(x)"
    members = {"m/data.pkl": pickle.dumps(state, protocol), "m/code/__torch__.py": code}
    path = write(tmp_path / "a.ts", zipped(members))
    assert [plan_bytes(find(path, pick)) for pick in ("a_Xyz", "2")] == [A, B]
    assert "1 operation outside" in find(path, "1").metadata["note"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("padding", [0, 4080, 4082, 4085])
def test_plan_in_a_cross_compiled_graph(tmp_path, padding):
    graph = json.dumps([" " * padding, {"s": base64.b64encode(B).decode()}]).encode()
    path = write(tmp_path / "a.ep", zipped({"serialized_exported_program.json": graph}))
    assert plan_bytes(find(path)) == B


def test_unpacking_is_bounded(tmp_path):
    path = tmp_path / "a.ep"
    bomb = zipped({"m/data.pkl": bytes(65 << 20)}, zipfile.ZIP_DEFLATED)
    assert "more than 64.0 MiB" in refusal(write(path, bomb))
    assert "more than 64.0 MiB" in refusal(write(path, zipped({"m/data.pkl": bomb})))
    nested = torch_archive({"a": A})
    for _ in range(2):
        nested = zipped({"m/data.pkl": nested})
    assert "nested more than 3 deep" in refusal(write(path, nested))
    assert "other than deflate" in refusal(write(path, torch_archive({"a": A}, zipfile.ZIP_BZIP2)))
    text = base64.b64encode(A)[100:120]
    assert "not base64" in refusal(write(path, torch_archive({"a": A}).replace(text, b"!" * 20)))
    assert list(tmp_path.iterdir()) == [path]


def test_triton_at_each_level(tmp_path):
    engine = write(tmp_path / "models" / "net" / "3" / "model.plan", A)
    for folder in engine.parents[:3]:
        plan = find(folder)
        assert (plan.wrapper, plan.source, plan.path) == ("triton", str(folder), str(engine))
        assert plan.metadata == {"model": "net", "version": 3, "file": "model.plan"}
    write(engine, ultralytics(A, {"task": "pose"}))
    plan = find(engine.parent)
    assert (plan_bytes(plan), plan.metadata["task"]) == (A, "pose")


def test_triton_versions_and_configured_names(tmp_path):
    write(tmp_path / "config.pbtxt", CONFIG)
    for name in ("10/a.plan", "2/a.plan", "2/old.plan", "2/model.plan", "c.plan"):
        write(tmp_path / name, A)
    write(tmp_path / "2" / "b.plan", B)
    names = [line.split()[1] for line in refusal(tmp_path).splitlines()[1:-1]]
    assert names == ["2/a.plan", "2/b.plan", "10/a.plan"]
    plan = find(tmp_path, "2/b.plan")
    assert (plan_bytes(plan), plan.metadata["compute_capabilities"]) == (B, ["8.9"])


def test_folders_without_a_plan(tmp_path):
    assert "holds no Triton model" in refusal(tmp_path)
    assert f"such as {write(tmp_path / 'a.engine', A)}" in refusal(tmp_path)
    write(tmp_path / "config.pbtxt", b'backend: "tensorrt"')
    assert "a Triton model with no plan" in refusal(tmp_path)
    write(tmp_path / "1" / "model.plan.rank0", A)
    assert "multi-device engine" in refusal(tmp_path)
    write(tmp_path / "config.pbtxt", b'backend: "python"')
    assert "for 'python', not for TensorRT" in refusal(tmp_path)


WHOLE = {
    "plan": lambda: A,
    "ultralytics": lambda: ultralytics(A, {"names": {"0": "person"}, "imgsz": [640, 640]}),
    "embedded": lambda: onnx_model(context_node("n", A[:80]), relu_node()),
    "beside": lambda: onnx_model(context_node("n", "1/a.plan")),
    "stored": lambda: torch_archive({"a": make_plan(60)}),
    "deflated": lambda: torch_archive({"a": make_plan(60)}, zipfile.ZIP_DEFLATED),
    "config.pbtxt": lambda: CONFIG,
}
EDITS = st.tuples(st.integers(0, 2000), st.binary(min_size=1, max_size=4))


@pytest.mark.parametrize("kind", WHOLE)
@given(edits=st.lists(EDITS, max_size=4), keep=st.none() | st.integers(0, 1000))
def test_damage_gives_a_plan_or_a_clear_error(kind, edits, keep):
    data = bytearray(WHOLE[kind]())
    for position, noise in edits:
        start = position % len(data)
        data[start : start + len(noise)] = noise
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(InputError):
        write(Path(name, "1", "a.plan"), A)
        path = write(Path(name, kind), data[:keep])
        is_onnx_model(path)
        plan = locate(path.parent if kind == "config.pbtxt" else path, None, Path(name))
        assert len(plan_bytes(plan)) == plan.size > 0
        json.dumps(plan.metadata, allow_nan=False, ensure_ascii=False).encode()
