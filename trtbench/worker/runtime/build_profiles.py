"""The optimisation profiles of an engine that is about to be built."""

import itertools
import math
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtbench.errors import InputError
from trtbench.models.batches import check_batch, dynamic_batch_axes, may_be_batch
from trtbench.models.decoder.shapes import Decoder
from trtbench.models.decoder.unknown_inputs import no_role
from trtbench.models.sizing import OLD_MASK, PartialShapes, check_names, complete, sizes_in, unsettled
from trtbench.spec.description import Range, Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, by_name, fits, folded, misfit
from trtbench.spec.warnings import Warn
from trtbench.units import COUNT, format_shape, format_shapes, listed
from trtbench.worker.batching.library import SampleLibrary, library_of

from .feed import feeds_of, naming_sample
from .profiles import shapes_at

Profile = dict[str, Range]

_MIN, _OPT, _MAX = range(3)  # the bounds of a range, as the settings number them


def choose_profiles(
    tensors: Sequence[Tensor], settings: RunSettings, warn: Warn, linked: Sequence[Shapes] = ()
) -> list[Profile]:
    """A range for every input in every profile, which holds every sample that is to be run.

    `linked` has the shapes that earlier stages of a pipeline give, for each sample.
    """
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    check_names(inputs, settings)
    library = None if any(linked) else library_of(inputs, settings)
    if library:
        settings, samples = _for_batches(library, settings)
    else:
        samples = _sample_shapes(inputs, settings, linked)
    shape_lists = settings.build.shape_lists
    names = [tensor.name for tensor in inputs]
    stated = [by_name(shapes, names) for shapes in itertools.chain(*shape_lists)]
    for shapes in (*stated, *_distinct(samples)):
        _check_shapes(inputs, shapes)
    if settings.generates and not any(shape_lists) and Decoder(tensors, settings).roles:
        profiles = _for_generation(tensors, settings, samples, warn)
    else:
        check_batch(inputs, settings)
        indices, pads = range(settings.build.profiles), bool(library)
        profiles = [_as_stated(inputs, settings, samples, index, pads, warn) for index in indices]
    for profile in profiles:
        for tensor in inputs:
            _check_range(tensor, profile[tensor.name])
    return profiles


def flags_give_every_size(tensors: Sequence[Tensor], settings: RunSettings) -> bool:
    """Whether nothing would have to be guessed, were there no --input."""
    guesses: list[str] = []
    try:
        flags = replace(settings, inputs=())
        choose_profiles(tensors, flags, lambda code, message, flag=None: guesses.append(message))
    except InputError:
        return False
    return not guesses


def _for_batches(library: SampleLibrary, settings: RunSettings) -> tuple[RunSettings, list[Shapes]]:
    """The settings to size it by, and the shapes that it must take."""
    lows, opts, highs = library.profile_shapes()
    if any(settings.build.shape_lists):
        return library.settings, list(highs)
    if settings.generates:
        return library.settings, [*lows, *opts, *highs]
    build = replace(settings.build, min_shapes=lows, opt_shapes=opts, max_shapes=highs)
    return replace(library.settings, build=build), list(highs)


def _sample_shapes(inputs: Sequence[Tensor], settings: RunSettings, linked: Sequence[Shapes]) -> list[Shapes]:
    """Each sample's given and linked shapes. The shorter of those two lists is repeated."""
    given = []
    for name, feed in feeds_of(inputs, settings).items():
        with naming_sample(name):
            given.append(feed.given_shapes())
            _check_shapes(inputs, given[-1])
    samples: list[Shapes] = []
    for index in range(max(len(given), len(linked))):
        shapes = dict(given[index % len(given)])
        if linked:
            shapes.update(linked[index % len(linked)])
        samples.append(shapes)
    return samples


