"""The layers that --dumpLayerInfo prints: one a line, with details if the engine has them."""

import re
from dataclasses import dataclass, field
from typing import Any

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import read_layers
from trtbench.spec.result import Layer
from trtbench.trtexec_logs import exports, grammar, margins
from trtbench.trtexec_logs.console import Line

_NEXT_STEP = re.compile(
    r"=== |Starting inference|Skipped inference|Warmup completed|Using random|Setting persistent"
    r"|Created |(?:In|Out)put binding "
)
_ROW_START = re.compile(r"Name: (?:(?!Name: ).)*?, LayerType: ")
_ROW = re.compile(r"Name: (?P<Name>.*?), LayerType: (?P<LayerType>[^,]+)(?:,|$)")
_SIDE = re.compile(r", ?(Inputs|Constants|Outputs): ?\[")
_TENSOR = re.compile(r"Dimensions: ?\[((?:-?\d{1,18}(?:, ?-?\d{1,18})*)?)\]([^{}]*)\}")
_TENSOR_TYPE = re.compile(r"(Format/Datatype|Data[tT]ype|Format): ([^,]*)")
_TEXT = re.compile(r", (?:TacticName: (?P<TacticName>[^,]+)|Metadata: (?P<Metadata>.*))")


@dataclass
class Listing:
    """TensorRT hands trtexec the list as one message, so only its first line has a time stamp."""

    rows: list[str] = field(default_factory=list)
    is_open: bool = True
    has_end: bool = False
    may_run_together: bool = False
    _is_marked: bool = False
    _after_blank: bool = False
    _is_double_spaced: bool = False

    def take(self, line: Line) -> bool:
        """Whether the line belongs to the list. The first that does not closes it."""
        text, marked = line.message, bool(line.level)
        if marked and text.startswith("[TRT]"):
            return False
        if not text:
            self._after_blank = True
        elif grammar.LIST_END.match(text):
            self.is_open, self.has_end = False, True
        elif text == "Layers:" and not self.rows:
            self._after_blank = False
        elif self._is_over(text, marked):
            self.is_open = False
            return False
        else:
            if not self.rows:
                self._is_marked, self._is_double_spaced = marked, self._after_blank
            self.rows.append(text)
            # A bare name that exactly fills its line looks the same as one that goes on.
            self.may_run_together |= line.was_wrapped and not (marked or "Name: " in self.rows[0])
            self._after_blank = False
        return True

    def _is_over(self, text: str, marked: bool) -> bool:
        if grammar.is_report(text) or _NEXT_STEP.match(text) or margins.is_fence(text):
            return True
        if not self.rows or text.startswith("Name: "):
            return False
        if self.rows[0].startswith("Name: "):
            return marked or self._after_blank
        return marked != self._is_marked or (self._after_blank and not self._is_double_spaced)


def read_listing(rows: list[str]) -> list[Layer]:
    if not rows:
        raise InputError("its layer information lists no layers.")
    if rows[0] == "{" or rows[0].startswith('{"'):  # as `trtbench trtexec` prints it
        end = max((index for index, row in enumerate(rows) if row.endswith("}")), default=0)
        return exports.read_layer_info("\n".join(rows[: end + 1]))
    if not rows[0].startswith("Name: "):
        return read_layers({"Layers": rows})
    text = "".join(f"\n{row}" if row.startswith("Name: ") else row for row in rows)
    text = text.replace("{\n", "{ ")  # a tensor has a name too
    starts = [match.start() for match in _ROW_START.finditer(text)]
    if not starts:
        return read_layers({"Layers": [row.removeprefix("Name: ") for row in rows]})
    ends = [*starts[1:], len(text)]
    return read_layers({"Layers": [_entry(text[a:b]) for a, b in zip(starts, ends, strict=True)]})


def _entry(row: str) -> dict[str, Any]:
    """The row as the inspector's JSON has it."""
    match = _ROW.match(row)
    _, *sides = _SIDE.split(row)
    if not match or "Outputs" not in sides or row.count("{ Name") > row.count("}"):
        raise InputError(f"its layer information is cut off in '{row[:60].strip()}'.")
    entry: dict[str, Any] = match.groupdict()
    for side, tensors in zip(sides[::2], sides[1::2], strict=True):
        entry[side] = [
            {"Dimensions": [*map(int, re.findall(r"-?\d+", sizes))]}
            | dict(_TENSOR_TYPE.findall(rest))
            for sizes, rest in _TENSOR.findall(tensors)
        ]
    for text in _TEXT.finditer(row):
        entry |= {key: value.strip() for key, value in text.groupdict().items() if value}
    return entry
