"""Generated samples for a trace that gives each request's length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.inputs import Values
from trtbench.files.samples import MOST_SAMPLES, Sample, has_samples
from trtbench.files.traces.lengths import read_lengths
from trtbench.models.lengths import open_axes
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.worker.runtime.feed import Feed


class TraceSamples(NamedTuple):
    feeds: dict[str, Feed]  # by name, shortest first
    order: NDArray[np.intp]  # the one that each request is


def trace_samples(inputs: Sequence[Tensor], settings: RunSettings) -> TraceSamples | None:
    """None unless the trace's lengths apply.

    Unasked, they apply to a model that takes token ids, if nothing else gives their length.
    """
    load = settings.load
    if not load.trace or load.together or settings.generates or has_samples(settings.inputs):
        return None
    is_asked = bool(load.names_lengths or settings.buckets)
    with_length = [tensor for tensor in inputs if open_axes(tensor)]
    takes_ids = any(dtypes.is_integer(tensor.dtype) for tensor in with_length)
    if not is_asked and not takes_ids:
        return None
    plain = Feed(inputs, settings)
    sources = [plain.source(tensor.name) for tensor in with_length]
    has_files = not all(isinstance(source, Values | None) for source in sources)
    is_sized = has_files or bool(settings.shapes or settings.dims)
    if is_sized and not is_asked:
        return None
    lengths = read_lengths(load.trace, load.trace_form)
    if lengths is None:
        return None
    if is_sized or not with_length:
        raise InputError(
            f"The lengths in {load.trace} cannot be used, since "
            f"{'other flags set' if with_length else 'the model fixes'} the inputs' shapes.",
            "To replay only its times, give --arrivals-length none.",
        )
    distinct, order = np.unique(lengths, return_inverse=True)
    if distinct.size > MOST_SAMPLES:
        raise InputError(
            f"{load.trace} has {distinct.size:,} different lengths, and the most is {MOST_SAMPLES:,}.",
            "Round them up in the file, as to multiples of 16.",
        )
    masks = [name for name in plain.generated if "mask" in name.lower()]
    sample = Sample("", (*settings.inputs, *(f"{name}=1" for name in masks)))
    feeds = {}
    for length in distinct.tolist():
        shapes = {tensor.name: _shape_at(tensor, length) for tensor in with_length}
        feeds[f"length {length}"] = Feed(inputs, settings, sample, shapes)
    return TraceSamples(feeds, order)


def _shape_at(tensor: Tensor, length: int) -> tuple[int, ...]:
    shape = [length if size < 0 else size for size in tensor.shape]
    if isinstance(tensor.batch_axis, int):
        shape[tensor.batch_axis] = 1
    return tuple(shape)
