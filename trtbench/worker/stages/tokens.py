"""A call plan that generates: each step's inputs follow from the token that the last one chose."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trtbench.errors import InputError, MachineError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array, Arrays
from trtbench.files.inputs import Values
from trtbench.models.sizing import complete
from trtbench.spec.roles import COUNTERS, PROMPTS, Role
from trtbench.spec.shapes import Shape, Shapes
from trtbench.units import format_shape
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.buffer import Buffer, Copy, Port
from trtbench.worker.runtime.calls import Call, Launcher
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.layout import Layout, Layouts

from .call_plan import CallPlan, at_once
from .resources import StageResources

TOKENS = "tokens"  # the name under which a later stage, or a check, finds them


def largest(scores: Array) -> Array:
    """The place of each row's largest. NumPy is far slower at 16-bit floats than at integers."""
    if scores.itemsize != 2:
        return np.asarray(scores.argmax(axis=1))
    bits = scores.view(np.int16)  # positive floats keep their order, and negative ones reverse it
    best: Array = bits.argmax(axis=1)
    for row, column in enumerate(best.tolist()):
        if bits[row, column] < 0:
            best[row] = bits[row].argmin()
    return best


def _view(buffer: Buffer, layout: Layout) -> Array:
    dtype = dtypes.numpy_dtype(layout.dtype)
    return np.frombuffer(buffer.host.bytes, dtype, math.prod(layout.shape)).reshape(layout.shape)


def _is_added(mask: Array) -> bool:
    """A mask of floats with a row for each token is added to the scores."""
    return mask.ndim > 2 and mask.dtype.kind not in "biu"


