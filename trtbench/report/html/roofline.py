"""Each layer's rate of work against its work for each byte, under the card's roofs."""

import itertools
import math

from trtbench.spec.result import Layer, Roofs, Run
from trtbench.text import clipped
from trtbench.units import format_ms, format_number, plural

from .chart import Axis, Chart, Point, axis

_MOST_DOTS = 5000
_LETTERS = "ABCDE"
_BOUNDS = {
    "compute": ("c0", "compute-bound"),
    "memory": ("c1", "memory-bound"),
    "latency": ("c3", "latency-bound"),
    None: ("c4", "bound not known"),
}


def roof_share(layer: Layer) -> str:
    return f"{layer.roof_ms / layer.ms:.1%}" if layer.ms and layer.roof_ms is not None else ""


def _drawable(*values: float) -> bool:
    """Whether a log axis can hold these. It has no zero, and a figure past these ends is damage."""
    return all(1e-7 < value < 1e9 for value in values)


def _log_axis(title: str, values: list[float]) -> Axis:
    spare = max(math.sqrt(25 * min(values) / max(values)), 1.2)  # a narrow one would be linear
    return axis(title, [min(values) / spare, max(values) * spare], log=True)


def _peaks(run: Run, roofs: Roofs) -> dict[str, float]:
    """The roofs of the precisions in use, highest first. FP32 tensors may compute in TF32."""
    used = {(layer.precision or "").lower() for layer in run.layers if layer.flops}
    if "fp32" in used:
        used.add("tf32")
    known = sorted(roofs.tflops_per_s.items(), key=lambda item: -item[1])
    known = [(name, peak) for name, peak in known if _drawable(peak)]
    return dict([(name, peak) for name, peak in known if name in used] or known)


def _placed(layers: list[Layer]) -> list[tuple[Layer, Point]]:
    """The layers that can be drawn, slowest first, with their FLOPs per byte and TFLOP/s."""
    placed = []
    for layer in sorted(layers, key=lambda layer: -(layer.ms or 0)):
        if layer.flops and layer.bytes and layer.ms and layer.ms > 0:
            point = (layer.flops / layer.bytes, layer.flops / layer.ms / 1e9)
            if _drawable(*point):
                placed.append((layer, point))
    return placed[:_MOST_DOTS]


def roofline(run: Run, longest_name: int) -> Chart | None:
    placed = _placed(run.layers)
    if not placed:
        return None
    roofs = run.work.roofs if run.work else None
    peaks = {}
    slopes = {}
    if roofs:
        peaks = _peaks(run, roofs)
        rates = {"memory": roofs.memory_gb_per_s / 1e3, "L2": roofs.l2_gb_per_s / 1e3}
        slopes = {name: rate for name, rate in rates.items() if _drawable(rate)}
    ridges = [peak / slope for peak, slope in itertools.product(peaks.values(), slopes.values())]
    x = _log_axis("FLOPs per byte", [*(point[0] for _, point in placed), *ridges])
    y = _log_axis("TFLOP/s", [*(point[1] for _, point in placed), *peaks.values()])
    chart = Chart("Roofline", x, y, 340)
    _draw_roofs(chart, peaks, slopes)
    for layer, point in placed:  # the small ones last, so that they lie on top
        colour, meaning = _BOUNDS[layer.bound]
        chart.legend[f"{colour} dot"] = meaning
        tip = f"{clipped(layer.name, longest_name // 2)}: {_facts(layer)}, "
        tip += f"{format_number(point[1], 3)} TFLOP/s, {format_number(point[0], 3)} FLOPs/byte"
        chart.dot(point, f"{colour} dot seen", tip, _radius(layer, placed[0][0]))
    _letter(chart, placed)
    drawn_ms = sum(layer.ms or 0 for layer, _ in placed)
    share = drawn_ms / sum(abs(layer.ms or 0) for layer in run.layers)
    chart.note = f"A dot's area shows its time. Drawn: {plural(len(placed), 'layer')} with FLOPs, "
    chart.note += f"{share:.0%} of the layers' time."
    if not roofs:
        chart.note += " The roofs are not known."
    return chart


def _radius(layer: Layer, heaviest: Layer) -> float:
    return round(max(12 * math.sqrt((layer.ms or 0) / (heaviest.ms or 1)), 2.5), 1)


def _facts(layer: Layer) -> str:
    time = format_ms(layer.ms or 0)
    share = roof_share(layer)
    return f"{time}, {share} of its roof" if share else time


def _draw_roofs(chart: Chart, peaks: dict[str, float], slopes: dict[str, float]) -> None:
    x, y = chart.x, chart.y
    top = max(peaks.values(), default=y.high)
    for name, slope in slopes.items():
        style = "ink rule p99" if name == "L2" else "ink rule"
        tip = f"{name} {format_number(slope * 1e3, 3)} GB/s"
        chart.legend[style] = tip
        start = max(x.low, y.low / slope)
        end = min(x.high, top / slope)
        if start < end:
            chart.line((start, start * slope), (end, end * slope), style, tip)
    labels: dict[float, list[str]] = {}
    for name, peak in peaks.items():
        chart.legend["c2 rule"] = "compute, in TFLOP/s"
        start = peak / max(slopes.values()) if slopes else x.low
        text = f"{clipped(name, 12)} {format_number(peak, 3)}"
        chart.line((start, peak), (x.high, peak), "c2 rule", f"{text} TFLOP/s")
        # Roofs of nearly one height, as those of FP16 and BF16, share a label.
        near = (other for other in labels if y.share(other) - y.share(peak) < 0.045)
        labels.setdefault(next(near, peak), []).append(text)
    for peak, texts in labels.items():
        chart.label((x.high, peak), ", ".join(texts), dx=0, dy=-5)


def _letter(chart: Chart, placed: list[tuple[Layer, Point]]) -> None:
    """Letter the slowest layers, whose names would cover the dots. Repeats share one letter."""
    taken: list[Point] = []
    for layer, point in placed[:200]:
        at = chart.place(*point)
        if len(taken) < len(_LETTERS) and all(math.dist(at, other) > 6 for other in taken):
            letter = _LETTERS[len(taken)]
            radius = _radius(layer, placed[0][0])
            chart.dot(point, "ring", "", max(radius, 8))
            chart.label(point, letter, dx=-4)
            chart.key[letter] = f"{clipped(layer.name, 64)}: {_facts(layer)}"
            taken.append(at)
