"""The profile and layer-information exports, whose names trtexec does not escape."""

import json
import re
from typing import Any

from trtbench import codec
from trtbench.errors import InputError
from trtbench.files.json_text import parse_json
from trtbench.models.engine.layer_info import named_layer, read_layers
from trtbench.spec.result import LONGEST_MS, Layer, LayerProfile

# Each pattern captures what comes before a name, the name, and what comes after it.
_PROFILE_NAME = re.compile(r'(\{ ?"name" ?: ?)"(.*?)"(, ?"timeMs")')
_LAYER_NAME = re.compile(r'^( *"(?:Name|Metadata)": |(?:\{"Layers": \[|"Bindings": \[|,)(?!".*": ))"(.*)"(,?)$', re.M)
# The share of a total of zero prints as nan.
_NO_PERCENTAGE = re.compile(r'("percentage" ?: ?)-?(?:nan|inf)[\w()]*')


def read_profile(text: str) -> tuple[list[Layer], LayerProfile]:
    """The layers of --exportProfile, each with its median time, or failing that its average."""
    document = _parse_with_names(_NO_PERCENTAGE.sub(r"\g<1>0", text), _PROFILE_NAME)
    head, *records = codec.coerce(list[dict[str, Any]], document, "the profile")
    if not records:
        raise InputError("the profile has no layers.")
    layers = []
    for number, record in enumerate(records, 1):
        key = "medianMs" if "medianMs" in record else "averageMs"
        name = codec.coerce(str, record.get("name"), f"the name of layer {number}")
        ms = codec.coerce(float, record.get(key), f"{key} of layer {number}")
        if not 0 <= ms < LONGEST_MS:
            raise InputError(f"{key} of layer {number} cannot be {ms:g}.")
        layers.append(named_layer(name, ms))
    iterations = codec.coerce(int, head.get("count"), "the profile's count")
    return layers, LayerProfile(method="profiler", iterations=iterations)


def read_layer_info(text: str) -> list[Layer]:
    return read_layers(_parse_with_names(text, _LAYER_NAME))


def _parse_with_names(text: str, name_pattern: re.Pattern[str]) -> Any:
    """Parse the JSON as it is, or else with its names escaped."""
    try:
        return parse_json(text, strict=False)
    except InputError:
        return parse_json(name_pattern.sub(_escaped, text), strict=False)


def _escaped(match: re.Match[str]) -> str:
    before, name, after = match.groups()
    try:
        json.loads(f'"{name}"', strict=False)
    except ValueError:
        return before + json.dumps(name) + after
    return match[0]
