"""trtexec's command line, translated into trtbench's flags."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench.errors import InputError, nearest, suggest
from trtbench.spec import flags
from trtbench.spec.shapes import parse_shapes
from trtbench.units import format_shapes, parse_bytes, parse_int

from . import flag_table as table
from . import profiles
from .translation import Translation

Special = Callable[[Translation, str], None]  # translates a value that no table can

_POOLS = {"workspace": "--workspace", "tacticSharedMem": "--shared-memory"}
_DLA_POOLS = {"dlaSRAM": "sram", "dlaLocalDRAM": "local", "dlaGlobalDRAM": "global"}
# The other preview features change what an engine or its plugins can do.
_PREVIEW_HINTS = (
    "fasterDynamicShapes0805",
    "disableExternalTacticSourcesForCore0805",
    "profileSharing0806",
    "runtimeActivationResize",
)


def _load_inputs(asked: Translation, text: str) -> None:
    for item in text.split(","):
        if quoted := re.fullmatch(r"'(.*)':(.+)", item):
            name, path = quoted.groups()
        else:
            name, _, path = item.rpartition(":")
        if not name or not path:
            raise InputError(f"'{item}' is not NAME:FILE.")
        if Path(path).parent == Path():
            path = f"./{path}"  # a file that is named like a number must not become a constant
        asked.add("--input", f"{name}={path}")


def _rtx_graph(asked: Translation, text: str) -> None:
    choose = table.one_of({"wholeGraph": "on", "disable": "off"})
    if choose(text) == "on":
        asked.add("--rtx-graph")
    else:
        asked.script_flags["noCudaGraph"] = ""


def _memory_pools(asked: Translation, text: str) -> None:
    for item in filter(None, text.split(",")):
        pool, _, size = item.partition(":")
        if pool not in _POOLS | _DLA_POOLS:
            raise InputError(f"there is no pool '{pool}'.", suggest(pool, _POOLS | _DLA_POOLS))
        if size == "-1":
            continue
        if pool in _POOLS:
            asked.add(_POOLS[pool], table.size(size, "M"))
            continue
        size_bytes = parse_bytes(table.size(size, "M"))
        if pool == "dlaSRAM":  # which must be a power of two, so trtexec rounds it down
            size_bytes = 1 << max(size_bytes.bit_length() - 1, 0)
        asked.add("--dla-memory", f"{_DLA_POOLS[pool]}={size_bytes}B")


def _verbosity(asked: Translation, text: str) -> None:
    less = dict.fromkeys(("layer_names_only", "default", "none"), "less")
    choose = table.one_of({"detailed": "more", "verbose": "more", **less})
    if choose(text) == "more":
        asked.script_flags["detailed"] = ""


def _preview(asked: Translation, text: str) -> None:
    # The builder turns this one on for any model that needs it.
    items = [item for item in text.split(",") if item != "+multiDeviceRuntime"]
    for item in items:
        if not item.startswith("-") and item[1:] not in _PREVIEW_HINTS:
            raise InputError(f"the feature {item} is not passed on.", table.BY_TRTEXEC)
    if items:
        asked.harmless(table.TENSORRT_S_DEFAULT, f"--preview={','.join(items)}")


_SPECIAL: dict[str, Special] = {"loadInputs": _load_inputs, "rtxCudaGraphStrategy": _rtx_graph}
_BUILD_SPECIAL: dict[str, Special] = {
    "memPoolSize": _memory_pools,
    "profilingVerbosity": _verbosity,
    "nvtxMode": _verbosity,
    "preview": _preview,
    "markDebug": lambda asked, text: asked.add("--mark-debug", *text.split(",")),
}
_VALUED = table.VALUED | table.BUILD_VALUED
_SWITCHES = table.SWITCHES | table.BUILD_SWITCHES
_REFUSED = table.REFUSED | table.BUILD_REFUSED
_TAKE_A_VALUE = (*_VALUED, *table.SCRIPT_VALUED, *_SPECIAL, *_BUILD_SPECIAL, *profiles.SHAPE_FLAGS)
_FOR_A_BUILD = (*table.BUILD_VALUED, *table.BUILD_SWITCHES, *_BUILD_SPECIAL, *table.BUILD_REFUSED, "onnx")
ACCEPTED = (*_TAKE_A_VALUE, *_SWITCHES, *table.SCRIPT_SWITCHES, *table.HARMLESS, "profile")
KNOWN = (*ACCEPTED, *_REFUSED)


def translate(arguments: Sequence[str]) -> Translation:
    """What the arguments ask for. One error names every argument that is refused."""
    asked = Translation()
    seen = set()
    problems = []
    unused = []
    shape_arguments = []
    loads_engine = any(argument.startswith("--loadEngine=") for argument in arguments)
    for argument in arguments:
        asked.argument = argument
        name, _, value = argument.removeprefix("--").partition("=")
        try:
            if not argument.startswith("--"):
                raise InputError("this is not a flag.", "trtexec's form is --flag=value.")
            if loads_engine and name in _FOR_A_BUILD:
                unused.append(argument)
                continue
            if name in _TAKE_A_VALUE and not value:
                raise InputError("it needs a value.", f"trtexec's form is --{name}=VALUE.")
            if name in _TAKE_A_VALUE and name in seen and name not in table.REPEATABLE:
                raise InputError("it is given twice.")
            seen.add(name)
            if name in profiles.FLAGS:
                shape_arguments.append(argument)
            else:
                _translate_one(asked, name, value)
        except InputError as error:
            problems.append(f"{argument}: {error.message} {error.remedy or ''}".rstrip())
    if problems:
        raise InputError("\n".join(problems))
    asked.argument = ""
    asked.harmless("the engine is built already", *unused)
    _settle(asked)
    _settle_shapes(asked, shape_arguments)
    _settle_types(asked)
    if not loads_engine:
        _settle_build(asked)
    return asked


def _translate_one(asked: Translation, name: str, value: str) -> None:
    if name in _VALUED:
        our_flag, convert = _VALUED[name]
        text = convert(value)
        if text is not None:
            asked.add(our_flag, text)
    elif name in _SWITCHES:
        asked.add(*_SWITCHES[name])
    elif special := (_SPECIAL | _BUILD_SPECIAL).get(name):
        special(asked, value)
    elif name in (*table.SCRIPT_VALUED, *table.SCRIPT_SWITCHES):
        asked.script_flags[name] = value
    elif name in table.HARMLESS:
        asked.harmless(table.HARMLESS[name], f"--{name}")
    elif value in table.HARMLESS_AS.get(name, ()):
        asked.harmless("that is the default", asked.argument)
    elif name in _REFUSED:
        raise InputError("trtbench cannot honour this flag.", _REFUSED[name])
    else:
        remedy = suggest(name, KNOWN) if nearest(name, KNOWN) else None
        raise InputError("trtexec has no such flag.", remedy)


def _settle(asked: Translation) -> None:
    """Check and add what depends on more than one flag."""
    script_flags = asked.script_flags
    if "loadEngine" not in script_flags and "onnx" not in script_flags:
        raise InputError("Give one of --loadEngine=FILE and --onnx=FILE.")
    if "getPlanVersionOnly" in script_flags and "loadEngine" not in script_flags:
        raise InputError("--getPlanVersionOnly needs --loadEngine.")
    compatible = script_flags.keys() & {"versionCompatible", "vc"}
    is_lean = asked.has("--runtime")  # or dispatch. Either implies --versionCompatible.
    if is_lean and "onnx" in script_flags:
        raise InputError(
            "Only --useRuntime=full can build an engine.",
            "Build it with --versionCompatible and --saveEngine, and then give --loadEngine.",
        )
    if compatible or is_lean or asked.has("--serialize-plugin"):
        asked.add("--allow-host-code")
    if compatible and "onnx" in script_flags:
        asked.add("--version-compatible")
    if "loadEngine" in script_flags and "saveEngine" in script_flags:
        raise InputError("--saveEngine cannot go with --loadEngine: that engine is saved already.")
    if parse_int(script_flags.get("avgRuns", "10")) < 1 or not asked.percentiles:
        raise InputError("--avgRuns must be at least 1.")


def _settle_shapes(asked: Translation, arguments: Sequence[str]) -> None:
    """Turn the profiles' arguments into the shapes to run, and into the ranges of a build."""
    stated = profiles.read_profiles(arguments)
    chosen = asked.texts("--opt-profile")
    index = parse_int(chosen[0]) if chosen else 0
    opt_argument = stated[index]["--opt-shapes"] if 0 <= index < len(stated) else None
    if opt_argument:
        _default_shapes_to(asked, opt_argument.partition("=")[2])
    if "loadEngine" in asked.script_flags:
        unused = [
            argument for argument in arguments if argument != opt_argument and not argument.startswith("--profile")
        ]
        asked.harmless("the engine is built already", *unused)
        return
    for profile in stated:
        for our_flag, argument in profile.items():
            text = argument.partition("=")[2]
            asked.add(our_flag, text)
            asked.origins[f"{our_flag} {text}"] = argument