def _as_stated(
    inputs: Sequence[Tensor], settings: RunSettings, samples: Sequence[Shapes], index: int, pads: bool, warn: Warn
) -> Profile:
    """The profile of this `index`, from --min-shapes, --opt-shapes and --max-shapes.

    opt falls back on the shapes to be run, then on max, then on min. min and max fall back on
    the ranges of --dim, and then on opt. Under traffic, the batch of that min is 1.
    """
    names = [tensor.name for tensor in inputs]

    def flag_shapes(bound: int) -> Shapes:
        by_profile = settings.build.shape_lists[bound]
        return by_name(by_profile[index], names) if by_profile else {}

    low, opt, high = map(flag_shapes, (_MIN, _OPT, _MAX))
    stated = {**low, **high, **samples[0], **opt}
    fallback = complete(inputs, stated, {}, None)
    fallback = complete(inputs, low, {}, fallback)
    fallback = complete(inputs, high, {}, fallback)

    def shapes_to_run(given: Shapes) -> Shapes:
        shapes = shapes_at(inputs, given, settings.sizes(), settings.largest_batch, fallback)
        least = complete(inputs, low, {}, shapes)
        if pads:  # a batch is padded up to the least that the engine takes
            shapes = {name: tuple(map(max, shapes[name], least[name])) for name in names}
        if settings.build.profiles > 1:
            most = complete(inputs, high, {}, shapes)
            shapes = {name: _clamped(shapes[name], least[name], most[name]) for name in names}
        return complete(inputs, opt, {}, shapes)

    def at_bound(shapes: Shapes, bound: int) -> Shapes:
        ranged = [name for name, size in settings.dims.items() if isinstance(size, tuple)]
        sizes = {name: settings.sizes(bound)[name] for name in ranged}
        at_end = by_name(settings.sized_shapes(bound), names)
        at_opt = by_name(settings.sized_shapes(_OPT), names)
        moved = {name: shape for name, shape in at_end.items() if shape != at_opt[name]}
        batch = 1 if settings.load.is_open and bound == _MIN else None
        shapes = shapes_at(inputs, moved, sizes, batch, shapes)
        return complete(inputs, low if bound == _MIN else high, {}, shapes)

    to_run = [shapes_to_run(given) for given in _distinct(samples)]
    lows = [at_bound(shapes, _MIN) for shapes in to_run]
    highs = [at_bound(shapes, _MAX) for shapes in to_run]
    profile = _spanning(lows, _median(to_run), highs)
    batched = bool(settings.largest_batch or settings.load.is_open)
    _warn_of_guesses(inputs, stated, settings, profile, warn, batched)
    return profile


def _for_generation(
    tensors: Sequence[Tensor], settings: RunSettings, samples: Sequence[Shapes], warn: Warn
) -> list[Profile]:
    """A profile for the prefill and one for the steps. Both take any smaller batch or prompt."""
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    prefills: list[Shapes] = []
    steps: list[Shapes] = []
    usual_prefills: list[Shapes] = []
    usual_steps: list[Shapes] = []
    for given, bound in itertools.product(_distinct(samples), (_MIN, _MAX, _OPT)):
        at_bound = replace(settings, dims=settings.sizes(bound))
        sizes = at_bound.sizes()
        calls = _decoder_calls(Decoder(tensors, at_bound), given, sizes)
        prefill, smallest_prefill, smallest_step, last_step, middle_step = (
            complete(inputs, shapes, sizes, None) for shapes in calls
        )
        prefills += [prefill, smallest_prefill]
        steps += [smallest_step, last_step, middle_step]
        if bound == _OPT:
            usual_prefills.append(prefill)
            usual_steps.append(middle_step)
    for_prefill = _spanning(prefills, _median(usual_prefills), prefills)
    for_steps = _spanning(steps, _median(usual_steps), steps)
    _warn_of_guesses(inputs, calls[0], settings, for_prefill, warn)  # the last prefill, at opt
    return [for_prefill] if for_prefill == for_steps else [for_prefill, for_steps]


