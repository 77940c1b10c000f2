"""The profile and layer-information exports, whose names trtexec does not escape."""

import json
import re
from typing import Any

from trtbench import codec
from trtbench.errors import InputError
from trtbench.files.layer_info import named_layer, read_layers
from trtbench.spec.result import Layer, LayerProfile
from trtbench.trtexec.figures import LONGEST_MS

_DEEPEST = 64
# Each pattern captures what comes before a name, the name, and what comes after it.
_PROFILE_NAME = re.compile(r'(\{ ?"name" ?: ?)"(.*?)"(, ?"timeMs")')
_LAYER_NAME = re.compile(
    r'^( *"(?:Name|Metadata)": |(?:\{"Layers": \[|"Bindings": \[|,)(?!".*": ))"(.*)"(,?)$', re.M
)
# The share of a total of zero prints as nan.
_NO_PERCENTAGE = re.compile(r'("percentage" ?: ?)-?(?:nan|inf)[\w()]*')


def parse_json(text: str, **options: Any) -> Any:
    try:
        document = json.loads(text, **options)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise InputError(
                f"more text follows its JSON, at line {error.lineno}.",
                "Keep one JSON document in a file, and nothing else.",
            ) from None
        if not text.rstrip().endswith(("]", "}")) or error.pos >= len(text.rstrip()):
            raise InputError("its JSON is cut off.", "Use the whole file.") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"its JSON is damaged at {place}: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise InputError("its JSON has a number too long or nesting too deep to read.") from None
    level = [document]
    for _ in range(_DEEPEST):
        nests = (each for each in level if isinstance(each, dict | list))
        level = [x for nest in nests for x in (nest.values() if isinstance(nest, dict) else nest)]
    if level:  # what the parser only just took would overflow the stack of whatever comes next
        raise InputError(f"its JSON is too deep: it nests more than {_DEEPEST} levels.")
    return document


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


def _parse_with_names(text: str, name: re.Pattern[str]) -> Any:
    try:
        return parse_json(text, strict=False)
    except InputError:
        return parse_json(name.sub(_escaped, text), strict=False)


def _escaped(match: re.Match[str]) -> str:
    before, name, after = match.groups()
    try:
        json.loads(f'"{name}"', strict=False)
    except ValueError:
        return before + json.dumps(name) + after
    return match[0]
