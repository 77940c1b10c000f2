"""Whether a build quantises its model, and so which types it is to give that."""

from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.inputs import parse_values
from trtbench.files.samples import split_input
from trtbench.models.onnx.skeleton import operations_among, skeleton
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.settings import RunSettings

from .runtime.worker_context import WorkerContext

_QUANTISED = r"(?:Deq|Q|DynamicQ)uantizeLinear|QLinear\w+|(?:MatMul|Conv)Integer\w*|MatMulNBits"


def quantises(worker: WorkerContext, model: Path, weakly_typed: bool) -> bool:
    """Whether the build is to add Q/DQ nodes. It refuses if they could not be calibrated."""
    settings = worker.settings.build
    types = settings.quantised_types
    if not types or settings.calibration_cache:
        return False
    if operations_among(skeleton(model), _QUANTISED):
        if settings.weights_only or worker.settings.provider:
            worker.warn("no-effect", "Nothing was quantised: the model is quantised already.")
        return False
    has_samples = _has_real_inputs(worker.settings)
    if weakly_typed and not settings.weights_only:  # such a builder has ways of its own
        is_for_dla = worker.settings.context.dla_core is not None
        if is_for_dla or not settings.check or not (has_samples or types == ["int4"]):
            return False
    if types[1:]:
        raise InputError(
            f"A model is quantised to one type, and --precision has {' and '.join(types)}.",
            f"Build one at a time, or give `run` or `compare` --precision fp32,{','.join(types)}.",
        )
    if not has_samples and not settings.weights_only and types != ["int4"]:
        raise InputError(
            f"--precision {types[0]} needs real samples to calibrate on. Generated values would give it wrong ranges.",
            "Give some with --input, or quantise the weights alone with --weights-only.",
        )
    return True


def without_quantising(settings: BuildSettings) -> BuildSettings:
    others = tuple(name for name in settings.precision if name not in settings.quantised_types)
    return replace(settings, precision=others, weights_only=False, calibration_cache=None)


def with_half_type(settings: BuildSettings) -> BuildSettings:
    """What an engine does not quantise runs in FP16, unless BF16 was asked for."""
    if settings.half_type:
        return settings
    return replace(settings, precision=(*settings.precision, "fp16"))


def _has_real_inputs(settings: RunSettings) -> bool:
    return not all(parse_values(split_input(text)[1]) for text in settings.inputs)
