"""trtexec's console log, read as runs."""

import dataclasses
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from trtbench.errors import InputError
from trtbench.models.batches import batch_in
from trtbench.models.engine.layer_info import describe, plain_name
from trtbench.spec.result import Engine, Environment, Layer, LayerProfile, Method, Run
from trtbench.spec.warnings import Notice, notice
from trtbench.trtexec_logs import figures, grammar
from trtbench.trtexec_logs.kinds import Kind, is_timed
from trtbench.trtexec_logs.listing import read_listing
from trtbench.trtexec_logs.memory import read_memory
from trtbench.trtexec_logs.table import read_table
from trtbench.trtexec_logs.transcript import Transcript, quoted_errors, read_transcripts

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


def read_log(text: str, path: Path, default_name: str) -> list[LoggedRun]:
    """The runs that timed or listed something. One that only built an engine is left out."""
    read: list[tuple[Transcript, LoggedRun]] = []
    unread: list[tuple[Transcript, InputError]] = []
    for each in read_transcripts(text):
        try:
            logged = _logged_run(each, path, default_name)
        except InputError as error:
            if not each.is_pasted:
                raise
            unread.append((each, error))
            continue
        if read and "loadEngine" in each.flags and _only_lists(read[-1][1].run, logged.run):
            listed = read.pop()[1].run.layers
            logged = _with(logged, layers=describe(logged.run.layers, listed) or listed)
        if is_timed(logged.run) or logged.run.layers:
            read.append((each, logged))
    if unread and not read:
        raise unread[0][1]
    runs = _named_apart(read)
    if unread:
        places = ", ".join(str(each.line) for each, _ in unread[:20])
        message = f"In {path}, what is at line {places} is left out: {unread[0][1].message}"
        left_out = notice("log-incomplete", message)
        runs = [_with(each, warnings=[*each.run.warnings, left_out]) for each in runs]
    return runs


def _with(logged: LoggedRun, **changes: Any) -> LoggedRun:
    return dataclasses.replace(logged, run=dataclasses.replace(logged.run, **changes))


def _only_lists(earlier: Run, run: Run) -> bool:
    """Whether `earlier` only listed the layers of the engine that `run` times."""
    is_same = bool(earlier.engine.path) and earlier.engine.path == run.engine.path
    return is_same and is_timed(run) and not is_timed(earlier)


def _named_apart(read: list[tuple[Transcript, LoggedRun]]) -> list[LoggedRun]:
    blocks = sum(transcript.is_pasted for transcript, _ in read)
    numbers = itertools.count(1)
    # Runs of one name are told apart by the flags that they do not all share.
    flag_sets: defaultdict[str, list[set[str]]] = defaultdict(list)
    for transcript, logged in read:
        flag_sets[logged.run.name].append(set(_measuring_flags(transcript)))
    shared = {name: set.intersection(*sets) for name, sets in flag_sets.items()}
    runs = []
    for transcript, logged in read:
        own = [flag for flag in _measuring_flags(transcript) if flag not in shared[logged.run.name]]
        name = " ".join([logged.run.name, *own])
        if transcript.is_pasted and blocks > 1:  # under one name they would pass for repeats
            name = f"block {next(numbers)}"
        runs.append(_with(logged, name=name))
    return runs


def _measuring_flags(transcript: Transcript) -> list[str]:
    return sorted(flag for flag in transcript.arguments if not flag.startswith("--export"))


def _logged_run(transcript: Transcript, source: Path, default_name: str) -> LoggedRun:
    flags = transcript.flags
    warm_up = figures.first(_WARM_UP, transcript.info) or flags.get("warmUp")
    return LoggedRun(
        run=_run(transcript, source, default_name),
        # A Windows path takes either slash, so it reads the paths of both systems.
        exports={k: PureWindowsPath(flags[f]).name for k, f in _EXPORT_FLAGS.items() if f in flags},
        warm_up_ms=figures.number(warm_up) if warm_up else None,
    )


def _run(transcript: Transcript, source: Path, default_name: str) -> Run:
    report, flags = [*filter(grammar.is_report, transcript.info)], transcript.flags
    lines = _uncut(transcript.info, report)
    options = _options(lines)
    implicit_batch = _whole(options.get("Batch") or flags.get("batch")) or 1
    gaps: list[str] = []
    metrics = figures.read_metrics(report, implicit_batch, gaps)
    throughput = figures.read_throughput(report, implicit_batch)
    layers, layer_profile = _layers(transcript, bool(metrics), gaps)
    is_whole = figures.COMPUTE in metrics if transcript.started else metrics or throughput or layers
    if figures.has_summary(report) and not is_whole:
        raise InputError("its performance summary is cut off: it has no median GPU Compute Time.")
    if not (transcript.started or metrics or throughput or layers or _only_builds(flags)):
        raise InputError("its start is cut off, and the figures with it.", "Use a whole log.")
    memory = read_memory(lines, gaps)
    if figures.COMPUTE in metrics and (spread := figures.first(_UNSTEADY, transcript.warnings)):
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
    output_shapes = _shapes(_OUTPUT, lines)
    batch = implicit_batch if implicit else batch_in(shapes, output_shapes)
    return Run(
        name=PureWindowsPath(path or "").stem or default_name,
        created=transcript.created,
        engine=Engine(path=path),
        environment=environment,
        method=method,
        shapes=shapes,
        output_shapes=output_shapes,
        batch=batch,
        metrics=metrics,
        throughput_per_s=throughput,
        samples_per_s=throughput * batch if throughput and batch else None,
        memory_bytes=memory,
        layers=layers,
        layer_profile=layer_profile,
        warnings=_warnings(transcript, method, source, gaps),
    )


