"""A module as files: its examples and, through `torch.onnx`, its model and what that must give."""

import contextlib
import importlib.util
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from trtbench.errors import InputError, MachineError
from trtbench.files.arrays import write_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.files.samples import EXAMPLES
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import Export, Exported
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, with_size
from trtbench.worker.runtime.build_profiles import Profile, choose_profiles
from trtbench.worker.runtime.feed import feeds_of, tiled
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.worker_context import WorkerContext

from .axes import tensors_of
from .user_module import UserModule, as_tensor

_MOST_CHECK_S = 5.0  # that the CPU is expected to take at the largest shapes
_OPSET = 18  # the exporter's own, which every TensorRT from 8.6 reads


def write_files(worker: WorkerContext, request: Export) -> Exported:
    settings, folder = worker.settings, Path(request.folder)
    module = UserModule(request.model)
    module.move("cpu")
    outputs = module.try_on(module.examples)
    tensors = tensors_of(module.examples, outputs, settings)
    inputs = tensors[: len(module.examples)]
    profiles = choose_profiles(tensors, settings, lambda *_: None)
    usual = {name: allowed.opt for name, allowed in profiles[0].items()}
    feeds = list(feeds_of(inputs, settings).values())
    examples = {}
    for tensor in inputs:
        if tensor.example is not None and not feeds[0].source(tensor.name):
            examples[tensor.name] = tiled(tensor.example, usual[tensor.name])
    if examples:
        write_npz(folder / EXAMPLES, examples)
    is_blank = all((array == array.flat[:1]).all() for array in module.examples.values())
    texts = (str(folder / EXAMPLES),) if examples else ()
    exported = Exported(inputs=texts, input_count=len(inputs), is_blank=is_blank)
    if not request.target:
        return exported

    all_shapes: list[Shapes] = [feed.given_shapes() for feed in feeds]
    ends = [shapes for profile in profiles for shapes in _ends(inputs, profile)]
    dynamic = [_dynamic_axes(tensor, [usual, *all_shapes, *ends], settings) for tensor in inputs]
    sample = {}
    for tensor in inputs:
        shape = feeds[0].given_shapes().get(tensor.name, usual[tensor.name])
        sample[tensor.name] = feeds[0].array(Layout(tensor.dtype, shape), tensor.name)

    def sample_at(shapes: Shapes) -> Arrays:
        return {name: _stretched(array, shapes[name]) for name, array in sample.items()}

    traced = {}  # the exporter takes a size of 1 for a constant
    for (name, shape), axes in zip(usual.items(), dynamic, strict=True):
        traced[name] = tuple(max(size, 2) if at in axes else size for at, size in enumerate(shape))
    # The ends show a size that the export has taken for fixed, or a branch on one.
    distinct = {tuple(shapes[name] for name in usual): shapes for shapes in (traced, *ends)}
    largest = {name: allowed.max for name, allowed in profiles[-1].items()}
    pace_s = math.inf  # for each value of the inputs
    for index, shapes in enumerate(distinct.values()):
        start = time.perf_counter()
        _write_check(module, sample_at(shapes), folder, str(index))
        pace_s = min(pace_s, (time.perf_counter() - start) / _size(shapes))
    if largest not in distinct.values() and pace_s * _size(largest) < _MOST_CHECK_S:
        _write_check(module, sample_at(largest), folder, "largest")
    if is_blank:  # on zeros, most wrong exports are right
        with contextlib.suppress(InputError):
            _write_check(module, _with_noise(sample_at(traced)), folder, "noise")
    _export(module, sample_at(traced), list(outputs), dynamic, request.target)
    return exported


def _write_check(module: UserModule, sample: Arrays, folder: Path, name: str) -> None:
    write_npz(folder / "outputs" / f"{name}.npz", module.try_on(sample))
    write_npz(folder / "inputs" / f"{name}.npz", sample)


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values())) or 1


def _with_noise(sample: Arrays) -> Arrays:
    rng = np.random.default_rng(0)
    for name, array in sample.items():
        if array.dtype.kind == "f":
            sample[name] = np.asarray(rng.random(array.shape), array.dtype)
    return sample


def _ends(inputs: Sequence[Tensor], profile: Profile) -> Iterator[Shapes]:
    """The least shapes, the largest batch of those, and the least batch of the largest ones."""
    for of_batch, of_others in (("min", "min"), ("max", "min"), ("min", "max")):
        shapes = {}
        for tensor in inputs:
            allowed, axis = profile[tensor.name], tensor.batch_axis
            shape = getattr(allowed, of_others)
            if isinstance(axis, int):
                shape = with_size(shape, axis, getattr(allowed, of_batch)[axis])
            shapes[tensor.name] = shape
        yield shapes


def _stretched(array: Array, shape: Shape) -> Array:
    """Were it repeated instead, its last part would be as good as the whole."""
    for axis, size in enumerate(shape):
        step = min(array.shape[axis] / max(size, 1), 1)
        array = array.take([int(index * step) for index in range(size)], axis)
    return array


def _dynamic_axes(tensor: Tensor, all_shapes: Sequence[Shapes], settings: RunSettings) -> dict[int, str]:
    """Those that --dim names or that take several sizes. More modules export with fixed ones."""
    shapes = [shapes[tensor.name] for shapes in all_shapes if tensor.name in shapes]
    axes = {}
    for axis, name in enumerate(tensor.dims):
        if name in settings.dims or len({shape[axis] for shape in shapes}) > 1:
            axes[axis] = name
    return axes


def _export(
    module: UserModule, inputs: Arrays, output_names: list[str], dynamic: list[dict[int, str]], target: str
) -> None:
    if not importlib.util.find_spec("onnxscript"):
        raise MachineError("PyTorch's exporter needs onnxscript.", "Install the [onnxruntime] extra.")
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operators have no ONNX form
    try:
        program = torch.onnx.export(
            module,
            ([as_tensor(array) for array in inputs.values()],),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=(dynamic,) if any(dynamic) else None,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise InputError("PyTorch cannot export TorchScript.", "Give the plain module.") from None
        raise module.failure(f"PyTorch cannot export {module.name}. It", error) from None
    program.save(target, external_data=False)  # weights of over 2 GB go beside it all the same
