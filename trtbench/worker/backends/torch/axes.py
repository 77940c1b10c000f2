"""A module declares no shapes. Its inputs have their examples', but for the axes that flags set."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from trtbench.files.dtypes import Array, is_integer
from trtbench.files.traces.lengths import read_lengths
from trtbench.models.batches import with_batch_axes
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import NamedShapes, by_name
from trtbench.worker.runtime.feed import feeds_of
from trtbench.worker.runtime.layout import dtype_of

# The axis that a name in --dim stands for, unless --shapes places it.
_USUAL_NAMES = ("batch|^[nb]$", "seq|len|token|time", "height|^h$", "width|^w$")


def tensors_of(examples: Mapping[str, Array], outputs: Mapping[str, Array], settings: RunSettings) -> list[Tensor]:
    inputs = [_tensor(name, "input", array) for name, array in examples.items()]
    is_from_trace = _has_lengths_from_trace(inputs, settings)
    if is_from_trace:
        settings = replace(settings, dims={"seq": inputs[0].shape[1]})
    names = _dimension_names(inputs, settings)
    tensors = []
    for tensor in inputs:
        dims = tuple(names.get((tensor.name, axis), "") for axis in range(len(tensor.shape)))
        shape = tuple(-1 if dim else size for dim, size in zip(dims, tensor.shape, strict=True))
        # A trace's requests are generated, so that an export of the module gets the same ones.
        example = None if is_from_trace and "seq" in dims else examples[tensor.name]
        tensors.append(replace(tensor, shape=shape, dims=dims, example=example))
    for name, array in outputs.items():
        shape = (-1,) * array.ndim if names else array.shape
        tensors.append(replace(_tensor(name, "output", array), shape=shape))
    return with_batch_axes(tensors, settings)


def _tensor(name: str, mode: Literal["input", "output"], array: Array) -> Tensor:
    return Tensor(name=name, mode=mode, dtype=dtype_of(array) or "", shape=array.shape)


def _has_lengths_from_trace(inputs: Sequence[Tensor], settings: RunSettings) -> bool:
    """Whether it takes token ids, and only a trace says how many."""
    load, first = settings.load, inputs[0]
    if not load.trace or settings.inputs or settings.shapes or settings.dims:
        return False
    takes_ids = len(first.shape) == 2 and is_integer(first.dtype)
    return takes_ids and read_lengths(load.trace, load.trace_form) is not None


def _dimension_names(inputs: Sequence[Tensor], settings: RunSettings) -> dict[tuple[str, int], str]:
    """Those of the dynamic axes. An axis of the same place and size follows, as a mask's does."""
    examples = {tensor.name: tensor.shape for tensor in inputs}
    stated: list[NamedShapes] = [settings.shapes]
    stated += [feed.given_shapes() for feed in feeds_of(inputs, settings).values()]
    stated += itertools.chain(*settings.build.shape_lists)
    leaders = {}  # names, by an axis and its size in the examples
    asked = [name for name in settings.dims if name not in itertools.chain(*settings.shapes.values())]
    if settings.largest_batch or settings.load.is_open:
        asked.append("batch")
    for name, (axis, pattern) in itertools.product(asked[::-1], enumerate(_USUAL_NAMES)):
        sizes = [shape[axis] for shape in examples.values() if len(shape) > axis]
        if sizes and re.search(pattern, name, re.IGNORECASE):
            leaders[axis, sizes[0]] = name
    names: dict[tuple[str, int], str] = {}
    for shapes in stated:
        for tensor, shape in by_name(shapes, list(examples)).items():
            for axis, (size, usual) in enumerate(zip(shape, examples[tensor], strict=False)):
                if size != usual:
                    name = size if isinstance(size, str) else f"{tensor}_{axis}"
                    leader = leaders.setdefault((axis, usual), name)
                    names.setdefault((tensor, axis), leader if leader in asked else name)
    for tensor, shape in examples.items():
        for axis, usual in enumerate(shape):
            if (axis, usual) in leaders:
                names.setdefault((tensor, axis), leaders[axis, usual])
    return names
