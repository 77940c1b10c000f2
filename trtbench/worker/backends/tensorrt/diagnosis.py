"""Why an engine did not load, and what to do about it."""

import re
from typing import Any

from trtbench.errors import InputError, MachineError, TrtbenchError
from trtbench.models.genai import needs_its_runtime
from trtbench.spec.backends import TENSORRT_TITLES
from trtbench.spec.plan import Plan

from . import multi_device
from .flavour import TensorRT, how_to_install

_REBUILD = "Build it again on this machine: trtbench build MODEL.onnx"

# What TensorRT logs, what that means, the remedy, and whose fault it is.
_SIGNS: list[tuple[str, str, str, type[TrtbenchError]]] = [
    (
        r"host.?code|embedded lean runtime",
        "holds code that would run on this computer",
        "If you trust the file, add --allow-host-code.",
        InputError,
    ),
    (
        r"getPluginCreator|(could not|cannot|unable to|failed to) find (plugin|creator)|"
        r"creator not found|cannot deserialize plugin|not found in (the )?plugin registry",
        "uses a plugin that is not loaded",
        "Name the plugin's library with --plugin LIB.",
        InputError,
    ),
    (
        r"incompatible device|expecting compute|compute capability|platform (tag )?mismatch",
        "was built for another GPU or platform",
        _REBUILD,
        MachineError,
    ),
]


def stripped_weights(plan: Plan) -> InputError:
    return InputError(
        f"{plan.source} was built without its weights, so it would compute nothing useful.",
        "Refit it and save it whole, or build it again without stripping the weights.",
    )


def load_failure(trt: TensorRT, plan: Plan, runtime: Any, data: memoryview) -> TrtbenchError:
    """The likeliest reason why this plan did not deserialize."""

    def failure(reason: str, remedy: str, kind: type[TrtbenchError]) -> TrtbenchError:
        return trt.log.failure(f"{plan.source} {reason}.", kind, remedy)

    header = plan.header
    if header is None:
        return failure("is not a TensorRT engine", "Check how the file was made.", InputError)
    built_with = f"{TENSORRT_TITLES[header.flavour]} {header.version or ''}".strip()
    if (header.flavour == "rtx") != (trt.flavour == "rtx"):
        reason = f"was built with {built_with}, which {trt.title} cannot load"
        return failure(reason, "Leave out --runtime.", InputError)
    logged = "\n".join(trt.log.errors)
    if re.search(r"GPTAttention|tensorrt_llm", logged):
        return needs_its_runtime(plan.source)
    signs = [sign[1:] for sign in _SIGNS if re.search(sign[0], logged, re.IGNORECASE)]
    other_version = header.version and header.version.split(".")[:3] != trt.version.split(".")[:3]
    # A version-compatible engine is meant for other versions, and fails for other reasons.
    if signs and not (other_version and re.search(r"version tag|serialization", logged, re.I)):
        return failure(*signs[0])
    if re.search(multi_device.SIGNS, logged, re.IGNORECASE):
        return trt.log.failure(f"{plan.source} does not load.", MachineError)
    if other_version:
        return failure(
            f"was built with {built_with}, but this is {trt.title}",
            f"{_REBUILD}\nOr use that version. {how_to_install(header.flavour, header.version)}",
            MachineError,
        )
    if trt.flavour in ("lean", "dispatch"):
        reason = f"does not load in {trt.title}, which takes only version-compatible engines"
        return failure(reason, how_to_install("tensorrt", header.version), MachineError)
    if invalidity := _validity(trt, runtime, data):
        return failure(*invalidity)
    return failure("is damaged", "Copy it again in binary mode, or build it again.", InputError)


def _validity(trt: TensorRT, runtime: Any, data: memoryview) -> tuple[str, str, type[TrtbenchError]] | None:
    """TensorRT-RTX's own check. It also faults engines that run well, so it only ever explains."""
    if not hasattr(runtime, "get_engine_validity"):
        return None
    errors = list(trt.log.errors)
    flags = int(runtime.get_engine_validity(data)[1])
    trt.log.errors.clear()
    trt.log.errors.extend(errors)
    reasons = trt.api.EngineInvalidityDiagnostics
    if flags & int(reasons.OLD_CUDA_DRIVER):
        return "needs a newer NVIDIA driver", "Update the driver.", MachineError
    return None
