"""A lane runs on its caller's stream and buffers, and its shapes can change between launches."""

import importlib.util
import json

import pytest

from trtbench.worker.backends.onnxruntime.providers import RTX_PACKAGE

PROGRAM = """
import importlib, json, os, pathlib
import numpy as np
from trtbench import BuildSettings, RunSettings
from trtbench.models.engine.locate import locate
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.spec.backends import all_backends

path, provider = pathlib.Path(PATH), PROVIDER
ranges = BuildSettings(min_shapes=[{"x": [1, 16]}], max_shapes=[{"x": [8, 16]}])
own = {"provider": provider, "build": ranges} if provider else {"cuda_graph": True}
machine = WorkerContext(RunSettings(batch=2, inputs=["x=1"], **own), print, lambda code, text: None)
runtime = importlib.import_module(all_backends()[provider].module)
model = runtime.load(machine, str(path) if provider else locate(path, None, path.parent))

from trtbench.worker.cuda.driver import Stream
from trtbench.worker.runtime.buffers import Bindings

stream, ours = Stream(), Bindings()
first = model.lane(stream, ours)
second = model.lane(stream, Bindings(inputs={"x": ours.outputs["y"]}))
model.start()
seen = []
for batch in (2, 8, 1):
    for lane in (first, second) if batch != 2 else ():
        lane.reshape({"x": (batch, 16)})
    first.request()
    second.launch()  # it reads the first's output where that lies on the GPU
    second.download(stream)
    stream.synchronize()
    y = second.outputs["y"].read()
    seen.append([list(y.shape), np.unique(y).tolist()])
print(json.dumps(seen), flush=True)
os._exit(0)
"""
TWICE = [[[batch, 16], [7]] for batch in (2, 8, 1)]  # 2 * (2 * 1 + 1) + 1


def chained(machine, path, provider=None):
    source = PROGRAM.replace("PATH", repr(str(path))).replace("PROVIDER", repr(provider))
    return json.loads(machine.python(source).splitlines()[-1])


def test_an_engine_s_lanes(machine):
    assert chained(machine, machine.engine("affine")) == TWICE


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec(RTX_PACKAGE), reason="no TensorRT-RTX provider")
def test_a_provider_s_lanes(gpu):
    assert chained(gpu, gpu.onnx("affine"), "tensorrt-rtx") == TWICE


SIZES = """
import json, os, pathlib
import numpy as np
from trtbench import LoadSettings, RunSettings
from trtbench.models.engine.locate import locate
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.workloads.closed_loop import ClosedLoopWorkload

path, load = pathlib.Path(PATH), LoadSettings(rate_per_s=1, max_batch=3)
settings = RunSettings(load=load, inputs=["x=1"], cuda_graph=GRAPH)
machine = WorkerContext(settings, print, lambda *_: None)
model = backend.load(machine, locate(path, None, path.parent))
ClosedLoopWorkload(model, machine)
sends, (lane,) = {size: model.sender(0, size) for size in (1, 2, 3)}, model.lanes
model.restore_batch()
y, seen = np.frombuffer(lane.outputs["y"].host.bytes, np.float32).reshape(3, 16), []
for size in (1, 3, 2, 1):
    y[:] = 0
    lane.outputs["y"].device.clear(lane.stream)
    sends[size]()
    lane.stream.synchronize()
    seen.append(y.mean(axis=1).tolist())
print(json.dumps(seen), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("graph", [False, True])
def test_each_size_of_batch_stays_right_after_the_others_are_made(machine, graph):
    source = SIZES.replace("PATH", repr(str(machine.engine("affine"))))
    seen = json.loads(machine.python(source.replace("GRAPH", repr(graph))).splitlines()[-1])
    assert seen == [[3, 0, 0], [3, 3, 3], [3, 3, 0], [3, 0, 0]]
