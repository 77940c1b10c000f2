"""Every flag of trtexec 8.6 to 11.1 and of tensorrt_rtx, and what becomes of it here."""

import re
from collections.abc import Callable

from trtbench.errors import InputError, suggest
from trtbench.units import parse_float, parse_int

Converter = Callable[[str], str | None]  # a value, into our flag's. None leaves our flag out.

_SIZE = r"\+?([\d.]+(?:e[+-]?\d+)?)([BKMG]?)(?:i?B)?"  # trtexec reads the number with `stod`


def _time(text: str, unit: str) -> str:
    if parse_float(text) < 0:
        raise InputError("a negative time cannot be honoured, and no run is endless.")
    return f"{text}{unit}"


def size(text: str, bare: str) -> str:
    """A size as our flags spell it. `bare` is the unit of a number that has none."""
    match = re.fullmatch(_SIZE, text, re.IGNORECASE)
    if not match:
        raise InputError(f"'{text}' is not a size.", "Write it like 1024M or 2G.")
    unit = match[2].upper() or bare
    return match[1] + (unit if unit == "B" else f"{unit}iB")


def one_of(meanings: dict[str, str | None]) -> Converter:
    """A converter that looks a value up, whatever its case."""

    def choose(text: str) -> str | None:
        for value, meaning in meanings.items():
            if value.lower() == text.lower():
                return meaning
        raise InputError(f"'{text}' is not one of its values.", suggest(text, meanings))

    return choose


def _unless_default(convert: Converter = str) -> Converter:
    return lambda text: None if text == "-1" else convert(text)


def _budget(text: str) -> str | None:
    if text in ("-2", "disabled"):
        return None
    if text in ("-1", "auto"):
        return "auto"
    return text if text.endswith("%") else size(text, "B")


# fmt: off
# Each of trtexec's flags, with the flag of ours that it becomes.
VALUED: dict[str, tuple[str, Converter]] = {
    "shapes": ("--shapes", str),
    "device": ("--device", str),
    "warmUp": ("--warmup", lambda text: _time(text, "ms")),
    "duration": ("--duration", lambda text: _time(text, "s")),
    "idleTime": ("--idle", lambda text: _time(text, "ms")),
    "iterations": ("--iterations", lambda text: str(max(parse_int(text), 1))),
    "infStreams": ("--streams", str),
    "streams": ("--streams", str),
    "useProfile": ("--opt-profile", str),
    "allocationStrategy": (
        "--allocation", one_of({"static": None, "profile": "profile", "runtime": "shapes"})),
    "weightStreamingBudget": ("--weight-budget", _budget),
    "useDLACore": ("--dla-core", _unless_default()),
    "plugins": ("--plugin", str),
    "staticPlugins": ("--plugin", str),
    "dynamicPlugins": ("--plugin", str),
    "useRuntime": ("--runtime", one_of({"full": None, "lean": "lean", "dispatch": "dispatch"})),
    "runtimeCacheFile": ("--runtime-cache", str),
    "specializeStrategyDS": ("--specialization", str),
}
SWITCHES: dict[str, tuple[str, ...]] = {"verbose": ("--log-level", "verbose")}

