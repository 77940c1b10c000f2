"""What `doctor` looks at. Each part is examined in a worker of its own, in case it crashes."""

import importlib
import importlib.util
import os
from collections.abc import Iterator

from trtbench.errors import TrtbenchError
from trtbench.spec.backends import BACKENDS
from trtbench.spec.description import Finding
from trtbench.units import format_bytes, plural

from .cuda import jetson

_DISTURBING = {
    "CUDA_LAUNCH_BLOCKING": "makes every launch wait, so no GPU time can be measured",
    "CUDA_INJECTION64_PATH": "loads a profiler into every process",
    "CUDA_DEVICE_MAX_CONNECTIONS": "changes how far streams overlap",
}


def examine(part: str) -> list[Finding]:
    examiners = {"gpu": _gpus, "extras": _extras}
    try:
        if part in examiners:
            return list(examiners[part]())
        package = next(backend.package for backend in BACKENDS if part in backend.parts)
        module = importlib.import_module(f"trtbench.worker.backends.{package}.backend")
        return list(module.examine(part))
    except TrtbenchError as error:
        return [Finding(part=part, status="problem", detail=error.message, remedy=error.remedy)]


def _gpus() -> Iterator[Finding]:
    from .cuda.gpu import Gpu, count_gpus, driver_cuda_version
    from .cuda.sensors import Sensors

    def warning(part: str, detail: str, remedy: str) -> Finding:
        return Finding(part=part, status="warning", detail=detail, remedy=remedy)

    for index in range(count_gpus()):
        gpu = Gpu(index)
        part = f"gpu {index}"
        sensors = Sensors(gpu)
        if index == 0:
            detail = f"{sensors.driver_version() or 'version unknown'}, CUDA {driver_cuda_version()}"
            yield Finding(part="driver", status="ok", detail=detail)
        size = f"{format_bytes(gpu.memory_bytes)}, {gpu.sm_count} SMs"
        detail = f"{gpu.name}, {size}, compute {gpu.compute_capability}"
        yield Finding(part=part, status="ok", detail=detail)
        if gpu.is_integrated:
            mode = f"power mode {jetson.power_mode() or 'unknown'}"
            yield Finding(part="board", status="ok", detail=f"{jetson.board() or 'Unknown'}, {mode}")
            if jetson.clock_can_move():
                yield warning(part, "Its clock follows the load, so times move.", "sudo jetson_clocks")
        if not sensors.available:
            cause, remedy = sensors.why_absent()
            yield warning(part, f"{cause} Runs will lack clocks and total memory.", remedy)
            continue
        reading = sensors.reading(own_processes=0)
        if reading.other_processes:
            busy = f"It is open in {plural(reading.other_processes, 'process', 'processes')}."
            yield warning(part, busy, "Stop them, or pick a free GPU with --device.")
        if reading.throttling:
            throttled = f"It is throttled by {' and '.join(reading.throttling)}."
            yield warning(part, throttled, "Let it cool, or check its power limit.")
        if sensors.is_mig:
            yield warning(part, "It is a MIG slice.", "Compare only with slices of the same size.")
        if sensors.is_persistent() is False and not gpu.is_integrated:
            yield warning(part, "Persistence mode is off, so starts are slow.", "nvidia-smi -pm 1")
        if gpu.attribute("KERNEL_EXEC_TIMEOUT"):
            yield warning(part, "It drives a display.", "Use another GPU for steady figures.")
    for name, effect in _DISTURBING.items():
        if os.environ.get(name, "0") not in ("", "0"):
            yield warning("environment", f"{name} {effect}.", f"Unset {name}.")


def _extras() -> Iterator[Finding]:
    from trtbench.files.disk import cache_folder

    from .cuda.cupti import load_cupti

    try:
        load_cupti()
        yield Finding(part="cupti", status="ok", detail="--layers gives rows that add up")
    except TrtbenchError as error:
        yield Finding(part="cupti", status="absent", detail=error.message, remedy=error.remedy)
    if importlib.util.find_spec("nvtx"):
        yield Finding(part="nvtx", status="ok", detail="passes are marked for Nsight")
    else:
        yield Finding(part="nvtx", status="absent", detail="not installed", remedy="Run: pip install nvtx")
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if os.access(existing, os.W_OK):
        yield Finding(part="cache", status="ok", detail=str(folder))
    else:
        remedy = "Point XDG_CACHE_HOME at a folder that can be, or every start will be slow."
        yield Finding(part="cache", status="warning", detail=f"{folder} cannot be written.", remedy=remedy)
