"""The shapes of a decoder's prefill and of its steps."""

from collections.abc import Mapping, Sequence

from trtbench.errors import InputError
from trtbench.models.sizing import PartialShapes, complete, dim_name, is_batched, sizes_in, unsettled
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import Sizes, names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, common_batch, misfit
from trtbench.units import format_shape

from .sequences import Sequences
from .structure import DecoderStructure

DEFAULT_TOKENS = 128
_LARGEST_BUILT = 8  # sequences in a batch
_LONGEST_BUILT = 1024  # tokens in a prompt, and new ones


class Decoder(DecoderStructure):
    """A decoder, with the sizes that its inputs take in one generation."""

    def _rows_in_profiles(self, tensor: Tensor, axis: int) -> int:
        """A state's rows for each sequence, by how much wider its ranges are than the prompt's.

        An engine has no names for its dimensions, which would tell.
        """
        ratios = set()
        for profile, prompt_profile in zip(tensor.profiles, self.prompt.profiles, strict=True):
            ratios.add(profile.opt[axis] / max(prompt_profile.opt[0], 1))
            ratios.add(profile.max[axis] / max(prompt_profile.max[0], 1))
        ratio = ratios.pop() if len(ratios) == 1 else 1.0
        return int(ratio) if ratio >= 1 and ratio.is_integer() else 1

    def _rows(self, tensor: Tensor, axis: int, batch: int) -> int | None:
        """The size of its batch axis, or None if the sizes of names settle that."""
        text = dim_name(tensor, axis)
        if tensor.name in self.roles or (text and text == self.batch_name):
            return batch
        if self.batch_name in names_in([text]) or text in self._settings.dims:
            return None
        return batch * self._rows_in_profiles(tensor, axis) if tensor.name in self.links else batch

    def pins_batch(self, given: Shapes) -> bool:
        """Whether some input has a size that holds at only one batch."""
        for name, tensor in self.inputs.items():
            if tensor.is_shape_tensor or (axis := self._batch_axis(tensor)) is None:
                continue
            text = dim_name(tensor, axis)
            is_its_batch = axis == 0 or self.batch_name in names_in([text])
            is_sized = text != self.batch_name and text in self._settings.dims
            if is_its_batch and (name in given or (is_sized and name in self.links)):
                return True
        return False

    def _given_batch(self, given: Shapes, may_fold: bool) -> int | None:
        """The batch in the given shapes of the inputs that `may_fold` heads, or of the others."""
        shapes = []
        for name, tensor in self.inputs.items():
            if name not in given or not is_batched(tensor) or self.may_fold_heads(name) != may_fold:
                continue
            if self._rows(tensor, 0, 1) is not None:
                rows = self._rows_in_profiles(tensor, 0) if may_fold else 1
                batch = [size // rows for size in given[name][:1]]
                shapes.append((*batch, *given[name][1:]))
        return common_batch(shapes)

    def sequences(self, given: Shapes) -> Sequences:
        """The lengths of a generation. Those not given are the default, if the model allows it."""
        settings = self._settings
        sizes = sizes_in(list(self.inputs.values()), given, settings.sizes())
        batch, prompt = self._batch_and_prompt(given, sizes)
        past, padding = self._past_and_padding(given, sizes)
        room = (self.room or 4 * DEFAULT_TOKENS) - past
        profiles = self.prompt.profiles
        if not prompt:
            limits = [profile.max[self.prompt_axes - 1] for profile in profiles]
            prompt = max(min(DEFAULT_TOKENS, max(limits, default=DEFAULT_TOKENS), room // 2), 1)
        batch = batch or self._given_batch(given, may_fold=True)
        if not batch:
            batch = max(min((profile.min[0] for profile in profiles), default=1), 1)
        new = min(DEFAULT_TOKENS, room - prompt + 1) if self.room else DEFAULT_TOKENS
        sequences = Sequences(batch, prompt, settings.new_tokens or max(new, 1), past, padding)
        if self.room and sequences.context > self.room:
            raise InputError(
                f"The context would reach {sequences.context:,} tokens, and the model has room for {self.room:,}.",
                "Lower --prompt-tokens or --new-tokens, or export it with a longer cache. A state "
                "that never fills, as a recurrent one, takes --role NAME=state.",
            )
        return sequences

    def _batch_and_prompt(self, given: Shapes, sizes: Sizes) -> tuple[int | None, int | None]:
        """The batch and the prompt's length, where the model or the flags set them."""
        tensor = self.prompt
        settings = self._settings
        batch: int | None = 1
        if self.prompt_axes > 1:
            batch = _known_size(tensor, 0, given, sizes) or self._given_batch(given, may_fold=False)
        prompt = _known_size(tensor, self.prompt_axes - 1, given, sizes) if self.prompt_axes else 1
        for flag, asked, known in (
            ("--batch", settings.largest_batch, batch),
            ("--prompt-tokens", settings.prompt_tokens, prompt),
        ):
            if asked and known and asked != known:
                raise InputError(
                    f"{flag} is {asked}, but the model or another flag makes that {known}.",
                    f"'{tensor.name}' is {format_shape(given.get(tensor.name, tensor.shape))}.",
                )
        return settings.largest_batch or batch, settings.prompt_tokens or prompt

    def _past_and_padding(self, given: Shapes, sizes: Sizes) -> tuple[int, int]:
        """The tokens that the cache starts with, and how many of those are masked out."""
        least = 0  # that the profiles allow
        for name in filter(self.grows, self.links):
            tensor = self.inputs[name]
            axis = self.length_axis(name) or 0
            if (past := _known_size(tensor, axis, given, sizes)) is not None:
                return past, 0
            least = max(least, min((profile.min[axis] for profile in tensor.profiles), default=0))
        return least, (least if self.input_with_role("mask") else 0)

    def has_one_for_each_token(self, tensor: Tensor) -> bool:
        """Whether an input takes every token's position, and not only each sequence's first."""
        if tensor.shape[-1:] in ((), (1,)):
            return False
        return not self.batch_name or dim_name(tensor, -1) != self.batch_name

    def shapes(self, sequences: Sequences, step: int, room: int) -> PartialShapes:
        """The inputs' shapes at a step, as far as generation sets them. Step 0 is the prefill.

        `room` is the length of a cache that is dynamic but written in place.
        """
        shapes: dict[str, tuple[int | None, ...]] = {}
        for name, tensor in self.inputs.items():
            if name in self.roles and tensor.is_shape_tensor:  # whose values stand for its shape
                shapes[name] = (sequences.counter(self.roles[name], step),)
            elif name in self.roles or name in self.links or is_batched(tensor):
                shapes[name] = self._shape(tensor, sequences, step, room)
        return shapes

    def _shape(self, tensor: Tensor, sequences: Sequences, step: int, room: int) -> tuple[int | None, ...]:
        shape: list[int | None] = [None if size < 0 else size for size in tensor.shape]
        role = self.role(tensor.name)
        past = sequences.before(step)
        length = sequences.length(step)
        if (axis := self._batch_axis(tensor)) is not None:
            shape[axis] = self._rows(tensor, axis, sequences.batch)
        has_all_positions = role == "positions" and self.has_one_for_each_token(tensor)
        if role == "embeddings":
            shape[-2] = length
        elif (role == "tokens" and shape) or has_all_positions:
            shape[-1] = length
        elif role == "mask":
            if tensor.shape[-1] < 0:
                shape[-1] = past + length if self.is_growing else room
            if len(shape) > 2 and tensor.shape[-2] < 0:
                shape[-2] = length
        elif tensor.name in self.links and (axis := self.length_axis(tensor.name)) is not None:
            shape[axis] = past if self.grows(tensor.name) else room
        return tuple(shape)

    def with_given(self, given: Shapes, sequences: Sequences, step: int, room: int) -> PartialShapes:
        """The shapes at a step, with what they leave open taken from those that were given.

        A state's given shape is that of its start, and a role's that of the prefill.
        """
        shapes: dict[str, tuple[int | None, ...]] = dict(given)
        for name, shape in self.shapes(sequences, step, room).items():
            if name not in given:
                shapes[name] = shape
            elif name in self.roles:
                filled = []
                for size, stated in zip(shape, given[name], strict=False):
                    filled.append(stated if size is None else size)
                shapes[name] = tuple(filled)
            elif name in self.links and self.grows(name):
                grown = list(given[name])
                grown[self.length_axis(name) or 0] = sequences.before(step)
                shapes[name] = tuple(grown)
        return shapes

    def with_encoder_length(self, shapes: PartialShapes, sizes: Mapping[str, int]) -> PartialShapes:
        """The shapes, with the encoder's cache and mask as long as its states, by any name."""
        inputs = list(self.inputs.values())
        data = self.without_role + [tensor for tensor in inputs if self.role(tensor.name) == "data"]
        states = [tensor for tensor in data if roles.is_float(tensor) and len(tensor.shape) == 3]
        states = [tensor for tensor in states if roles.is_of_the_encoder(tensor.name)] or states
        open_axes = unsettled(inputs, shapes, sizes)
        if len(states) != 1 or 1 in open_axes[states[0].name]:
            return shapes
        length = complete(inputs, shapes, sizes, None)[states[0].name][1]
        settled = dict(shapes)
        for name, axes in open_axes.items():
            if self.role(name) in ("encoder-cache", "encoder-mask") and len(axes) == 1:
                shape = list(shapes.get(name, [None] * len(self.inputs[name].shape)))
                shape[axes[0]] = length
                settled[name] = tuple(shape)
        return settled

    def cache_length_for(self, given: Shapes, sequences: Sequences) -> int:
        """The length of a dynamic cache that is written in place: as given, or just enough."""
        sizes = sizes_in(list(self.inputs.values()), given, self._settings.sizes())
        room = self.room or sequences.context
        for name in self.links:
            if not self.grows(name) and (axis := self.length_axis(name)) is not None:
                tensor = self.inputs[name]
                least = min((profile.min[axis] for profile in tensor.profiles), default=0)
                room = given[name][axis] if name in given else max(room, least)
                room = sizes.get(dim_name(tensor, axis), room)
        if room < sequences.context:
            raise InputError(f"The context would reach {sequences.context:,} tokens, in a cache of {room:,}.")
        return room


def _known_size(tensor: Tensor, axis: int, given: Shapes, sizes: Sizes) -> int | None:
    """An axis's size: by the shape that was given, by the model's own, or by its name."""
    shape = given.get(tensor.name, tensor.shape)
    if len(shape) != len(tensor.shape):
        raise misfit(tensor.name, shape, tensor.shape)
    return shape[axis] if shape[axis] >= 0 else sizes.get(dim_name(tensor, axis))


def decoder_of(tensors: Sequence[Tensor], settings: RunSettings | None = None) -> Decoder:
    """A decoder with the roles and the links that `settings` give, and none of their sizes."""
    settings = settings or RunSettings()
    return Decoder(tensors, RunSettings(new_tokens=1, roles=settings.roles, feed=settings.feed))


def looks_like_decoder(tensors: Sequence[Tensor], settings: RunSettings | None = None) -> bool:
    try:
        return bool(decoder_of(tensors, settings).roles)
    except InputError:
        return False


def usual_ranges(decoder: Decoder, batch: int | None) -> Sequences:
    """What to build a decoder for when nothing is asked: as much of the usual as it takes."""
    room = decoder.room or 2 * _LONGEST_BUILT
    declared = decoder.prompt.shape[: decoder.prompt_axes]
    declared_batch, prompt = (1, 1, *declared)[-2:]  # an axis that it lacks counts as 1
    if prompt <= 0:
        prompt = max(min(_LONGEST_BUILT, room - 1), 1)
    if not batch:
        batch = declared_batch if declared_batch > 0 else _LARGEST_BUILT
    new = max(min(_LONGEST_BUILT, room - prompt + 1), 1)
    return Sequences(batch, prompt, new)
