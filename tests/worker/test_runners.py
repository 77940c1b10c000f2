"""A runner works on its caller's stream and memory, and its shapes can change between launches."""

import importlib.util
import json

import pytest

from trtbench.worker.backends.onnxruntime.providers import RTX_PACKAGE

CHAINED = """
import importlib, json, os, pathlib
import numpy as np
from trtbench import BuildSettings, RunSettings
from trtbench.models.engine.locate import locate
from trtbench.worker.runtime.fixed_request import IoBuffers
from trtbench.worker.runtime.interface import Usage
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.workloads.ready_model import new_stream

path, provider = pathlib.Path(PATH), PROVIDER
ranges = BuildSettings(min_shapes=[{"x": [1, 16]}], max_shapes=[{"x": [8, 16]}])
settings = RunSettings(batch=2, **({"provider": provider, "build": ranges} if provider else {}))
worker = WorkerContext(settings, print, lambda *_: None)
package = "onnxruntime" if provider else "tensorrt"
backend = importlib.import_module(f"trtbench.worker.backends.{package}.backend")
model = backend.load(worker, str(path) if provider else locate(path, None, path.parent))
model.choose_profiles()
stream = new_stream(worker)
runner = model.runner(stream, Usage((0,), shapes=3, moves=True))
runner.prepare()
buffers, seen = IoBuffers(runner), []
for batch in (2, 8, 1):
    x = np.ones((batch, 16), np.float32)
    request = buffers.bind(runner.layouts({"x": x.shape}, lambda name, layout: x))
    request.inputs["x"].write(x)
    request.run()
    # The second launch reads the first's output where that lies on the GPU.
    runner.set_address("x", request.outputs["y"].buffer.address)
    runner.set_address("y", request.inputs["x"].buffer.address)
    runner.launch()
    request.inputs["x"].download(stream)
    stream.synchronize()
    y = request.inputs["x"].read()
    seen.append([list(y.shape), np.unique(y).tolist()])
print(json.dumps(seen), flush=True)
os._exit(0)
"""
TWICE = [[[batch, 16], [7]] for batch in (2, 8, 1)]  # 2 * (2 * 1 + 1) + 1


def chained(machine, path, provider=None):
    source = CHAINED.replace("PATH", repr(str(path))).replace("PROVIDER", repr(provider))
    return json.loads(machine.python(source).splitlines()[-1])


def test_an_engine_s_runner(machine):
    assert chained(machine, machine.engine("affine")) == TWICE


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec(RTX_PACKAGE), reason="no TensorRT-RTX provider")
def test_a_provider_s_runner(gpu):
    assert chained(gpu, gpu.onnx("affine"), "tensorrt-rtx") == TWICE


SIZES = """
import json, os, pathlib
import numpy as np
from trtbench import LoadSettings, RunSettings
from trtbench.models.engine.locate import locate
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.workloads.fixed_model import FixedModel

path, load = pathlib.Path(PATH), LoadSettings(rate_per_s=1, max_batch=3)
settings = RunSettings(load=load, inputs=["x=1"], cuda_graph=GRAPH)
worker = WorkerContext(settings, print, lambda *_: None)
model = FixedModel(backend.load(worker, locate(path, None, path.parent)))
for size in (1, 2, 3):
    model.prepare_batch(size)
batch_of, (call,) = model.batches(0), model.calls
buffer = call.outputs["y"].buffer
y, seen = np.frombuffer(buffer.host.bytes, np.float32).reshape(3, 16), []
for size in (1, 3, 2, 1):
    y[:] = 0
    call.stream.clear(buffer.address, buffer.size)
    batch_of([0] * size).run()
    seen.append(y.mean(axis=1).tolist())
print(json.dumps(seen), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("graph", [False, True])
def test_each_size_of_batch_stays_right_after_the_others_are_made(machine, graph):
    source = SIZES.replace("PATH", repr(str(machine.engine("affine"))))
    seen = json.loads(machine.python(source.replace("GRAPH", repr(graph))).splitlines()[-1])
    assert seen == [[3, 0, 0], [3, 3, 3], [3, 3, 0], [3, 0, 0]]