# These apply to a build, and beside --loadEngine they are harmless.
BUILD_VALUED: dict[str, tuple[str, Converter]] = {
    "workspace": ("--workspace", _unless_default(lambda text: size(text, "M"))),
    "timingCacheFile": ("--timing-cache", str),
    "builderOptimizationLevel": ("--opt-level", _unless_default()),
    "maxAuxStreams": ("--max-aux-streams", _unless_default()),
    "tilingOptimizationLevel": ("--tiling-level", _unless_default()),
    "inputIOFormats": ("--input-formats", str),
    "outputIOFormats": ("--output-formats", str),
    "layerPrecisions": ("--layer-precisions", str),
    "layerOutputTypes": ("--layer-output-types", str),
    "precisionConstraints": (
        "--precision-constraints", one_of({"none": None, "obey": "obey", "prefer": "prefer"})),
    "calib": ("--calibration-cache", str),
    "sparsity": ("--sparsity", one_of({"disable": None, "enable": "enable", "force": "force"})),
    "tacticSources": (
        "--tactic-sources", lambda text: text.lower().replace("cublaslt", "cublas_lt")),
    "hardwareCompatibilityLevel": ("--hardware-compatibility", one_of(
        {"none": None, "ampere+": "ampere+", "sameComputeCapability": "same-compute-capability"})),
    "computeCapabilities": ("--compute-capabilities", str),
    "setPluginsToSerialize": ("--serialize-plugin", str),
}
BUILD_SWITCHES: dict[str, tuple[str, ...]] = {
    **{name: ("--precision", name) for name in ("fp16", "bf16", "fp8", "int8", "int4", "best")},
    "noTF32": ("--no-tf32",),
    "stronglyTyped": ("--strongly-typed",),
    "allowWeightStreaming": ("--allow-weight-streaming",),
    "noBuilderCache": ("--builder-flags", "disable-timing-cache"),
    "markUnfusedTensorsAsDebugTensors": ("--mark-debug", "unfused"),
    **dict.fromkeys(("useGpu", "useGPU"), ("--compute-capabilities", "current")),
    "refit": ("--builder-flags", "refit"),
    **dict.fromkeys(("stripWeights", "weightless"), ("--builder-flags", "strip-plan")),
    "stripAllWeights": ("--builder-flags", "strip-plan,refit"),
    "excludeLeanRuntime": ("--builder-flags", "exclude-lean-runtime"),
    "directIO": ("--builder-flags", "direct-io"),
    "distributiveIndependence": ("--builder-flags", "distributive-independence"),
    "noCompilationCache": ("--builder-flags", "disable-compilation-cache"),
    "errorOnTimingCacheMiss": ("--builder-flags", "error-on-timing-cache-miss"),
    "monitorMemory": ("--builder-flags", "monitor-memory"),
}

# These are about files and reporting, and no setting stands for them.
SCRIPT_VALUED = (
    "loadEngine", "onnx", "saveEngine", "percentile", "avgRuns",
    "exportTimes", "exportProfile", "exportLayerInfo", "exportOutput",
)
SCRIPT_SWITCHES = (
    "useCudaGraph", "noCudaGraph", "noDataTransfers", "includeDataTransfers", "exposeDMA",
    "dumpProfile", "dumpLayerInfo", "dumpOutput", "dumpOptimizationProfile", "getPlanVersionOnly",
    "skipInference", "buildOnly", "timeDeserialize", "versionCompatible", "vc", "help",
)

TENSORRT_S_DEFAULT = "it only tunes the build, and TensorRT's default applies"
# Flags that change nothing here, each with the reason.
HARMLESS = {
    "useSpinWait": "waits always spin",
    "noSpinWait": "waits always spin, which costs a CPU core and does not change GPU times",
    "separateProfileRun": "layers are always profiled in a separate run",
    "sleepTime": "the first inference is not delayed",
    "threads": "one thread feeds all the streams, which can lower a launch-bound throughput",
    "explicitBatch": "the batch is always explicit",
    "explicitPrecision": "Q/DQ nodes are always obeyed",
    "allowGPUFallback": "layers that DLA cannot run always fall back",
    **dict.fromkeys(
        ("avgTiming", "minTiming", "maxTactics", "l2LimitForTiling", "heuristic", "ni",
         "nativeInstanceNorm"), TENSORRT_S_DEFAULT),
    **dict.fromkeys(
        ("calibProfile", "minShapesCalib", "optShapesCalib", "maxShapesCalib"),
        "nothing is calibrated, since the ranges come from the cache"),
    **dict.fromkeys(
        ("asyncFileReader", "deferWeightsLoading"), "the engine is mapped and loaded whole"),
    **dict.fromkeys(("tempdir", "tempfileControls"), "TensorRT's default applies; set TMPDIR"),
    "ignoreParsedPluginLibs": "the plugins that a version-compatible engine needs are put in it",
    "dumpRefit": "refittable weights are not listed",
}
# Flags that change nothing with these values, and are refused with any other.
HARMLESS_AS = {
    **dict.fromkeys(("batch", "maxBatch"), ("-1", "0", "1")),
    "persistentCacheRatio": ("0", "0.0"), "runtimePlatform": ("SameAsBuild",),
}

