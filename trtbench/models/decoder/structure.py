"""What a decoder's inputs are: their roles, their axes, and the kind of its cache."""

import functools
import re
import shlex
from collections.abc import Sequence

from trtbench.errors import InputError
from trtbench.models.decoder.links import given_links
from trtbench.models.decoder.role_finding import Wiring, find_wiring
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.roles import Role
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name


def dim_name(tensor: Tensor, axis: int) -> str:
    return tensor.dims[axis] if tensor.dims else ""


class DecoderStructure:
    """`links` has the output of each state input, and `chooser` the one that gives the next token.

    `roles` has the inputs that generation sets at every step. A model with no input for a prompt
    has none, and only passes its state from step to step.
    """

    def __init__(self, tensors: Sequence[Tensor], settings: RunSettings) -> None:
        self._settings, self.generates = settings, settings.generates
        self.inputs = {each.name: each for each in tensors if each.mode == "input"}
        self.outputs = {each.name: each for each in tensors if each.mode == "output"}
        fed = given_links(settings.feed, list(self.inputs), list(self.outputs))
        self._stated = by_name(settings.roles, list(self.inputs))
        wiring = Wiring(fed, {})
        if settings.generates:
            wiring = find_wiring(self.inputs, self.outputs, fed, self._stated)
        self.links, self._all_roles, self.chooser = wiring
        self.roles = {x: role for x, role in self._all_roles.items() if role in roles.ADVANCING}
        if settings.generates and not self.links:
            raise InputError(
                "The model has no cache with a usual name, so its steps would not follow from one "
                "another.",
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

    def having(self, role: Role) -> Tensor | None:
        return next((self.inputs[name] for name in self.roles if self.roles[name] == role), None)

    @property
    def without_role(self) -> list[Tensor]:
        known = {*self._all_roles, *self.links}
        return [tensor for tensor in self.inputs.values() if tensor.name not in known]

    @functools.cached_property
    def prompt(self) -> Tensor:
        """The input that takes the prompt. Only a model with `roles` has one."""
        tensor = self.having("tokens") or self.having("embeddings")
        assert tensor
        return tensor

    @property
    def prompt_axes(self) -> int:
        """2 for a batch and a length, and 1 for a length alone. An embedding's width follows."""
        return len(self.prompt.shape) - (0 if self.having("tokens") else 1)

    @functools.cached_property
    def batch_name(self) -> str:
        return dim_name(self.prompt, 0) if self.prompt_axes == 2 else ""

    @property
    def names_beside_batch(self) -> set[str]:
        """Those that share an axis with it, as `num_heads` may."""
        names: set[str] = set()
        for text in {text for tensor in self.inputs.values() for text in tensor.dims}:
            if self.batch_name in (parts := names_in([text])):
                names.update(parts)
        return names - {self.batch_name}

    @property
    def length_names(self) -> set[str]:
        """The dimensions that count the prompt's tokens, or the cache's."""
        texts = [dim_name(self.prompt, self.prompt_axes - 1)] if self.prompt_axes else []
        if mask := self.having("mask"):
            texts.append(dim_name(mask, -1))
        for name in self.links:
            if (axis := self.length_axis(name)) is not None:
                texts.append(dim_name(self.inputs[name], axis))
        return set(names_in(texts))

    def is_set_once(self, name: str) -> bool:
        """The keys and values of an encoder's output come from the prefill, and then stay."""
        return self.role(name) == "encoder-cache"

    def _batch_axis(self, tensor: Tensor) -> int | None:
        """It may hold several rows for each sequence, as `batch_size * num_heads` does."""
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
        heads = [x for x in names_in([dim_name(self.inputs[name], 0)]) if x != self.batch_name]
        flag = f"--dim {shlex.quote(f'{heads[0]}=N')}" if heads else "its shape with --shapes"
        return f"If the first axis of '{name}' is batch times heads, give --batch and {flag}."

    def length_axis(self, name: str) -> int | None:
        """The dynamic axis along which a state holds its tokens."""
        tensor = self.inputs[name]
        if not self.roles or self.is_set_once(name) or self._stated.get(name) == "state":
            return None
        axes = [i for i, x in enumerate(tensor.shape) if x == -1 and i != self._batch_axis(tensor)]
        named = [axis for axis in axes if re.search("past|seq|len", dim_name(tensor, axis).lower())]
        if roles.is_recurrent(name) and name not in self._stated:
            axes = named

        def likelihood(axis: int) -> tuple[bool, ...]:
            varies = len({x[axis] for own in tensor.profiles for x in (own.min, own.max)}) > 1
            return axis in named, varies, axis == len(tensor.shape) - 2

        return max(axes, key=likelihood, default=None)

    def grows(self, name: str) -> bool:
        tensor, output = self.inputs[name], self.outputs[self.links[name]]
        if (axis := self.length_axis(name)) is None or output.aliases:
            return False
        return not (dim_name(tensor, axis) and output.dims[axis:][:1] == (tensor.dims[axis],))

    @functools.cached_property
    def is_growing(self) -> bool:
        return any(map(self.grows, self.links))

    @property
    def _knows_position(self) -> bool:
        """Whether generation, or the model's own count, says how far the context has come."""
        is_told = any(role in (*roles.COUNTERS, "mask") for role in self.roles.values())
        return is_told or any(roles.is_index(self.inputs[name]) for name in self.links)

    @functools.cached_property
    def _fixed_caches(self) -> dict[str, int]:
        """How many tokens each holds.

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
        """What an attention cache holds past its end is masked out, so it needs no clearing.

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
        sizes = [mask.shape[-1]] if (mask := self.having("mask")) else []
        return min(
            (size for size in (*sizes, *self._fixed_caches.values()) if size > 0), default=None
        )
