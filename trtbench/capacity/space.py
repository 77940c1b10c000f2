"""What `capacity` may try: the batches that a model takes, and those that the user allows."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbench.capacity.search import Space
from trtbench.errors import InputError
from trtbench.measure.harness import Harness
from trtbench.measure.stages import FOLDER, why_staged
from trtbench.models.batches import batch_of, dynamic_batch_axes, with_batch_axes
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.source import model_source
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, matches
from trtbench.spec.traffic_settings import LoadSettings

_LARGEST, _LARGEST_FROM_ONNX, _STREAMS = 256, 64, (1, 2, 3, 4)


@dataclass(frozen=True)
class Choices:
    """Several values are those to try. One batch limit or delay is the most to try."""

    max_batch: Sequence[int] = ()
    max_delay_s: Sequence[float] = ()
    streams: Sequence[int] = ()

    def resolved(self, settings: RunSettings) -> "Choices":
        """Checked, and with the settings' own values where there are none."""
        load = settings.load
        batches = [LoadSettings(max_batch=x).max_batch for x in self.max_batch] or [load.max_batch]
        delays = [LoadSettings(max_delay_s=x).max_delay_s for x in self.max_delay_s]
        streams = [RunSettings(streams=x).streams for x in self.streams]
        return Choices(
            sorted(set(filter(None, batches))),
            sorted(set(delays or filter(None, [load.max_delay_s]))),
            sorted(set(streams) or {settings.streams} - {1}),
        )


def spaces(
    harness: Harness, model: Path, settings: RunSettings, choices: Choices
) -> Iterator[tuple[RunSettings, Space]]:
    """One for each worker that has to be loaded: a profile keeps to its own range of batches."""
    if kind := why_staged(model, settings):  # it pads to the batch that it loads with
        counts = choices.streams if kind == FOLDER and choices.streams else (1,)
        for batch in _batches(1, max(choices.max_batch or [1]), choices.max_batch):
            yield settings, _space([(batch, count) for count in counts], choices)
        return
    has_streams = "streams" in settings.backend.capabilities
    streams = choices.streams or (_STREAMS if has_streams else (1,))
    inputs = _inputs(harness, model, settings, max(choices.max_batch, default=None))
    ranges = _ranges(inputs, settings, choices)
    if not dynamic_batch_axes(_inputs(harness, model, settings, None)):
        # Only a limit over 1 tells a worker that the first axis is a batch.
        ranges = {key: (min(max(low, 2), high), high) for key, (low, high) in ranges.items()}
    largest = max(most for _, most in ranges.values())
    if choices.max_batch[1:] and max(choices.max_batch) > largest:
        raise InputError(
            f"--max-batch lists {max(choices.max_batch)}, and the model takes {largest} at most."
        )
    usable = {key: own for key, own in ranges.items() if own[0] <= max(choices.max_batch or own)}
    for profile, (least, most) in (
        usable or dict([min(ranges.items(), key=lambda x: x[1])])
    ).items():
        batches = _batches(least, most, choices.max_batch)
        # A provider's graph has one size, to which it pads every batch.
        one_size = settings.backend.owns_memory and settings.wants_graph
        for own in [[batch] for batch in batches] if one_size else [batches]:
            pairs = [(batch, count) for count in streams for batch in own]
            yield dataclasses.replace(settings, opt_profile=profile), _space(pairs, choices)


def _inputs(
    harness: Harness, model: Path, settings: RunSettings, max_batch: int | None
) -> list[Tensor]:
    """With the batch axes that a worker will see under that limit."""
    tensors = harness.models.tensors(model, settings)
    load = dataclasses.replace(settings.load, max_batch=max_batch)
    settings = dataclasses.replace(settings, load=load)
    if model_source(model, settings.provider).kind == "onnx":
        tensors = with_onnx_batch_axes(model, tensors, settings)
    else:
        tensors = with_batch_axes(tensors, settings)
    return [tensor for tensor in tensors if tensor.mode == "input"]


def _space(pairs: Sequence[tuple[int, int]], choices: Choices) -> Space:
    delays = choices.max_delay_s
    longest_s = delays[0] if len(delays) == 1 else math.inf
    return Space(pairs, delays if delays[1:] else None, longest_s, prunes=not choices.max_batch[1:])


def _batches(least: int, most: int, given: Sequence[int]) -> list[int]:
    if given[1:]:
        return [batch for batch in given if batch <= most] or list(given)
    top = min(most, given[0] if given else max(least, _LARGEST))
    powers = (1 << power for power in range(top.bit_length()))
    return sorted({batch for batch in (least, *powers) if least <= batch < top} | {top})


def _ranges(
    inputs: Sequence[Tensor], settings: RunSettings, choices: Choices
) -> dict[int | None, tuple[int, int]]:
    """The least and the most batch, by profile."""
    axes = dynamic_batch_axes(inputs)
    batched = [tensor for tensor in inputs if tensor.name in axes]
    wanted = settings.opt_profile if isinstance(settings.opt_profile, int) else None
    if not batched:
        size = batch_of(inputs, {tensor.name: tensor.shape for tensor in inputs}) or 1
        return {wanted: (size, size)}
    if not batched[0].profiles:  # an ONNX model

        def given(profiles: Sequence[Shapes]) -> list[int]:
            sizes: list[int] = []
            for pattern, shape in (item for shapes in profiles for item in shapes.items()):
                for name in matches(pattern, axes):
                    sizes += shape[axes[name] :][:1]
            return sizes

        most = given(settings.build.max_shapes) or choices.max_batch or [_LARGEST_FROM_ONNX]
        return {wanted: (max(min(given(settings.build.min_shapes), default=1), 1), max(most))}
    found: dict[int | None, tuple[int, int]] = {}
    seen = []
    for index, own in enumerate(zip(*(tensor.profiles for tensor in batched), strict=True)):
        if wanted in (None, index) and own not in seen:  # TensorRT 8.6 has twins, for its streams
            seen.append(own)
            pairs = list(zip(own, axes.values(), strict=True))
            least = max(1, *(allowed.min[axis] for allowed, axis in pairs))
            found[index] = least, min(allowed.max[axis] for allowed, axis in pairs)
    return found or {wanted: (1, 1)}  # loading then says that there is no such profile
