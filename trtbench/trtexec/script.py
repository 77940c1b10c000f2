"""The steps of `trtbench trtexec`, printed as trtexec prints them."""

import contextlib
import json
import shlex
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError, TrtbenchError
from trtbench.files import disk
from trtbench.measure.harness import Harness
from trtbench.measure.prepared_model import PreparedModel
from trtbench.measure.progress import Progress
from trtbench.measure.trace import Trace
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.models.source import model_source
from trtbench.spec.description import Contents
from trtbench.spec.flag_parsing import one_run_settings
from trtbench.spec.plan import Plan
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name
from trtbench.spec.warnings import Notice, notice
from trtbench.text import visible
from trtbench.units import format_shapes
from trtbench.version import __version__

from . import write_exports, write_log
from .flags import translate
from .translation import Translation

_EXPORTS = ("exportTimes", "exportProfile", "exportLayerInfo", "exportOutput")
_LAYER_INFO = {"dumpLayerInfo", "exportLayerInfo"}
_UNTIMED = {"skipInference", "buildOnly", "timeDeserialize"}


class Printer(Progress):
    """A writer of lines in trtexec's style, to the functions that write stdout and stderr."""

    def __init__(self, out: Callable[[str], None], err: Callable[[str], None]) -> None:
        self.out = out
        self._err = err
        self.as_typed: Callable[[str], str] = str  # for messages that speak of our own flags

    def say(self, level: str, lines: Iterable[str]) -> None:
        """Print at a `level`: I and V go to stdout, and W and E to stderr."""
        stamp = time.strftime("[%m/%d/%Y-%H:%M:%S]")
        text = "".join(f"{stamp} [{level}] {visible(line)}\n" for line in lines)
        if level in "IV":
            self.out(text)
        elif text:
            self._err(text.rstrip("\n"))

    def warn(self, notices: Iterable[Notice]) -> None:
        for warning in notices:
            self.say("W", self.as_typed(warning.message).split("\n"))
            if warning.code == "graph-fallback":  # the words that scripts look for
                self.say("W", ["The inference will run without using CUDA graph launch."])

    def log(self, line: str) -> None:
        self.say("V", [line])


class Script:
    """One trtexec command line, carried out between trtexec's opening and closing banners."""

    def __init__(self, arguments: list[str], printer: Printer) -> None:
        self._arguments = arguments
        self._print = printer
        self._environment: Environment | None = None
        self._has_begun = False  # whether a banner has been printed

    def _banner(self, status: str) -> None:
        self._has_begun = True
        command = " ".join(["trtbench trtexec", *self._arguments])
        self._print.out(visible(write_log.banner(status, self._environment, command)) + "\n")

    def announce(self) -> None:
        """Print the opening banner alone, from which scripts take TensorRT's version."""
        with contextlib.suppress(TrtbenchError), Harness() as harness:
            self._environment = harness.identify("TensorRT", RunSettings())
        self._banner("RUNNING")

    def run(self) -> int:
        """Do what the arguments ask, and return the exit code."""
        try:
            asked = translate(self._arguments)
            self._print.as_typed = asked.as_typed
            with Harness(self._print) as harness:
                self._run(harness, asked)
        except TrtbenchError as error:
            if not self._has_begun:
                self.announce()
            self._print.say("E", self._print.as_typed(str(error)).split("\n"))
            self._banner("FAILED")
            return error.exit_code
        self._banner("PASSED")
        return 0

    def _run(self, harness: Harness, asked: Translation) -> None:
        options = asked.script_flags
        settings = _checked_settings(asked)
        model = None
        if "loadEngine" in options:
            model = harness.models.prepare(asked.model, settings)
            if model.plan and "getPlanVersionOnly" in options:
                self._say_version(model.plan)
                return
        settings = self._begin(harness, asked, model, settings)
        if model is None:
            model = self._build(harness, asked, settings)
        timed = _UNTIMED.isdisjoint(options)
        wants_layer_info = not _LAYER_INFO.isdisjoint(options)
        needs_load = timed or wants_layer_info or "timeDeserialize" in options
        if "onnx" in options and not needs_load:
            self._print.warn(model.notices)
            return
        if "loadEngine" in options or "dumpOptimizationProfile" in options:
            contents, _ = harness.models.contents(model, settings)
            if "dumpOptimizationProfile" in options:
                self._print.say("I", write_log.profile_range_lines(contents))
            if "loadEngine" in options:
                settings, notices = _with_default_shapes(contents, settings)
                self._print.warn(notices)
        if model.plan and "detailed" not in options:  # as trtexec sets its contexts
            model.plan = replace(model.plan, names_only=True)
        overlap = "exposeDMA" not in options
        trace = harness.trace(model, settings, overlap, timed, wants_layer_info)
        self._print.warn(trace.run.warnings)
        self._print.say("I", write_log.setup_lines(trace.run))
        if timed:
            _report_times(self._print, asked, trace)
        _report_contents(self._print, asked, trace, timed)

    def _build(self, harness: Harness, asked: Translation, settings: RunSettings) -> PreparedModel:
        engine = Path(asked.script_flags.get("saveEngine") or harness.scratch / "model.engine")
        start = time.monotonic()
        model = harness.write_engine(
            asked.model, settings, engine, is_for_a_run=True, refuses=False, may_quantise=False
        )
        check = model.build.check
        if check and check.on:
            self._print.say("I", [asked.as_typed(check.summary)])
        self._print.say("I", [f"Engine built in {time.monotonic() - start:g} sec."])
        return model

    def _say_version(self, plan: Plan) -> None:
        if not plan.header or not plan.header.version:
            raise InputError(f"{plan.source} does not start as a TensorRT plan does.")
        self.announce()
        self._print.say("I", [f"Plan was created with TensorRT version {plan.header.version}"])

    def _begin(
        self, harness: Harness, asked: Translation, model: PreparedModel | None, settings: RunSettings
    ) -> RunSettings:
        """Print the opening, and return the settings with the installed trtexec's defaults."""
        header = model.plan.header if model and model.plan else None
        self._environment = harness.identify(asked.model, settings, header)
        major = (self._environment.runtime_version or "0").split(".")[0]
        flipped = self._environment.runtime == "rtx" or int(major) >= 11
        asked.apply_defaults(flipped)
        defaults = "11: CUDA graph on, transfers off" if flipped else "10: no graph, transfers on"
        self._banner("RUNNING")
        self._print.say("I", [f"This is trtbench {__version__}, standing in for trtexec."])
        self._print.say("I", [f"The defaults are those of trtexec {defaults}."])
        self._print.say("I", [f"The native command is {shlex.join(asked.native_arguments())}"])
        self._print.warn(asked.notices)
        return one_run_settings(asked.typed, "trtexec")


