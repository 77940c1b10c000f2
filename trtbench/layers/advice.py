"""What to try on an engine, ranked by the most that it could save."""

import itertools
import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.spec.result import Advice, Layer, LayerTensor, Run
from trtbench.spec.rewrites import WeightedNode
from trtbench.spec.shapes import folded
from trtbench.units import format_ms, format_shape, format_shapes

from . import names, work
from .groups import Folding, Group
from .kinds import ARITHMETIC, CONVOLUTION, COPY
from .rewrites import convolution_of, flag_for
from .roofline import computes_in, rates_of
from .shapes import at_run_shapes

_MOST = 3
_WORTH = 0.05  # of the whole, which a finding must be able to save
_USUAL_REFORMATS = 0.1  # most engines spend up to this much on them
_FAR = 6  # times what its work and a launch would take
_OFF_OPT = 4  # times as many elements, or as few
_ALIGNED_BITS = 128
_FEW_CHANNELS = 4
_LOW = ("fp16", "bf16", "int8", "fp8")


def with_advice(run: Run) -> Run:
    if run.on_cpu or not run.layer_profile or not any(layer.ms for layer in run.layers):
        return run
    adviser = _Adviser(replace(run, layers=at_run_shapes(run)))
    ranked = sorted(adviser.findings(), key=lambda advice: -(advice.saves_ms or 0))
    return replace(run, advice=ranked[:_MOST])


def _ms(layers: Sequence[Layer]) -> float:
    return sum(layer.ms or 0 for layer in layers)


def _tensors(layer: Layer) -> tuple[LayerTensor, ...]:
    return (*layer.inputs, *layer.outputs)


def _tensor_names(layers: Sequence[Layer]) -> set[str]:
    tensor_names: set[str] = set()
    for layer in layers:
        tensor_names.update(tensor.name for tensor in _tensors(layer) if tensor.name)
    return tensor_names


def _layers_of(rows: Sequence[Group]) -> list[Layer]:
    layers: list[Layer] = []
    for row in rows:
        layers += row.layers
    return layers


