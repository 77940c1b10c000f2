"""The table of layers that --dumpProfile prints."""

import re

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import named_layer
from trtbench.spec.result import Layer, LayerProfile

from .figures import first_capture, number
from .grammar import TOTAL_ROW, Part, part_of

_ITERATIONS = re.compile(r"=== Profile \((\d{1,15}) iterations")
_TIME = re.compile(r"\d+(?:\.\d+)?")
_SHARE = re.compile(r"-?(?:[\d.]+|nan|inf)\S*")


def read_table(lines: list[str], gaps: list[str]) -> tuple[list[Layer], LayerProfile | None]:
    """The table's layers, if the lines have one. Lost rows are added to `gaps`."""
    starts = (i for i, line in enumerate(lines) if part_of(line) in (Part.PROFILE, Part.COLUMNS))
    start = next(starts, None)
    if start is None:
        if any(map(TOTAL_ROW.match, lines)):
            gaps.append("its table of layers lacks its start.")
        return [], None
    iterations = int(first_capture(_ITERATIONS, [lines[start]]) or 0) or None
    if part_of(lines[start]) is Part.PROFILE:  # the title, which the columns' header follows
        start = next(starts, len(lines))
    header, *rows = lines[start:] or [""]
    return _layers(header, rows, gaps), LayerProfile(method="profiler", iterations=iterations)


def _layers(header: str, rows: list[str], gaps: list[str]) -> list[Layer]:
    """The layers above the Total row. The name is the first column in 8.x and the last in 10.x."""
    figure_count = 4 if "Median" in header else 3
    is_name_first = header.startswith("Layer")
    layers: list[Layer] = []
    summed_ms = 0.0
    for row in rows:
        cells = row.rsplit(None, figure_count) if is_name_first else row.split(None, figure_count)
        if len(cells) <= figure_count:
            continue
        if is_name_first:
            name, *times, share = cells
        else:
            *times, share, name = cells
        if not all(map(_TIME.fullmatch, times)):
            continue
        if name == "Total" and share.lstrip("-").startswith(("100", "nan")):
            total_ms = number(times[0])
            # Each row is rounded to 0.01 ms, and trtexec sums in single precision.
            if abs(total_ms - summed_ms) > 0.005 * (len(layers) + 1) + total_ms * 1e-3:
                gaps.append(f"its layers add up to {summed_ms:g} ms of a Total of {total_ms:g} ms.")
            return layers
        if _SHARE.fullmatch(share):
            summed_ms += number(times[0])
            layers.append(named_layer(name, number(times[-1])))  # the median, or else the mean
    raise InputError("its table of layers is cut off before the Total row.")
