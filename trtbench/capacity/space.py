"""What `capacity` may try: the batches that a model takes, and those that the user allows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.measure.harness import Harness
from trtbench.measure.stages import why_staged
from trtbench.models.batches import batch_of, dynamic_batch_axes, with_batch_axes
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.source import model_source
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, matches
from trtbench.spec.traffic_settings import LoadSettings

from .search import Space

_LARGEST = 256  # batch that is tried unasked
_LARGEST_FROM_ONNX = 64  # the same, for a model that is to be built
_STREAMS = (1, 2, 3, 4)

_Ranges = dict[int | None, tuple[int, int]]  # the least and the most batch, by profile


@dataclass(frozen=True)
class Choices:
    """The values that the user allows the search. Where there are none, it chooses its own."""

    max_batch: Sequence[int] = ()  # the batch limits to try, or one that is the most to try
    max_delay_s: Sequence[float] = ()  # the same, of delays
    streams: Sequence[int] = ()  # the numbers of streams to try
    choose_buckets: bool = True  # if the settings have none, and the requests differ in length

    def resolved(self, settings: RunSettings) -> "Choices":
        """These, checked and sorted, and with the settings' own values where there are none."""
        batches = {LoadSettings(max_batch=batch).max_batch for batch in self.max_batch}
        delays = {LoadSettings(max_delay_s=delay).max_delay_s for delay in self.max_delay_s}
        streams = {RunSettings(streams=count).streams for count in self.streams}
        if not batches:
            batches.add(settings.load.max_batch)
        if not delays and settings.load.max_delay_s:
            delays.add(settings.load.max_delay_s)
        if not streams and settings.streams != 1:
            streams.add(settings.streams)
        return Choices(sorted(filter(None, batches)), sorted(delays), sorted(streams), self.choose_buckets)

    def stream_counts(self, settings: RunSettings) -> Sequence[int]:
        return self.streams or (_STREAMS if "streams" in settings.backend.capabilities else (1,))


def spaces(
    harness: Harness, model: Path, settings: RunSettings, choices: Choices
) -> Iterator[tuple[RunSettings, Space]]:
    """A space for each worker that has to be loaded, with the settings to load it with."""
    if why_staged(model, settings):  # it pads to the batch that it loads with
        for batch in batch_limits(1, max(choices.max_batch, default=1), choices.max_batch):
            yield settings, space_of([batch], [1], choices)
        return
    # A provider's graph has one size, to which it pads every batch.
    has_one_size = settings.backend.owns_memory and settings.wants_graph
    for profile, (least, most) in usable_ranges(harness, model, settings, choices).items():
        batches = batch_limits(least, most, choices.max_batch)
        groups = [[batch] for batch in batches] if has_one_size else [batches]
        for group in groups:
            space = space_of(group, choices.stream_counts(settings), choices)
            yield replace(settings, opt_profile=profile), space


def usable_ranges(harness: Harness, model: Path, settings: RunSettings, choices: Choices) -> _Ranges:
    """Those of the profiles that take a batch that the user allows, or else of the smallest."""
    allowed = max(choices.max_batch, default=None)
    ranges = _ranges(inputs_of(harness, model, settings, allowed), settings, choices)
    if not dynamic_batch_axes(inputs_of(harness, model, settings, None)):
        # Only a limit over 1 tells a worker that the first axis is a batch.
        for profile, (least, most) in ranges.items():
            ranges[profile] = (min(max(least, 2), most), most)
    if allowed is None:
        return ranges
    largest = max(most for _, most in ranges.values())
    if len(choices.max_batch) > 1 and allowed > largest:
        raise InputError(f"--max-batch lists {allowed}, and the model takes {largest} at most.")
    usable = {profile: span for profile, span in ranges.items() if span[0] <= allowed}
    smallest = min(ranges, key=ranges.__getitem__)
    return usable or {smallest: ranges[smallest]}


def inputs_of(harness: Harness, model: Path, settings: RunSettings, max_batch: int | None) -> list[Tensor]:
    """The model's inputs, with the batch axes that a worker will see under that limit."""
    tensors = harness.models.tensors(model, settings)
    traffic = replace(settings.load, max_batch=max_batch)
    settings = replace(settings, load=traffic)
    if model_source(model, settings.provider).kind == "onnx":
        tensors = with_onnx_batch_axes(model, tensors, settings)
    else:
        tensors = with_batch_axes(tensors, settings)
    return [tensor for tensor in tensors if tensor.mode == "input"]


def space_of(batches: Sequence[int], stream_counts: Sequence[int], choices: Choices) -> Space:
    pairs = []
    for streams in stream_counts:
        pairs += [(batch, streams) for batch in batches]
    delays = choices.max_delay_s
    longest_s = delays[0] if len(delays) == 1 else math.inf
    listed = delays if len(delays) > 1 else None
    return Space(pairs, listed, longest_s, prunes=len(choices.max_batch) < 2)


def batch_limits(least: int, most: int, given: Sequence[int]) -> list[int]:
    """The batch limits to try: those listed, or else the powers of 2 between two ends."""
    if len(given) > 1:
        return [batch for batch in given if batch <= most] or list(given)
    top = min(most, given[0] if given else max(least, _LARGEST))
    powers = (1 << power for power in range(top.bit_length()))
    return sorted({batch for batch in (least, *powers) if least <= batch < top} | {top})


def _ranges(inputs: Sequence[Tensor], settings: RunSettings, choices: Choices) -> _Ranges:
    """The batches that the model takes, in each profile that the settings allow."""
    axes = dynamic_batch_axes(inputs)
    batched = [tensor for tensor in inputs if tensor.name in axes]
    wanted = settings.opt_profile if isinstance(settings.opt_profile, int) else None
    if not batched:
        size = batch_of(inputs, {tensor.name: tensor.shape for tensor in inputs}) or 1
        return {wanted: (size, size)}
    if not batched[0].profiles:  # an ONNX model
        least = min(_batches_in(settings.build.min_shapes, axes), default=1)
        most = max(_batches_in(settings.build.max_shapes, axes) or choices.max_batch, default=_LARGEST_FROM_ONNX)
        return {wanted: (max(least, 1), most)}
    ranges: _Ranges = {}
    seen = []  # TensorRT 8.6 has twin profiles, for its streams
    for index, profile in enumerate(zip(*(tensor.profiles for tensor in batched), strict=True)):
        if wanted in (None, index) and profile not in seen:
            seen.append(profile)
            with_axes = list(zip(profile, axes.values(), strict=True))
            least = max(1, *(allowed.min[axis] for allowed, axis in with_axes))
            most = min(allowed.max[axis] for allowed, axis in with_axes)
            ranges[index] = (least, most)
    return ranges or {wanted: (1, 1)}  # loading then says that there is no such profile


def _batches_in(profiles: Sequence[Shapes], axes: Mapping[str, int]) -> list[int]:
    sizes = []
    for shapes in profiles:
        for pattern, shape in shapes.items():
            for name in matches(pattern, axes):
                if axes[name] < len(shape):
                    sizes.append(shape[axes[name]])
    return sizes
