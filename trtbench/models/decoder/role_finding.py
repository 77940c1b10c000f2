"""Giving a decoder's inputs their roles: as --role and --feed say, or else by their names."""

from collections.abc import Mapping
from typing import NamedTuple

from trtbench.errors import InputError
from trtbench.models.decoder.links import usual_links
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.roles import Role
from trtbench.units import listed

Tensors = Mapping[str, Tensor]
Roles = Mapping[str, Role]


class Wiring(NamedTuple):
    """`links` has the output of each state input, and `chooser` the one that gives the next token.

    A model with no input for a prompt has only links.
    """

    links: dict[str, str]
    roles: dict[str, Role]
    chooser: str | None = None


def find_wiring(inputs: Tensors, outputs: Tensors, fed: Mapping[str, str], stated: Roles) -> Wiring:
    """`fed` are the user's links, and `stated` the user's roles."""
    links = _links(inputs, outputs, fed, stated)
    named = {name: role for name, role in usual_roles(inputs).items() if name not in stated}
    tokens = _stated_as("tokens", stated) or _tokens(inputs, outputs, links, named, stated)
    named = {name: role for name, role in named.items() if name not in links}
    embeddings = _stated_as("embeddings", stated) or _first_as("embeddings", named)
    if not tokens and not embeddings:
        return Wiring(links, {})
    chooser = links.pop(tokens) if tokens in links else _scores(outputs, links, tokens)

    found: dict[str, Role] = {name: roles.usual_state_role(name) for name in links}
    found |= {name: role for name, role in named.items() if role not in roles.PROMPTS}
    masks = [name for name, role in named.items() if role == "mask"]
    for name in masks[1:]:
        del found[name]
        if masks[0].lower() == "decoder_attention_mask":
            found[name] = "encoder-mask"
    if tokens:
        found[tokens] = "tokens"
    if embeddings and (not tokens or _are_as_long(inputs[embeddings], inputs[tokens])):
        found[embeddings] = "embeddings"
    found |= stated
    for name, role in found.items():
        roles.check_role(inputs[name], role)
    return Wiring(links, found, chooser)


def usual_roles(inputs: Tensors) -> dict[str, Role]:
    """In the order of the usual names."""
    by_lower_name = {name.lower(): tensor for name, tensor in inputs.items()}
    named: dict[str, Role] = {}
    for role, names in roles.USUAL_NAMES.items():
        for name in names:
            if (tensor := by_lower_name.get(name)) and roles.can_take(tensor, role):
                named[tensor.name] = role
    return named


def _links(
    inputs: Tensors, outputs: Tensors, fed: Mapping[str, str], stated: Roles
) -> dict[str, str]:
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


def _tokens(
    inputs: Tensors, outputs: Tensors, links: Mapping[str, str], named: Roles, stated: Roles
) -> str | None:
    """An integer input that is fed with scores holds tokens, whatever its name."""
    for name, output in links.items():
        is_chosen = named.get(name) == "tokens" or not roles.is_index(outputs[output])
        if is_chosen and roles.is_index(inputs[name]) and name not in stated:
            return name
    return _first_as("tokens", named)


def _are_as_long(embeddings: Tensor, tokens: Tensor) -> bool:
    """Embeddings of another length than the tokens are a prefix, and so are data."""
    return embeddings.shape[:-1] == tokens.shape and embeddings.dims[:-1] == tokens.dims


def _scores(outputs: Tensors, links: Mapping[str, str], tokens: str | None) -> str:
    """Without an input for `tokens` no step reads what was chosen, so any output serves."""
    if logits := [name for name in outputs if "logits" in name.lower()]:
        return logits[0]
    others = [name for name in outputs if name not in links.values()]
    if len(others) == 1 or (others and not tokens):
        return others[0]
    raise InputError(
        "No output is named logits, so the next token cannot be chosen.",
        f"Say which gives it: --feed 'OUTPUT={tokens}'." if tokens else None,
    )
