"""trtexec's console log, read as runs."""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from trtbench.errors import InputError
from trtbench.models.batches import batch_in
from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Engine, Layer, LayerProfile, Method, Run
from trtbench.spec.warnings import Notice, notice

from . import figures, grammar
from .kinds import Kind, is_timed
from .listing import read_listing
from .options import read_environment, read_input_shapes, read_method, read_options, read_output_shapes, whole_number
from .table import read_table
from .transcript import Transcript, quoted_errors, read_transcripts

_EXPORT_FLAGS: dict[Kind, str] = {"times": "exportTimes", "profile": "exportProfile", "layers": "exportLayerInfo"}
_MODEL_FLAGS = ("loadEngine", "saveEngine", "onnx", "uff", "deploy")

_WARM_UP = re.compile(r"Duration: .*\(\+ (\S+?) ?ms warm up\)")
_UNSTEADY = re.compile(r"\* GPU compute time is unstable.* = ([\d.]+)%")
_BUILT = re.compile(r"\[TRT\] Total (Weights|Activation) Memory: (\d{1,18})(?: bytes)?$")
_CONTEXT = re.compile(
    r"(?:Created execution context with device memory size|Only allocated device memory [^:]*)"
    r": ([\d.e+-]+) MiB"
)


@dataclass(frozen=True, kw_only=True)
class LoggedRun:
    """A run of a log, with what is needed to find and read its exports."""

    run: Run  # as far as the log alone tells of it
    exports: dict[Kind, str]  # the file names on its command line
    warm_up_ms: float | None  # None if the log does not say


def read_log(text: str, path: Path, default_name: str) -> list[LoggedRun]:
    """The runs that timed or listed something. One that only built an engine is left out."""
    readable: list[tuple[Transcript, LoggedRun]] = []
    errors: list[InputError] = []  # of the pasted blocks that cannot be read
    error_lines = []
    for transcript in read_transcripts(text):
        try:
            logged = _logged_run(transcript, path, default_name)
        except InputError as error:
            if not transcript.is_pasted:
                raise
            errors.append(error)
            error_lines.append(str(transcript.line))
            continue
        if readable and "loadEngine" in transcript.flags:
            _, previous = readable[-1]
            if _only_lists(previous.run, logged.run):
                readable.pop()
                listed = previous.run.layers
                logged = _with(logged, layers=describe(logged.run.layers, listed) or listed)
        if is_timed(logged.run) or logged.run.layers:
            readable.append((transcript, logged))
    if errors and not readable:
        raise errors[0]
    runs = _named_apart(readable)
    if errors:
        places = ", ".join(error_lines[:20])
        message = f"In {path}, what is at line {places} is left out: {errors[0].message}"
        left_out = notice("log-incomplete", message)
        runs = [_with(logged, warnings=[*logged.run.warnings, left_out]) for logged in runs]
    return runs


def _with(logged: LoggedRun, **changes: Any) -> LoggedRun:
    return replace(logged, run=replace(logged.run, **changes))


def _only_lists(earlier: Run, run: Run) -> bool:
    """Whether `earlier` only listed the layers of the engine that `run` times."""
    is_same = bool(earlier.engine.path) and earlier.engine.path == run.engine.path
    return is_same and is_timed(run) and not is_timed(earlier)


def _named_apart(readable: list[tuple[Transcript, LoggedRun]]) -> list[LoggedRun]:
    """The runs, with those of one name told apart by the flags that they do not all share."""
    block_count = sum(transcript.is_pasted for transcript, _ in readable)
    block_numbers = itertools.count(1)
    flag_sets: defaultdict[str, list[set[str]]] = defaultdict(list)
    for transcript, logged in readable:
        flag_sets[logged.run.name].append(set(_measuring_flags(transcript)))
    shared = {name: set.intersection(*sets) for name, sets in flag_sets.items()}
    runs = []
    for transcript, logged in readable:
        name = logged.run.name
        if transcript.is_pasted and block_count > 1:  # under one name they would pass for repeats
            name = f"block {next(block_numbers)}"
        else:
            unshared = [flag for flag in _measuring_flags(transcript) if flag not in shared[name]]
            name = " ".join([name, *unshared])
        runs.append(_with(logged, name=name))
    return runs


def _measuring_flags(transcript: Transcript) -> list[str]:
    return sorted(flag for flag in transcript.arguments if not flag.startswith("--export"))


def _logged_run(transcript: Transcript, source: Path, default_name: str) -> LoggedRun:
    flags = transcript.flags
    exports = {}
    for kind, flag in _EXPORT_FLAGS.items():
        if flag in flags:  # a Windows path takes either slash, so it reads those of both systems
            exports[kind] = PureWindowsPath(flags[flag]).name
    warm_up = figures.first_capture(_WARM_UP, transcript.info) or flags.get("warmUp")
    return LoggedRun(
        run=_run(transcript, source, default_name),
        exports=exports,
        warm_up_ms=figures.number(warm_up) if warm_up else None,
    )


