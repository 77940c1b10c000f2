"""A Jetson's board, power mode and sensors, which NVML does not give there.

The files are those of Jetson Linux's developer guide, under "Platform Power and Performance". A
container may hide any of them, and a sensor of a part that is powered off fails to read.
"""

import contextlib
import re
from pathlib import Path

from trtbench.spec.result import Reading

ROOT = Path("/")

# The module's input on an Orin NX or Nano, and the rails that make it up on an AGX Orin.
_WHOLE_MODULE = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))


def _text(path: Path | str) -> str:
    with contextlib.suppress(OSError, TypeError):  # a read that would block gives no bytes at all
        return (ROOT / path).read_bytes().decode(errors="replace").strip("\0 \n")
    return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def is_present() -> bool:
    return (ROOT / "etc/nv_tegra_release").exists() or "Jetson" in (board() or "")


def board() -> str | None:
    return _text("proc/device-tree/model") or None


def power_mode() -> str | None:
    """nvpmodel's mode by number, and by name where that can be read: `2 (MAXN_SUPER)`."""
    status = re.search(r"pmode:(\d+)", _text("var/lib/nvpmodel/status"))
    if not status:
        return None
    number = int(status[1])
    heading = rf"^\s*<\s*POWER_MODEL\s+ID={number}\s+NAME=([^\s>]+)"
    name = re.search(heading, _text("etc/nvpmodel.conf"), re.MULTILINE)
    return f"{number} ({name[1]})" if name else str(number)


def _gpu_clock(file: str) -> int | None:
    for folder in sorted((ROOT / "sys/class/devfreq").glob("*")):
        if re.search(r"gpu$|ga10b$|^gpu-gpc", folder.name):
            return _number(folder / file)
    return None


def clock_can_move() -> bool:
    return _gpu_clock("min_freq") != _gpu_clock("max_freq")


def _thermal(pattern: str, kind: str, file: str) -> int | None:
    for folder in sorted((ROOT / "sys/class/thermal").glob(pattern)):
        if _text(folder / "type").lower().startswith(kind):
            return _number(folder / file)
    return None


def _power_w() -> float | None:
    watts = {}
    for label in ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
        channel = label.name[2]
        millivolts = _number(label.with_name(f"in{channel}_input"))
        milliamps = _number(label.with_name(f"curr{channel}_input"))
        if millivolts is not None and milliamps is not None:
            watts[_text(label)] = millivolts * milliamps / 1e6
    for rails in _WHOLE_MODULE:
        if watts.keys() >= set(rails):
            return round(sum(watts[rail] for rail in rails), 3)
    # A Thor's rails do not add up to its input, VIN, which an INA238 on the carrier board measures.
    for file in sorted(ROOT.glob("sys/bus/i2c/drivers/ina238/*/hwmon/hwmon*/power1_input")):
        if (microwatts := _number(file)) is not None:
            return round(microwatts / 1e6, 3)
    return None


def reading() -> Reading:
    """The sensors now. The power is the whole module's, and on a Thor also its carrier board's."""
    hertz = _gpu_clock("cur_freq")
    millidegrees = _thermal("thermal_zone*", "gpu-therm", "temp")
    throttled = _thermal("cooling_device*", "gpu-throttle-alert", "cur_state")
    return Reading(
        sm_clock_mhz=round(hertz / 1e6) if hertz else None,
        power_w=_power_w(),
        temperature_c=None if millidegrees is None else round(millidegrees / 1e3),
        throttling=["heat"] if throttled else [],
    )
