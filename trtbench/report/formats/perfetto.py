"""One typical inference of each run, as Chrome trace events for ui.perfetto.dev."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from trtbench.errors import InputError
from trtbench.files.result_json import dumps
from trtbench.spec.result import Layer, Result, Run, Span
from trtbench.text import unique_names, visible

_Event = dict[str, object]


@dataclass(frozen=True)
class _Slice:
    """A bar on a track. Times are whole nanoseconds, as Perfetto's are, so overlaps agree."""

    name: str  # of the layer or the kernel
    category: str  # layer, reformat or kernel
    start: int  # from the start of the inference
    end: int  # likewise
    details: dict[str, object]  # shown when it is selected


_Tracks = dict[str, list[_Slice]]


def render(result: Result) -> str:
    named = [(run.name, run) for run in result.runs]
    named += [(f"{run.name} (base)", run) for run in result.base_runs]
    traced = []
    for name, run in named:
        if tracks := _tracks(run):
            traced.append((name, tracks))
    if not traced:
        raise InputError(
            "No run has layer times, so there is no trace to write.",
            "Add --layers when you measure, or load trtexec's --exportProfile file too.",
        )
    names = unique_names(name for name, _ in traced)
    # As in Linux, processes and threads share one range of numbers.
    ids = itertools.count(1)
    events: list[_Event] = []
    for name, (_, tracks) in zip(names, traced, strict=True):
        events += _process(name, tracks, ids)
    return dumps({"traceEvents": events, "displayTimeUnit": "ns"})


def _process(name: str, tracks: _Tracks, ids: Iterator[int]) -> Iterator[_Event]:
    pid = next(ids)
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    for title, slices in tracks.items():
        for number, track in enumerate(_without_overlap(slices), 1):
            place = {"pid": pid, "tid": next(ids)}
            label = title if number == 1 else f"{title} (overlapping, {number})"
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": label}}
            for bar in track:
                yield {
                    "ph": "X",
                    "name": visible(bar.name),
                    "cat": bar.category,
                    **place,
                    "ts": bar.start / 1e3,
                    "dur": (bar.end - bar.start) / 1e3,
                    "args": bar.details,
                }


def _without_overlap(slices: list[_Slice]) -> list[list[_Slice]]:
    """The slices over as few tracks as will do.

    Under programmatic dependent launch a kernel starts before the last one ends, and the format
    does not allow that on one track.
    """
    tracks: list[list[_Slice]] = []
    for bar in sorted(slices, key=lambda bar: (bar.start, bar.end)):
        for track in tracks:
            if track[-1].end <= bar.start:
                track.append(bar)
                break
        else:
            tracks.append([bar])
    return tracks


def _tracks(run: Run) -> _Tracks:
    timeline = run.layer_profile.timeline if run.layer_profile else []
    if not timeline:
        slices = list(_end_to_end(run.layers))
        return {"Layers, end to end (start times not measured)": slices} if slices else {}
    layers: dict[int | None, Layer] = dict(enumerate(run.layers))
    in_order = sorted(timeline, key=lambda span: (span.stream, span.start_ms))
    tracks: _Tracks = {}
    for stream, spans in itertools.groupby(in_order, key=lambda span: span.stream):
        layer_track = tracks[f"Stream {stream} layers"] = []
        kernel_track = tracks[f"Stream {stream} kernels"] = []
        for index, stretch in itertools.groupby(spans, key=lambda span: span.layer):
            layer = layers.get(index)
            slices = [_kernel(span, layer) for span in stretch]
            kernel_track += slices
            if layer:
                layer_track.append(_layer(layer, slices[0].start, max(bar.end for bar in slices)))
    return tracks


def _end_to_end(layers: list[Layer]) -> Iterator[_Slice]:
    start = 0
    for layer in layers:
        if layer.ms is not None:
            end = start + _ns(layer.ms)
            yield _layer(layer, start, end)
            start = end


def _kernel(span: Span, layer: Layer | None) -> _Slice:
    start = _ns(span.start_ms)
    details: dict[str, object] = {"layer": visible(layer.name)} if layer else {}
    return _Slice(span.name, "kernel", start, start + _ns(span.ms), details)


def _layer(layer: Layer, start: int, end: int) -> _Slice:
    texts = {"type": layer.type, "precision": layer.precision, "onnx_nodes": ", ".join(layer.onnx_nodes)}
    details: dict[str, object] = {key: visible(text) for key, text in texts.items() if text}
    if layer.ms is not None:
        details["layer_ms"] = layer.ms
    return _Slice(layer.name, "reformat" if layer.reformat else "layer", start, end, details)


def _ns(ms: float) -> int:
    return round(ms * 1e6)