def _uncut(lines: list[str], report: list[str]) -> list[str]:
    """Where a narrow window cut off the ends of lines, one that reaches its edge cannot be used."""
    edges = [
        len(line)
        for line in report
        if ": min" in line and not grammar.WHOLE_STATISTICS.fullmatch(grammar.squeezed(line))
    ]
    if len(edges) < 2 or max(edges) < max(map(len, lines)) - 1:
        return lines
    return [line for line in lines if len(line) < max(edges)]


def _layers(
    transcript: Transcript, has_metrics: bool, gaps: list[str]
) -> tuple[list[Layer], LayerProfile | None]:
    """The timed layers with what the layer information tells of them, or else that alone."""
    try:
        layers, profile = read_table(transcript.info, gaps)
    except InputError as error:
        if not (transcript.is_pasted and has_metrics):
            raise
        layers, profile = [], None
        gaps.append(error.message)
    if not (listing := transcript.listing):
        return layers, profile
    try:
        listed = read_listing(listing.rows)
    except InputError as error:
        if not (has_metrics or layers or transcript.started):
            raise
        gaps.append(error.message)
        return layers, profile
    if transcript.is_pasted and transcript.part is grammar.Part.LAYERS and not listing.has_end:
        gaps.append("its layer information lacks its end, so there may be more layers.")
    if listing.may_run_together and not layers:
        gaps.append("its list of layers was wrapped, so two names may have been read as one.")
    return describe(layers, listed) or listed, profile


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
        sm_count=_whole(options.get("SMs")),
        runtime="rtx" if is_rtx else "tensorrt" if version or transcript.program else None,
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
    switches = {"Enabled": True, "Disabled": False}
    told = {
        "graph": switches.get(options.get("CUDA Graph", "")),
        "transfers": switches.get(options.get("Data transfers", "")),
        "streams": _whole(options.get("Inference Streams") or options.get("Streams")),
        "opt_profile": _whole(options.get("Optimization Profile Index")),
        "idle_ms": _idle_ms(options.get("Idle time")),
    }
    found = {} if transcript.is_pasted else _asked_for(transcript.flags, environment)
    found |= {key: value for key, value in told.items() if value is not None}
    if any(_FELL_BACK.search(line) for line in transcript.warnings):
        found["graph"] = "fell-back"
    elif "graph" in found:
        found["graph"] = "captured" if found["graph"] else "off"
    return Method(tool="trtexec", command=transcript.command or None, **found)


def _asked_for(flags: dict[str, str], environment: Environment) -> dict[str, Any]:
    major = _whole((environment.runtime_version or "").partition(".")[0]) or 7
    if environment.runtime == "rtx" or major >= 11:
        graph, transfers = "noCudaGraph" not in flags, "includeDataTransfers" in flags
    else:
        graph, transfers = "useCudaGraph" in flags, "noDataTransfers" not in flags
    return {
        "graph": graph,
        "transfers": transfers,
        "streams": _whole(flags.get("infStreams") or flags.get("streams", "1")),
        "opt_profile": _whole(flags.get("useProfile", "0")),
        "idle_ms": _idle_ms(flags.get("idleTime") or "0"),
    }


def _idle_ms(text: str | None) -> float | None:
    return figures.number(text.removesuffix("ms")) if text else None


def _warnings(
    transcript: Transcript, method: Method, source: Path, gaps: list[str]
) -> list[Notice]:
    found = []
    if transcript.is_pasted:
        message = (
            f"{source} holds only a part of trtexec's output, so whether it passed, the GPU, "
            "the shapes and the method may be unknown."
        )
        found.append(notice("log-start-missing", message))
    elif not transcript.started:
        message = "The log's start is cut off, so the GPU and the shapes may be unknown."
        found.append(notice("log-start-missing", message))
    if gaps:
        message = (
            f"What is at line {transcript.line} of {source} is not whole: {' Also, '.join(gaps)}"
        )
        found.append(notice("log-incomplete", message))
    # A capture that fails logs errors too, and the method already records those.
    if transcript.errors and method.graph != "fell-back":
        passed = "passed, yet " if transcript.status else ""
        message = f"trtexec {passed}reported an error: {quoted_errors(transcript)}"
        found.append(notice("trtexec-error", message))
    return found
