"""The shapes of a decoder's prefill and of its steps."""

from collections.abc import Mapping, Sequence

from trtbench.errors import InputError
from trtbench.models.decoder.sequences import Sequences
from trtbench.models.decoder.structure import DecoderStructure, dim_name
from trtbench.models.sizing import PartialShapes, complete, is_batched, sizes_in, unsettled
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, common_batch, misfit
from trtbench.units import format_shape

DEFAULT_TOKENS = 128
_LARGEST_BUILT, _LONGEST_BUILT = 8, 1024


class Decoder(DecoderStructure):
    """A decoder, with the sizes that its inputs take in one generation."""

    def _rows_in_profiles(self, tensor: Tensor, axis: int) -> int:
        """For each sequence. An engine has no names, but its ranges are that many times as wide."""
        ratios = set()
        for ours, prompts in zip(tensor.profiles, self.prompt.profiles, strict=True):
            for rows, batch in ((ours.opt, prompts.opt), (ours.max, prompts.max)):
                ratios.add(rows[axis] / max(batch[0], 1))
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
        """What the inputs that `may_fold` their heads say of it, or else what the others do."""
        shapes = []
        for name, tensor in self.inputs.items():
            if name not in given or not is_batched(tensor) or self.may_fold_heads(name) != may_fold:
                continue
            if self._rows(tensor, 0, 1) is not None:
                rows = self._rows_in_profiles(tensor, 0) if may_fold else 1
                shapes.append((*(size // rows for size in given[name][:1]), *given[name][1:]))
        return common_batch(shapes)

    def sequences(self, given: Shapes) -> Sequences:
        """What is not given is the default, as far as the model allows."""
        settings, lead, axes = self._settings, self.prompt, self.prompt_axes
        sizes = sizes_in(list(self.inputs.values()), given, settings.sizes())

        def known(tensor: Tensor, axis: int) -> int | None:
            if len(shape := given.get(tensor.name, tensor.shape)) != len(tensor.shape):
                raise misfit(tensor.name, shape, tensor.shape)
            return shape[axis] if shape[axis] >= 0 else sizes.get(dim_name(tensor, axis))

        batch = (known(lead, 0) or self._given_batch(given, may_fold=False)) if axes > 1 else 1
        prompt = known(lead, axes - 1) if axes else 1
        for flag, asked, own in (
            ("--batch", settings.largest_batch, batch),
            ("--prompt-tokens", settings.prompt_tokens, prompt),
        ):
            if asked and own and asked != own:
                raise InputError(
                    f"{flag} is {asked}, but the model or another flag makes that {own}.",
                    f"'{lead.name}' is {format_shape(given.get(lead.name, lead.shape))}.",
                )
        growing = [(self.inputs[x], self.length_axis(x) or 0) for x in self.links if self.grows(x)]
        past = next((x for own in growing if (x := known(*own)) is not None), None)
        least = max(
            (min(p.min[i] for p in x.profiles) for x, i in growing if x.profiles), default=0
        )
        padding = least if past is None and self.having("mask") else 0
        past = least if past is None else past
        room = (self.room or 4 * DEFAULT_TOKENS) - past
        longest = max(
            (each.max[axes - 1] for each in lead.profiles if axes), default=DEFAULT_TOKENS
        )
        prompt = settings.prompt_tokens or prompt or max(min(DEFAULT_TOKENS, longest, room // 2), 1)
        new = min(DEFAULT_TOKENS, room - prompt + 1) if self.room else DEFAULT_TOKENS
        smallest = min((each.min[0] for each in lead.profiles if axes > 1), default=1)
        batch = settings.largest_batch or batch or self._given_batch(given, may_fold=True)
        found = Sequences(
            batch or max(smallest, 1), prompt, settings.new_tokens or max(new, 1), past, padding
        )
        if self.room and found.context > self.room:
            raise InputError(
                f"The context would reach {found.context:,} tokens, and the model has room for "
                f"{self.room:,}.",
                "Lower --prompt-tokens or --new-tokens, or export it with a longer cache. A state "
                "that never fills, as a recurrent one, takes --role NAME=state.",
            )
        return found

    def has_one_for_each_token(self, tensor: Tensor) -> bool:
        """Of positions. A model may take only the first, as one number or one for each sequence."""
        return tensor.shape[-1:] not in ((), (1,)) and not (
            self.batch_name and dim_name(tensor, -1) == self.batch_name
        )

    def shapes(self, own: Sequences, step: int, room: int) -> PartialShapes:
        """Step 0 is the prefill. `room` is the length of a cache that is dynamic but in place."""
        found: dict[str, tuple[int | None, ...]] = {}
        for name, tensor in self.inputs.items():
            if name in self.roles and tensor.is_shape_tensor:  # whose values stand for its shape
                found[name] = (own.counter(self.roles[name], step),)
            elif name in self.roles or name in self.links or is_batched(tensor):
                found[name] = self._shape(tensor, own, step, room)
        return found

    def _shape(
        self, tensor: Tensor, own: Sequences, step: int, room: int
    ) -> tuple[int | None, ...]:
        shape: list[int | None] = [None if size < 0 else size for size in tensor.shape]
        role, past, length = self.role(tensor.name), own.before(step), own.length(step)
        if (axis := self._batch_axis(tensor)) is not None:
            shape[axis] = self._rows(tensor, axis, own.batch)
        if role == "embeddings":
            shape[-2] = length
        elif (role == "tokens" and shape) or (
            role == "positions" and self.has_one_for_each_token(tensor)
        ):
            shape[-1] = length
        elif role == "mask":
            if tensor.shape[-1] < 0:
                shape[-1] = past + length if self.is_growing else room
            if len(shape) > 2 and tensor.shape[-2] < 0:
                shape[-2] = length
        elif tensor.name in self.links and (axis := self.length_axis(tensor.name)) is not None:
            shape[axis] = past if self.grows(tensor.name) else room
        return tuple(shape)

    def with_given(self, given: Shapes, own: Sequences, step: int, room: int) -> PartialShapes:
        """A state's given shape is that of its start, and a role's that of the prefill."""
        found: dict[str, tuple[int | None, ...]] = dict(given)
        for name, shape in self.shapes(own, step, room).items():
            if name not in given:
                found[name] = shape
            elif name in self.roles:
                pairs = zip(shape, given[name], strict=False)
                found[name] = tuple(stated if size is None else size for size, stated in pairs)
            elif name in self.links and self.grows(name):
                grown = list(given[name])
                grown[self.length_axis(name) or 0] = own.before(step)
                found[name] = tuple(grown)
        return found

    def with_encoder_length(self, shapes: PartialShapes, sizes: Mapping[str, int]) -> PartialShapes:
        """The encoder's cache and mask are as long as its states, whatever they call that size."""
        inputs = list(self.inputs.values())
        data = [*self.without_role, *(x for x in inputs if self.role(x.name) == "data")]
        states = [tensor for tensor in data if roles.is_float(tensor) and len(tensor.shape) == 3]
        states = [tensor for tensor in states if roles.is_of_the_encoder(tensor.name)] or states
        open_axes = unsettled(inputs, shapes, sizes)
        if len(states) != 1 or 1 in open_axes[states[0].name]:
            return shapes
        length, found = complete(inputs, shapes, sizes, None)[states[0].name][1], dict(shapes)
        for name, axes in open_axes.items():
            if self.role(name) in ("encoder-cache", "encoder-mask") and len(axes) == 1:
                shape = list(shapes.get(name, [None] * len(self.inputs[name].shape)))
                shape[axes[0]] = length
                found[name] = tuple(shape)
        return found

    def room_for(self, given: Shapes, own: Sequences) -> int:
        """What a dynamic cache that is written in place was given, or else just enough."""
        sizes = sizes_in(list(self.inputs.values()), given, self._settings.sizes())
        room = self.room or own.context
        for name in (name for name in self.links if not self.grows(name)):
            if (axis := self.length_axis(name)) is not None:
                tensor = self.inputs[name]
                least = min((each.min[axis] for each in tensor.profiles), default=0)
                room = given[name][axis] if name in given else max(room, least)
                room = sizes.get(dim_name(tensor, axis), room)
        if room < own.context:
            raise InputError(
                f"The context would reach {own.context:,} tokens, in a cache of {room:,}."
            )
        return room


def decoder_of(tensors: Sequence[Tensor], settings: RunSettings | None = None) -> Decoder:
    """With the roles and the links that the `settings` give, and none of their sizes."""
    settings = settings or RunSettings()
    return Decoder(tensors, RunSettings(new_tokens=1, roles=settings.roles, feed=settings.feed))


def looks_like_decoder(tensors: Sequence[Tensor], settings: RunSettings | None = None) -> bool:
    try:
        return bool(decoder_of(tensors, settings).roles)
    except InputError:
        return False


def usual_ranges(
    tensors: Sequence[Tensor], batch: int | None = None, settings: RunSettings | None = None
) -> Sequences:
    """What to build a decoder for when nothing is asked: as much of the usual as it takes."""
    decoder = decoder_of(tensors, settings)
    room = decoder.room or 2 * _LONGEST_BUILT
    own_batch, own_prompt = (1, 1, *decoder.prompt.shape[: decoder.prompt_axes])[-2:]
    prompt = own_prompt if own_prompt > 0 else max(min(_LONGEST_BUILT, room - 1), 1)
    new = max(min(_LONGEST_BUILT, room - prompt + 1), 1)
    return Sequences(batch or (own_batch if own_batch > 0 else _LARGEST_BUILT), prompt, new)
