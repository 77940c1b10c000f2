"""The steps of `trtbench trtexec`, printed as trtexec prints them."""

import contextlib
import dataclasses
import json
import shlex
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from trtbench.errors import InputError, TrtbenchError
from trtbench.files import disk
from trtbench.measure.harness import Harness
from trtbench.measure.prepared_model import PreparedModel
from trtbench.measure.progress import Progress
from trtbench.measure.trace import Trace
from trtbench.models.engine.plan import Plan
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.models.source import model_source
from trtbench.spec.description import Contents
from trtbench.spec.flag_parsing import one_run_settings
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name
from trtbench.spec.warnings import Notice, notice
from trtbench.text import visible
from trtbench.trtexec import write_exports, write_log
from trtbench.trtexec.flags import translate
from trtbench.trtexec.translation import Translation
from trtbench.units import format_shapes
from trtbench.version import __version__

_EXPORTS = ("exportTimes", "exportProfile", "exportLayerInfo", "exportOutput")
_LAYER_INFO = {"dumpLayerInfo", "exportLayerInfo"}


class Printer(Progress):
    """Lines in trtexec's style, given to the functions that write stdout and stderr."""

    def __init__(self, out: Callable[[str], None], err: Callable[[str], None]) -> None:
        self.out, self._err = out, err
        self.as_typed: Callable[[str], str] = str  # for messages that speak of our own flags

    def say(self, level: str, lines: Iterable[str]) -> None:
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
    def __init__(self, arguments: list[str], printer: Printer) -> None:
        self._arguments, self._print = arguments, printer
        self._environment: Environment | None = None
        self._has_begun = False

    def _banner(self, status: str) -> None:
        self._has_begun = True
        command = " ".join(["trtbench trtexec", *self._arguments])
        self._print.out(visible(write_log.banner(status, self._environment, command)) + "\n")

    def announce(self) -> None:
        """The opening banner alone, from which scripts take TensorRT's version."""
        with contextlib.suppress(TrtbenchError), Harness() as harness:
            self._environment = harness.identify("TensorRT", RunSettings())
        self._banner("RUNNING")

    def play(self) -> int:
        try:
            asked = translate(self._arguments)
            self._print.as_typed = asked.as_typed
            with Harness(self._print) as harness:
                self._play(harness, asked)
        except TrtbenchError as error:
            if not self._has_begun:
                self.announce()
            self._print.say("E", self._print.as_typed(str(error)).split("\n"))
            self._banner("FAILED")
            return error.exit_code
        self._banner("PASSED")
        return 0

    def _play(self, harness: Harness, asked: Translation) -> None:
        own = asked.own
        for path in (own[name] for name in _EXPORTS if name in own):
            disk.check_writable(Path(path), [asked.model])
        if "loadEngine" in own and model_source(asked.model).kind == "onnx":
            raise InputError(f"{asked.model} is an ONNX model.", "Give it with --onnx.")
        settings = one_run_settings(asked.typed, "trtexec")
        exports = [Path(own[name]) for name in _EXPORTS if name in own]
        check_not_read([*exports, *written_by(settings)], [(asked.model, settings)])
        target = harness.models.prepare(asked.model, settings) if "loadEngine" in own else None
        if target and target.plan and "getPlanVersionOnly" in own:
            self._say_version(target.plan)
            return
        settings = self._begin(harness, asked, target, settings)
        if target is None:
            engine = Path(own.get("saveEngine") or harness.scratch / "model.engine")
            start = time.monotonic()
            target = harness.write_engine(
                asked.model, settings, engine, is_for_a_run=True, refuses=False
            )
            if (check := target.build.check) and check.on:
                self._print.say("I", [asked.as_typed(check.summary)])
            self._print.say("I", [f"Engine built in {time.monotonic() - start:g} sec."])
        timed = not own.keys() & {"skipInference", "buildOnly", "timeDeserialize"}
        if not timed and "onnx" in own and not own.keys() & {*_LAYER_INFO, "timeDeserialize"}:
            self._print.warn(target.notices)
            return
        if "loadEngine" in own or "dumpOptimizationProfile" in own:
            contents, _ = harness.models.contents(target, settings)
            if "dumpOptimizationProfile" in own:
                self._print.say("I", write_log.profile_range_lines(contents))
            if "loadEngine" in own:
                settings, notices = _with_default_shapes(contents, settings)
                self._print.warn(notices)
        if target.plan and "detailed" not in own:  # as trtexec sets its contexts
            target.plan = dataclasses.replace(target.plan, names_only=True)
        found = harness.trace(
            target, settings, "exposeDMA" not in own, timed, bool(own.keys() & _LAYER_INFO)
        )
        self._print.warn(found.run.warnings)
        self._print.say("I", write_log.setup_lines(found.run))
        if timed:
            _report_times(self._print, asked, found)
        _report_contents(self._print, asked, found, timed)

    def _say_version(self, plan: Plan) -> None:
        if not plan.header or not plan.header.version:
            raise InputError(f"{plan.source} does not start as a TensorRT plan does.")
        self.announce()
        self._print.say("I", [f"Plan was created with TensorRT version {plan.header.version}"])

    def _begin(
        self,
        harness: Harness,
        asked: Translation,
        target: PreparedModel | None,
        settings: RunSettings,
    ) -> RunSettings:
        """Find which TensorRT is installed, since the defaults are its trtexec's."""
        header = target.plan.header if target and target.plan else None
        found = harness.identify(asked.model, settings, header)
        self._environment = found
        flipped = found.runtime == "rtx" or int((found.runtime_version or "0").split(".")[0]) >= 11
        asked.apply_defaults(flipped)
        defaults = "11: CUDA graph on, transfers off" if flipped else "10: no graph, transfers on"
        self._banner("RUNNING")
        self._print.say("I", [f"This is trtbench {__version__}, standing in for trtexec."])
        self._print.say("I", [f"The defaults are those of trtexec {defaults}."])
        self._print.say("I", [f"The native command is {shlex.join(asked.native_arguments())}"])
        self._print.warn(asked.notices)
        return one_run_settings(asked.typed, "trtexec")


