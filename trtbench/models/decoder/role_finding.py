"""Giving a decoder's inputs their roles: as --role and --feed say, or else by their names."""

from collections.abc import Mapping
from typing import NamedTuple

from trtbench.errors import InputError
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.roles import Role
from trtbench.units import listed

from .links import usual_links

Tensors = Mapping[str, Tensor]
Roles = Mapping[str, Role]


class Wiring(NamedTuple):
    """The parts that a decoder's tensors play. With no input for a prompt, it has only links."""

    links: dict[str, str]  # for each state input, the output that feeds it
    roles: dict[str, Role]  # of the inputs
    next_token_output: str | None = None  # the output that gives the next token


def find_wiring(inputs: Tensors, outputs: Tensors, fed: Mapping[str, str], stated: Roles) -> Wiring:
    """A model's wiring: by the links `fed` and the roles `stated` by the user, then by names."""
    links = _links(inputs, outputs, fed, stated)
    named = {name: role for name, role in usual_roles(inputs).items() if name not in stated}
    tokens = _stated_as("tokens", stated) or _tokens(inputs, outputs, links, named, stated)
    named = {name: role for name, role in named.items() if name not in links}
    embeddings = _stated_as("embeddings", stated) or _first_as("embeddings", named)
    if not tokens and not embeddings:
        return Wiring(links, {})
    next_token_output = links.pop(tokens) if tokens in links else _scores(outputs, links, tokens)

    assigned: dict[str, Role] = {name: roles.usual_state_role(name) for name in links}
    assigned |= {name: role for name, role in named.items() if role not in roles.PROMPTS}
    masks = [name for name, role in named.items() if role == "mask"]
    for name in masks[1:]:
        del assigned[name]
        if masks[0].lower() == "decoder_attention_mask":
            assigned[name] = "encoder-mask"
    if tokens:
        assigned[tokens] = "tokens"
    if embeddings and (not tokens or _are_as_long(inputs[embeddings], inputs[tokens])):
        assigned[embeddings] = "embeddings"
    assigned |= stated
    for name, role in assigned.items():
        roles.check_role(inputs[name], role)
    return Wiring(links, assigned, next_token_output)


def usual_roles(inputs: Tensors) -> dict[str, Role]:
    """The roles of the inputs that have usual names, in the order of those names."""
    by_lower_name = {name.lower(): tensor for name, tensor in inputs.items()}
    named: dict[str, Role] = {}
    for role, names in roles.USUAL_NAMES.items():
        for name in names:
            if (tensor := by_lower_name.get(name)) and roles.can_take(tensor, role):
                named[tensor.name] = role
    return named


def _links(inputs: Tensors, outputs: Tensors, fed: Mapping[str, str], stated: Roles) -> dict[str, str]:
    states = [name for name in inputs if name not in stated or stated[name] in roles.FED_BACK]
    links = usual_links(states, outputs) | dict(fed)
    for name, role in stated.items():
        if role in roles.FED_BACK and name not in links:
            raise InputError(
                f"The role of '{name}' is {role}, but no output is known to become it.",
                f"Say which does: --feed 'OUTPUT={name}'.",
            )
        if name in links and role not in (*roles.FED_BACK, "tokens"):
            raise InputError(f"--feed gives '{name}' its values, so its role cannot be {role}.")
    return links


def _first_as(role: Role, among: Roles) -> str | None:
    return next((name for name in among if among[name] == role), None)


def _stated_as(role: Role, stated: Roles) -> str | None:
    names = [name for name in stated if stated[name] == role]
    if len(names) > 1:
        raise InputError(f"Only one input can have the role {role}, not {listed(names)}.")
    return _first_as(role, stated)


def _tokens(inputs: Tensors, outputs: Tensors, links: Mapping[str, str], named: Roles, stated: Roles) -> str | None:
    """The input for tokens. An integer input that is fed with scores is it, whatever its name."""
    for name, output in links.items():
        is_chosen = named.get(name) == "tokens" or not roles.is_index(outputs[output])
        if is_chosen and roles.is_index(inputs[name]) and name not in stated:
            return name
    return _first_as("tokens", named)


def _are_as_long(embeddings: Tensor, tokens: Tensor) -> bool:
    """Whether embeddings stand for the tokens. Those of another length are a prefix, and data."""
    return embeddings.shape[:-1] == tokens.shape and embeddings.dims[:-1] == tokens.dims


def _scores(outputs: Tensors, links: Mapping[str, str], tokens: str | None) -> str:
    """The output that chooses the next token. Any serves if no input for `tokens` reads it."""
    logits = [name for name in outputs if "logits" in name.lower()]
    logits = [name for name in logits if name.lower() in ("logits", "lm_logits")] or logits
    if len(logits) == 1 or (logits and not tokens):
        return logits[0]
    others = [name for name in outputs if name not in links.values()]
    if len(others) == 1 or (others and not tokens):
        return others[0]
    raise InputError(
        "No one output is named logits, so the next token cannot be chosen.",
        f"Say which gives it: --feed 'OUTPUT={tokens}'." if tokens else None,
    )
