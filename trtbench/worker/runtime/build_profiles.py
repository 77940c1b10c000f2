"""The optimisation profiles of an engine that is about to be built."""

import dataclasses
import math
import shlex
from collections.abc import Sequence

from trtbench.errors import InputError
from trtbench.models.batches import check_batch, dynamic_batch_axes, may_be_batch
from trtbench.models.decoder.shapes import Decoder
from trtbench.models.decoder.unknown_inputs import no_role
from trtbench.models.sizing import (
    OLD_MASK,
    PartialShapes,
    check_names,
    complete,
    sizes_in,
    unsettled,
)
from trtbench.spec.description import Range, Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, by_name, fits, folded, misfit
from trtbench.spec.warnings import Warn
from trtbench.units import COUNT, format_shape, format_shapes, listed
from trtbench.worker.runtime.feed import feeds_of
from trtbench.worker.runtime.profiles import shapes_at

Profile = dict[str, Range]


def plan_profiles(
    tensors: Sequence[Tensor], settings: RunSettings, warn: Warn, linked: Sequence[Shapes] = ()
) -> list[Profile]:
    """A range for every input in every profile, which holds every sample that is to be run.

    `linked` has the shapes that earlier stages of a pipeline give, for each sample.
    """
    inputs, build = [tensor for tensor in tensors if tensor.mode == "input"], settings.build
    check_names(inputs, settings)
    given = [feed.given_shapes() for feed in feeds_of(inputs, settings).values()]
    count = max(len(given), len(linked))
    samples = [
        {**given[i % len(given)], **(linked[i % len(linked)] if linked else {})}
        for i in range(count)
    ]
    lists = build.shape_lists
    names = [tensor.name for tensor in inputs]
    stated_shapes = (by_name(shapes, names) for each in lists for shapes in each)
    for shapes in (*stated_shapes, *_distinct(samples)):
        for tensor in (tensor for tensor in inputs if tensor.name in shapes):
            _check_shape(tensor, shapes[tensor.name])
    if settings.generates and not any(lists) and Decoder(tensors, settings).roles:
        planned = _for_generation(tensors, settings, samples, warn)
    else:
        check_batch(inputs, settings)
        planned = []
        for index in range(build.profiles):
            low, opt, high = (by_name(each[index], names) if each else {} for each in lists)
            planned.append(_as_stated(inputs, settings, samples, low, opt, high))
            stated = {**low, **high, **samples[0], **opt}
            batched = bool(settings.largest_batch or settings.load.is_open)
            _warn_of_guesses(inputs, stated, settings, planned[-1], warn, batched)
    for profile in planned:
        for tensor in inputs:
            _check(tensor, profile[tensor.name])
    return planned


def flags_give_every_size(tensors: Sequence[Tensor], settings: RunSettings) -> bool:
    """Whether nothing would have to be guessed, were there no --input."""
    guesses: list[str] = []
    try:
        flags = dataclasses.replace(settings, inputs=())
        plan_profiles(tensors, flags, lambda code, message, flag=None: guesses.append(message))
    except InputError:
        return False
    return not guesses


def _as_stated(
    inputs: Sequence[Tensor],
    settings: RunSettings,
    samples: Sequence[Shapes],
    low: Shapes,
    opt: Shapes,
    high: Shapes,
) -> Profile:
    """opt falls back on the shapes to be run, then on max, then on min. min and max fall back on
    the ranges of --dim, and then on opt. Under load, the batch of that min is 1.
    """
    names = [tensor.name for tensor in inputs]
    stated = {**low, **high, **samples[0], **opt}
    fallback = complete(inputs, stated, {}, None)
    for layer in (low, high):
        fallback = complete(inputs, layer, {}, fallback)

    def to_run(given: Shapes) -> Shapes:
        shapes = shapes_at(inputs, given, settings.sizes(), settings.largest_batch, fallback)
        if settings.build.profiles > 1:
            least, most = (complete(inputs, bound, {}, shapes) for bound in (low, high))
            shapes = {name: _clamped(shapes[name], least[name], most[name]) for name in names}
        return complete(inputs, opt, {}, shapes)

    def at_end(shapes: Shapes, bound: int) -> Shapes:
        ranged = {
            x: settings.sizes(bound)[x]
            for x, own in settings.dims.items()
            if isinstance(own, tuple)
        }
        ends, middle = (by_name(settings.sized_shapes(each), names) for each in (bound, 1))
        moved = {name: shape for name, shape in ends.items() if shape != middle[name]}
        batch = 1 if settings.load.is_open and not bound else None
        shapes = shapes_at(inputs, moved, ranged, batch, shapes)
        return complete(inputs, high if bound else low, {}, shapes)

    each = list(map(to_run, _distinct(samples)))
    return _spanning(
        [at_end(shapes, 0) for shapes in each],
        _middle(each),
        [at_end(shapes, 2) for shapes in each],
    )


