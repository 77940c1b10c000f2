"""How a run was set up, as a console log's option lines and its command line tell."""

import re
from typing import Any

from trtbench.models.engine.layer_info import plain_name
from trtbench.spec.result import Environment, Method

from . import figures
from .transcript import Transcript

_DIMENSIONS = r"((?:\d{1,18}(?:x\d{1,18})*|scalar)?)"
_BINDING = rf" binding for (.+) with dimensions ?{_DIMENSIONS}(?: and type| is created| ?$)"
_INPUT = re.compile(rf"(?:Created input|Input){_BINDING}")
_OUTPUT = re.compile(rf"(?:Created output|Output){_BINDING}")
_ASKED_SHAPE = re.compile(rf"Input inference shape ?: (.+)={_DIMENSIONS}$")
_FLAG_SHAPE = re.compile(rf"'?(.+?)'?:{_DIMENSIONS}$")
_FELL_BACK = re.compile(r"under CUDA graph capture|without using CUDA graph|graph capture failed")


def read_options(lines: list[str]) -> dict[str, str]:
    """Every `Label: value` line. Where a label comes twice, the first counts."""
    options: dict[str, str] = {}
    for line in lines:
        label, _, value = line.partition(":")
        if value.strip():
            options.setdefault(label.strip(), value.strip())
    return options


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\d{1,18}", text) else None


def _shapes(pattern: re.Pattern[str], lines: list[str]) -> dict[str, list[int]]:
    shapes = {}
    for line in lines:
        if match := pattern.match(line):
            name, dimensions = match.groups()
            shapes[plain_name(name)] = [int(size) for size in re.findall(r"\d+", dimensions)]
    return shapes


def read_environment(transcript: Transcript, options: dict[str, str]) -> Environment:
    rtx_version = options.get("TensorRT-RTX version")
    version = _dotted(rtx_version or options.get("TensorRT version") or transcript.version or "")
    runtime = None
    if rtx_version or "rtx" in transcript.program.lower() or version.startswith("1."):
        runtime = "rtx"
    elif version or transcript.program:
        runtime = "tensorrt"
    memory_mib = whole_number(options.get("Device Global Memory", "").removesuffix(" MiB"))
    return Environment(
        gpu=options.get("Selected Device"),
        gpu_uuid=options.get("Selected Device UUID"),
        compute_capability=options.get("Compute Capability"),
        gpu_memory_bytes=memory_mib << 20 if memory_mib else None,
        sm_count=whole_number(options.get("SMs")),
        runtime=runtime,
        runtime_version=version or None,
    )


def _dotted(version: str) -> str:
    """8601 is 8.6.1. From 10.0, and in TensorRT-RTX, the minor takes two digits: 101601."""
    packed = whole_number(version)
    if packed is None:
        return version
    major, rest = divmod(packed, 1000 if packed < 10_000 else 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def read_method(transcript: Transcript, options: dict[str, str], environment: Environment) -> Method:
    """What the option lines say, or failing those, the command line and its release's defaults."""
    switches = {"Enabled": True, "Disabled": False}
    printed = {
        "graph": switches.get(options.get("CUDA Graph", "")),
        "transfers": switches.get(options.get("Data transfers", "")),
        "streams": whole_number(options.get("Inference Streams") or options.get("Streams")),
        "opt_profile": whole_number(options.get("Optimization Profile Index")),
        "idle_ms": _idle_ms(options.get("Idle time")),
    }
    fields = {} if transcript.is_pasted else _asked_for(transcript.flags, environment)
    fields |= {key: value for key, value in printed.items() if value is not None}
    if any(_FELL_BACK.search(line) for line in transcript.warnings):
        fields["graph"] = "fell-back"
    elif "graph" in fields:
        fields["graph"] = "captured" if fields["graph"] else "off"
    return Method(tool="trtexec", command=transcript.command or None, **fields)


def _asked_for(flags: dict[str, str], environment: Environment) -> dict[str, Any]:
    """The fields of a Method that follow from the flags, and from that release's defaults."""
    major = whole_number((environment.runtime_version or "").partition(".")[0]) or 7
    if environment.runtime == "rtx" or major >= 11:
        graph = "noCudaGraph" not in flags
        transfers = "includeDataTransfers" in flags
    else:
        graph = "useCudaGraph" in flags
        transfers = "noDataTransfers" not in flags
    return {
        "graph": graph,
        "transfers": transfers,
        "streams": whole_number(flags.get("infStreams") or flags.get("streams", "1")),
        "opt_profile": whole_number(flags.get("useProfile", "0")),
        "idle_ms": _idle_ms(flags.get("idleTime") or "0"),
    }


def _idle_ms(text: str | None) -> float | None:
    return figures.number(text.removesuffix("ms")) if text else None


def read_input_shapes(lines: list[str], flags: dict[str, str]) -> dict[str, list[int]]:
    return (
        _shapes(_INPUT, lines)
        or _shapes(_ASKED_SHAPE, lines)
        or _shapes(_FLAG_SHAPE, flags.get("shapes", "").split(","))
    )


def read_output_shapes(lines: list[str]) -> dict[str, list[int]]:
    return _shapes(_OUTPUT, lines)
