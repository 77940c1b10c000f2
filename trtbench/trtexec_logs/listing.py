"""The layers that --dumpLayerInfo prints: one a line, with details if the engine has them."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import read_layers
from trtbench.spec.result import Layer

from . import exports, grammar, margins
from .console import Line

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
    """A log's list of layers, collected line by line.

    TensorRT hands trtexec the list as one message, so only its first line has a time stamp.
    """

    rows: list[str] = field(default_factory=list)  # its lines so far, but for blank ones
    is_open: bool = True  # whether more lines may belong to it
    has_end: bool = False  # whether the heading that follows the last layer was seen
    may_run_together: bool = False  # whether unwrapping may have made one name of two
    _rows_have_level: bool = False  # whether its first row has a level, such as [I]
    _after_blank: bool = False  # whether the last line was blank
    _is_double_spaced: bool = False  # whether a blank line came before its first row

    def take(self, line: Line) -> bool:
        """Whether the line belongs to the list. The first that does not closes it."""
        text = line.message
        has_level = bool(line.level)
        if has_level and text.startswith("[TRT]"):
            return False
        if not text:
            self._after_blank = True
        elif grammar.LIST_END.match(text):
            self.is_open = False
            self.has_end = True
        elif text == "Layers:" and not self.rows:
            self._after_blank = False
        elif self._is_over(text, has_level):
            self.is_open = False
            return False
        else:
            if not self.rows:
                self._rows_have_level = has_level
                self._is_double_spaced = self._after_blank
            self.rows.append(text)
            # A bare name that exactly fills its line looks the same as one that goes on.
            if line.was_wrapped and not has_level and "Name: " not in self.rows[0]:
                self.may_run_together = True
            self._after_blank = False
        return True

    def _is_over(self, text: str, has_level: bool) -> bool:
        if grammar.is_report(text) or _NEXT_STEP.match(text) or margins.is_fence(text):
            return True
        if not self.rows or text.startswith("Name: "):
            return False
        if self.rows[0].startswith("Name: "):
            return has_level or self._after_blank
        if has_level != self._rows_have_level:
            return True
        return self._after_blank and not self._is_double_spaced


def read_listing(rows: list[str]) -> list[Layer]:
    if not rows:
        raise InputError("its layer information lists no layers.")
    if rows[0] == "{" or rows[0].startswith('{"'):  # as `trtbench trtexec` prints it
        end = max((index for index, row in enumerate(rows) if row.endswith("}")), default=0)
        return exports.read_layer_info("\n".join(rows[: end + 1]))
    if not rows[0].startswith("Name: "):
        return read_layers({"Layers": rows})
    pieces = []
    for row in rows:
        if row.startswith("Name: "):
            pieces.append("\n")
        pieces.append(row)
    text = "".join(pieces).replace("{\n", "{ ")  # a tensor has a name too
    starts = [match.start() for match in _ROW_START.finditer(text)]
    if not starts:
        return read_layers({"Layers": [row.removeprefix("Name: ") for row in rows]})
    spans = itertools.pairwise([*starts, len(text)])
    return read_layers({"Layers": [_entry(text[start:end]) for start, end in spans]})


def _entry(row: str) -> dict[str, Any]:
    """The row as the inspector's JSON has it."""
    match = _ROW.match(row)
    _, *sides = _SIDE.split(row)
    if not match or "Outputs" not in sides or row.count("{ Name") > row.count("}"):
        raise InputError(f"its layer information is cut off in '{row[:60].strip()}'.")
    entry: dict[str, Any] = match.groupdict()
    for side, tensors in zip(sides[::2], sides[1::2], strict=True):
        entry[side] = []
        for sizes, rest in _TENSOR.findall(tensors):
            dimensions = [int(size) for size in re.findall(r"-?\d+", sizes)]
            entry[side].append({"Dimensions": dimensions, **dict(_TENSOR_TYPE.findall(rest))})
    for text in _TEXT.finditer(row):
        entry |= {key: value.strip() for key, value in text.groupdict().items() if value}
    return entry
