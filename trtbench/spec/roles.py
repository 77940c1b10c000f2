"""What each input of a decoder is for, and the names that exporters usually give to each role."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from trtbench.errors import InputError
from trtbench.units import format_shape

from .description import Tensor
from .shapes import by_name, matches

# `start` is where a call's first token goes, `total` the context after it, and `last` that less 1.
Role = Literal[
    "tokens", "embeddings", "mask", "positions", "start", "total", "last", "has-past",
    "cache", "state", "encoder-cache", "encoder-mask", "data",
]  # fmt: skip
PROMPTS: tuple[Role, ...] = ("tokens", "embeddings")
COUNTERS: tuple[Role, ...] = ("positions", "start", "total", "last")
ADVANCING: tuple[Role, ...] = (*PROMPTS, *COUNTERS, "mask", "has-past")
FED_BACK: tuple[Role, ...] = ("cache", "state", "encoder-cache")

# Where a model has two names for its tokens or its mask, the earlier one is the decoder's own.
USUAL_NAMES: dict[Role, tuple[str, ...]] = {
    "tokens": ("decoder_input_ids", "input_ids", "input_id", "token_ids", "tokens", "token", "ids"),
    "embeddings": ("decoder_inputs_embeds", "inputs_embeds", "input_embeds"),
    "mask": ("decoder_attention_mask", "attention_mask", "attn_mask", "mask"),
    "positions": ("position_ids", "positions", "cache_position", "input_pos"),
    "start": (
        "write_indices", "past_sequence_length", "past_seq_len", "cache_index", "start_pos",
        "offset",
    ),
    "total": ("nonpad_kv_seqlen", "total_sequence_length", "total_seq_len"),
    "last": ("seqlens_k",),
    "has-past": ("use_cache_branch",),
    "encoder-mask": (
        "encoder_attention_mask", "encoder_attn_mask", "encoder_mask", "cross_attention_mask",
    ),
    "data": ("encoder_input_ids",),
}  # fmt: skip
_OF_THE_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)
_RECURRENT = re.compile(r"recurrent|mamba|(?<![a-z])(conv|ssm|rnn|linear)(?![a-z])", re.IGNORECASE)
_ONE_STATE = re.compile(r"state(?!s)", re.IGNORECASE)  # `key_states` are attention's
_KEYS_OR_VALUES = re.compile(r"key|value|(?<![a-z])(k|v|kv)(?![a-z])", re.IGNORECASE)


def is_of_the_encoder(name: str) -> bool:
    return bool(_OF_THE_ENCODER.search(name))


def is_recurrent(name: str) -> bool:
    return bool(_RECURRENT.search(name))


def usual_state_role(name: str) -> Role:
    """The role of an input that an output feeds. Hybrids call every kind `past_key_values`."""
    if is_of_the_encoder(name):
        return "encoder-cache"
    if is_recurrent(name) or _ONE_STATE.search(name) or not _KEYS_OR_VALUES.search(name):
        return "state"
    return "cache"


def may_be_drawn(name: str, stated: Mapping[str, Role]) -> bool:
    """Whether an integer input holds ids, for which random values serve."""
    matching = {pattern: role for pattern, role in stated.items() if matches(pattern, [name])}
    if matching:
        return by_name(matching, [name])[name] in ("tokens", "data")
    return name.lower() in (*USUAL_NAMES["tokens"], *USUAL_NAMES["data"])


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype.startswith(("fp", "bf"))


def is_index(tensor: Tensor) -> bool:
    return tensor.dtype in ("int32", "int64") and len(tensor.shape) <= 2


def is_one_number(tensor: Tensor) -> bool:
    """Whether it holds one value in all, or one for each sequence."""
    return tensor.shape[:1] in ((), (1,), (-1,)) and set(tensor.shape[1:]) <= {1}


def can_take(tensor: Tensor, role: Role) -> bool:
    if role == "tokens":
        return is_index(tensor)
    if role == "embeddings":
        return is_float(tensor) and len(tensor.shape) in (2, 3)
    if role in ("mask", "encoder-mask"):
        return bool(tensor.shape)
    if role == "positions":
        return tensor.dtype != "bool"
    if role in COUNTERS:  # one number in all, or one for each sequence
        return tensor.dtype != "bool" and set(tensor.shape[1:]) <= {1, -1}
    return True


def check_role(tensor: Tensor, role: Role) -> None:
    if not can_take(tensor, role):
        raise InputError(
            f"'{tensor.name}' is {tensor.dtype} {format_shape(tensor.shape)}, so its role cannot be {role}."
        )
    is_counter = role in COUNTERS and math.prod(tensor.shape) == 1
    if tensor.is_shape_tensor and role in ADVANCING and not is_counter:
        raise InputError(
            f"The input '{tensor.name}' sets a shape by its values, which generation supports only "
            "for a single position or length."
        )