def _for_generation(
    tensors: Sequence[Tensor], settings: RunSettings, samples: Sequence[Shapes], warn: Warn
) -> list[Profile]:
    """One for the prefill and one for the steps. Both also take any smaller batch or prompt."""
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    prefills, steps, tuned = [], [], []
    for given, bound in ((given, bound) for given in _distinct(samples) for bound in (0, 2, 1)):
        own = dataclasses.replace(settings, dims=settings.sizes(bound))
        decoder = Decoder(tensors, own)
        asked = decoder.sequences(given)
        room, lengths = decoder.room_for(given, asked), decoder.prompt.shape[: decoder.prompt_axes]
        if unsized := [
            x.name for x in decoder.without_role if x.is_shape_tensor and x.name not in given
        ]:
            raise no_role(unsized)
        smallest = dataclasses.replace(
            asked,
            batch=asked.batch if decoder.pins_batch(given) else 1,
            prompt=1 if lengths[-1:] == (-1,) else asked.prompt,
        )
        calls = ((asked, 0), (smallest, 0), (smallest, 1), (asked, max(asked.new - 1, 1)))
        partial = [decoder.with_given(given, *call, room) for call in calls]
        partial.append(decoder.with_given(given, asked, max(asked.new // 2, 1), room))
        partial = [decoder.with_encoder_length(shapes, own.sizes()) for shapes in partial]
        whole = [complete(inputs, shapes, own.sizes(), None) for shapes in partial]
        prefills += whole[:2]
        steps += whole[2:]
        tuned += [(whole[0], whole[-1])] * (bound == 1)
    middles = (_middle(list(each)) for each in zip(*tuned, strict=True))
    planned = [
        _spanning(own, opt, own) for own, opt in zip((prefills, steps), middles, strict=True)
    ]
    _warn_of_guesses(inputs, partial[0], settings, planned[0], warn)
    return planned[: 1 + (planned[0] != planned[1])]


def _distinct(samples: Sequence[Shapes]) -> list[Shapes]:
    return list({repr(shapes): shapes for shapes in samples}.values())


def _middle(each: Sequence[Shapes]) -> Shapes:
    return sorted(each, key=lambda shapes: sum(map(math.prod, shapes.values())))[len(each) // 2]


def _spanning(lows: Sequence[Shapes], opt: Shapes, highs: Sequence[Shapes]) -> Profile:
    def axes(each: Sequence[Shapes], name: str) -> list[Shape]:
        return list(zip(*(shapes[name] for shapes in each), strict=True))

    return {
        name: Range(
            min=tuple(map(min, axes(lows, name))), opt=shape, max=tuple(map(max, axes(highs, name)))
        )
        for name, shape in opt.items()
    }


def _warn_of_guesses(
    inputs: Sequence[Tensor],
    given: PartialShapes,
    settings: RunSettings,
    profile: Profile,
    warn: Warn,
    batched: bool = False,
) -> None:
    """If the flags have it `batched`, no batch axis is a guess."""
    batch_axes = dynamic_batch_axes(inputs) if batched else {}
    dims, sizes = {tensor.name: tensor.dims for tensor in inputs}, settings.sizes()
    open_axes = [
        (name, axis)
        for name, axes in unsettled(inputs, given, sizes).items()
        for axis in axes
        if batch_axes.get(name) != axis
    ]
    texts = ["".join(dims[name][axis : axis + 1]) for name, axis in open_axes]
    names = [name for name in names_in(texts) if name not in sizes_in(inputs, given, sizes)]
    if guessed := {name: profile[name].opt for name, _ in open_axes}:
        which = listed(names) if names and all(texts) else "Dynamic dimensions"
        warn(
            "shapes-guessed",
            f"{which} had no size, so that was guessed and set to 1: "
            f"{format_shapes(folded(guessed, profile))}. Give real sizes with --shapes or "
            "--dim, or with --min-shapes, --opt-shapes and --max-shapes.",
            _flag_for_sizes(open_axes, inputs, profile),
        )
    is_old = any(OLD_MASK in own for own in dims.values()) and OLD_MASK not in sizes
    if is_old and settings.sizes(2).get("sequence_length", 1) > 1 and not settings.generates:
        warn(
            "shapes-guessed",
            f"'{OLD_MASK}' was taken at its word, but older Optimum exports mean the past plus the "
            f"sequence by it. If this is one, set it yourself: --dim '{OLD_MASK}=N'.",
        )


def _flag_for_sizes(
    open_axes: Sequence[tuple[str, int]], inputs: Sequence[Tensor], profile: Profile
) -> str | None:
    """What would give the guessed sizes, other than a batch's: 1 is a fine guess for that."""
    tensors = {tensor.name: tensor for tensor in inputs}
    batches = {text for x in inputs for axis, text in enumerate(x.dims) if may_be_batch(x, axis)}
    named: list[str] = []
    shapes: dict[str, list[int | str]] = {}
    for name, axis in open_axes:
        text = "".join(tensors[name].dims[axis : axis + 1])
        if text:
            named += [x for x in names_in([text]) if x not in batches]
        elif not may_be_batch(tensors[name], axis):
            shapes.setdefault(name, list(profile[name].opt))[axis] = "N"
    flags = [f"--dim {shlex.quote(f'{name}=N')}" for name in dict.fromkeys(named)]
    flags += [f"--shapes {shlex.quote(format_shapes(shapes))}"] if shapes else []
    return " ".join(flags) or None


def _clamped(shape: Shape, low: Shape, high: Shape) -> Shape:
    if not len(shape) == len(low) == len(high):
        return shape
    return tuple(min(max(size, a), b) for size, a, b in zip(shape, low, high, strict=True))


def _check_shape(tensor: Tensor, shape: Shape) -> None:
    if tensor.is_shape_tensor:
        count = tensor.shape[0] if tensor.shape else 1
        if len(shape) != count:
            raise InputError(
                f"'{tensor.name}' holds {count} values, so it cannot be {format_shape(shape)}."
            )
    elif not fits(shape, tensor.shape) or not all(0 <= size <= COUNT for size in shape):
        raise misfit(tensor.name, shape, tensor.shape)


def _check(tensor: Tensor, allowed: Range) -> None:
    for shape in (allowed.min, allowed.opt, allowed.max):
        _check_shape(tensor, shape)
    if not allowed.holds(allowed.opt):
        low, opt, high = map(format_shape, (allowed.min, allowed.opt, allowed.max))
        raise InputError(
            f"The shapes of '{tensor.name}' are out of order: min {low}, opt {opt}, max {high}.",
            "Each dimension needs min <= opt <= max. A bound that is left out equals opt.",
        )
