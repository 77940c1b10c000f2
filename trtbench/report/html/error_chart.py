"""The error along the network, as `debug` measured it."""

from trtbench.spec.diagnosis import Diagnosis

from .chart import Chart, axis

_LEAST = 1e-5  # errors are drawn within these bounds, so that a log scale can hold them all
_MOST = 10.0
_SERIES = {"simulation": ("c0", "simulated"), "repair": ("c2", "repaired, simulated"), "engine": ("c1", "the engine")}


def error_chart(diagnosis: Diagnosis) -> Chart | None:
    if not any(point.error != 0 for point in diagnosis.errors):
        return None
    x = axis("node, in the model's order", [0, *(point.position for point in diagnosis.errors)])
    y = axis("error over the tensor's size", [_LEAST, _MOST], log=True)
    chart = Chart("The error along the network", x, y, 260)
    chart.note = "On one sample. NaN and infinity are drawn at the top."
    for source, (colour, meaning) in _SERIES.items():
        places = []
        for point in diagnosis.errors:
            if point.of != source:
                continue
            is_broken = point.error is None
            height = _MOST if point.error is None else min(max(point.error, _LEAST), _MOST)
            places.append((point.position, height))
            tip = f"{point.node}: {'NaN or infinite' if is_broken else f'{point.error:.2g}'}"
            chart.dot(places[-1], "bad dot" if is_broken else f"{colour} dot", tip, 2)
        if places:
            chart.path(places, f"{colour} rule")
            chart.legend[f"{colour} rule"] = meaning
    positions = {point.node: point.position for point in diagnosis.errors}
    for name in diagnosis.nodes[:3]:
        if name in positions:
            chart.upright(positions[name], "bad rule p99", name)
            chart.legend["bad rule p99"] = "a node at fault"
    return chart
