"""trtexec's command line, translated into trtbench's flags."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.errors import InputError, nearest, suggest
from trtbench.spec import flags
from trtbench.spec.declaration import Flag
from trtbench.spec.shapes import parse_shapes
from trtbench.spec.warnings import Notice, notice
from trtbench.units import format_shapes, parse_float, parse_int

_OURS = flags.BY_NAME
_FOR_BUILD = {flag.name for flag in (*flags.FOR_BUILD, *flags.group("runtime"))}


@dataclass
class Translation:
    """`own` has what is left: the flags about files and reporting, which no setting stands for."""

    typed: dict[Flag, list[str]] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)

    def add(self, name: str, *texts: str) -> None:
        self.typed.setdefault(_OURS[name], []).extend(texts)

    def has(self, name: str) -> bool:
        return _OURS[name] in self.typed

    @property
    def model(self) -> Path:
        return Path(self.own.get("loadEngine") or self.own["onnx"])

    @property
    def percentiles(self) -> list[float]:
        found = [parse_float(text) for text in self.own.get("percentile", "90,95,99").split(",")]
        if not all(0 <= percentile <= 100 for percentile in found):
            raise InputError("--percentile takes numbers from 0 to 100.")
        return found

    def apply_defaults(self, flipped: bool) -> None:
        """trtexec's own, which for the graph and the transfers `flipped` in 11.0."""
        own = self.own
        graph = "useCudaGraph" in own or (flipped and not self.has("--dla-core"))
        if graph and "noCudaGraph" not in own and not self.has("--rtx-graph"):
            self.add("--cuda-graph")
        if ("noDataTransfers" in own or flipped) and "includeDataTransfers" not in own:
            self.add("--no-transfers")
        defaults = {"--warmup": "200ms", "--duration": "3s", "--iterations": "10"}
        for name, text in (defaults | {"--opt-profile": "0"}).items():
            if not self.has(name):
                self.add(name, text)
        if own.keys() & {"dumpProfile", "exportProfile"}:
            self.add("--layer-method", "profiler")

    def native_arguments(self) -> list[str]:
        words = ["trtbench", "run", str(self.model)]
        typed = self.typed
        if "onnx" in self.own and self.own.keys() & {"skipInference", "buildOnly"}:
            words[1] = "build"
            words += ["-o", self.own["saveEngine"]] if "saveEngine" in self.own else []
            typed = {flag: texts for flag, texts in typed.items() if flag.name in _FOR_BUILD}
        for flag, texts in typed.items():
            words += [word for text in texts for word in (flag.name, text)] or [flag.name]
        return words


def _number(text: str, unit: str) -> str:
    if parse_float(text) < 0:
        raise InputError("a negative value cannot be honoured, since every run must end.")
    return f"{text}{unit}"


def _size(text: str, bare: str) -> str:
    if not (match := re.fullmatch(r"([\d.]+)([BKMG]?)(?:i?B)?", text, re.IGNORECASE)):
        raise InputError(f"'{text}' is not a size.", "Write it like 1024M or 2G.")
    unit = match[2].upper() or bare
    return match[1] + (unit if unit == "B" else f"{unit}iB")


def _one_of(**meanings: str | None) -> Callable[[str], str | None]:
    def choose(text: str) -> str | None:
        if text not in meanings:
            raise InputError(f"'{text}' is not one of its values.", suggest(text, meanings))
        return meanings[text]

    return choose


def _budget(text: str) -> str | None:
    special = {"-2": None, "disabled": None, "-1": "auto", "auto": "auto"}
    return special[text] if text in special else text if text.endswith("%") else _size(text, "B")


