"""The inputs of a decoder that have no role, and that may have to change from step to step."""

import re
import shlex
import typing
from collections.abc import Collection, Sequence

from trtbench.errors import InputError
from trtbench.spec import roles
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.warnings import Warn
from trtbench.units import listed

from .role_finding import usual_roles
from .shapes import Decoder

_CONTROL_NAME = re.compile(
    r"mask|bias|alibi|position|offset|rotary|freqs|past|cache|(?<![a-z])(pos|rope|cos|sin)(?![a-z])", re.IGNORECASE
)


def unknown_inputs(decoder: Decoder) -> list[str]:
    """The inputs with no role, but for data that never changes, as an encoder's states."""
    if not decoder.roles:
        return _unnamed_tokens(decoder)
    return [tensor.name for tensor in decoder.without_role if not _is_data(tensor, decoder)]


def check_unknown(decoder: Decoder, given: Collection[str], warn: Warn) -> None:
    """Refuse an unknown input, or warn of it if the user or an earlier stage has `given` it."""
    unknown = unknown_inputs(decoder)
    if made_up := [name for name in unknown if name not in given]:
        raise no_role(made_up)
    if not unknown or not decoder.roles:
        return
    numbers = [name for name in unknown if roles.is_one_number(decoder.inputs[name])]
    if numbers and decoder.lacks_a_position:
        raise InputError(
            f"The cache has a fixed size, and no input is known to say where a step writes in it. "
            f"{listed(numbers)} would have the same value at every step.",
            f"If that is the position, add --role {shlex.quote(f'{numbers[0]}=start')}. If it "
            "must stay the same, its role is data.",
        )
    warn(
        "inputs-not-advanced",
        f"Every step gets the same values of {listed(unknown)}, whose role is not known. A mask "
        "or a position must advance, so give it its role with --role NAME=ROLE. The role data "
        "says that it stays the same.",
    )


def no_role(names: Sequence[str]) -> InputError:
    return InputError(
        f"The role of {listed(names)} is not known, and made-up values could change the tokens.",
        f"Say what it is, with --role {shlex.quote(f'{names[0]}=ROLE')}. The roles are "
        f"{', '.join(typing.get_args(roles.Role))}. If it is the same at every step, give its "
        "values with --input. If an output becomes it, use --feed.",
    )


def _unnamed_tokens(decoder: Decoder) -> list[str]:
    """The inputs that may be tokens, in a model that makes logits from integers alone."""
    has_logits = any("logits" in name.lower() for name in decoder.outputs)
    if not decoder.generates or not has_logits or any(map(roles.is_float, decoder.without_role)):
        return []
    named = usual_roles(decoder.inputs)
    return [tensor.name for tensor in decoder.without_role if tensor.name not in named]


def _is_data(tensor: Tensor, decoder: Decoder) -> bool:
    if not roles.is_float(tensor) or roles.is_one_number(tensor):
        return False
    if roles.is_of_the_encoder(tensor.name):
        return "mask" not in tensor.name.lower()
    return not (
        _CONTROL_NAME.search(tensor.name) or _follows_the_context(tensor, decoder) or _has_a_twin(tensor, decoder)
    )


def _follows_the_context(tensor: Tensor, decoder: Decoder) -> bool:
    """Whether it has a row for each token, or is as wide as a cache of fixed size."""
    if not decoder.length_names.isdisjoint(names_in(tensor.dims)):
        return True
    return tensor.shape[-1] == decoder.room and set(tensor.shape[1:-1]) <= {1}


def _has_a_twin(tensor: Tensor, decoder: Decoder) -> bool:
    """Whether an output that nothing reads has its type and size, so may be its next value."""
    if tensor.shape.count(-1) > 1:
        return False
    read = {*decoder.links.values(), decoder.next_token_output}
    unread = (output for output in decoder.outputs.values() if output.name not in read)
    return any((output.dtype, output.shape) == (tensor.dtype, tensor.shape) for output in unread)