def _run(transcript: Transcript, source: Path, default_name: str) -> Run:
    flags = transcript.flags
    report = [line for line in transcript.info if grammar.is_report(line)]
    lines = _uncut(transcript.info, report)
    options = read_options(lines)
    implicit_batch = whole_number(options.get("Batch") or flags.get("batch")) or 1
    gaps: list[str] = []  # what the readers below find to be missing
    metrics = figures.read_metrics(report, implicit_batch, gaps)
    throughput = figures.read_throughput(report, implicit_batch)
    layers, layer_profile = _layers(transcript, bool(metrics), gaps)
    has_figures = bool(metrics or throughput or layers)
    is_whole = figures.COMPUTE in metrics if transcript.started else has_figures
    if figures.has_summary(report) and not is_whole:
        raise InputError("its performance summary is cut off: it has no median GPU Compute Time.")
    if not (transcript.started or has_figures or _only_builds(flags)):
        raise InputError("its start is cut off, and the figures with it.", "Use a whole log.")
    memory = _memory(lines, gaps)
    spread = figures.first_capture(_UNSTEADY, transcript.warnings)
    if spread and figures.COMPUTE in metrics:
        metrics[figures.COMPUTE] = replace(metrics[figures.COMPUTE], cv_percent=figures.number(spread))
    environment = read_environment(transcript, options)
    method = read_method(transcript, options, environment)
    if method.transfers is False:
        metrics = {key: value for key, value in metrics.items() if key not in figures.COPIES}
    path = next((flags[flag] for flag in _MODEL_FLAGS if flags.get(flag)), None)
    shapes = read_input_shapes(lines, flags)
    is_implicit = implicit_batch > 1 or flags.keys() & {"batch", "maxBatch", "uff", "deploy"}
    output_shapes = read_output_shapes(lines)
    batch = implicit_batch if is_implicit else batch_in(shapes, output_shapes)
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
    """The lines, without those that reach the edge of a narrow window that cut off their ends."""
    cut_lengths = [
        len(line)
        for line in report
        if ": min" in line and not grammar.WHOLE_STATISTICS.fullmatch(grammar.squeezed(line))
    ]
    if len(cut_lengths) < 2:
        return lines
    window_width = max(cut_lengths)
    if window_width < max(map(len, lines)) - 1:
        return lines
    return [line for line in lines if len(line) < window_width]


def _layers(transcript: Transcript, has_metrics: bool, gaps: list[str]) -> tuple[list[Layer], LayerProfile | None]:
    """The timed layers with what the layer information tells of them, or else that alone."""
    try:
        layers, profile = read_table(transcript.info, gaps)
    except InputError as error:
        if not (transcript.is_pasted and has_metrics):
            raise
        layers = []
        profile = None
        gaps.append(error.message)
    listing = transcript.listing
    if not listing:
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


def _memory(lines: list[str], gaps: list[str]) -> dict[str, int]:
    """The weights, and the activations of all contexts. What is left out is added to `gaps`."""
    memory = {}
    built_sizes = set()  # of activations, as the builder gives them
    context_sizes = []
    for line in lines:
        if match := _BUILT.match(line):
            if match[1] == "Weights":  # the last counts: INT8 calibration builds an engine first
                memory["weights"] = int(match[2])
            else:
                built_sizes.add(int(match[2]))
        elif match := _CONTEXT.match(line):
            context_sizes.append(figures.number(match[1]) * 2**20)
    if context_sizes:
        memory["activations"] = sum(_exact_size(size, built_sizes) for size in context_sizes)
    elif len(built_sizes) == 1:
        memory["activations"] = built_sizes.pop()
    elif built_sizes:
        gaps.append("it gives several sizes of activation memory, and not which one ran.")
    return memory


def _exact_size(context_size: float, built_sizes: set[int]) -> int:
    """The builder's figure for a context's size, since the context's own has only six digits."""
    for size in built_sizes:
        if math.isclose(size, context_size, rel_tol=1e-5):
            return size
    return round(context_size)


def _only_builds(flags: dict[str, str]) -> bool:
    return "skipInference" in flags or "buildOnly" in flags


def _warnings(transcript: Transcript, method: Method, source: Path, gaps: list[str]) -> list[Notice]:
    warnings = []
    if transcript.is_pasted:
        message = (
            f"{source} holds only a part of trtexec's output, so whether it passed, the GPU, "
            "the shapes and the method may be unknown."
        )
        warnings.append(notice("log-start-missing", message))
    elif not transcript.started:
        message = "The log's start is cut off, so the GPU and the shapes may be unknown."
        warnings.append(notice("log-start-missing", message))
    if gaps:
        message = f"What is at line {transcript.line} of {source} is not whole: {' Also, '.join(gaps)}"
        warnings.append(notice("log-incomplete", message))
    # A capture that fails logs errors too, and the method already records those.
    if transcript.errors and method.graph != "fell-back":
        passed = "passed, yet " if transcript.status else ""
        message = f"trtexec {passed}reported an error: {quoted_errors(transcript)}"
        warnings.append(notice("trtexec-error", message))
    return warnings
