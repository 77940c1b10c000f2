"""Our configs in a real Triton with no GPU, and its batcher beside ours on the stand-in."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.machines import Machine, wait_until

from .graph import Graph
from .harness import ROOT

_WHEEL = Path(os.environ.get("PYTRITON", ROOT / "build/pytriton"))
_HOST, _DELAY = "127.0.0.1", "--max-delay 100ms"
_KINDS = {  # flags, dims and rate. A rate of 2 only shows that it serves
    "light": (_DELAY, [-1], 4),
    "heavy": (_DELAY, [-1], 12),
    "instances": ("--streams 2", [64], 20),
    "buckets": (f"{_DELAY} --buckets 32,128 --cuda-graph", [-1], 12),
    "fixed": (_DELAY, [64], 4),
    "single": ("--max-batch 1", [-1], 2),
    "unbatched": ("--cuda-graph", [-1, -1], 2),
}


def _ours(machine, kind):
    """Measure and deploy. It gives our figures, and each request's time and padded length."""
    flags, dims, rate = _KINDS[kind]
    rng = np.random.default_rng(rate)
    due = rng.exponential(1 / rate, 60 * rate).cumsum()
    lengths = padded = np.full(due.size, 64)
    if kind == "buckets":
        lengths = rng.lognormal(np.log(24), 0.8, due.size).clip(4, 128).astype(int)
        padded = np.where(lengths > 32, 128, 32)
    machine.write("t.csv", "time_s,n\n" + "".join(map("{:f},{}\n".format, due, lengths)))
    g = Graph(np.float32)
    width = 64 if dims == [64] else "n"
    x = g.input("x", ["batch", width])
    scale = g.input("s", [1]) if kind == "unbatched" else g.constant(1)
    g.output(g.op("Mul", x, scale), "y", ["batch", width])
    flags += " --arrivals t.csv --runtime tensorrt -o c.pbtxt"
    flags += " --arrivals-length n" if width == "n" else " --arrivals-count none"
    flags += "" if kind == "single" else " --max-batch 8"
    (run,) = machine.json("run", g.save(machine.folder / "m.onnx"), *flags.split())["runs"]
    for length in set(padded):
        config = machine.read("c.bucket-32.pbtxt" if length == 32 else "c.pbtxt")
        config = re.sub(r" profile: \[.*?]", "", config).replace("KIND_GPU", "KIND_CPU")
        for tensor in ('input { name: "x"', 'output { name: "y"'):
            config += f"{tensor} data_type: TYPE_FP32 dims: {dims} }}\n"
        machine.write(f"models/{kind}{length}/config.pbtxt", f'{config}backend: "python"')
        machine.copy(ROOT / "benchmarks/triton_model.py", f"models/{kind}{length}/1/model.py")
    return (run["load"]["mean_batch"], run["metrics"]["request_ms"]["p99"]), due, padded.tolist()


@contextlib.contextmanager
def _triton(folder):
    """Its port. By default it would listen on every address."""
    home, log = _WHEEL / "pytriton/tritonserver", folder / "log"
    if not home.exists():
        raise RuntimeError("`make build/pytriton` fetches Triton.")
    backends = shutil.copytree(home / "backends", folder / "backends")
    stubs = home / f"python_backend_stubs/3.{sys.version_info.minor}"
    shutil.copy(stubs / "triton_python_backend_stub", backends / "python")
    venv.create(folder / "env")  # the stub needs NumPy 1, and takes it from the Python on PATH
    (next(folder.glob("env/lib/*/site-packages")) / "wheel.pth").write_text(str(_WHEEL))
    env = {"LD_LIBRARY_PATH": f"{_WHEEL}/nvidia_pytriton.libs:{sys.base_prefix}/lib"}
    env["PATH"] = f"{folder}/env/bin:{os.defpath}"
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [home / "bin/tritonserver", f"--http-address={_HOST}", f"--http-port={port}"]
    command += [f"--model-repository={folder}/models", f"--backend-directory={backends}"]
    command += [f"--allow-{name}=false" for name in ("grpc", "metrics", "sagemaker", "vertex-ai")]
    with log.open("w") as out, subprocess.Popen(command, env=env, stdout=out, stderr=out) as server:
        try:
            wait_until(lambda: server.poll() or "Started HTTP" in log.read_text(), 120)
            time.sleep(2)  # it says so before it listens
            if server.poll():
                raise RuntimeError(re.findall("failed.*", log.read_text()))
            yield port
        finally:
            server.terminate()


def _replay(port, kind, due, lengths):
    """Triton's mean batch, and its p99 from when each request was due."""

    def ask(length, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(_HOST, port, 60)) as client:
            client.request("POST" if body else "GET", f"/v2/models/{kind}{length}/{path}", body)
            if "error" in (reply := json.load(client.getresponse())):
                raise RuntimeError(reply)
        return reply

    def batches():
        return sum(ask(n, "stats")["model_stats"][0]["execution_count"] for n in set(lengths))

    def wait_ms(moment, length):
        x = {"name": "x", "shape": [1, length], "datatype": "FP32", "data": [1] * length}
        ask(length, "infer", json.dumps({"inputs": [x]}))
        return (time.perf_counter() - moment) * 1e3

    before, waits = batches(), []
    with ThreadPoolExecutor(64) as threads:
        for moment, length in zip(time.perf_counter() + due, lengths, strict=True):
            time.sleep(max(moment - time.perf_counter(), 0))
            waits.append(threads.submit(wait_ms, moment, length))
    return len(due) / (batches() - before), np.percentile([wait.result() for wait in waits], 99)


def measure(bench):
    bench.table("Triton beside our batcher", "Figure", "Target", "Measured")
    machine = Machine("standin", Path(tempfile.mkdtemp(dir=bench.folder)), bench.folder)
    machine.world |= {"node_us": 300_000, "poll_us": 1000}  # as triton_model.py sleeps
    runs = {kind: _ours(machine, kind) for kind in _KINDS}
    # The models only sleep, so they run at once. The host may stall in one of the three replays.
    with _triton(machine.folder) as port, ThreadPoolExecutor(len(runs)) as threads:
        replays = []
        for _ in range(3):
            replays.append([*threads.map(lambda kind: _replay(port, kind, *runs[kind][1:]), runs)])
    for kind, medians in zip(runs, np.median(replays, axis=0), strict=True):
        for name, ours, theirs in zip(("Mean batch", "p99"), runs[kind][0], medians, strict=True):
            target = "within 15%" if _KINDS[kind][2] > 2 else ""
            is_met = abs(theirs / ours - 1) <= 0.15 or not target
            bench.target(f"{name}, {kind}", target, f"{theirs:.2f} against {ours:.2f}", is_met)
