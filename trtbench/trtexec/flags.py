"""trtexec's command line, translated into trtbench's flags."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench.errors import InputError, nearest, suggest
from trtbench.spec import flags
from trtbench.spec.shapes import parse_shapes
from trtbench.trtexec import flag_table as table
from trtbench.trtexec import profiles
from trtbench.trtexec.translation import Translation
from trtbench.units import format_shapes, parse_bytes, parse_int

Special = Callable[[Translation, str], None]

_POOLS = {"workspace": "--workspace", "tacticSharedMem": "--shared-memory"}
_DLA_POOLS = {"dlaSRAM": "sram", "dlaLocalDRAM": "local", "dlaGlobalDRAM": "global"}
# The other preview features change what an engine or its plugins can do.
_PREVIEW_HINTS = (
    *("fasterDynamicShapes0805", "disableExternalTacticSourcesForCore0805"),
    *("profileSharing0806", "runtimeActivationResize"),
)


def _load_inputs(found: Translation, text: str) -> None:
    for item in text.split(","):
        quoted = re.fullmatch(r"'(.*)':(.+)", item)
        name, path = quoted.groups() if quoted else item.rpartition(":")[::2]
        if not name or not path:
            raise InputError(f"'{item}' is not NAME:FILE.")
        # A file that is named like a number must not become a constant.
        found.add("--input", f"{name}={path if Path(path).parent != Path() else './' + path}")


def _rtx_graph(found: Translation, text: str) -> None:
    if table.one_of({"wholeGraph": "own", "disable": None})(text):
        found.add("--rtx-graph")
    else:
        found.own["noCudaGraph"] = ""


def _memory_pools(found: Translation, text: str) -> None:
    for pool, _, size in (item.partition(":") for item in text.split(",") if item):
        if pool not in _POOLS | _DLA_POOLS:
            raise InputError(f"there is no pool '{pool}'.", suggest(pool, _POOLS | _DLA_POOLS))
        if size == "-1":
            continue
        if pool in _POOLS:
            found.add(_POOLS[pool], table.size(size, "M"))
            continue
        count = parse_bytes(table.size(size, "M"))
        if pool == "dlaSRAM":  # which must be a power of two, so trtexec rounds it down
            count = 1 << max(count.bit_length() - 1, 0)
        found.add("--dla-memory", f"{_DLA_POOLS[pool]}={count}B")


def _verbosity(found: Translation, text: str) -> None:
    less = dict.fromkeys(("layer_names_only", "default", "none"), "less")
    if table.one_of({"detailed": "more", "verbose": "more", **less})(text) == "more":
        found.own["detailed"] = ""


def _preview(found: Translation, text: str) -> None:
    # The builder turns this one on for any model that needs it.
    items = [item for item in text.split(",") if item != "+multiDeviceRuntime"]
    for item in items:
        if not item.startswith("-") and item[1:] not in _PREVIEW_HINTS:
            raise InputError(f"the feature {item} is not passed on.", table.BY_TRTEXEC)
    if items:
        found.harmless(table.TENSORRT_S_DEFAULT, f"--preview={','.join(items)}")


_SPECIAL: dict[str, Special] = {"loadInputs": _load_inputs, "rtxCudaGraphStrategy": _rtx_graph}
_BUILD_SPECIAL: dict[str, Special] = {
    "memPoolSize": _memory_pools,
    "profilingVerbosity": _verbosity,
    "nvtxMode": _verbosity,
    "preview": _preview,
    "markDebug": lambda found, text: found.add("--mark-debug", *text.split(",")),
}
_VALUED, _SWITCHES = table.VALUED | table.BUILD_VALUED, table.SWITCHES | table.BUILD_SWITCHES
_REFUSED = table.REFUSED | table.BUILD_REFUSED
_TAKE_A_VALUE = (*_VALUED, *table.OWN_VALUED, *_SPECIAL, *_BUILD_SPECIAL, *profiles.SHAPE_FLAGS)
_FOR_A_BUILD = (
    *(*table.BUILD_VALUED, *table.BUILD_SWITCHES, *_BUILD_SPECIAL, *table.BUILD_REFUSED),
    "onnx",
)
ACCEPTED = (*_TAKE_A_VALUE, *_SWITCHES, *table.OWN_SWITCHES, *table.HARMLESS, "profile")
KNOWN = (*ACCEPTED, *_REFUSED)


def translate(arguments: Sequence[str]) -> Translation:
    """One error names every argument that is refused."""
    found, seen, problems, unused = Translation(), set(), [], []
    shape_arguments = []
    loads = any(argument.startswith("--loadEngine=") for argument in arguments)
    for found.argument in arguments:
        name, _, value = found.argument.removeprefix("--").partition("=")
        try:
            if not found.argument.startswith("--"):
                raise InputError("this is not a flag.", "trtexec's form is --flag=value.")
            if loads and name in _FOR_A_BUILD:
                unused.append(found.argument)
                continue
            if name in _TAKE_A_VALUE and not value:
                raise InputError("it needs a value.", f"trtexec's form is --{name}=VALUE.")
            if name in _TAKE_A_VALUE and name in seen and name not in table.REPEATABLE:
                raise InputError("it is given twice.")
            seen.add(name)
            if name in profiles.FLAGS:
                shape_arguments.append(found.argument)
            else:
                _translate_one(found, name, value)
        except InputError as error:
            problems.append(f"{found.argument}: {error.message} {error.remedy or ''}".rstrip())
    if problems:
        raise InputError("\n".join(problems))
    found.argument = ""
    found.harmless("the engine is built already", *unused)
    _settle(found)
    _settle_shapes(found, shape_arguments)
    _settle_types(found)
    if not loads:
        _settle_build(found)
    return found


def _translate_one(found: Translation, name: str, value: str) -> None:
    if name in _VALUED:
        ours, rewrite = _VALUED[name]
        if (text := rewrite(value)) is not None:
            found.add(ours, text)
    elif name in _SWITCHES:
        found.add(*_SWITCHES[name])
    elif special := (_SPECIAL | _BUILD_SPECIAL).get(name):
        special(found, value)
    elif name in (*table.OWN_VALUED, *table.OWN_SWITCHES):
        found.own[name] = value
    elif name in table.HARMLESS:
        found.harmless(table.HARMLESS[name], f"--{name}")
    elif value in table.HARMLESS_AS.get(name, ()):
        found.harmless("that is the default", found.argument)
    elif name in _REFUSED:
        raise InputError("trtbench cannot honour this flag.", _REFUSED[name])
    else:
        remedy = suggest(name, KNOWN) if nearest(name, KNOWN) else None
        raise InputError("trtexec has no such flag.", remedy)


def _settle(found: Translation) -> None:
    """What depends on more than one flag."""
    own = found.own
    if "loadEngine" not in own and "onnx" not in own:
        raise InputError("Give one of --loadEngine=FILE and --onnx=FILE.")
    if "getPlanVersionOnly" in own and "loadEngine" not in own:
        raise InputError("--getPlanVersionOnly needs --loadEngine.")
    compatible = own.keys() & {"versionCompatible", "vc"}
    is_lean = found.has("--runtime")  # or dispatch. Either implies --versionCompatible.
    if is_lean and "onnx" in own:
        raise InputError(
            "Only --useRuntime=full can build an engine.",
            "Build it with --versionCompatible and --saveEngine, and then give --loadEngine.",
        )
    if compatible or is_lean or found.has("--serialize-plugin"):
        found.add("--allow-host-code")
    if compatible and "onnx" in own:
        found.add("--version-compatible")
    if "loadEngine" in own and "saveEngine" in own:
        raise InputError("--saveEngine cannot go with --loadEngine: that engine is saved already.")
    if parse_int(own.get("avgRuns", "10")) < 1 or not found.percentiles:
        raise InputError("--avgRuns must be at least 1.")


def _settle_shapes(found: Translation, arguments: Sequence[str]) -> None:
    """trtexec runs the opt shapes of any input that --shapes leaves out, even in a loaded plan."""
    stated = profiles.read_profiles(arguments)
    index = parse_int([*found.texts("--opt-profile"), "0"][0])
    opt_argument = stated[index]["--opt-shapes"] if 0 <= index < len(stated) else None
    if opt_argument:
        text = opt_argument.partition("=")[2]
        if given := found.texts("--shapes"):
            shapes = parse_shapes(text) | parse_shapes(given[0])
            text = format_shapes({f"'{n}'" if "," in n else n: s for n, s in shapes.items()})
        found.typed[flags.BY_NAME["--shapes"]] = [text]
    if "loadEngine" in found.own:
        unused = [x for x in arguments if x != opt_argument and not x.startswith("--profile")]
        found.harmless("the engine is built already", *unused)
        return
    for profile in stated:
        for ours, argument in profile.items():
            text = argument.partition("=")[2]
            found.add(ours, text)
            found.origins[f"{ours} {text}"] = argument


def _settle_types(found: Translation) -> None:
    """trtexec warns of these and goes on, where the native flags would act or be refused."""
    if found.has("--strongly-typed"):
        found.drop("--stronglyTyped takes every type from the model", "--precision")
    if not found.has("--precision-constraints"):
        why = "trtexec heeds layers' types only under --precisionConstraints"
        found.drop(why, "--layer-precisions", "--layer-output-types")
    if {"int8", "best"}.isdisjoint(found.texts("--precision")):
        found.drop("there is no --int8", "--calibration-cache")


def _settle_build(found: Translation) -> None:
    """Unless it is told otherwise, trtexec keeps only the layers' names, and no timings."""
    found.add("--embed-layer-details" if "detailed" in found.own else "--no-layer-details")
    if "disable-timing-cache" in found.texts("--builder-flags"):
        found.drop("--noBuilderCache turns that cache off", "--timing-cache")
    if not found.has("--timing-cache"):
        found.add("--no-timing-cache")
