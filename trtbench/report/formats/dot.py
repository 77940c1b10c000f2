"""An engine's graph for Graphviz. Only what the tensors' names show is drawn solid."""

import itertools
import math
import textwrap
from collections.abc import Iterator

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import plain_name
from trtbench.report.sections.layers import whole_ms
from trtbench.spec.description import Inspection
from trtbench.spec.result import Layer, LayerTensor, Result, Run
from trtbench.text import clipped, visible
from trtbench.units import format_ms

_Write = tuple[int, LayerTensor]  # by the layer at this place

_CHAIN = "Its tensors are not known, so dotted arrows show only the order of execution."
_LOOSE = "Dashed ovals: a tensor's other end is not known. It may be I/O, or renamed."
_PARTS = "Dashed arrows: inferred from sizes, where several layers each write part of a tensor."


def render(result: Result) -> str:
    named = [(run.name, run) for run in result.runs if run.layers]
    named += [(f"{run.name} (base)", run) for run in result.base_runs if run.layers]
    if not named:
        raise InputError(
            "No run has layers, so there is no graph to write.",
            "Add --layers when you measure, or load trtexec's --exportLayerInfo file too.",
        )
    lines = [
        'digraph engine {\nlabelloc=t; fontname="Helvetica"; ranksep=0.3',
        'node [shape=box, fontname="Helvetica", fontsize=11]',
        'edge [fontname="Helvetica", fontsize=9]',
    ]
    for number, (name, run) in enumerate(named):
        own = _Graph(run, f"r{number}_").lines(name)
        lines += [f"subgraph cluster_{number} {{", *own, "}"] if len(named) > 1 else own
    return "\n".join(lines) + "\n}\n"


def render_inspection(found: Inspection) -> str:
    if not found.contents or not found.contents.layers:
        raise InputError(
            f"The layers of {found.path} are not known, so there is no graph to write.",
            "A graph needs an engine, and a machine that can load it.",
        )
    tensors = found.contents.tensors
    run = Run(
        name=found.path,
        layers=found.contents.layers,
        shapes={x.name: list(x.shape) for x in tensors if x.mode == "input"},
        output_shapes={x.name: list(x.shape) for x in tensors if x.mode == "output"},
    )
    return render(Result(runs=[run]))


def _quoted(*lines: str) -> str:
    """Graphviz acts on backslashes and on HTML's entities, even within quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(visible(line).translate(escapes) for line in lines if line) + '"'


def _short(text: str, most: int = 56) -> str:
    """Graphviz refuses a string of over 16 kB, which a fused layer's name can be."""
    return clipped(text, most)


def _described(tensor: LayerTensor) -> str:
    shape = "x".join("?" if size < 0 else str(size) for size in tensor.shape) or "scalar"
    return _short(f"{shape} {tensor.dtype or ''}".strip())


def _size(tensor: LayerTensor) -> float:
    return math.prod(map(float, tensor.shape)) if min(tensor.shape, default=0) >= 0 else math.nan


def _sources(writes: list[_Write], read: LayerTensor) -> Iterator[_Write]:
    """The latest writer, then those before it that fill the rest, as in an elided concatenation."""
    yield from writes[-1:]
    filled = _size(writes[-1][1])
    for write in itertools.islice(reversed(writes), 1, None):
        filled += _size(write[1])
        if not filled <= _size(read):
            return
        yield write


