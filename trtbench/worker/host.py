"""The host's side of the machine."""

import contextlib
import platform
import re
import time
from pathlib import Path


def _proc_field(file: str, name: str) -> str | None:
    with contextlib.suppress(OSError):
        text = Path("/proc", file).read_text(encoding="utf-8", errors="replace")
        if match := re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE):
            return match[1].strip()
    return None


def cpu_name() -> str:
    return _proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()


def memory_bytes(field: str = "VmRSS") -> int | None:
    size = _proc_field("self/status", field)
    return int(size.split()[0]) * 1024 if size else None


def peak_memory_bytes() -> int | None:
    """This process's own peak. getrusage's is inherited from the process that started it."""
    return memory_bytes("VmHWM")


def free_memory_bytes() -> int | None:
    """What is free: in a container at most half its limit, since its other uses are not known."""
    available = _proc_field("meminfo", "MemAvailable")
    if not available:
        return None
    free = int(available.split()[0]) * 1024
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2, and v1
        with contextlib.suppress(OSError, ValueError):  # with no limit, v2 says "max"
            free = min(free, int(Path("/sys/fs/cgroup", name).read_bytes()) // 2)
    return free


def wait_until(moment: float, spin_s: float) -> None:
    """Wait by `time.perf_counter`. A sleep is not punctual, so the last `spin_s` are awake."""
    asleep_s = moment - spin_s - time.perf_counter()
    if asleep_s > 0:
        time.sleep(asleep_s)
    while time.perf_counter() < moment:
        pass
