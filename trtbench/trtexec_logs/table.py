"""The table of layers that --dumpProfile prints."""

import re

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import named_layer
from trtbench.spec.result import Layer, LayerProfile
from trtbench.trtexec_logs.figures import first, number
from trtbench.trtexec_logs.grammar import TOTAL_ROW, Part, part_of

_ITERATIONS = re.compile(r"=== Profile \((\d{1,15}) iterations")
_TIME = re.compile(r"\d+(?:\.\d+)?")
_SHARE = re.compile(r"-?(?:[\d.]+|nan|inf)\S*")


def read_table(lines: list[str], gaps: list[str]) -> tuple[list[Layer], LayerProfile | None]:
    """The name is the first column in 8.x and the last in 10.x. Lost rows are added to `gaps`."""
    starts = (i for i, line in enumerate(lines) if part_of(line) in (Part.PROFILE, Part.COLUMNS))
    if (start := next(starts, None)) is None:
        if any(map(TOTAL_ROW.match, lines)):
            gaps.append("its table of layers lacks its start.")
        return [], None
    iterations = int(first(_ITERATIONS, lines[start : start + 1]) or 0) or None
    if part_of(lines[start]) is Part.PROFILE:
        start = next(starts, len(lines))
    header, *rows = lines[start:] or [""]
    columns = 4 if "Median" in header else 3
    layers: list[Layer] = []
    summed_ms = 0.0
    for row in rows:
        if header.startswith("Layer"):
            cells = row.rsplit(None, columns)
            name, figures = cells[:1], cells[1:]
        else:
            cells = row.split(None, columns)
            name, figures = cells[columns:], cells[:columns]
        if len(cells) <= columns or not all(map(_TIME.fullmatch, figures[:-1])):
            continue
        if name == ["Total"] and figures[-1].lstrip("-").startswith(("100", "nan")):
            total_ms = number(figures[0])
            # Each row is rounded to 0.01 ms, and trtexec sums in single precision.
            if abs(total_ms - summed_ms) > 0.005 * (len(layers) + 1) + total_ms * 1e-3:
                gaps.append(f"its layers add up to {summed_ms:g} ms of a Total of {total_ms:g} ms.")
            return layers, LayerProfile(method="profiler", iterations=iterations)
        if _SHARE.fullmatch(figures[-1]):
            summed_ms += number(figures[0])
            layers.append(named_layer(name[0], number(figures[-2])))
    raise InputError("its table of layers is cut off before the Total row.")