class _Graph:
    """One run's statements. Nodes go by numbers after a `prefix`, since names can repeat."""

    def __init__(self, run: Run, prefix: str) -> None:
        self._run, self._prefix = run, prefix
        self._lines: list[str] = []
        self._notes: dict[str, None] = {}
        self._ends: dict[tuple[str, str], str] = {}

    def lines(self, title: str) -> list[str]:
        layers, whole = self._run.layers, whole_ms(self._run)
        longest = max(layer.ms or 0 for layer in layers)
        for place, layer in enumerate(layers):
            self._lines.append(f"{self._prefix}{place} [{_node(layer, whole, longest)}]")
        inputs = [self._end(name, "input") for name in self._run.shapes]
        outputs = [self._end(name, "output") for name in self._run.output_shapes]
        if any(tensor.name for layer in layers for tensor in (*layer.inputs, *layer.outputs)):
            self._join()
        else:
            self._notes[_CHAIN] = None
            steps = [inputs, *([f"{self._prefix}{i}"] for i in range(len(layers))), outputs]
            for tails, heads in itertools.pairwise(steps):
                self._lines += [f"{a} -> {b} [style=dotted]" for a in tails for b in heads]
        notes = [line for note in self._notes for line in textwrap.wrap(note, 64)]
        return [f"label={_quoted(_short(title, 80), *notes)}", *dict.fromkeys(self._lines)]

    def _join(self) -> None:
        writes: dict[str, list[_Write]] = {}
        used: set[tuple[str, int]] = set()
        for place, layer in enumerate(self._run.layers):
            # Reads come first, so that a layer that works in place is not its own source.
            for name, tensor in self._named(layer, layer.inputs):
                if name not in writes:
                    self._edge(self._end(name, "input"), place, _described(tensor))
                    continue
                for earlier, (writer, written) in enumerate(_sources(writes[name], tensor)):
                    used.add((name, writer))
                    sides = dict.fromkeys(map(_described, (written, tensor)))
                    self._edge(writer, place, "\nas ".join(sides), inferred=earlier > 0)
            for name, tensor in self._named(layer, layer.outputs):
                writes.setdefault(name, []).append((place, tensor))
            if not any(tensor.name for tensor in (*layer.inputs, *layer.outputs)):
                self._notes["A layer with no arrows lists no tensors."] = None
        for name, own in writes.items():
            for writer, tensor in own:
                last = writer == own[-1][0]
                is_output = plain_name(name) in self._run.output_shapes
                if (last and is_output) or (name, writer) not in used:
                    end = self._end(name, "output")
                    self._edge(writer, end, _described(tensor), inferred=is_output and not last)

    def _named(self, layer: Layer, tensors: list[LayerTensor]) -> list[tuple[str, LayerTensor]]:
        """The stages of a pipeline are separate engines, whose tensors may share names."""
        own = (f"{x.name}." for x in self._run.stages if layer.name.startswith(f"/{x.name}/"))
        stage = max(own, key=len, default="")
        return [(stage + tensor.name, tensor) for tensor in tensors if tensor.name]

    def _end(self, name: str, side: str) -> str:
        """A tensor that comes from no layer, or goes to none. Myelin may have renamed it."""
        known = self._run.shapes if side == "input" else self._run.output_shapes
        name = plain_name(name) if plain_name(name) in known else name
        if (name, side) not in self._ends:
            self._ends[name, side] = node = f"{self._prefix}t{len(self._ends)}"
            label, look = _quoted(_short(name), side), 'filled, fillcolor="#cfe6f5"'
            if name not in known:
                label, look = _quoted(_short(name)), "dashed"
                self._notes[_LOOSE] = None
            self._lines.append(f"{node} [label={label}, shape=oval, style={look}]")
        return self._ends[name, side]

    def _edge(self, tail: int | str, head: int | str, label: str, inferred: bool = False) -> None:
        ends = (x if isinstance(x, str) else f"{self._prefix}{x}" for x in (tail, head))
        text = _quoted(*(f" {line}" for line in label.split("\n")))
        self._lines.append(f"{' -> '.join(ends)} [label={text}{', style=dashed' * inferred}]")
        if inferred:
            self._notes[_PARTS] = None


def _node(layer: Layer, whole: float, longest: float) -> str:
    kind = "reformat" if layer.reformat else layer.kind or layer.type
    facts = _short(", ".join(filter(None, (kind, layer.precision))))
    time, shade = "", 0.0
    if layer.ms is not None and whole > 0 and longest > 0:
        time, shade = f"{format_ms(layer.ms)}, {layer.ms / whole:.1%}", max(layer.ms / longest, 0)
    mark = ', shape=octagon, color="#bd3a00", penwidth=2' * layer.reformat
    label = _quoted(_short(layer.name) or " ", facts, time)
    return f'label={label}, style=filled, fillcolor="0.08 {shade * 0.75:.2f} 1"{mark}'
