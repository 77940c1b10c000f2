"""NVML's performance monitoring and its older call for the temperature."""

from types import SimpleNamespace

import world

NVML_SUCCESS, NVML_GPM_METRICS_GET_VERSION = 0, 1
NVML_GPM_METRIC_SM_UTIL, NVML_GPM_METRIC_ANY_TENSOR_UTIL, NVML_GPM_METRIC_DRAM_BW_UTIL = 2, 5, 10
nvmlInit = nvmlShutdown = nvmlDeviceGetHandleByUUID = nvmlGpmSampleFree = lambda *_: None
nvmlGpmSampleAlloc = SimpleNamespace


class NVMLError(Exception):
    pass


def nvmlDeviceGetTemperature(device, sensor):
    return 40


def c_nvmlGpmMetricsGet_t():
    return SimpleNamespace(metrics=[SimpleNamespace() for _ in range(8)])


def nvmlGpmQueryDeviceSupport(device):
    return SimpleNamespace(isSupportedDevice=bool(world.SETTINGS.gpm))


def nvmlGpmSampleGet(device, sample):
    sample.at = world.Clock.now


def nvmlGpmMetricsGet(asked):
    assert asked.sample2.at - asked.sample1.at > 0.1
    for metric in asked.metrics[: asked.numMetrics]:
        value = world.SETTINGS.gpm.get(str(metric.metricId))
        metric.nvmlReturn, metric.value = int(value is None), value
