"""NVML's GPU performance monitoring, which Hopper and later have. cuda-bindings lacks its calls."""

import contextlib
import importlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from trtbench.spec.result import GpuUse

# NVML wants its two samples over 100 ms apart. Shorter work, or a pause round a sample, reads low.
_LEAD_S = 0.15
_WINDOW_S = 0.3
_METRICS = {"sms": "SM_UTIL", "tensor_cores": "ANY_TENSOR_UTIL", "memory_bandwidth": "DRAM_BW_UTIL"}


def use_during(uuid: str, work: Callable[[Callable[[], bool]], int]) -> GpuUse | None:
    """The card's use during some work, or None, with no work done, where it cannot be told.

    The `work` goes on until the function that it gets is true, and counts its inferences.
    """
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        return None
    with contextlib.suppress(nvml.NVMLError), contextlib.ExitStack() as stack:
        nvml.nvmlInit()
        stack.callback(nvml.nvmlShutdown)
        device = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        if not nvml.nvmlGpmQueryDeviceSupport(device).isSupportedDevice:
            return None
        asked = nvml.c_nvmlGpmMetricsGet_t()
        asked.version = nvml.NVML_GPM_METRICS_GET_VERSION
        asked.numMetrics = len(_METRICS)
        for metric, name in zip(asked.metrics, _METRICS.values(), strict=False):
            metric.metricId = getattr(nvml, f"NVML_GPM_METRIC_{name}")
        asked.sample1, asked.sample2 = samples = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
        for sample in samples:
            stack.callback(nvml.nvmlGpmSampleFree, sample)

        def take_samples() -> None:
            for sample, seconds in zip(samples, (_LEAD_S, _WINDOW_S), strict=True):
                threading.Event().wait(seconds)
                nvml.nvmlGpmSampleGet(device, sample)

        with ThreadPoolExecutor(1) as thread:
            sampling = thread.submit(take_samples)
            start = time.perf_counter()
            rate = round(work(sampling.done) / (time.perf_counter() - start), 3)
        sampling.result()
        nvml.nvmlGpmMetricsGet(asked)
        shares = {
            key: round(metric.value / 100, 3)
            for key, metric in zip(_METRICS, asked.metrics, strict=False)
            if metric.nvmlReturn == nvml.NVML_SUCCESS and metric.value >= 0
        }
        return GpuUse(**shares, inferences_per_s=rate) if shares else None
    return None
