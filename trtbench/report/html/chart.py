"""Axes and marks, as SVG elements for the template to print.

Places are percentages of the plot, so a chart stretches to any width and its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from trtbench.text import clipped

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """A scale along one side of a chart."""

    title: str  # with its unit
    low: float  # the value at the left or the bottom
    high: float  # the value at the other end
    ticks: Sequence[tuple[float, str]] = ()  # values and their labels
    log: bool = False  # whether it is logarithmic

    def share(self, value: float) -> float:
        """How far along it a value lies, from 0 to 1."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def axis(title: str, values: Iterable[float], pad: float = 0.06, log: bool = False) -> Axis:
    """An axis with round ticks over the values. With `log`, a wide range gets a log scale."""
    values = list(values)
    low, high = min(values), max(values)
    if log and high > 20 * low > 1e-9:
        margin = (high / low) ** pad
        return _log_axis(title, low / margin, high * margin)
    is_flat = high - low <= max(abs(high), 1) * 1e-9
    margin = max(abs(high) * 0.05, 1e-6) if is_flat else (high - low) * pad
    low = max(low - margin, 0) if low >= 0 else low - margin
    high += margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5.5))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 5.501 >= high - low)
    marks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(title, low, high, [(mark, _tick(mark, step, high)) for mark in marks])


def _log_axis(title: str, low: float, high: float) -> Axis:
    steps = (1, 3) if high < 1e3 * low else (1,)
    marks = []
    for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1):
        marks += [step * 10.0**power for step in steps]
    marks = [mark for mark in marks if low <= mark <= high]
    ticks = [(mark, _tick(mark, mark, mark)) for mark in marks[:: len(marks) // 7 + 1]]
    return Axis(f"{title}, log scale", low, high, ticks, log=True)


def _tick(value: float, step: float, largest: float) -> str:
    """A tick's label, with digits enough for the `step` and a suffix that suits the `largest`."""
    if largest >= 1e6:
        size, suffix = 1e6, "M"
    elif largest >= 1e4:
        size, suffix = 1e3, "k"
    else:
        size, suffix = 1, ""
    decimals = max(-math.floor(math.log10(step / size) + 1e-9), 0)
    return f"{value / size:,.{decimals}f}{suffix}" if value else "0"


@dataclass(frozen=True)
class Element:
    tag: str  # such as rect or line
    attributes: dict[str, object]  # the template escapes them
    text: str = ""  # its content
    tip: str = ""  # shown under the pointer


@dataclass
class Chart:
    """A plot and what is drawn on it. A style is a list of classes in report.css."""

    title: str  # its caption
    x: Axis  # along the bottom
    y: Axis  # up the left side
    height: int = 190  # in pixels
    note: str = ""  # printed under it
    legend: dict[str, str] = field(default_factory=dict)  # what each style means
    key: dict[str, str] = field(default_factory=dict)  # what each letter in the plot means
    paths: list[Element] = field(default_factory=list)  # lines and areas, which are stretched
    marks: list[Element] = field(default_factory=list)  # all else, drawn over the paths
    below: "Chart | None" = None  # a second plot on the same x axis

    def place(self, x: float, y: float) -> Point:
        """Where a point lies, in percent from the upper left corner."""
        return round(self.x.share(x) * 100, 2), round(100 - self.y.share(y) * 100, 2)

    def _mark(self, tag: str, style: str, tip: str, **places: float) -> None:
        percents = {name: f"{place:.4g}%" for name, place in places.items()}
        self.marks.append(Element(tag, {"class": style, **percents}, tip=tip))

    def path(self, points: Iterable[Point], style: str) -> None:
        text = " ".join("{:g},{:g}".format(*self.place(*point)) for point in points)
        self.paths.append(Element("polyline", {"class": style, "points": text}))

    def box(self, start: Point, end: Point, style: str, tip: str = "") -> None:
        """From the lower left corner to the upper right."""
        left, bottom = self.place(*start)
        right, top = self.place(*end)
        width = max(right - left, 0.05)
        self._mark("rect", style, tip, x=left, y=top, width=width, height=bottom - top)

    def line(self, start: Point, end: Point, style: str, tip: str = "") -> None:
        x1, y1 = self.place(*start)
        x2, y2 = self.place(*end)
        self._mark("line", style, tip, x1=x1, y1=y1, x2=x2, y2=y2)

    def upright(self, x: float, style: str, tip: str = "") -> None:
        self.line((x, self.y.low), (x, self.y.high), style, tip)

    def dot(self, point: Point, style: str, tip: str, radius: float = 4) -> None:
        x, y = self.place(*point)
        self._mark("circle", style, tip, cx=x, cy=y)
        self.marks[-1].attributes["r"] = radius

    def label(self, point: Point, text: str, dx: int = 9, dy: int = 4) -> None:
        """Beside the point, on the side that has more room."""
        x, y = self.place(*point)
        side = {"dx": -dx, "text-anchor": "end"} if x > 55 else {"dx": dx}
        attributes = {"class": "note", "x": f"{x:g}%", "y": f"{y:g}%", "dy": dy, **side}
        self.marks.append(Element("text", attributes, clipped(text, 48)))


@dataclass(frozen=True)
class Charts:
    """Charts that stand side by side."""

    charts: Sequence[Chart | None]  # None where there was nothing to draw
