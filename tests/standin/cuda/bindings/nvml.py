"""NVML, as far as trtbench uses it."""

import threading
from types import SimpleNamespace

import world
from world import SETTINGS

_WATTS = 100

if SETTINGS.nvml == "absent":
    raise ImportError("No module named 'cuda.bindings.nvml'")


def init_v2():
    threading.Event().wait(SETTINGS.nvml_s)
    world.risk("nvml")
    if not SETTINGS.nvml:
        raise RuntimeError("NVML is not on this platform")


def system_get_driver_version():
    return "580.1"


def device_get_handle_by_uuid(uuid):
    init_v2()
    return 1


def device_get_clock_info(device, clock):
    return 1500


def device_get_persistence_mode(device):
    return 1


def device_get_field_values(device, values):
    """Its one field is the power at this instant."""
    world.risk("power")
    assert values == [(186, 0)]
    if "instant power" in SETTINGS.nvml_lacks:
        return [SimpleNamespace(nvml_return=3, value=SimpleNamespace(ui_val=[48]))]
    return [SimpleNamespace(nvml_return=0, value=SimpleNamespace(ui_val=[_WATTS * 1000]))]


def device_get_total_energy_consumption(device):
    return int(world.Clock.now * _WATTS * 1000)


def device_get_temperature_v(device, sensor):
    if "temperature_v" in SETTINGS.nvml_lacks:
        raise RuntimeError("function nvmlDeviceGetTemperatureV is not found")
    return 40


def device_get_current_clocks_event_reasons(device):
    return SETTINGS.throttle


def device_get_compute_running_processes_v3(device):
    held = world.holders() | dict.fromkeys(range(SETTINGS.strangers), 1 << 20)
    return [SimpleNamespace(pid=pid, used_gpu_memory=size) for pid, size in held.items()]