_CHECK = "`trtbench run --expect ref.npz` checks outputs."
# Flags that cannot be honoured, each with its remedy.
REFUSED = {
    "batch": "Implicit batches are not supported. Give --shapes.",
    "useManagedMemory": "Buffers are always pinned host and plain device memory.",
    "leanDLLPath": "Install tensorrt-lean and give --useRuntime=lean.",
    "persistentCacheRatio": "`trtbench run --persistent-l2 SIZE` sets that limit.",
    "dumpRawBindingsToFile": "`trtbench run --save-outputs out.npz` saves the outputs.",
    **dict.fromkeys(
        ("saveDebugTensors", "saveAllDebugTensors"),
        "`trtbench run --debug-tensors DIR` saves them."),
    **dict.fromkeys(("loadRefOutputs", "refPair", "accuracyThreshold"), _CHECK),
    **dict.fromkeys(("accuracyAlgorithm", "atol", "rtol"), _CHECK),
    **dict.fromkeys(("timeRefit", "refitFromOnnx"), "trtbench does not refit engines."),
    **dict.fromkeys(
        ("safe", "safetyPlugins", "dumpKernelText", "remoteAutoTuningConfig", "cpuOnly"),
        "The safety runtime is not supported."),
}
BY_TRTEXEC = "Build the engine with trtexec, and give it here with --loadEngine."
BUILD_REFUSED = {
    "maxBatch": REFUSED["batch"],
    **dict.fromkeys(
        ("deploy", "model", "output", "uff", "uffInput", "uffNHWC"),
        "Caffe and UFF models are not read. Export the model to ONNX."),
    **dict.fromkeys(
        ("buildDLAStandalone", "layerDeviceTypes", "uint8AsymmetricQuantizationDLA",
         "reportCapabilityDLA", "adjustForDLA"),
        f"Of the DLA's options, only its core and its memory pools are passed on. {BY_TRTEXEC}"),
    **dict.fromkeys(
        ("pluginInstanceNorm", "pi", "enablePluginOverride", "decomposableAttentions"),
        f"It changes how the model is read, and is not passed on. {BY_TRTEXEC}"),
    **dict.fromkeys(("restricted", "consistency"), f"Safety checks are not made. {BY_TRTEXEC}"),
    "runtimePlatform": f"Engines for another platform are not built. {BY_TRTEXEC}",
    **dict.fromkeys(
        ("setBuildRoute", "helpBuildRoute", "tuneBuildRoutes", "tuneBuildRouteFile", "continue",
         "tuningCacheFile", "tuningResultFile", "tuningSearch", "tuningTimeOut", "saveAllEngines",
         "dryRun"),
        f"Build routes are not set or searched. {BY_TRTEXEC}"),
}
REPEATABLE = (
    "plugins", "staticPlugins", "dynamicPlugins", "setPluginsToSerialize", "memPoolSize",
    "profile", "minShapes", "optShapes", "maxShapes",
)
# What to type here when a message recommends a flag of ours.
REMEDIES = {
    "--log-level verbose": "--verbose",
    "--plugin LIB": "--staticPlugins=LIB",
    "--plugin": "--staticPlugins",
    "--allow-host-code": "--versionCompatible",
    "--version-compatible": "--versionCompatible",
    "--allow-weight-streaming": "--allowWeightStreaming",
    "--min-shapes": "--minShapes",
    "--opt-shapes": "--optShapes",
    "--max-shapes": "--maxShapes",
}
# fmt: on