def _checked_settings(asked: Translation) -> RunSettings:
    """The settings as they were typed, once the files to read and to write are found in order."""
    exports = [Path(asked.script_flags[name]) for name in _EXPORTS if name in asked.script_flags]
    for path in exports:
        disk.check_writable(path, [asked.model])
    if "loadEngine" in asked.script_flags and model_source(asked.model).kind == "onnx":
        raise InputError(f"{asked.model} is an ONNX model.", "Give it with --onnx.")
    settings = one_run_settings(asked.typed, "trtexec")
    check_not_read([*exports, *written_by(settings)], [(asked.model, settings)])
    return settings


def _report_times(printer: Printer, asked: Translation, trace: Trace) -> None:
    options = asked.script_flags
    printer.say("I", write_log.summary_lines(trace, asked.percentiles, int(options.get("avgRuns", 10))))
    if "dumpProfile" in options:
        printer.say("I", write_log.profile_lines(trace.run))
    if path := options.get("exportTimes"):
        disk.write_text(Path(path), write_exports.times_json(trace))
    if path := options.get("exportProfile"):
        disk.write_text(Path(path), write_exports.profile_json(trace.run))


def _report_contents(printer: Printer, asked: Translation, trace: Trace, timed: bool) -> None:
    options = asked.script_flags
    if options.keys() & _LAYER_INFO and trace.layer_json is None:
        raise InputError("This runtime has no inspector, so there is no layer information.")
    text = json.dumps(trace.layer_json, indent=1) + "\n"
    if "dumpLayerInfo" in options:
        printer.say("I", ["Layer Information:", *text.splitlines()])
    if path := options.get("exportLayerInfo"):
        disk.write_text(Path(path), text)
    if "dumpOutput" in options:
        printer.say("I", write_log.output_lines(trace.outputs))
    if path := options.get("exportOutput"):
        disk.write_text(Path(path), write_exports.output_json(trace.outputs))
    if not timed:
        idle = sorted(options.keys() & {"exportTimes", "exportProfile", "dumpProfile"})
        printer.say("W", [f"--{name} changes nothing here: nothing was timed." for name in idle])


def _with_default_shapes(contents: Contents, settings: RunSettings) -> tuple[RunSettings, list[Notice]]:
    """The settings with the least shapes for dynamic inputs that were left out, as in trtexec."""
    inputs = [tensor for tensor in contents.tensors if tensor.mode == "input"]
    given = by_name(settings.sized_shapes(), [tensor.name for tensor in inputs])
    profile = settings.opt_profile
    left_out = {}
    for tensor in inputs:
        is_dynamic = tensor.is_shape_tensor or -1 in tensor.shape
        if tensor.name in given or not is_dynamic:
            continue
        if isinstance(profile, int) and profile < len(tensor.profiles):
            left_out[tensor.name] = tuple(max(size, 1) for size in tensor.profiles[profile].min)
    if not left_out:
        return settings, []
    message = (
        f"--shapes leaves out dynamic inputs, so they run as {format_shapes(left_out)}. "
        "The native command would take their opt shapes."
    )
    settings = replace(settings, shapes=given | left_out)
    return settings, [notice("shapes-guessed", message)]