# A flag with a value: our flag, and how its value is rewritten. None leaves our flag out.
_VALUED: dict[str, tuple[str, Callable[[str], str | None]]] = {
    "shapes": ("--shapes", str),
    "device": ("--device", str),
    "warmUp": ("--warmup", lambda text: _number(text, "ms")),
    "duration": ("--duration", lambda text: _number(text, "s")),
    "idleTime": ("--idle", lambda text: _number(text, "ms")),
    "iterations": ("--iterations", lambda text: str(max(parse_int(text), 1))),
    "infStreams": ("--streams", str),
    "streams": ("--streams", str),
    "useProfile": ("--opt-profile", str),
    "allocationStrategy": (
        "--allocation",
        _one_of(static=None, profile="profile", runtime="shapes"),
    ),
    "weightStreamingBudget": ("--weight-budget", _budget),
    "useDLACore": ("--dla-core", str),
    "plugins": ("--plugin", str),
    "staticPlugins": ("--plugin", str),
    "dynamicPlugins": ("--plugin", str),
    "useRuntime": ("--runtime", _one_of(full=None, lean="lean", dispatch="dispatch")),
    "runtimeCacheFile": ("--runtime-cache", str),
    "specializeStrategyDS": ("--specialization", str),
    "minShapes": ("--min-shapes", str),
    "optShapes": ("--opt-shapes", str),
    "maxShapes": ("--max-shapes", str),
    "workspace": ("--workspace", lambda text: _size(text, "M")),
    "timingCacheFile": ("--timing-cache", str),
    "builderOptimizationLevel": ("--opt-level", str),
    "maxAuxStreams": ("--max-aux-streams", str),
}
_SWITCHES: dict[str, tuple[str, ...]] = {
    "verbose": ("--log-level", "verbose"),
    "noTF32": ("--no-tf32",),
    "stronglyTyped": ("--strongly-typed",),
    "allowWeightStreaming": ("--allow-weight-streaming",),
    "noBuilderCache": ("--no-timing-cache",),
    "best": ("--precision", "fp16,int8"),
    **{name: ("--precision", name) for name in ("fp16", "bf16", "fp8", "int8", "int4")},
}
_OWN_VALUED = (
    *("loadEngine", "onnx", "saveEngine", "percentile", "avgRuns"),
    *("exportTimes", "exportProfile", "exportLayerInfo", "exportOutput"),
)
_OWN_SWITCHES = (
    *("useCudaGraph", "noCudaGraph", "noDataTransfers", "includeDataTransfers", "exposeDMA"),
    *("dumpProfile", "dumpLayerInfo", "dumpOutput", "dumpOptimizationProfile"),
    *("skipInference", "buildOnly", "timeDeserialize", "threads"),
    *("versionCompatible", "vc"),
)
_HARMLESS = {
    "useSpinWait": "waits always spin",
    "noSpinWait": "waits always spin, which costs a CPU core and does not change GPU times",
    "separateProfileRun": "layers are always profiled in a separate run",
    "sleepTime": "the first inference is not delayed",
    "explicitBatch": "the batch is always explicit",
    "allowGPUFallback": "layers that DLA cannot run always fall back",
    "profile": "profiles are numbered in the order of their shape flags",
    "avgTiming": "TensorRT's default applies",
    "monitorMemory": "`trtbench run` prints a memory table",
}
_CHECK = "`trtbench run --expect ref.npz` checks outputs."
_REFUSED = {
    "batch": "Implicit batches are not supported. Give --shapes.",
    "useManagedMemory": "Buffers are always pinned host and plain device memory.",
    "leanDLLPath": "Install tensorrt-lean and give --useRuntime=lean.",
    "persistentCacheRatio": "`trtbench run --persistent-l2 SIZE` sets that limit.",
    "dumpRawBindingsToFile": "`trtbench run --save-outputs out.npz` saves the outputs.",
    "saveDebugTensors": "`trtbench run --debug-tensors DIR` saves them.",
    **dict.fromkeys(("loadRefOutputs", "refPair", "accuracyThreshold"), _CHECK),
    **dict.fromkeys(("accuracyAlgorithm", "atol", "rtol"), _CHECK),
}
_REPEATABLE = (
    *("plugins", "staticPlugins", "dynamicPlugins", "memPoolSize"),
    *("minShapes", "optShapes", "maxShapes"),
)


def _load_inputs(found: Translation, text: str) -> None:
    for item in text.split(","):
        quoted = re.fullmatch(r"'(.*)':(.+)", item)
        name, path = quoted.groups() if quoted else item.rpartition(":")[::2]
        if not name or not path:
            raise InputError(f"'{item}' is not NAME:FILE.")
        # A file that is named like a number must not become a constant.
        found.add("--input", f"{name}={path if Path(path).parent != Path() else './' + path}")


def _memory_pools(found: Translation, text: str) -> None:
    pools = {"workspace": "--workspace", "tacticSharedMem": "--shared-memory"}
    for pool, _, size in (item.partition(":") for item in text.split(",")):
        if pool not in pools:
            raise InputError(f"the pool '{pool}' cannot be honoured.", suggest(pool, pools))
        found.add(pools[pool], _size(size, "M"))


