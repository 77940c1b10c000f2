"""A call plan that generates: each step's inputs follow from the token that the last one chose."""

import math
from collections.abc import Mapping

import numpy as np

from trtbench.errors import InputError, MachineError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.files.inputs import Values
from trtbench.models.sizing import complete
from trtbench.spec.roles import COUNTERS, PROMPTS
from trtbench.spec.shapes import Shapes
from trtbench.units import format_shape
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.place import Slot
from trtbench.worker.stages.call_plan import CallPlan, Launcher, at_once
from trtbench.worker.stages.calls import Call, Layouts
from trtbench.worker.stages.resources import Port, StageResources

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


def _view(slot: Slot, layout: Layout) -> Array:
    flat = np.frombuffer(slot.host.bytes, dtypes.numpy_dtype(layout.dtype), math.prod(layout.shape))
    return flat.reshape(layout.shape)


def _is_added(mask: Array) -> bool:
    """A mask of floats with a row for each token is added to the scores."""
    return mask.ndim > 2 and mask.dtype.kind not in "biu"


class TokenCallPlan(CallPlan):
    def __init__(
        self, resources: StageResources, feed: Feed, linked: Mapping[str, Port], repeat: int
    ) -> None:
        self._decoder = resources.decoder
        super().__init__(resources, feed, linked, repeat)
        own, chooser = self.sequences, str(resources.decoder.chooser)
        self._step_slots = {
            name: resources.slot(("step", name), self.last[name].size_bytes, tensor.on_host)
            for name, tensor in self._decoder.inputs.items()
            if name in self._decoder.roles and self.count > 1
        }
        scores = self.first[chooser]
        self._width = 1 if dtypes.is_integer(scores.dtype) else math.prod(scores.shape[-1:])
        if any(
            math.prod(x[chooser].shape) % (own.batch * self._width) for x in (self.first, self.last)
        ):
            raise InputError(
                f"'{chooser}' is {format_shape(scores.shape)}, which is no row of scores for each "
                f"of {own.batch} sequences."
            )
        self._rows = Layout(scores.dtype, (own.batch, self._width))
        # The prefill's stay, for a check of the outputs.
        self._rows_slots = [
            resources.slot(("scores", x), self._rows.size_bytes, True) for x in (0, 1)
        ]
        self._tokens = Layout("int64", (own.batch, own.new))
        self._tokens_slot = resources.slot(TOKENS, self._tokens.size_bytes)
        self._is_first_request, self._not_finite = True, dict[str, Array]()
        self._check_given()

    def _check_given(self) -> None:
        """Masks and positions are made here, so any that are given must be the same."""
        for name, role in self._decoder.roles.items():
            if role in PROMPTS or self._feed.source(name) is None:
                continue
            layout = self.first[name]
            if not np.array_equal(self._feed.array(layout, name), self._values(0, name, layout)):
                raise InputError(
                    f"Generation sets '{name}' itself at every step, and --input gives it other "
                    "values.",
                    "Leave it out, or if it must stay as given, make its --role data. Prompts "
                    "must have no padding: give those of unlike lengths as a folder of samples.",
                )

    def _choose(self) -> tuple[Shapes, list[int]]:
        resources, decoder = self._resources, self._decoder
        self.sequences = own = decoder.sequences(self.given)
        self.count, self._room = own.new, decoder.room_for(self.given, own)
        count = resources.network.profiles
        tried = profiles.candidates(count, self._wanted_profile)
        try:
            first = profiles.nearest(
                resources.inputs, count, {p: [self._at_context(p, 0)] for p in tried}
            )
        except InputError as error:
            raise InputError(
                f"The prefill of {own.batch} x {own.prompt:,} tokens does not fit. {error.message}",
                "Lower --prompt-tokens or --batch, or build it again with those flags.",
            ) from None
        steps = {p: [self._at_context(p, x) for x in (1, own.new - 1)] for p in tried}
        try:
            later = profiles.nearest(resources.inputs, count, steps) if own.new > 1 else first
        except InputError as error:
            raise InputError(
                f"The context would reach {own.context:,} tokens, at batch {own.batch}. "
                f"{error.message}",
                "Lower --prompt-tokens, --new-tokens or --batch, or build it with those flags.",
            ) from None
        return self._at_context(first, 0), [first, later]

    def _at_context(self, profile: int, step: int) -> Shapes:
        resources = self._resources
        partial = self._decoder.with_given(self.given, self.sequences, step, self._room)
        opt = profiles.opt_shapes(resources.inputs, profile)
        return complete(resources.inputs, partial, resources.settings.sizes(), opt)

    def _step_shapes(self, step: int, before: Layouts) -> Shapes:
        decoder = self._decoder
        once = {own: self.first[own] for x, own in self._links.items() if decoder.is_set_once(x)}
        found, planned = (
            super()._step_shapes(step, {**before, **once}),
            self._at_context(self.profiles[1], step),
        )
        for name in self._links:
            if (axis := decoder.length_axis(name)) is not None and found[name] != planned[name]:
                remedy = "A cache must grow by each token, or keep its size."
                if found[name][0] != planned[name][0] and axis:
                    remedy = decoder.heads_remedy(name)
                raise InputError(
                    f"'{self._links[name]}' is {format_shape(found[name])}, where a cache of "
                    f"{planned[name][axis]:,} tokens would be {format_shape(planned[name])}.",
                    remedy,
                )
        return {**found, **{name: planned[name] for name in decoder.roles}}

    @property
    def _counts_in_shapes(self) -> bool:
        """TensorRT takes a position that a model slices by for part of its shapes."""
        return any(self._decoder.inputs[name].is_shape_tensor for name in self._decoder.roles)

    @property
    def reshapes(self) -> bool:
        return super().reshapes or self._counts_in_shapes

    def _grows(self, one: Shapes) -> bool:
        return self._decoder.is_growing or self._counts_in_shapes

    def _shape_tensors(self, step: int) -> Shapes:
        shapes = self._at_context(self.profiles[1], step)
        return {name: shapes[name] for name in super()._shape_tensors(step)}

    def _values(self, step: int, name: str, layout: Layout) -> Array:
        decoder, sequences = self._decoder, self.sequences
        role, dtype = decoder.role(name), dtypes.numpy_dtype(layout.dtype)
        if role in PROMPTS and step:
            return np.zeros(layout.shape, dtype)
        if role == "tokens" and name not in self._linked:
            scores = decoder.outputs[str(decoder.chooser)]
            words = 2 if dtypes.is_integer(scores.dtype) else max((2, *scores.shape[-1:]))
            return self._feed.array(layout, name, Values(0, words - 1))
        if role == "mask":
            mask = np.empty(layout.shape, dtype)
            return self._mask(mask, sequences.before(step), sequences.length(step))
        if role == "encoder-mask" and self._feed.source(name) is None:
            mask = np.empty(layout.shape, dtype)
            mask[...] = not _is_added(mask)
            return mask
        if role == "has-past":
            return np.full(layout.shape, sequences.before(step) > 0, dtype)
        if role in COUNTERS:
            values = np.full(layout.shape, sequences.counter(role, step))
            if role == "positions" and decoder.has_one_for_each_token(decoder.inputs[name]):
                values += np.arange(layout.shape[-1])
            return values.astype(dtype)
        return super()._values(step, name, layout)

    def _mask(self, mask: Array, past: int, length: int) -> Array:
        added = _is_added(mask)
        mask[...] = -1e4 if added else 0
        if mask.ndim > 2 and mask.shape[-2] >= length:
            for row in range(length):
                mask[..., row, self.sequences.padding : past + row + 1] = not added
        else:
            mask[..., self.sequences.padding : past + length] = not added
        return mask

    def _filled(self, name: str, on_host: bool) -> Slot:
        if self._decoder.roles.get(name) in (None, *PROMPTS):
            return super()._filled(name, on_host)
        layout = self.first[name]
        key = ("role", name, layout, self.sequences, on_host)
        return self._resources.filled(
            key, lambda: layout.pack(self._values(0, name, layout)), on_host
        )

    def _at_step(self, step: int) -> dict[str, Slot]:
        return super()._at_step(step) | self._step_slots

    def _delivered(self) -> list[str]:
        return []

    def port(self, name: str) -> Port:
        if name == TOKENS and name not in self._resources.outputs:
            return Port(self._tokens, self._tokens_slot)
        return super().port(name)

    def settle(self) -> list[Call]:
        calls, one = super().settle(), self.growth.layouts(1)
        self._scores = [_view(slot, self._rows) for slot in self._rows_slots]
        self._chosen, chooser = _view(self._tokens_slot, self._tokens), str(self._decoder.chooser)
        self._fetches = [
            self._last_rows(self._at[chooser], layouts[chooser], to, self._rows)
            for layouts, to in zip((self.first, one), self._rows_slots, strict=True)
        ]
        self._ids: Array | None = None
        self._counters: list[tuple[Array, int]] = []
        self._step_copies: list[tuple[int, int, int]] = []
        self._moving_masks: list[tuple[Slot, Layout, bool]] = []
        for name, slot in self._step_slots.items():
            self._settle_step_input(name, slot, one[name])
        return calls

    def _settle_step_input(self, name: str, slot: Slot, layout: Layout) -> None:
        """Arrange for what each step writes to it. `layout` is that of the first step."""
        decoder, view = self._decoder, _view(slot, layout)
        role = decoder.roles[name]
        widens = role == "mask" and decoder.is_growing and decoder.inputs[name].shape[-1] < 0
        if role == "mask" and (self.sequences.padding or not widens):
            self._moving_masks.append((slot, layout, widens))
            return
        if role in ("mask", "has-past"):  # every value is the same, whatever the shape
            np.frombuffer(slot.host.bytes, view.dtype)[:] = self._values(1, name, layout).flat[0]
            self._place.copy_in(slot.address, slot.host.address, slot.size)
            return
        if role == "tokens":
            self._ids = view.reshape(-1)
        elif role == "embeddings":  # the prompt's last row stands in for every later one
            self._fetches[0] += self._last_rows(self._at[name], self.first[name], slot, layout)
        else:
            self._counters.append((view, self.sequences.counter(role, 1) - 1))
        if slot.is_on_gpu:
            self._step_copies.append((slot.address, slot.host.address, view.nbytes))

    def _last_rows(
        self, slot: Slot, layout: Layout, to: Slot, rows: Layout
    ) -> list[tuple[int, int, int]]:
        """The copies that fetch each sequence's last row to the host."""
        batch, target = self.sequences.batch, to.host.address
        row, each = rows.size_bytes // batch, layout.size_bytes // batch
        if row == each:
            return [(target, slot.address, row * batch)]
        return [(target + i * row, slot.address + (i + 1) * each - row, row) for i in range(batch)]

    def run(self, launcher: Launcher = at_once, until: int | None = None) -> None:
        try:
            super().run(launcher, until)
        except MachineError as error:
            if not (error.unexplained and self._is_first_request and self.times[0]):
                raise
            context = self.sequences.before(sum(map(bool, self.times))) + 1
            raise InputError(
                f"The model failed at a context of {context:,} tokens. {error.message}",
                "It may have no more positions. Lower --prompt-tokens or --new-tokens.",
            ) from None

    def _before_step(self, step: int) -> None:
        copy_in = self._place.copy_in
        if self._ids is not None:
            self._ids[:] = self._chosen[:, step - 1]
        for view, before_first in self._counters:
            view.fill(before_first + step)
        for copy in self._step_copies:
            copy_in(*copy)
        for slot, layout, widens in self._moving_masks:
            if widens:
                layout = Layout(layout.dtype, (*layout.shape[:-1], layout.shape[-1] + step - 1))
            mask = self._mask(_view(slot, layout), self.sequences.before(step), 1)
            copy_in(slot.address, slot.host.address, mask.nbytes)

    def _after_step(self, step: int) -> None:
        for copy in self._fetches[step > 0]:
            self._place.copy_out(*copy)
        self._place.wait()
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
            slot = self._tokens_slot
            self._place.copy_in(slot.address, slot.host.address, self._tokens.size_bytes)

    def results(self) -> dict[str, Array]:
        found = {TOKENS: self._chosen.copy()}
        if self._scores[0].dtype.kind != "i":
            found["first_logits"] = dtypes.portable(self._scores[0].copy(), self._rows.dtype)
        return found | self._not_finite
