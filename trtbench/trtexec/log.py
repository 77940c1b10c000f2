"""trtexec's console log, read as runs."""

import dataclasses
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PureWindowsPath

from trtbench.errors import InputError
from trtbench.files.layer_info import plain_name
from trtbench.spec.result import Engine, Environment, Method, Run
from trtbench.spec.shapes import common_batch
from trtbench.spec.warnings import Notice, notice
from trtbench.trtexec import figures
from trtbench.trtexec.kinds import Kind
from trtbench.trtexec.transcript import Transcript, quoted_errors, read_transcripts

_EXPORT_FLAGS: dict[Kind, str] = {
    "times": "exportTimes",
    "profile": "exportProfile",
    "layers": "exportLayerInfo",
}
_MODEL_FLAGS = ("loadEngine", "saveEngine", "onnx", "uff", "deploy")

_DIMENSIONS = r"((?:\d{1,18}(?:x\d{1,18})*|scalar)?)"
_BINDING = rf" binding for (.+) with dimensions ?{_DIMENSIONS}(?: and type| is created| ?$)"
_INPUT = re.compile(rf"(?:Created input|Input){_BINDING}")
_OUTPUT = re.compile(rf"(?:Created output|Output){_BINDING}")
_ASKED_SHAPE = re.compile(rf"Input inference shape ?: (.+)={_DIMENSIONS}$")
_FLAG_SHAPE = re.compile(rf"'?(.+?)'?:{_DIMENSIONS}$")
_WARM_UP = re.compile(r"Duration: .*\(\+ (\S+?) ?ms warm up\)")
_FELL_BACK = re.compile(r"under CUDA graph capture|without using CUDA graph|graph capture failed")
_UNSTEADY = re.compile(r"\* GPU compute time is unstable.* = ([\d.]+)%")


@dataclass(frozen=True, kw_only=True)
class LoggedRun:
    """A run, with what is needed to find and read its exports: their file names, by kind."""

    run: Run
    exports: dict[Kind, str]
    warm_up_ms: float | None


def read_log(text: str, default_name: str) -> list[LoggedRun]:
    """The runs that timed something. One that only built an engine is left out."""
    read = [(each, _logged_run(each, default_name)) for each in read_transcripts(text)]
    read = [(each, logged) for each, logged in read if logged.run.metrics or logged.run.layers]
    # Runs of one name are told apart by the flags that they do not all share.
    flag_sets: defaultdict[str, list[set[str]]] = defaultdict(list)
    for transcript, logged in read:
        flag_sets[logged.run.name].append(set(_measuring_flags(transcript)))
    shared = {name: set.intersection(*sets) for name, sets in flag_sets.items()}
    runs = []
    for transcript, logged in read:
        own = [flag for flag in _measuring_flags(transcript) if flag not in shared[logged.run.name]]
        run = dataclasses.replace(logged.run, name=" ".join([logged.run.name, *own]))
        runs.append(dataclasses.replace(logged, run=run))
    return runs


def _measuring_flags(transcript: Transcript) -> list[str]:
    return sorted(flag for flag in transcript.arguments if not flag.startswith("--export"))


def _logged_run(transcript: Transcript, default_name: str) -> LoggedRun:
    flags = transcript.flags
    warm_up = figures.first(_WARM_UP, transcript.info) or flags.get("warmUp")
    return LoggedRun(
        run=_run(transcript, default_name),
        # A Windows path takes either slash, so it reads the paths of both systems.
        exports={k: PureWindowsPath(flags[f]).name for k, f in _EXPORT_FLAGS.items() if f in flags},
        warm_up_ms=figures.number(warm_up) if warm_up else None,
    )


