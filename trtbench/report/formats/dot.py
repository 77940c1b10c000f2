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

_Write = tuple[int, LayerTensor]  # a layer's index, and a tensor that it writes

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
        statements = _Graph(run, f"r{number}_").lines(name)
        if len(named) > 1:
            statements = [f"subgraph cluster_{number} {{", *statements, "}"]
        lines += statements
    return "\n".join(lines) + "\n}\n"


def render_inspection(inspection: Inspection) -> str:
    if not inspection.contents or not inspection.contents.layers:
        raise InputError(
            f"The layers of {inspection.path} are not known, so there is no graph to write.",
            "A graph needs an engine, and a machine that can load it.",
        )
    tensors = inspection.contents.tensors
    run = Run(
        name=inspection.path,
        layers=inspection.contents.layers,
        shapes={tensor.name: list(tensor.shape) for tensor in tensors if tensor.mode == "input"},
        output_shapes={tensor.name: list(tensor.shape) for tensor in tensors if tensor.mode == "output"},
    )
    return render(Result(runs=[run]))


def _quoted(*lines: str) -> str:
    """A quoted label. Graphviz acts on backslashes and HTML's entities even within quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(visible(line).translate(escapes) for line in lines if line) + '"'


def _short(text: str, most: int = 56) -> str:
    """A label's text. Graphviz refuses one of over 16 kB, which a fused layer's name can be."""
    return clipped(text, most)


def _described(tensor: LayerTensor) -> str:
    shape = "x".join(map(_dimension, tensor.shape)) or "scalar"
    return _short(f"{shape} {tensor.dtype or ''}".strip())


def _dimension(size: int) -> str:
    return "?" if size < 0 else str(size)


def _size(tensor: LayerTensor) -> float:
    """Its number of values, or NaN if a dimension is not known."""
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
    """A writer of one run's statements. Nodes are numbered, since names can repeat."""

    def __init__(self, run: Run, prefix: str) -> None:
        self._run = run
        self._prefix = prefix
        self._lines: list[str] = []
        self._notes: dict[str, None] = {}  # an ordered set
        self._ends: dict[tuple[str, str], str] = {}  # the ovals' nodes, by tensor and side

    def lines(self, title: str) -> list[str]:
        layers = self._run.layers
        whole = whole_ms(self._run)
        longest = max(layer.ms or 0 for layer in layers)
        for index, layer in enumerate(layers):
            self._lines.append(f"{self._node(index)} [{_attributes(layer, whole, longest)}]")
        inputs = [self._end(name, "input") for name in self._run.shapes]
        outputs = [self._end(name, "output") for name in self._run.output_shapes]
        if any(map(_names_tensors, layers)):
            self._join_by_tensors()
        else:
            self._join_in_order(inputs, outputs)
        label = [_short(title, 80)]
        for note in self._notes:
            label += textwrap.wrap(note, 64)
        return [f"label={_quoted(*label)}", *dict.fromkeys(self._lines)]

    def _node(self, layer_index: int) -> str:
        return f"{self._prefix}{layer_index}"

    def _join_in_order(self, inputs: list[str], outputs: list[str]) -> None:
        self._notes[_CHAIN] = None
        layers = [[self._node(index)] for index in range(len(self._run.layers))]
        for tails, heads in itertools.pairwise([inputs, *layers, outputs]):
            for tail, head in itertools.product(tails, heads):
                self._lines.append(f"{tail} -> {head} [style=dotted]")

    def _join_by_tensors(self) -> None:
        writes: dict[str, list[_Write]] = {}
        used: set[tuple[str, int]] = set()  # each tensor and writer that some layer read from
        for index, layer in enumerate(self._run.layers):
            node = self._node(index)
            # Reads come first, so that a layer that works in place is not its own source.
            for name, tensor in self._named(layer, layer.inputs):
                if name not in writes:
                    self._edge(self._end(name, "input"), node, _described(tensor))
                    continue
                for age, (writer, written) in enumerate(_sources(writes[name], tensor)):
                    used.add((name, writer))
                    views = dict.fromkeys(map(_described, (written, tensor)))
                    self._edge(self._node(writer), node, "\nas ".join(views), inferred=age > 0)
            for name, tensor in self._named(layer, layer.outputs):
                writes.setdefault(name, []).append((index, tensor))
            if not _names_tensors(layer):
                self._notes["A layer with no arrows lists no tensors."] = None
        for name, tensor_writes in writes.items():
            is_output = plain_name(name) in self._run.output_shapes
            for writer, tensor in tensor_writes:
                is_last = writer == tensor_writes[-1][0]
                if (is_last and is_output) or (name, writer) not in used:
                    end = self._end(name, "output")
                    inferred = is_output and not is_last
                    self._edge(self._node(writer), end, _described(tensor), inferred)

    def _named(self, layer: Layer, tensors: list[LayerTensor]) -> list[tuple[str, LayerTensor]]:
        """The tensors with their names, after the stage's. A pipeline's stages may share names."""
        prefixes = [f"{stage.name}." for stage in self._run.stages if layer.name.startswith(f"/{stage.name}/")]
        prefix = max(prefixes, key=len, default="")
        return [(prefix + tensor.name, tensor) for tensor in tensors if tensor.name]

    def _end(self, name: str, side: str) -> str:
        """The node of a tensor that comes from no layer, or goes to none."""
        known = self._run.shapes if side == "input" else self._run.output_shapes
        if plain_name(name) in known:  # Myelin may have renamed it
            name = plain_name(name)
        if (name, side) not in self._ends:
            node = f"{self._prefix}t{len(self._ends)}"
            self._ends[name, side] = node
            if name in known:
                label = _quoted(_short(name), side)
                style = 'filled, fillcolor="#cfe6f5"'
            else:
                label = _quoted(_short(name))
                style = "dashed"
                self._notes[_LOOSE] = None
            self._lines.append(f"{node} [label={label}, shape=oval, style={style}]")
        return self._ends[name, side]

    def _edge(self, tail: str, head: str, label: str, inferred: bool = False) -> None:
        attributes = "label=" + _quoted(*(f" {line}" for line in label.split("\n")))
        if inferred:
            attributes += ", style=dashed"
            self._notes[_PARTS] = None
        self._lines.append(f"{tail} -> {head} [{attributes}]")


def _names_tensors(layer: Layer) -> bool:
    return any(tensor.name for tensor in (*layer.inputs, *layer.outputs))


def _attributes(layer: Layer, whole: float, longest: float) -> str:
    """How a layer's node looks. The longer it takes, the darker it is."""
    kind = "reformat" if layer.reformat else layer.kind or layer.type
    facts = _short(", ".join(filter(None, (kind, layer.precision))))
    time = ""
    shade = 0.0
    if layer.ms is not None and whole > 0 and longest > 0:
        time = f"{format_ms(layer.ms)}, {layer.ms / whole:.1%}"
        shade = max(layer.ms / longest, 0)
    label = _quoted(_short(layer.name) or " ", facts, time)
    text = f'label={label}, style=filled, fillcolor="0.08 {shade * 0.75:.2f} 1"'
    if layer.reformat:
        text += ', shape=octagon, color="#bd3a00", penwidth=2'
    return text
