"""Plans and wrappers made for the tests, laid out as the tools that write them do."""

import base64
import io
import json
import pickle
import random
import struct
import zipfile
from pathlib import Path
from typing import Any

import pytest

from trtbench.errors import InputError
from trtbench.models.engine.locate import locate
from trtbench.spec.plan import Plan

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


def plan_header(size: int, version: tuple[int, ...] = (10, 3, 0, 26), magic: bytes = b"ftrt") -> bytes:
    outer = struct.pack("<4sIQQ4B4s", magic, 0, 1, size, *version, b"rtrt")
    return outer + struct.pack("<4s4xQQ", b"NGNE", 56, size - 56)


def make_plan(size: int = 600, **header: Any) -> bytes:
    return plan_header(size, **header) + random.Random(size).randbytes(size - 56)


def make_old_plan(version: tuple[int, ...], size: int = 600) -> bytes:
    start = struct.pack("<IIQI", 89, 194, size - 24, 0)
    if version[0] != 7:
        start = struct.pack("<IQQ", 0, 205, size - 24)
    tagged = b"".join(b"\x02\x80\x01\x00" + bytes([part]) for part in version)
    return (b"ptrt" + start + tagged).ljust(size, b"\0")


def ultralytics(plan: bytes, metadata: dict[str, Any] | bytes) -> bytes:
    text = metadata if isinstance(metadata, bytes) else json.dumps(metadata).encode()
    return struct.pack("<i", len(text)) + text + plan


def context_node(name: str, cache: bytes | str, **attributes: Any) -> Any:
    helper = pytest.importorskip("onnx.helper")
    attributes = {"ep_cache_context": cache, "embed_mode": int(isinstance(cache, bytes))} | attributes
    return helper.make_node("EPContext", ["x"], ["y"], name, domain="com.microsoft", **attributes)


def relu_node(name: str = "relu") -> Any:
    return pytest.importorskip("onnx.helper").make_node("Relu", ["x"], ["y"], name)


def onnx_model(*nodes: Any) -> bytes:
    helper = pytest.importorskip("onnx.helper")
    x = helper.make_tensor_value_info("x", 1, [1, 4])
    y = helper.make_tensor_value_info("y", 1, [1, 4])
    return bytes(helper.make_model(helper.make_graph(nodes, "g", [x], [y])).SerializeToString())


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def engine_state(name: str, plan: bytes) -> list[str]:
    return ["7", name, "0%8%9%0%NVIDIA L4", base64.b64encode(plan).decode(), "x", "y"]


def torch_archive(plans: dict[str, bytes], method: int = zipfile.ZIP_STORED, operations: tuple[str, ...] = ()) -> bytes:
    targets = ["tensorrt.execute_engine.default"] * len(plans) + list(operations)
    graph = {"nodes": [{"target": f"torch.ops.{target}"} for target in targets]}
    members = {"m/archive_format": b"pt2", "m/models/model.json": json.dumps(graph).encode()}
    for index, (name, plan) in enumerate(plans.items()):
        state = pickle.dumps(engine_state(name, plan), 2)
        members[f"m/data/constants/custom_obj_{index}"] = zipped({"a/data.pkl": state}, method)
    return zipped(members, method)


def write(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def find(path: Path, pick: str | None = None) -> Plan:
    return locate(path, pick, path.parent)


def refusal(path: Path, pick: str | None = None) -> str:
    with pytest.raises(InputError) as caught:
        find(path, pick)
    return str(caught.value)


def plan_bytes(plan: Plan) -> bytes:
    with open(plan.path, "rb") as file:
        file.seek(plan.offset)
        return file.read(plan.size)
