"""The yardsticks. Each runs in a process of its own, and prints its figures."""

import ctypes
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path


def _loaded(engine):
    from trtbench.models.engine.locate import locate
    from trtbench.spec.settings import RunSettings
    from trtbench.worker.backends.tensorrt import backend
    from trtbench.worker.runtime.worker_context import WorkerContext
    from trtbench.worker.workloads.fixed_model import FixedModel

    worker = WorkerContext(RunSettings(require_graph=True), print, lambda code, message: None)
    return FixedModel(backend.load(worker, locate(Path(engine), None, Path())))


def c_loop(engine, library):
    """The period of the graph that trtbench captures, launched from C, in microseconds."""
    model = _loaded(engine)
    call, period = model.calls[0], ctypes.CDLL(library).period
    period.argtypes, period.restype = ((ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int), ctypes.c_double)
    handles = int(call.graph.handle), call.stream.address
    count = int(0.2 / period(*handles, 20))
    period(*handles, count)
    print(period(*handles, count) * 1e6, flush=True)
    os._exit(0)


def polygraphy(engine):
    """The mean and CV of what `polygraphy run` times, after a warm-up."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    import numpy as np
    from polygraphy.backend.common import BytesFromPath
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner

    with TrtRunner(EngineFromBytes(BytesFromPath(engine))) as runner:
        feed = {
            name: np.ones([32 if size == -1 else size for size in shape], dtype)
            for name, (dtype, shape) in runner.get_input_metadata(use_numpy_dtypes=True).items()
        }
        times = []
        for _ in range(400):
            runner.infer(feed)
            times.append(runner.last_inference_time() * 1e6)
        mean = statistics.fmean(times[200:])
        print(mean, statistics.stdev(times[200:]) / mean * 100, flush=True)
        os._exit(0)


def loadgen(engine, rate, seconds):
    """MLPerf's server scenario, which keeps its own schedule and its own clock, in ms."""
    import mlperf_loadgen as lg

    model, services = _loaded(engine), []

    def issue(samples):
        for sample in samples:
            start = time.perf_counter()
            model.request()
            services.append(time.perf_counter() - start)
            lg.QuerySamplesComplete([lg.QuerySampleResponse(sample.id, 0, 0)])

    settings, log = lg.TestSettings(), lg.LogSettings()
    settings.scenario, settings.mode = lg.TestScenario.Server, lg.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns = float(rate), 10**9
    settings.min_duration_ms, settings.min_query_count = int(seconds) * 1000, 1
    for _ in range(200):
        model.request()
    with tempfile.TemporaryDirectory() as folder:
        log.log_output.outdir, log.enable_trace = folder, False
        library = lg.ConstructQSL(1024, 1024, lambda indices: None, lambda indices: None)
        lg.StartTestWithLogSettings(lg.ConstructSUT(issue, lambda: None), library, settings, log)
        summary = Path(folder, "mlperf_log_summary.txt").read_text()
    found = dict(re.findall(r"(\d+)\.00 percentile latency \(ns\)\s*: (\d+)", summary))
    figures = {"median": int(found["50"]) / 1e6, "p99": int(found["99"]) / 1e6}
    print(json.dumps(figures | {"service": statistics.median(services) * 1e3}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    peers = {"c": c_loop, "polygraphy": polygraphy, "loadgen": loadgen}
    peers[sys.argv[1]](*sys.argv[2:])
