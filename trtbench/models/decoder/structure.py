"""What a decoder's inputs are: their roles, their axes, and the kind of its cache."""

import re
import shlex
from collections.abc import Sequence
from functools import cached_property

from trtbench.errors import InputError
from trtbench.models.sizing import dim_name
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.roles import Role
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name

from .links import given_links
from .role_finding import Wiring, find_wiring


class DecoderStructure:
    """A model that is called step after step, each time with the state that the last one left.

    A model with no input for a prompt has no `roles`, and only passes its state on.
    """

    def __init__(self, tensors: Sequence[Tensor], settings: RunSettings) -> None:
        self._settings = settings
        self.generates = settings.generates
        self.inputs = {tensor.name: tensor for tensor in tensors if tensor.mode == "input"}
        self.outputs = {tensor.name: tensor for tensor in tensors if tensor.mode == "output"}
        fed = given_links(settings.feed, list(self.inputs), list(self.outputs))
        self._stated = by_name(settings.roles, list(self.inputs))
        wiring = Wiring(fed, {})
        if settings.generates:
            wiring = find_wiring(self.inputs, self.outputs, fed, self._stated)
        self.links = wiring.links  # for each state input, the output that feeds it
        self.next_token_output = wiring.next_token_output  # the output that gives the next token
        self._all_roles = wiring.roles
        # The inputs that generation sets at every step.
        self.roles = {name: role for name, role in wiring.roles.items() if role in roles.ADVANCING}
        if settings.generates and not self.links:
            raise InputError(
                "The model has no cache with a usual name, so its steps would not follow from one another.",
                "Say which output becomes which input, as in --feed 'state_out=state_in'. Optimum "
                "exports a cache with --task text-generation-with-past.",
            )
        if (settings.prompt_tokens or settings.roles) and not self.roles:
            flag = "--prompt-tokens" if settings.prompt_tokens else "--role"
            raise InputError(
                f"{flag} needs an input for tokens or their embeddings, and none has a usual name.",
                "Say which it is: --role NAME=tokens, or --role NAME=embeddings.",
            )

    def role(self, name: str) -> Role | None:
        return self._all_roles.get(name)

    def input_with_role(self, role: Role) -> Tensor | None:
        return next((self.inputs[name] for name in self.roles if self.roles[name] == role), None)

    @property
    def without_role(self) -> list[Tensor]:
        known = {*self._all_roles, *self.links}
        return [tensor for tensor in self.inputs.values() if tensor.name not in known]

    @cached_property
    def prompt(self) -> Tensor:
        """The input that takes the prompt. Only a model with `roles` has one."""
        tensor = self.input_with_role("tokens") or self.input_with_role("embeddings")
        assert tensor
        return tensor

    @property
    def prompt_axes(self) -> int:
        """2 for a batch and a length, and 1 for a length alone. An embedding's width follows."""
        return len(self.prompt.shape) - (0 if self.input_with_role("tokens") else 1)

    @cached_property
    def batch_name(self) -> str:
        return dim_name(self.prompt, 0) if self.prompt_axes == 2 else ""

    @property
    def names_beside_batch(self) -> set[str]:
        """The names that share an axis with the batch's, as `num_heads` may."""
        names: set[str] = set()
        for tensor in self.inputs.values():
            for text in tensor.dims:
                parts = names_in([text])
                if self.batch_name in parts:
                    names.update(parts)
        return names - {self.batch_name}

    @property
    def length_names(self) -> set[str]:
        """The dimensions that count the prompt's tokens, or the cache's."""
        texts = [dim_name(self.prompt, self.prompt_axes - 1)] if self.prompt_axes else []
        if mask := self.input_with_role("mask"):
            texts.append(dim_name(mask, -1))
        for name in self.links:
            if (axis := self.length_axis(name)) is not None:
                texts.append(dim_name(self.inputs[name], axis))
        return set(names_in(texts))

    def is_set_once(self, name: str) -> bool:
        """Whether a state comes from the prefill and then stays, as an encoder's cache does."""
        return self.role(name) == "encoder-cache"

    def _batch_axis(self, tensor: Tensor) -> int | None:
        """The axis that follows a dynamic batch, perhaps as `batch_size * num_heads` does."""
        if not self.roles or self.prompt_axes < 2 or self.prompt.shape[0] != -1:
            return None
        for axis, text in enumerate(tensor.dims):
            if self.batch_name in names_in([text]):
                return axis
        return tensor.shape.index(-1) if -1 in tensor.shape else None

    def may_fold_heads(self, name: str) -> bool:
        """Whether a state's first axis may be the batch times the heads, for all that it says."""
        tensor = self.inputs[name]
        if name not in self.links or len(tensor.shape) != 3 or self._batch_axis(tensor) != 0:
            return False
        return self.batch_name not in names_in([dim_name(tensor, 0)])

    def heads_remedy(self, name: str) -> str:
        factors = names_in([dim_name(self.inputs[name], 0)])
        heads = [factor for factor in factors if factor != self.batch_name]
        flag = f"--dim {shlex.quote(f'{heads[0]}=N')}" if heads else "its shape with --shapes"
        return f"If the first axis of '{name}' is batch times heads, give --batch and {flag}."

    def length_axis(self, name: str) -> int | None:
        """The dynamic axis along which a state holds its tokens."""
        tensor = self.inputs[name]
        if not self.roles or self.is_set_once(name) or self._stated.get(name) == "state":
            return None
        dynamic = [axis for axis, size in enumerate(tensor.shape) if size == -1]
        axes = [axis for axis in dynamic if axis != self._batch_axis(tensor)]
        named = [axis for axis in axes if re.search("past|seq|len", dim_name(tensor, axis).lower())]
        if roles.is_recurrent(name) and name not in self._stated:
            axes = named

        def likelihood(axis: int) -> tuple[bool, ...]:
            sizes: set[int] = set()
            for profile in tensor.profiles:
                sizes |= {profile.min[axis], profile.max[axis]}
            return axis in named, len(sizes) > 1, axis == len(tensor.shape) - 2

        return max(axes, key=likelihood, default=None)

    def grows(self, name: str) -> bool:
        """Whether a state comes out longer than it went in."""
        output = self.outputs[self.links[name]]
        if (axis := self.length_axis(name)) is None or output.aliases:
            return False
        length = dim_name(self.inputs[name], axis)
        keeps_its_length = bool(length) and output.dims[axis:][:1] == (length,)
        return not keeps_its_length

    @cached_property
    def is_growing(self) -> bool:
        return any(map(self.grows, self.links))

    @property
    def _knows_position(self) -> bool:
        """Whether generation, or the model's own count, says how far the context has come."""
        has_counter = any(role in (*roles.COUNTERS, "mask") for role in self.roles.values())
        return has_counter or any(roles.is_index(self.inputs[name]) for name in self.links)

    @cached_property
    def _fixed_caches(self) -> dict[str, int]:
        """The caches of fixed size, each with how many tokens it holds.

        A name alone does not make one. Beside a cache that grows, or where no input could say
        where to write, a fixed tensor is a window or a recurrent state, and never fills.
        """
        may_know = self._knows_position or any(map(roles.is_index, self.without_role))
        lengths = {}
        for name in self.links:
            shape = self.inputs[name].shape
            if self.role(name) != "cache" or self.length_axis(name) is not None or len(shape) < 3:
                continue
            if name in self._stated or (may_know and not self.is_growing):
                lengths[name] = max(shape[-3:-1]) if len(shape) > 3 else shape[-2]
        return lengths

    @property
    def lacks_a_position(self) -> bool:
        return bool(self._fixed_caches) and not self._knows_position

    def may_be_stale(self, name: str) -> bool:
        """Whether a state needs no clearing, as an attention cache is masked past its end.

        Among caches of unlike lengths, one may be a recurrent state under a cache's name.
        """
        if self.role(name) != "cache" or self.grows(name) or not self._knows_position:
            return False
        if self.length_axis(name) is not None:
            return True
        return name in self._fixed_caches and len(set(self._fixed_caches.values())) == 1

    @property
    def room(self) -> int | None:
        """How many tokens a cache or a mask of fixed size holds."""
        sizes = list(self._fixed_caches.values())
        if mask := self.input_with_role("mask"):
            sizes.append(mask.shape[-1])
        return min((size for size in sizes if size > 0), default=None)