class _Adviser:
    """The checks of one run's layers. A layer is blamed once, for the most particular cause."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._total = _ms(run.layers)
        self._rows = Folding(run.layers).rows()
        self._blamed: set[int] = set()  # the ids of rows
        self._roofs = run.work.roofs if run.work else None
        heavy = [layer for layer in run.layers if layer.kind in ARITHMETIC]
        self._multiplied = _tensor_names(heavy)
        # Rows that add up to more than the whole have been inflated by their profiler.
        self._scale = min((run.median(run.layers_metric or "") or math.inf) / self._total, 1)
        self._floor_ms = self._roofs.floor_ms if self._roofs else 0
        if not run.layer_profile or run.layer_profile.method != "cupti":
            self._floor_ms *= 2

    def findings(self) -> Iterator[Advice]:
        yield from self._fp32()
        yield from self._misaligned()
        yield from self._reformats()
        yield from self._far_from_roof()
        yield from self._copies()
        yield from self._off_opt()

    def _unblamed(self) -> list[Group]:
        return [row for row in self._rows if id(row) not in self._blamed and row.ms]

    def _finding(self, code: str, rows: Sequence[Group], saves_ms: float, what: str, remedy: str) -> Iterator[Advice]:
        """Blame the rows, and give the advice, if it could save enough."""
        if not rows or saves_ms < _WORTH * self._total:
            return
        self._blamed.update(map(id, rows))
        layers = _layers_of(rows)
        yield Advice(
            code=code,
            evidence=f"{what}. That is {_ms(layers) / self._total:.0%} of the layers' time.",
            remedy=remedy,
            saves_ms=float(f"{saves_ms * self._scale:.4g}"),
            layers=[layer.name for layer in layers],
        )

    def _excess_ms(self, row: Group) -> float:
        """The time that neither its work nor its launches explain."""
        return sum(max((layer.ms or 0) - (layer.roof_ms or 0) - self._floor_ms, 0) for layer in row.layers)

    def _fp32(self) -> Iterator[Advice]:
        """Layers in FP32 in an engine of a lower precision, with the casts on either side."""
        precisions = [computes_in(layer) for layer in self._run.layers if layer.kind in ARITHMETIC]
        low = [precision for precision in precisions if precision in _LOW]
        if len(low) < max(precisions.count("fp32"), 1):
            return
        wide = [row for row in self._unblamed() if all(map(_is_needlessly_fp32, row.layers))]
        if not wide:
            return
        wide_tensors = _tensor_names(_layers_of(wide))
        casts = [
            row for row in self._unblamed() if row.layers[0].reformat and _tensor_names(row.layers[:1]) & wide_tensors
        ]
        usual = statistics.mode(low)
        rates = rates_of(self._run, self._roofs) if self._roofs else {}
        time_left = 0.5  # of the layers' time, once they run in the usual precision
        if "fp32" in rates and usual in rates:
            time_left = min(rates["fp32"] / rates[usual], time_left)
        yield from self._finding(
            "fp32-layers",
            [*wide, *casts],
            sum(row.ms for row in wide) * (1 - time_left) + sum(row.ms for row in casts),
            f"{_named(wide)} ran in FP32, in an engine that is otherwise {usual.upper()}",
            "If the outputs allow it, remove the casts or the layer precisions that keep it "
            "there, and check with `trtbench compare --check-outputs`.",
        )

    def _misaligned(self) -> Iterator[Advice]:
        """Widths that tensor cores do not want. Only the roofs tell whether one costs anything."""
        by_width: defaultdict[tuple[int, int], list[Group]] = defaultdict(list)
        for row in self._unblamed():
            layer = row.layers[0]
            if not (bits := work.bits(computes_in(layer))):
                continue
            step = _ALIGNED_BITS // bits
            product = work.product_of(layer)
            if product and product.weights and self._is_slow(row, 2):
                widths = product.widths
            else:
                widths = self._padded(layer, step)
            if odd := [width for width in widths if width > step and width % step]:
                by_width[odd[0], step].append(row)
        for (width, step), rows in by_width.items():
            saves_ms = 0.0
            for row in rows:
                saves_ms += row.ms if row.layers[0].kind == COPY else self._excess_ms(row)
            what = f"{_named(rows)} has a width of {width:,}, "
            what += f"and tensor cores want a multiple of {step}"
            if any(row.layers[0].kind == COPY for row in rows):
                what += ", so TensorRT copies it to or from a padded tensor"
            remedy = f"Pad that width to {width + -width % step:,} in the model."
            if any(_writes_rows_of(row.layers[0], width) for row in rows):
                remedy += flag_for(WeightedNode("MatMul", (step, width), {}))
            yield from self._finding("misaligned", rows, saves_ms, what, remedy)

    def _padded(self, layer: Layer, step: int) -> tuple[int, ...]:
        """The width that TensorRT itself pads for a product, or cuts back to, in this copy."""
        asked = {"slice", "pad", "concat", "split", "gather"} & {*names.operations(layer)}
        if layer.kind != COPY or asked or len(layer.inputs) != 1 or len(layer.outputs) != 1:
            return ()
        narrow, wide = sorted(_tensors(layer), key=work.size)
        axes = zip(narrow.shape, wide.shape, strict=False)
        differing = [(width, padded) for width, padded in axes if width != padded]
        if len(differing) != 1 or wide.name not in self._multiplied:
            return ()
        width, padded = differing[0]
        return (width,) if padded % step == 0 else ()

    def _is_slow(self, row: Group, times: float) -> bool:
        """Whether it takes over this many `times` what its work and its launches would."""
        least_ms = sum((layer.roof_ms or 0) + self._floor_ms for layer in row.layers)
        return all(layer.bound for layer in row.layers) and row.ms > times * least_ms

    def _reformats(self) -> Iterator[Advice]:
        causes: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
        for row in self._unblamed():
            if row.layers[0].reformat or _is_transpose(row.layers[0]):
                causes[_cause(row.layers[0])].append(row)
        whole_ms = sum(row.ms for row in itertools.chain(*causes.values()))
        for (cause, remedy), rows in causes.items():
            if whole_ms <= _USUAL_REFORMATS * self._total:  # then one must stand out by itself
                rows = [row for row in rows if row.ms / len(row.layers) >= _WORTH * self._total]
            if not rows:
                continue
            what = f"{_named(rows)} only {cause}"
            yield from self._finding("reformats", rows, sum(row.ms for row in rows), what, remedy)

    def _far_from_roof(self) -> Iterator[Advice]:
        for row in self._unblamed():
            roof_ms = sum(layer.roof_ms or 0 for layer in row.layers)
            if row.layers[0].kind != COPY and self._is_slow(row, _FAR):
                yield from self._finding(
                    "far-from-roof",
                    [row],
                    self._excess_ms(row),
                    f"{row.label} takes {format_ms(row.ms)}, for work that would take "
                    f"{format_ms(roof_ms)} at the roofs",
                    _rewriting(row.layers[0]),
                )

    def _copies(self) -> Iterator[Advice]:
        run = self._run
        copies = (run.median("h2d_ms") or 0) + (run.median("d2h_ms") or 0)
        gpu = run.median("gpu_ms") or run.median("pipelined_gpu_ms")
        if gpu and copies > gpu:
            yield Advice(
                code="copies",
                evidence=f"Copies in and out take {format_ms(copies)} of each request, and the "
                f"GPU's work {format_ms(gpu)}.",
                remedy="Use smaller input and output types, or keep the data on the GPU: --resident measures that.",
                saves_ms=float(f"{copies:.4g}"),
            )

    def _off_opt(self) -> Iterator[Advice]:
        """Shapes that are far from those that the kernels were chosen for."""
        run = self._run
        if run.method.specialization in ("eager", "lazy"):
            return  # TensorRT-RTX then compiles kernels for the shapes that run
        shapes = {name: run.shapes[name] for name in run.opt_shapes if name in run.shapes}
        elements = sum(map(math.prod, shapes.values()))
        opt_elements = sum(map(math.prod, run.opt_shapes.values()))
        if max(elements, opt_elements) < _OFF_OPT * (min(elements, opt_elements) or 1):
            return
        at_roofs = run.work.roof_ms if run.work else None
        ran = format_shapes(folded(shapes, run.shapes))
        opt = format_shapes(folded(run.opt_shapes, run.shapes))
        if not at_roofs or self._total > 2 * at_roofs:
            yield Advice(
                code="far-from-opt",
                evidence=f"It ran at {ran}, and its kernels were chosen for {opt}.",
                remedy=f"Build it with --opt-shapes {shlex.quote(ran)}, and compare the two.",
            )


def _named(rows: Sequence[Group]) -> str:
    if len(rows) == 1:
        return rows[0].label
    return f"{rows[0].label}, with {len(rows) - 1} more,"


def _is_needlessly_fp32(layer: Layer) -> bool:
    """Norms are not among these, since they are left in FP32 on purpose."""
    writes = {tensor.dtype for tensor in layer.outputs}
    stays = layer.kind == "elementwise" and writes == {"fp32"}
    return computes_in(layer) == "fp32" and (layer.kind in ARITHMETIC or stays)


def _writes_rows_of(layer: Layer, width: int) -> bool:
    return layer.kind != CONVOLUTION and layer.outputs[0].shape[-1:] == [width]


def _is_transpose(layer: Layer) -> bool:
    return layer.kind == COPY and "transpose" in names.operations(layer)


def _cause(layer: Layer) -> tuple[str, str]:
    """What a reformat does, and the remedy for it."""
    types = {tensor.dtype for tensor in (*layer.inputs[:1], *layer.outputs[:1])} - {None}
    if len(types) > 1 and types & {"int8", "fp8"}:
        return (
            "converts to or from a quantised type",
            "Place the Q/DQ nodes so that the layers on both sides are quantised, residuals too. "
            "An input can be given already quantised.",
        )
    if len(types) > 1:
        return (
            "converts between types",
            "Give the layers on both sides one type. For an input or an output, export it in the "
            "type that the engine computes in.",
        )
    if _is_transpose(layer):
        return (
            "transposes, as the model asks",
            "Remove it from the model, by keeping one layout or by transposing the weights.",
        )
    return (
        "changes the layout between two layers",
        "Look at the layers beside it in `-o engine.dot`. A plugin, an input's format or an odd "
        "number of channels can force a layout.",
    )


def _rewriting(layer: Layer) -> str:
    node = convolution_of(layer)
    flag = flag_for(node)
    if node and node.operation == "Conv":
        if math.prod(node.kernel) > 1 and node.strides == node.kernel:
            return (
                f"Its {format_shape(node.kernel)} patches do not overlap, so it can be a reshape "
                f"and a matrix product.{flag}"
            )
        if node.weights[1] <= _FEW_CHANNELS:
            return (
                "It reads too few channels to fill the tensor cores. Try folding blocks of its "
                f"input into channels first (space-to-depth), with weights to match.{flag}"
            )
    if flag:
        return f"Its kernel suits it badly, and other operators compute the same.{flag}"
    return "Its kernel suits it badly. Try a higher --opt-level or a newer TensorRT, or write it with other operators."