class TokenCallPlan(CallPlan):
    """A prefill, and then a step for each further token."""

    def __init__(self, resources: StageResources, feed: Feed, linked: Mapping[str, Port], repeat: int) -> None:
        # Prompts of unlike lengths start with padding, which is masked out and takes no positions.
        self._row_padding = feed.padding(resources.decoder.prompt.name)
        super().__init__(resources, feed, linked, repeat)
        self._step_buffers = {}  # those of the inputs that every step sets
        for name, tensor in self._decoder.inputs.items():
            if name in self._decoder.roles and self.count > 1:
                size = self.last[name].size_bytes
                key = "step", name, bool(self._row_padding)  # only a padded mask is written anew
                self._step_buffers[name] = resources.buffer(key, size, tensor.on_host)
        self._rows = self._layout_of_rows()
        # The prefill's have a buffer of their own, where they stay for a check of the outputs.
        self._rows_buffers = [
            resources.buffer(("scores", call), self._rows.size_bytes, on_host=True) for call in ("prefill", "step")
        ]
        self._tokens = Layout("int64", (self.sequences.batch, self.sequences.new))
        self._tokens_buffer = resources.buffer(TOKENS, self._tokens.size_bytes)
        self._is_first_request = True
        self._not_finite: Arrays = {}
        self._check_given()

    def _layout_of_rows(self) -> Layout:
        """That of what the host fetches at each step: each sequence's last scores, or its token."""
        next_token_output = str(self._decoder.next_token_output)
        scores = self.first[next_token_output]
        batch = self.sequences.batch
        width = 1 if dtypes.is_integer(scores.dtype) else math.prod(scores.shape[-1:])
        for layouts in (self.first, self.last):
            if math.prod(layouts[next_token_output].shape) % (batch * width):
                raise InputError(
                    f"'{next_token_output}' is {format_shape(scores.shape)}, which is no row of "
                    f"scores for each of {batch} sequences."
                )
        return Layout(scores.dtype, (batch, width))

    def _check_given(self) -> None:
        """Masks and positions are made here, so any that are given must be the same."""
        for name, role in self._decoder.roles.items():
            if role in PROMPTS or self.feed.source(name) is None or self._row_padding:
                continue
            layout = self.first[name]
            if not np.array_equal(self.feed.array(layout, name), self._values(0, name, layout)):
                raise InputError(
                    f"Generation sets '{name}' itself at every step, and --input gives it other values.",
                    "Leave it out, or if it must stay as given, make its --role data. Prompts "
                    "must have no padding: give those of unlike lengths as a folder of samples.",
                )

    def _choose(self) -> tuple[Shapes, list[int]]:
        self.sequences = sequences = self._decoder.sequences(self.given)
        self.count = sequences.new
        self._room = self._decoder.cache_length_for(self.given, sequences)
        candidates = profiles.candidates(self._resources.model.profiles, self._wanted_profile)
        try:
            first = self._nearest(self._options(candidates, [0]))
        except InputError as error:
            raise InputError(
                f"The prefill of {sequences.batch} x {sequences.prompt:,} tokens does not fit. {error.message}",
                "Lower --prompt-tokens or --batch, or build it again with those flags.",
            ) from None
        step_options = self._options(candidates, [1, sequences.new - 1])
        try:
            later = self._nearest(step_options) if sequences.new > 1 else first
        except InputError as error:
            raise InputError(
                f"The context would reach {sequences.context:,} tokens, at batch {sequences.batch}. {error.message}",
                "Lower --prompt-tokens, --new-tokens or --batch, or build it with those flags.",
            ) from None
        return self._at_context(first, 0), [first, later]

    def _options(self, candidates: Sequence[int], steps: Sequence[int]) -> dict[int, list[Shapes]]:
        """The shapes of these steps, in each of these profiles."""
        options = {}
        for profile in candidates:
            options[profile] = [self._at_context(profile, step) for step in steps]
        return options

    def _nearest(self, options: Mapping[int, Sequence[Shapes]]) -> int:
        return profiles.nearest(self._resources.inputs, self._resources.model.profiles, options)

    def _at_context(self, profile: int, step: int) -> Shapes:
        resources = self._resources
        partial = self._decoder.with_given(self.given, self.sequences, step, self._room)
        opt = profiles.opt_shapes(resources.inputs, profile)
        return complete(resources.inputs, partial, resources.settings.sizes(), opt)

    def _step_shapes(self, step: int, before: Layouts) -> Shapes:
        decoder = self._decoder
        before = dict(before)
        for name, output in self._links.items():
            if decoder.is_set_once(name):
                before[output] = self.first[output]
        fed = super()._step_shapes(step, before)
        planned = self._at_context(self.profiles[1], step)
        for name, output in self._links.items():
            axis = decoder.length_axis(name)
            if axis is not None and fed[name] != planned[name]:
                remedy = "A cache must grow by each token, or keep its size."
                if fed[name][0] != planned[name][0] and axis:
                    remedy = decoder.heads_remedy(name)
                raise InputError(
                    f"'{output}' is {format_shape(fed[name])}, where a cache of "
                    f"{planned[name][axis]:,} tokens would be {format_shape(planned[name])}.",
                    remedy,
                )
        return {**fed, **{name: planned[name] for name in decoder.roles}}

    @property
    def _counts_in_shapes(self) -> bool:
        """TensorRT takes a position that a model slices by for part of its shapes."""
        return any(self._decoder.inputs[name].is_shape_tensor for name in self._decoder.roles)

    @property
    def reshapes(self) -> bool:
        return super().reshapes or self._counts_in_shapes

    def _grows(self, first_step: Shapes) -> bool:
        return self._decoder.is_growing or self._counts_in_shapes

    def _shape_tensors(self, step: int) -> Shapes:
        shapes = self._at_context(self.profiles[1], step)
        return {name: shapes[name] for name in super()._shape_tensors(step)}

    def _values(self, step: int, name: str, layout: Layout) -> Array:
        decoder = self._decoder
        sequences = self.sequences
        role = decoder.role(name)
        dtype = dtypes.numpy_dtype(layout.dtype)
        if role in PROMPTS and step:
            return np.zeros(layout.shape, dtype)
        if role == "tokens" and name not in self._linked:
            scores = decoder.outputs[str(decoder.next_token_output)]
            words = 2 if dtypes.is_integer(scores.dtype) else max((2, *scores.shape[-1:]))
            return self.feed.array(layout, name, Values(0, words - 1))
        if role == "mask":
            mask = np.empty(layout.shape, dtype)
            return self._mask(mask, sequences.before(step), sequences.length(step))
        if role == "encoder-mask" and self.feed.source(name) is None:
            mask = np.empty(layout.shape, dtype)
            mask[...] = not _is_added(mask)
            return mask
        if role == "has-past":
            return np.full(layout.shape, sequences.before(step) > 0, dtype)
        if role in COUNTERS:
            values = np.full(layout.shape, self._counter(role, step, layout.shape))
            if role == "positions" and decoder.has_one_for_each_token(decoder.inputs[name]):
                values += np.arange(layout.shape[-1])
            return np.asarray(values.clip(min=0), dtype)  # an array, even with no axes
        return super()._values(step, name, layout)

    def _counter(self, role: Role, step: int, shape: Shape) -> "int | Array":
        """What an input that counts tokens starts from, in each of its rows if they differ."""
        count = self.sequences.counter(role, step)
        if role != "positions" or shape[:1] != (len(self._row_padding),):
            return count
        return np.reshape(np.subtract(count, self._row_padding), (-1, *[1] * len(shape[1:])))

    def _mask(self, mask: Array, past: int, length: int) -> Array:
        """Fill it in, for `length` new tokens after `past` earlier ones."""
        added = _is_added(mask)
        mask[...] = -1e4 if added else 0
        if mask.ndim > 2 and mask.shape[-2] >= length:
            for row in range(length):
                mask[..., row, self.sequences.padding : past + row + 1] = not added
        else:
            mask[..., self.sequences.padding : past + length] = not added
        start = self.sequences.past
        for row, padding in enumerate(self._row_padding):
            # The padding's own tokens may still see it, or they would see nothing and give NaN.
            readers = mask[row, ..., padding:, :] if mask.ndim > 2 and length > 1 else mask[row]
            readers[..., start : start + padding] = -1e4 if added else 0
        return mask

    def _values_key(self, name: str) -> object:
        if self._decoder.roles.get(name) in (None, *PROMPTS):
            return super()._values_key(name)
        return self.sequences, self._row_padding

    def _buffers_at(self, step: int) -> dict[str, Buffer]:
        return super()._buffers_at(step) | self._step_buffers

    def _delivered(self) -> list[str]:
        return []

    def port(self, name: str) -> Port:
        if name == TOKENS and name not in self._resources.outputs:
            return Port(self._tokens, self._tokens_buffer)
        return super().port(name)

    def settle(self) -> list[Call]:
        calls = super().settle()
        first_step = self.growth.layouts(1)
        next_token_output = str(self._decoder.next_token_output)
        self._scores = [_view(buffer, self._rows) for buffer in self._rows_buffers]
        self._chosen = _view(self._tokens_buffer, self._tokens)
        self._fetches = []  # the copies that follow the prefill, and those that follow a step
        for layouts, target in zip((self.first, first_step), self._rows_buffers, strict=True):
            scores = Port(layouts[next_token_output], self._buffers[next_token_output])
            self._fetches.append(self._last_scores(scores, Port(self._rows, target)))
        self._ids: Array | None = None
        self._counters: list[tuple[Array, int | Array]] = []
        self._step_copies: list[Copy] = []
        self._moving_masks: list[tuple[Buffer, int, Layout, bool]] = []
        for name, buffer in self._step_buffers.items():
            self._settle_step_input(name, buffer, first_step[name])
        return calls

    def _settle_step_input(self, name: str, buffer: Buffer, layout: Layout) -> None:
        """Arrange for what each step writes to it. `layout` is that of the first step."""
        decoder = self._decoder
        view = _view(buffer, layout)
        role = decoder.roles[name]
        widens = role == "mask" and decoder.is_growing and decoder.inputs[name].shape[-1] < 0
        if role == "mask" and (self.sequences.padding or self._row_padding or not widens):
            self._moving_masks.append((buffer, buffer.address, layout, widens))
            return
        if role in ("mask", "has-past"):  # every value is the same, whatever the shape
            np.frombuffer(buffer.host.bytes, view.dtype)[:] = self._values(1, name, layout).flat[0]
            self.stream.copy_in(buffer.address, buffer.host.address, buffer.size)
            return
        if role == "tokens":
            self._ids = view.reshape(-1)
        elif role == "embeddings":  # the prompt's last row stands in for every later one
            prompt = Port(self.first[name], self._buffers[name])
            self._fetches[0] += self._last_rows(prompt, Port(layout, buffer))
        else:
            self._counters.append((view, self._counter(role, 1, layout.shape) - 1))
        if buffer.is_on_gpu:
            self._step_copies.append((buffer.address, buffer.host.address, view.nbytes))

    def _last_scores(self, source: Port, target: Port) -> list[Copy]:
        """As `_last_rows`, but for scores that have the steps first and the batch second."""
        for layouts in (self.first, self.last):
            shape = layouts[str(self._decoder.next_token_output)].shape
            if len(shape) == 3 and shape[0] != shape[1] == self.sequences.batch:
                size = target.layout.size_bytes
                start = source.buffer.address + source.layout.size_bytes - size
                return [(target.buffer.host.address, start, size)]
        return self._last_rows(source, target)

    def _last_rows(self, source: Port, target: Port) -> list[Copy]:
        """The copies that fetch each sequence's last row to the host."""
        batch = self.sequences.batch
        to = target.buffer.host.address
        row = target.layout.size_bytes // batch
        sequence = source.layout.size_bytes // batch
        if row == sequence:
            return [(to, source.buffer.address, row * batch)]
        last_row = source.buffer.address + sequence - row
        return [(to + i * row, last_row + i * sequence, row) for i in range(batch)]

    def launch_all(self, launcher: Launcher = at_once, until: int | None = None) -> None:
        try:
            super().launch_all(launcher, until)
        except MachineError as error:
            if not (error.unexplained and self._is_first_request and self.times[0]):
                raise
            context = self.sequences.before(sum(map(bool, self.times))) + 1
            raise InputError(
                f"The model failed at a context of {context:,} tokens. {error.message}",
                "It may have no more positions. Lower --prompt-tokens or --new-tokens.",
            ) from None

    def _before_step(self, step: int) -> None:
        copy_in = self.stream.copy_in
        if self._ids is not None:
            self._ids[:] = self._chosen[:, step - 1]
        for view, before_first in self._counters:
            view[...] = before_first + step
        for copy in self._step_copies:
            copy_in(*copy)
        for buffer, address, layout, widens in self._moving_masks:
            if widens:
                layout = Layout(layout.dtype, (*layout.shape[:-1], layout.shape[-1] + step - 1))
            mask = self._mask(_view(buffer, layout), self.sequences.before(step), 1)
            copy_in(address, buffer.host.address, mask.nbytes)

    def _after_step(self, step: int) -> None:
        for copy in self._fetches[step > 0]:
            self.stream.copy_out(*copy)
        self.stream.synchronize()
        scores = self._scores[step > 0]
        self._chosen[:, step] = scores[:, 0] if scores.dtype.kind == "i" else largest(scores)
        if self._is_first_request and step and scores.dtype.kind != "i" and not self._not_finite:
            # A NaN counts as the largest score. A masked word's may rightly be minus infinity.
            best = np.take_along_axis(scores, self._chosen[:, step, None], 1)
            if not np.isfinite(best).all():
                spoilt = dtypes.portable(scores.copy(), self._rows.dtype)
                self._not_finite[f"logits_of_token_{step + 1}"] = spoilt

    def end(self) -> None:
        self._is_first_request = False
        if TOKENS in self._resources.wanted:
            buffer = self._tokens_buffer
            self.stream.copy_in(buffer.address, buffer.host.address, self._tokens.size_bytes)

    def first_outputs(self) -> Arrays:
        arrays = super().first_outputs()
        arrays[TOKENS] = arrays[TOKENS][:, :2]
        if "first_logits" in arrays and self.count > 1:
            arrays["second_logits"] = dtypes.portable(self._scores[1].copy(), self._rows.dtype)
        return arrays

    def comparable(self, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[str]:
        """A near tie may choose another token, after which the scores rightly differ."""
        if "first_logits" not in ours:
            return [TOKENS]
        goes_on_alike = "second_logits" in ours and ours[TOKENS][0, 0] == theirs[TOKENS][0, 0]
        return ["first_logits", "second_logits"] if goes_on_alike else ["first_logits"]

    def results(self) -> Arrays:
        arrays = {TOKENS: self._chosen.copy()}
        if self._scores[0].dtype.kind != "i":
            arrays["first_logits"] = dtypes.portable(self._scores[0].copy(), self._rows.dtype)
        return arrays | self._not_finite
