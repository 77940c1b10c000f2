import json

import numpy as np
import pytest

pytestmark = pytest.mark.gpu

SMALL = np.arange(15).reshape(3, 5)
CUBE = np.arange(120, dtype=np.float16).reshape(2, 3, 4, 5)


def built(gpu, network, *arguments):
    """By another process: a builder opens the GPU, which other tests need to find unshared."""
    define = f"networks.{network}(*{arguments!r})" if arguments else f"networks.{network}"
    gpu.python(f"from tests.worker.gpu import networks; networks.build('m.engine', {define})")
    return gpu.folder / "m.engine"


@pytest.mark.parametrize(
    "kind, values",
    [
        ("BF16", SMALL.astype(np.float32) - 7.5),
        ("INT64", SMALL - 7),
        ("BOOL", SMALL % 3 == 0),
        ("UINT8", (SMALL * 17).astype(np.uint8)),
    ],
)
def test_whole_byte_types_in_and_out(gpu, kind, values):
    inward = built(gpu, "cast", kind, "FLOAT")
    np.testing.assert_array_equal(gpu.outputs(inward, x=values)[0]["y"], values)
    outward = built(gpu, "cast", "FLOAT", kind)
    converted = gpu.outputs(outward, x=values.astype(np.float32))[0]["y"]
    np.testing.assert_array_equal(converted, values, strict=True)


@pytest.mark.parametrize(
    "kind, choices, size",
    [
        ("FP8", np.float32([-448, -1.5, 0, 0.25, 3, 240]), 64),
        ("INT4", np.arange(-8, 8, dtype=np.int8), 32),
        ("FP4", np.float32([-6, -1.5, 0, 0.5, 1, 3, 4]), 32),
    ],
)
def test_narrow_types_in_and_out(gpu, kind, choices, size):
    values = np.random.default_rng(0).choice(choices, (4, 16))
    inward = built(gpu, "scaled", kind, "FLOAT", values.shape)
    outputs, run = gpu.outputs(inward, x=values)
    np.testing.assert_array_equal(outputs["y"], 2.0 * values)
    assert run["memory_bytes"]["io"] == size + 256
    outward = built(gpu, "scaled", "FLOAT", kind, values.shape)
    np.testing.assert_array_equal(gpu.outputs(outward, x=np.float32(2.0 * values))[0]["y"], values)


@pytest.mark.parametrize(
    "source, target, channels", [("HWC8", "LINEAR", 8 + 3), ("LINEAR", "HWC8", 3 + 8), ("CHW2", "CHW32", 4 + 32)]
)
def test_vectorised_formats(gpu, source, target, channels):
    engine = built(gpu, "negate", source, target)
    outputs, run = gpu.outputs(engine, x=CUBE)
    np.testing.assert_array_equal(outputs["y"], -CUBE)
    assert run["memory_bytes"]["io"] == 2 * channels * 4 * 5 * 2


def test_an_aliased_output_shares_its_input_s_memory(gpu):
    engine = built(gpu, "cache_update")
    cache, new = np.ones((1, 2, 8, 16), np.float16), np.full((1, 2, 1, 16), 5, np.float16)
    outputs, run = gpu.outputs(engine, cache=cache, new=new, at=np.int32([3]))
    assert run["memory_bytes"]["io"] == cache.nbytes + new.nbytes + 4
    cache[:, :, 3] = 5
    np.testing.assert_array_equal(outputs["y"], cache)


def test_an_output_allocator(gpu):
    """TensorRT-RTX builds nothing whose shape depends on data, so a static output stands in."""
    text = gpu.python(f"""
import json, pathlib
from trtbench.models.engine.locate import locate
from trtbench.spec.protocol import Load
from trtbench.worker.service import Service
from trtbench.worker.backends.tensorrt import engine_runner
from trtbench.spec.settings import RunSettings
engine_runner.depends_on_data = lambda shape: True
service = Service(print, print, print, print, print)
plan = locate(pathlib.Path({str(gpu.engine("affine"))!r}), None, pathlib.Path())
loaded = service.answer(Load(plan, RunSettings(batch=3, inputs=("x=2",)), ()))
y = service._workload.model.outputs()["y"]
print(json.dumps([loaded.run.output_shapes, y.tolist()]), flush=True)
import os; os._exit(0)
""")
    assert json.loads(text.splitlines()[-1]) == [{"y": [3, 16]}, [[5] * 16] * 3]