def _verbosity(found: Translation, text: str) -> None:
    if _one_of(detailed=None, layer_names_only="less", none="less")(text):
        found.add("--no-layer-details")


def _rtx_graph(found: Translation, text: str) -> None:
    if _one_of(wholeGraph="own", disable=None)(text):
        found.add("--rtx-graph")
    else:
        found.own["noCudaGraph"] = ""


_SPECIAL: dict[str, Callable[[Translation, str], None]] = {
    "loadInputs": _load_inputs,
    "memPoolSize": _memory_pools,
    "profilingVerbosity": _verbosity,
    "rtxCudaGraphStrategy": _rtx_graph,
    "markDebug": lambda found, text: found.add("--mark-debug", *text.split(",")),
}
KNOWN = (*_VALUED, *_SWITCHES, *_OWN_VALUED, *_OWN_SWITCHES, *_HARMLESS, *_SPECIAL)


def translate(arguments: Sequence[str]) -> Translation:
    found, seen = Translation(), set()
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--"):
            raise InputError(f"'{argument}' is not a flag.", "trtexec's form is --flag=value.")
        takes_value = name in (*_VALUED, *_OWN_VALUED, *_SPECIAL)
        if takes_value and not value:
            raise InputError(f"--{name} needs a value.", f"trtexec's form is --{name}=VALUE.")
        if takes_value and name in seen and name not in _REPEATABLE:
            raise InputError(f"--{name} is given twice.")
        seen.add(name)
        try:
            _translate_one(found, name, value)
        except InputError as error:
            raise InputError(f"--{name}: {error.message}", error.remedy) from None
    _settle(found)
    return found


def _translate_one(found: Translation, name: str, value: str) -> None:
    if name in _VALUED:
        ours, rewrite = _VALUED[name]
        if (text := rewrite(value)) is not None:
            found.add(ours, text)
    elif name in _SWITCHES:
        found.add(*_SWITCHES[name])
    elif name in _SPECIAL:
        _SPECIAL[name](found, value)
    elif name in (*_OWN_VALUED, *_OWN_SWITCHES):
        found.own[name] = value
    elif name in _HARMLESS:
        found.notices.append(
            notice("no-effect", f"--{name} changes nothing here: {_HARMLESS[name]}.")
        )
    elif name != "persistentCacheRatio" or parse_float(value):
        general = "Build the engine with trtexec itself, and give it here with --loadEngine."
        remedy = _REFUSED.get(name) or (suggest(name, KNOWN) if nearest(name, KNOWN) else general)
        raise InputError("trtbench cannot honour this flag.", remedy)


def _settle(found: Translation) -> None:
    """What depends on more than one flag."""
    own = found.own
    if ("loadEngine" in own) == ("onnx" in own):
        raise InputError("Give one of --loadEngine=FILE and --onnx=FILE.")
    if own.keys() & {"versionCompatible", "vc"}:
        found.add("--allow-host-code")
        if "onnx" in own:
            found.add("--version-compatible")
    profile = parse_int(found.typed.get(_OURS["--opt-profile"], ["0"])[0])
    if opt := found.typed.get(_OURS["--opt-shapes"], [])[profile : profile + 1]:
        # trtexec runs these for any input that --shapes leaves out, even with a loaded engine.
        if given := found.typed.get(_OURS["--shapes"]):
            shapes = parse_shapes(opt[0]) | parse_shapes(given[0])
            opt = [format_shapes({f"'{n}'" if "," in n else n: s for n, s in shapes.items()})]
        found.typed[_OURS["--shapes"]] = opt
    if "loadEngine" in own:
        if "saveEngine" in own:
            raise InputError("--saveEngine needs --onnx: a loaded engine is saved already.")
        if unused := [flag for flag in found.typed if flag.group == "building"]:
            found.notices.append(
                notice("no-effect", "Build flags change nothing here: the engine is built already.")
            )
            found.typed = {flag: texts for flag, texts in found.typed.items() if flag not in unused}
    if "threads" in own and found.typed.get(_OURS["--streams"], ["1"]) != ["1"]:
        raise InputError(
            "--threads: trtbench cannot honour this flag.", "One thread feeds all streams."
        )
    if parse_int(own.get("avgRuns", "10")) < 1 or not found.percentiles:
        raise InputError("--avgRuns must be at least 1.")
