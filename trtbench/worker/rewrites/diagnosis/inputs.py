"""A model's inputs and their profiles, worked out with no TensorRT, which may fail to read it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.control_inputs import shape_tensors
from trtbench.models.onnx.shape_walk import parsed
from trtbench.models.onnx.skeleton import skeleton
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.warnings import Warn
from trtbench.worker.rewrites.checking.generated import tables_of
from trtbench.worker.rewrites.checking.samples import Samples
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.runtime.build_profiles import choose_profiles, flags_give_every_size

_FEWEST_GENERATED = 6  # so that some are left to confirm a repair on
_LONGEST_SHAPE = 8


def inputs_of(model: Path, settings: RunSettings, warn: Warn) -> list[Tensor]:
    """The inputs, with the profiles that `build` would give them."""
    tensors = onnx_tensors(model)
    counts = {tensor.name for tensor in tensors if _may_hold_a_shape(tensor)}
    shaping = shape_tensors(parsed(model, skeleton(model)).graph, counts)
    for index, tensor in enumerate(tensors):
        if tensor.mode == "input" and tensor.name in shaping:
            tensors[index] = replace(tensor, is_shape_tensor=True, dims=())
    tensors = with_onnx_batch_axes(model, tensors, settings)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    for tensor in inputs:
        try:
            dtypes.numpy_dtype(tensor.dtype)
        except (KeyError, TypeError, InputError):
            message = f"The input '{tensor.name}' is {tensor.dtype}, which TensorRT lacks."
            raise InputError(message, "Export the model with another type for it.") from None
    if flags_give_every_size(tensors, settings):
        settings = replace(settings, inputs=())
    profiles = choose_profiles(tensors, settings, warn)
    described = []
    for tensor in inputs:
        ranges = [profile[tensor.name] for profile in profiles]
        described.append(replace(tensor, profiles=ranges))
    return described


def _may_hold_a_shape(tensor: Tensor) -> bool:
    is_short = len(tensor.shape) < 2 and all(0 <= size <= _LONGEST_SHAPE for size in tensor.shape)
    return tensor.mode == "input" and tensor.dtype in ("int32", "int64") and is_short


def samples_for(inputs: Sequence[Tensor], settings: RunSettings, flow: Dataflow) -> Samples:
    samples = Samples(inputs, settings, tables_of(flow), settings.seed)
    samples.for_ranges = []
    if not any(sample.is_given for sample in samples.all):
        while len(samples.all) < _FEWEST_GENERATED:
            last = samples.all[-1]
            samples.all.append(replace(last, variant=last.variant + 1))
    return samples


def profile_shapes(inputs: Sequence[Tensor], bound: str) -> tuple[Shapes, ...]:
    """For each profile, the shapes of the dynamic inputs at `min`, `opt` or `max`."""
    dynamic = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tensor.shape]
    profiles = []
    for index in range(len(dynamic[0].profiles) if dynamic else 0):
        profiles.append({tensor.name: getattr(tensor.profiles[index], bound) for tensor in dynamic})
    return tuple(profiles)


def trial_settings(settings: RunSettings, inputs: Sequence[Tensor], is_strongly_typed: bool) -> RunSettings:
    """Settings that hand a model with these inputs to the builder, and change nothing in it."""
    options = settings.build
    build = replace(
        options,
        min_shapes=profile_shapes(inputs, "min"),
        opt_shapes=profile_shapes(inputs, "opt"),
        max_shapes=profile_shapes(inputs, "max"),
        precision=(),
        layer_precisions={},
        layer_output_types={},
        precision_constraints=None,
        strongly_typed=options.strongly_typed or is_strongly_typed,
    )
    return RunSettings(
        build=build,
        context=settings.context,
        runtime=settings.runtime,
        device=settings.device,
        share_gpu=settings.share_gpu,
        plugins=settings.plugins,
        allow_host_code=build.version_compatible or bool(build.serialized_plugins),
        timeout_s=settings.timeout_s,
        log_level=settings.log_level,
        log_file=settings.log_file,
    )