def _default_shapes_to(asked: Translation, opt_shapes: str) -> None:
    """Run these for any input that --shapes leaves out, as trtexec does even in a loaded plan."""
    text = opt_shapes
    if given := asked.texts("--shapes"):
        text = format_shapes(parse_shapes(opt_shapes) | parse_shapes(given[0]))
    asked.typed[flags.BY_NAME["--shapes"]] = [text]


def _settle_types(asked: Translation) -> None:
    """Drop the flags that trtexec warns of and ignores, where ours would act or be refused."""
    if asked.has("--strongly-typed"):
        asked.drop("--stronglyTyped takes every type from the model", "--precision")
    if not asked.has("--precision-constraints"):
        why = "trtexec heeds layers' types only under --precisionConstraints"
        asked.drop(why, "--layer-precisions", "--layer-output-types")
    if {"int8", "best"}.isdisjoint(asked.texts("--precision")):
        asked.drop("there is no --int8", "--calibration-cache")


def _settle_build(asked: Translation) -> None:
    """Keep only the layers' names and no timings, as trtexec does unless it is told otherwise."""
    asked.add("--embed-layer-details" if "detailed" in asked.script_flags else "--no-layer-details")
    if "disable-timing-cache" in asked.texts("--builder-flags"):
        asked.drop("--noBuilderCache turns that cache off", "--timing-cache")
    if not asked.has("--timing-cache"):
        asked.add("--no-timing-cache")