def _decoder_calls(decoder: Decoder, given: Shapes, sizes: dict[str, int]) -> list[PartialShapes]:
    """The shapes of the prefill, the smallest one, and the smallest, last and middle steps."""
    asked = decoder.sequences(given)
    room = decoder.cache_length_for(given, asked)
    shape_tensors = [tensor.name for tensor in decoder.without_role if tensor.is_shape_tensor]
    unsized = [name for name in shape_tensors if name not in given]
    if unsized:
        raise no_role(unsized)
    prompt_shape = decoder.prompt.shape[: decoder.prompt_axes]
    smallest = replace(
        asked,
        batch=asked.batch if decoder.pins_batch(given) else 1,
        prompt=1 if prompt_shape[-1:] == (-1,) else asked.prompt,
    )
    last = max(asked.new - 1, 1)
    middle = max(asked.new // 2, 1)
    calls = ((asked, 0), (smallest, 0), (smallest, 1), (asked, last), (asked, middle))
    partial = [decoder.with_given(given, sequences, step, room) for sequences, step in calls]
    return [decoder.with_encoder_length(shapes, sizes) for shapes in partial]


def _distinct(samples: Sequence[Shapes]) -> list[Shapes]:
    return list({repr(shapes): shapes for shapes in samples}.values())


def _median(samples: Sequence[Shapes]) -> Shapes:
    """The middle one, by their numbers of values."""
    ordered = sorted(samples, key=lambda shapes: sum(map(math.prod, shapes.values())))
    return ordered[len(ordered) // 2]


def _spanning(lows: Sequence[Shapes], opt: Shapes, highs: Sequence[Shapes]) -> Profile:
    profile = {}
    for name, shape in opt.items():
        low_axes = zip(*(shapes[name] for shapes in lows), strict=True)
        high_axes = zip(*(shapes[name] for shapes in highs), strict=True)
        least = tuple(map(min, low_axes))
        most = tuple(map(max, high_axes))
        profile[name] = Range(min=least, opt=shape, max=most)
    return profile


def _warn_of_guesses(
    inputs: Sequence[Tensor],
    given: PartialShapes,
    settings: RunSettings,
    profile: Profile,
    warn: Warn,
    batched: bool = False,
) -> None:
    """Warn of the sizes that nothing gave. If the flags have it `batched`, a batch is no guess."""
    batch_axes = dynamic_batch_axes(inputs) if batched else {}
    tensors = {tensor.name: tensor for tensor in inputs}
    sizes = settings.sizes()
    open_axes = []
    for name, axes in unsettled(inputs, given, sizes).items():
        open_axes += [(tensors[name], axis) for axis in axes if batch_axes.get(name) != axis]
    if open_axes:
        texts = [_dimension_text(tensor, axis) for tensor, axis in open_axes]
        names = [name for name in names_in(texts) if name not in sizes_in(inputs, given, sizes)]
        subject = listed(names) if names and all(texts) else "Dynamic dimensions"
        guessed = {tensor.name: profile[tensor.name].opt for tensor, _ in open_axes}
        warn(
            "shapes-guessed",
            f"{subject} had no size, so that was guessed and set to 1: "
            f"{format_shapes(folded(guessed, profile))}. Give real sizes with --shapes or "
            "--dim, or with --min-shapes, --opt-shapes and --max-shapes.",
            _flag_for_sizes(open_axes, inputs, profile),
        )
    is_old = any(OLD_MASK in tensor.dims for tensor in inputs) and OLD_MASK not in sizes
    if is_old and settings.sizes(_MAX).get("sequence_length", 1) > 1 and not settings.generates:
        warn(
            "shapes-guessed",
            f"'{OLD_MASK}' was taken at its word, but older Optimum exports mean the past plus the "
            f"sequence by it. If this is one, set it yourself: --dim '{OLD_MASK}=N'.",
        )


def _dimension_text(tensor: Tensor, axis: int) -> str:
    """What the model calls an axis, if anything."""
    return tensor.dims[axis] if axis < len(tensor.dims) else ""


def _flag_for_sizes(open_axes: Sequence[tuple[Tensor, int]], inputs: Sequence[Tensor], profile: Profile) -> str | None:
    """What would give the guessed sizes, other than a batch's: 1 is a fine guess for that."""
    batch_names = set()
    for tensor in inputs:
        batch_names |= {text for axis, text in enumerate(tensor.dims) if may_be_batch(tensor, axis)}
    dimensions: list[str] = []
    shapes: dict[str, list[int | str]] = {}
    for tensor, axis in open_axes:
        if text := _dimension_text(tensor, axis):
            dimensions += [name for name in names_in([text]) if name not in batch_names]
        elif not may_be_batch(tensor, axis):
            shape = shapes.setdefault(tensor.name, list(profile[tensor.name].opt))
            shape[axis] = "N"
    flags = [f"--dim {shlex.quote(f'{name}=N')}" for name in dict.fromkeys(dimensions)]
    if shapes:
        flags.append(f"--shapes {shlex.quote(format_shapes(shapes))}")
    return " ".join(flags) or None


def _clamped(shape: Shape, low: Shape, high: Shape) -> Shape:
    if not len(shape) == len(low) == len(high):
        return shape
    axes = zip(shape, low, high, strict=True)
    return tuple(min(max(size, least), most) for size, least, most in axes)


def _check_shapes(inputs: Sequence[Tensor], shapes: Shapes) -> None:
    for tensor in inputs:
        if tensor.name in shapes:
            _check_shape(tensor, shapes[tensor.name])


def _check_shape(tensor: Tensor, shape: Shape) -> None:
    if tensor.is_shape_tensor:
        count = tensor.shape[0] if tensor.shape else 1
        if len(shape) != count:
            raise InputError(f"'{tensor.name}' holds {count} values, so it cannot be {format_shape(shape)}.")
    elif not fits(shape, tensor.shape) or not all(0 <= size <= COUNT for size in shape):
        raise misfit(tensor.name, shape, tensor.shape)


def _check_range(tensor: Tensor, allowed: Range) -> None:
    for shape in (allowed.min, allowed.opt, allowed.max):
        _check_shape(tensor, shape)
    if not allowed.holds(allowed.opt):
        low, opt, high = map(format_shape, (allowed.min, allowed.opt, allowed.max))
        raise InputError(
            f"The shapes of '{tensor.name}' are out of order: min {low}, opt {opt}, max {high}.",
            "Each dimension needs min <= opt <= max. A bound that is left out equals opt.",
        )