def _run(transcript: Transcript, default_name: str) -> Run:
    lines, flags = transcript.info, transcript.flags
    options = _options(lines)
    implicit_batch = _whole(options.get("Batch") or flags.get("batch")) or 1
    metrics = figures.read_metrics(lines, implicit_batch)
    layers, layer_profile = figures.read_table(lines)
    if not transcript.started and not metrics and not layers and not _only_builds(flags):
        raise InputError("its start is cut off, and the figures with it.", "Use a whole log.")
    if metrics and (spread := figures.first(_UNSTEADY, transcript.warnings)):
        metrics[figures.COMPUTE] = dataclasses.replace(
            metrics[figures.COMPUTE], cv_percent=figures.number(spread)
        )
    environment = _environment(transcript, options)
    method = _method(transcript, options, environment)
    if method.transfers is False:
        metrics = {key: value for key, value in metrics.items() if key not in figures.COPIES}
    path = next((flags[flag] for flag in _MODEL_FLAGS if flags.get(flag)), None)
    shapes = (
        _shapes(_INPUT, lines)
        or _shapes(_ASKED_SHAPE, lines)
        or _shapes(_FLAG_SHAPE, flags.get("shapes", "").split(","))
    )
    implicit = implicit_batch > 1 or flags.keys() & {"batch", "maxBatch", "uff", "deploy"}
    batch = implicit_batch if implicit else common_batch(shapes.values())
    throughput = figures.read_throughput(lines, implicit_batch)
    return Run(
        name=PureWindowsPath(path or "").stem or default_name,
        created=transcript.created,
        engine=Engine(path=path),
        environment=environment,
        method=method,
        shapes=shapes,
        output_shapes=_shapes(_OUTPUT, lines),
        batch=batch,
        metrics=metrics,
        throughput_per_s=throughput,
        samples_per_s=throughput * batch if throughput and batch else None,
        layers=layers,
        layer_profile=layer_profile,
        warnings=_warnings(transcript, method),
    )


def _only_builds(flags: dict[str, str]) -> bool:
    return "skipInference" in flags or "buildOnly" in flags


def _options(lines: list[str]) -> dict[str, str]:
    """Every `Label: value` line. Where a label comes twice, the first counts."""
    pairs = (line.partition(":") for line in reversed(lines))
    return {label.strip(): value.strip() for label, _, value in pairs if value.strip()}


def _whole(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\d{1,18}", text) else None


def _shapes(pattern: re.Pattern[str], lines: list[str]) -> dict[str, list[int]]:
    return {
        plain_name(match[1]): [int(size) for size in re.findall(r"\d+", match[2])]
        for match in filter(None, map(pattern.match, lines))
    }


def _environment(transcript: Transcript, options: dict[str, str]) -> Environment:
    rtx_version = options.get("TensorRT-RTX version")
    version = _dotted(rtx_version or options.get("TensorRT version") or transcript.version or "")
    is_rtx = rtx_version or "rtx" in transcript.program.lower() or version.startswith("1.")
    memory_mib = _whole(options.get("Device Global Memory", "").removesuffix(" MiB"))
    return Environment(
        gpu=options.get("Selected Device"),
        gpu_uuid=options.get("Selected Device UUID"),
        compute_capability=options.get("Compute Capability"),
        gpu_memory_bytes=memory_mib << 20 if memory_mib else None,
        runtime="rtx" if is_rtx else "tensorrt",
        runtime_version=version or None,
    )


def _dotted(version: str) -> str:
    """8601 is 8.6.1. From 10.0, and in TensorRT-RTX, the minor takes two digits: 101601."""
    packed = _whole(version)
    if packed is None:
        return version
    major, rest = divmod(packed, 1000 if packed < 10_000 else 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _method(transcript: Transcript, options: dict[str, str], environment: Environment) -> Method:
    """What the option lines say, or failing those, the command line and its release's defaults."""
    flags = transcript.flags
    major = _whole((environment.runtime_version or "").partition(".")[0]) or 7
    if environment.runtime == "rtx" or major >= 11:
        graph, transfers = "noCudaGraph" not in flags, "includeDataTransfers" in flags
    else:
        graph, transfers = "useCudaGraph" in flags, "noDataTransfers" not in flags
    switches = {"Enabled": True, "Disabled": False}
    graph = switches.get(options.get("CUDA Graph", ""), graph)
    fell_back = any(_FELL_BACK.search(line) for line in transcript.warnings)
    streams = options.get("Inference Streams") or options.get("Streams")
    profile = options.get("Optimization Profile Index") or flags.get("useProfile", "0")
    idle = options.get("Idle time") or flags.get("idleTime") or "0"
    return Method(
        tool="trtexec",
        command=transcript.command or None,
        graph="fell-back" if fell_back else "captured" if graph else "off",
        transfers=switches.get(options.get("Data transfers", ""), transfers),
        streams=_whole(streams or flags.get("infStreams") or flags.get("streams", "1")),
        opt_profile=_whole(profile),
        idle_ms=figures.number(idle.removesuffix("ms")),
    )


def _warnings(transcript: Transcript, method: Method) -> list[Notice]:
    found = []
    if not transcript.started:
        message = "The log's start is cut off, so the GPU and the shapes may be unknown."
        found.append(notice("log-start-missing", message))
    # A capture that fails logs errors too, and the method already records those.
    if transcript.errors and method.graph != "fell-back":
        message = f"trtexec passed, yet reported an error: {quoted_errors(transcript)}"
        found.append(notice("trtexec-error", message))
    return found
