"""A GPU's sensors. NVML is absent or partial on Jetson, WSL and MIG, so any part may be None."""

import contextlib
import functools
import importlib
import os
from dataclasses import replace
from typing import Any

from trtbench.errors import MachineError
from trtbench.spec.result import Reading
from trtbench.worker import install_advice

from . import jetson
from .driver import DeviceBuffer
from .gpu import Gpu

_SM_CLOCK = 1
_MEMORY_CLOCK = 2
# NVML_FI_DEV_POWER_INSTANT, and the GPU as its scope, which the bindings would leave uninitialised.
_POWER_INSTANT = (186, 0)
_THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_PROBE_BYTES = 2 << 20  # the driver's unit of allocation


class Sensors:
    """One GPU's sensors, from NVML or a Jetson's files. With no `gpu`, nothing is read."""

    def __init__(self, gpu: Gpu | None) -> None:
        self._nvml: Any = None
        self._handle: Any = None
        self._is_jetson = bool(gpu and gpu.is_integrated)
        self.is_mig = False
        if gpu is None:
            return
        self._uuid = gpu.uuid
        with contextlib.suppress(Exception):
            self._nvml = importlib.import_module("cuda.bindings.nvml")
        self._ask("init_v2")
        self._handle = self._ask("device_get_handle_by_uuid", f"GPU-{gpu.uuid}")
        if self._handle is None:
            self._handle = self._ask("device_get_handle_by_uuid", f"MIG-{gpu.uuid}")
            self.is_mig = self._handle is not None

    @property
    def available(self) -> bool:
        return self._handle is not None or self._is_jetson

    def why_absent(self) -> tuple[str, str]:
        """The cause and the remedy, where they are not `available`."""
        if self._nvml is None:
            return (f"cuda-bindings {install_advice.bindings_version()} has no NVML.", install_advice.nvml())
        return "NVML cannot see this GPU.", "Check that nvidia-smi can."

    def _ask(self, function: str, *arguments: Any) -> Any:
        """NVML's answer, or None if this platform lacks it, which NVML has many ways to say."""
        try:
            return getattr(self._nvml, function)(*arguments)
        except Exception:
            return None

    def _read(self, quantity: str, *arguments: Any) -> Any:
        if self._handle is None:
            return None
        return self._ask(f"device_get_{quantity}", self._handle, *arguments)

    def driver_version(self) -> str | None:
        version = self._ask("system_get_driver_version")
        return str(version) if version else None

    def is_persistent(self) -> bool | None:
        mode = self._read("persistence_mode")
        return None if mode is None else bool(mode)

    def energy_j(self) -> float | None:
        millijoules = self._read("total_energy_consumption")
        return None if millijoules is None else millijoules / 1e3

    def reading(self, own_processes: int) -> Reading:
        reasons = self._read("current_clocks_event_reasons") or 0
        processes = self._processes()
        reading = Reading(
            sm_clock_mhz=_whole(self._read("clock_info", _SM_CLOCK)),
            memory_clock_mhz=_whole(self._read("clock_info", _MEMORY_CLOCK)),
            power_w=self._power_w(),
            temperature_c=self._temperature_c(),
            throttling=sorted({name for bit, name in _THROTTLES.items() if reasons & bit}),
            other_processes=None if processes is None else max(len(processes) - own_processes, 0),
        )
        if not self._is_jetson:
            return reading
        from_files = {key: value for key, value in vars(jetson.reading()).items() if value}
        return replace(reading, **from_files)

    def _power_w(self) -> float | None:
        """The instant power. NVML's plain call gives a second's mean, with others' turns in it."""
        if self._is_jetson:  # whose NVML can report success and leave the field unwritten
            return None
        fields = self._read("field_values", [_POWER_INSTANT])
        if fields is None or fields[0].nvml_return != 0:
            return None
        return int(fields[0].value.ui_val[0]) / 1e3

    def _temperature_c(self) -> int | None:
        degrees = self._read("temperature_v", 0)
        if degrees is None and self._handle is not None:
            # Drivers such as 535 and 550 have only the older call, which cuda-bindings lacks.
            with contextlib.suppress(Exception):
                pynvml, handle = self._pynvml
                degrees = pynvml.nvmlDeviceGetTemperature(handle, 0)
        return _whole(degrees)

    @functools.cached_property
    def _pynvml(self) -> tuple[Any, Any]:
        """The module, and its handle of this GPU."""
        pynvml = importlib.import_module("pynvml")
        pynvml.nvmlInit()
        return pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{self._uuid}")

    def _processes(self) -> list[tuple[int, int]] | None:
        """Each compute process's ID and bytes."""
        listed = self._read("compute_running_processes_v3")
        if listed is None:
            return None
        return [(int(listed[i].pid), int(listed[i].used_gpu_memory)) for i in range(len(listed))]

    def process_memory_bytes(self) -> int | None:
        """All that this process holds on the GPU."""
        before = dict(self._processes() or [])
        pid = os.getpid() if os.getpid() in before else self._own_pid(before)
        used = before.get(pid, 0) if pid is not None else 0
        return used if 0 < used < 1 << 62 else None  # all ones means "not available"

    def _own_pid(self, before: dict[int, int]) -> int | None:
        """In a container NVML gives the host's process IDs. Ours is the one that we can grow."""
        if len(before) < 2:
            return next(iter(before), None)
        size = _PROBE_BYTES * (3 + os.getpid() % 7)
        try:
            probe = DeviceBuffer(size)
        except MachineError:
            return None
        after = dict(self._processes() or [])
        probe.close()
        grown = [pid for pid, used in before.items() if after.get(pid) == used + size]
        return grown[0] if len(grown) == 1 else None


def _whole(value: Any) -> int | None:
    return None if value is None else int(value)
