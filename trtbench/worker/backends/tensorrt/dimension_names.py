"""A plan keeps no names of dimensions, but does keep its network's name. So they are put there.

So is each input's batch axis, which only the model's graph could tell, and any guess at a size.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtbench import codec
from trtbench.errors import InputError
from trtbench.spec.description import BatchAxis, Tensor
from trtbench.spec.shapes import by_name, folded

_PREFIX = "trtbench dims "
_AXES = " batch axes "
_GUESS = " guessed without "
_LONGEST = 4095  # TensorRT's limit on a name, in bytes


def network_name(inputs: Sequence[Tensor], lacked_flag: str | None = None) -> str | None:
    """The name that keeps these, or None if there is nothing to keep. Long names are left out."""
    names = [tensor.name for tensor in inputs]

    def as_json(values: Mapping[str, object]) -> str:
        return json.dumps(folded(values, names), separators=(",", ":"))

    named = {tensor.name: tensor.dims for tensor in inputs if any(tensor.dims)}
    axes = {tensor.name: tensor.batch_axis for tensor in inputs if tensor.batch_axis != "unknown"}
    for dims in (named, {}):
        text = f"{_PREFIX}{as_json(dims)}{_AXES}{as_json(axes)}"
        text += _GUESS + lacked_flag if lacked_flag else ""
        if (dims or axes or lacked_flag) and len(text) <= _LONGEST:
            return text
    return None


def remembered(name: str, inputs: Sequence[str]) -> dict[str, tuple[str, ...]]:
    return _stored(name, 0, dict[str, tuple[str, ...]], inputs)


def lacked_flag(name: str) -> str:
    """The flag that its build lacked, so that a length or a size was guessed. It may be empty."""
    return name.partition(_GUESS)[2] if name.startswith(_PREFIX) else ""


def with_axes(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, with the batch axes that the network's name keeps."""
    axes = _stored(name, 2, dict[str, BatchAxis], [tensor.name for tensor in tensors])
    marked = []
    for tensor in tensors:
        axis = axes.get(tensor.name, "unknown")
        is_sound = tensor.mode == "input" and axis in ("none", *range(len(tensor.shape)))
        marked.append(replace(tensor, batch_axis=axis) if is_sound else tensor)
    return marked


def _stored(name: str, part: int, kind: Any, tensors: Sequence[str]) -> dict[str, Any]:
    with contextlib.suppress(ValueError, InputError):
        if name.startswith(_PREFIX):
            text = name.removeprefix(_PREFIX).partition(_GUESS)[0]
            stored = json.loads(text.partition(_AXES)[part])
            return by_name(codec.coerce(kind, stored, ""), tensors)
    return {}