def _report_times(printer: Printer, asked: Translation, found: Trace) -> None:
    own = asked.own
    printer.say("I", write_log.summary_lines(found, asked.percentiles, int(own.get("avgRuns", 10))))
    if "dumpProfile" in own:
        printer.say("I", write_log.profile_lines(found.run))
    if path := own.get("exportTimes"):
        disk.write_text(Path(path), write_exports.times_json(found))
    if path := own.get("exportProfile"):
        disk.write_text(Path(path), write_exports.profile_json(found.run))


def _report_contents(printer: Printer, asked: Translation, found: Trace, timed: bool) -> None:
    own = asked.own
    if own.keys() & _LAYER_INFO and found.layer_json is None:
        raise InputError("This runtime has no inspector, so there is no layer information.")
    text = json.dumps(found.layer_json, indent=1) + "\n"
    if "dumpLayerInfo" in own:
        printer.say("I", ["Layer Information:", *text.splitlines()])
    if path := own.get("exportLayerInfo"):
        disk.write_text(Path(path), text)
    if "dumpOutput" in own:
        printer.say("I", write_log.output_lines(found.outputs))
    if path := own.get("exportOutput"):
        disk.write_text(Path(path), write_exports.output_json(found.outputs))
    if not timed and (unmade := own.keys() & {"exportTimes", "exportProfile", "dumpProfile"}):
        printer.say(
            "W", [f"--{name} changes nothing here: nothing was timed." for name in sorted(unmade)]
        )


def _with_default_shapes(
    contents: Contents, settings: RunSettings
) -> tuple[RunSettings, list[Notice]]:
    """trtexec runs a dimension that is left out at 1, not at its opt, so the same is done here."""
    inputs = [tensor for tensor in contents.tensors if tensor.mode == "input"]
    given, profile = (
        by_name(settings.sized_shapes(), [t.name for t in inputs]),
        settings.opt_profile,
    )
    left_out = {
        tensor.name: tuple(max(size, 1) for size in tensor.profiles[profile].min)
        for tensor in inputs
        if tensor.name not in given and (tensor.is_shape_tensor or -1 in tensor.shape)
        if isinstance(profile, int) and profile < len(tensor.profiles)
    }
    if not left_out:
        return settings, []
    message = (
        f"--shapes leaves out dynamic inputs, so they run as {format_shapes(left_out)}. "
        "The native command would take their opt shapes."
    )
    return dataclasses.replace(settings, shapes=given | left_out), [
        notice("shapes-guessed", message)
    ]
