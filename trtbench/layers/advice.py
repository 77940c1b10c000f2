"""What to try on an engine, ranked by the most that it could save."""

import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.layers import names, work
from trtbench.layers.groups import Folding, Group
from trtbench.layers.kinds import ARITHMETIC, CONVOLUTION, COPY
from trtbench.layers.roofline import computes_in, rates_of
from trtbench.layers.shapes import at_run_shapes
from trtbench.spec.result import Advice, Layer, Run
from trtbench.spec.shapes import folded
from trtbench.units import format_ms, format_shape, format_shapes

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
    found = sorted(adviser.findings(), key=lambda each: -(each.saves_ms or 0))
    return replace(run, advice=found[:_MOST])


def _ms(layers: Sequence[Layer]) -> float:
    return sum(layer.ms or 0 for layer in layers)


class _Adviser:
    """A layer is blamed once, for the most particular cause."""

    def __init__(self, run: Run) -> None:
        self._run, self._total = run, _ms(run.layers)
        self._rows, self._blamed = Folding(run.layers).rows(), set[int]()
        self._roofs = run.work.roofs if run.work else None
        heavy = (layer for layer in run.layers if layer.kind in ARITHMETIC)
        self._multiplied = {t.name for x in heavy for t in (*x.inputs, *x.outputs) if t.name}
        # Rows that add up to more than the whole have been inflated by their profiler.
        self._scale = min((run.median(run.layers_metric or "") or math.inf) / self._total, 1)
        is_traced = run.layer_profile and run.layer_profile.method == "cupti"
        self._floor_ms = (self._roofs.floor_ms if self._roofs else 0) * (1 if is_traced else 2)

    def findings(self) -> Iterator[Advice]:
        for find in (self._fp32, self._misaligned, self._reformats, self._far_from_roof):
            yield from find()
        yield from self._copies()
        yield from self._off_opt()

    def _free(self) -> list[Group]:
        return [row for row in self._rows if id(row) not in self._blamed and row.ms]

    def _finding(
        self, code: str, rows: Sequence[Group], saves_ms: float, what: str, remedy: str
    ) -> Iterator[Advice]:
        if not rows or saves_ms < _WORTH * self._total:
            return
        self._blamed.update(map(id, rows))
        layers = [layer for row in rows for layer in row.layers]
        yield Advice(
            code=code,
            evidence=f"{what}. That is {_ms(layers) / self._total:.0%} of the layers' time.",
            remedy=remedy,
            saves_ms=float(f"{saves_ms * self._scale:.4g}"),
            layers=[layer.name for layer in layers],
        )

    def _excess_ms(self, row: Group) -> float:
        return sum(max((x.ms or 0) - (x.roof_ms or 0) - self._floor_ms, 0) for x in row.layers)

    def _fp32(self) -> Iterator[Advice]:
        """Norms are left in FP32 on purpose. The casts on either side go with the others."""
        kinds = [computes_in(x) for x in self._run.layers if x.kind in ARITHMETIC]
        low = [kind for kind in kinds if kind in _LOW]
        if len(low) < max(kinds.count("fp32"), 1):
            return

        def is_wide(layer: Layer) -> bool:
            writes = {tensor.dtype for tensor in layer.outputs}
            stays = layer.kind == "elementwise" and writes == {"fp32"}
            return computes_in(layer) == "fp32" and (layer.kind in ARITHMETIC or stays)

        wide = [row for row in self._free() if all(map(is_wide, row.layers))]
        ends = {t.name for row in wide for x in row.layers for t in (*x.inputs, *x.outputs)}
        casts = [
            row
            for row in self._free()
            if (x := row.layers[0]).reformat
            and any(t.name and t.name in ends for t in (*x.inputs, *x.outputs))
        ]
        usual, rates = statistics.mode(low), rates_of(self._run, self._roofs) if self._roofs else {}
        ratio = rates["fp32"] / rates[usual] if {"fp32", usual} <= rates.keys() else 0.5
        saves = sum(row.ms for row in wide) * (1 - min(ratio, 0.5)) + sum(x.ms for x in casts)
        if wide:
            yield from self._finding(
                "fp32-layers",
                [*wide, *casts],
                saves,
                f"{_named(wide)} ran in FP32, in an engine that is otherwise {usual.upper()}",
                "If the outputs allow it, remove the casts or the layer precisions that keep it "
                "there, and check with `trtbench compare --check-outputs`.",
            )

    def _misaligned(self) -> Iterator[Advice]:
        """Only the roofs tell whether an odd width costs anything."""
        odd: defaultdict[tuple[int, int], list[Group]] = defaultdict(list)
        for row in self._free():
            layer = row.layers[0]
            if not (bits := work.bits(computes_in(layer))):
                continue
            product, step = work.product_of(layer), _ALIGNED_BITS // bits
            is_slow = product and product.weights and self._is_slow(row, 2)
            widths = product.widths if product and is_slow else self._padded(layer, step)
            for width in [x for x in widths if x > step and x % step][:1]:
                odd[width, step].append(row)
        for (width, step), rows in odd.items():
            copies = [row for row in rows if row.layers[0].kind == COPY]
            yield from self._finding(
                "misaligned",
                rows,
                sum(row.ms if row in copies else self._excess_ms(row) for row in rows),
                f"{_named(rows)} has a width of {width:,}, and tensor cores want a multiple of "
                f"{step}" + ", so TensorRT copies it to or from a padded tensor" * bool(copies),
                f"Pad that width to {width + -width % step:,} in the model.",
            )

    def _padded(self, layer: Layer, step: int) -> tuple[int, ...]:
        """The width that TensorRT itself pads for a product, or cuts back to, in this copy."""
        asked = {"slice", "pad", "concat", "split", "gather"} & {*names.operations(layer)}
        if layer.kind != COPY or asked or len(layer.inputs) != 1 or len(layer.outputs) != 1:
            return ()
        narrow, wide = sorted((*layer.inputs, *layer.outputs), key=work.size)
        apart = [(a, b) for a, b in zip(narrow.shape, wide.shape, strict=False) if a != b]
        is_padding = len(apart) == 1 and apart[0][1] % step == 0 and wide.name in self._multiplied
        return (apart[0][0],) if is_padding else ()

    def _is_slow(self, row: Group, times: float) -> bool:
        least_ms = sum((layer.roof_ms or 0) + self._floor_ms for layer in row.layers)
        return all(layer.bound for layer in row.layers) and row.ms > times * least_ms

    def _reformats(self) -> Iterator[Advice]:
        causes: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
        for row in self._free():
            if row.layers[0].reformat or _is_transpose(row.layers[0]):
                causes[_cause(row.layers[0])].append(row)
        whole_ms = sum(row.ms for rows in causes.values() for row in rows)
        for (cause, remedy), rows in causes.items():
            if whole_ms <= _USUAL_REFORMATS * self._total:  # then one must stand out by itself
                rows = [x for x in rows if x.ms / len(x.layers) >= _WORTH * self._total]
            if not rows:
                continue
            what = f"{_named(rows)} only {cause}"
            yield from self._finding("reformats", rows, sum(row.ms for row in rows), what, remedy)

    def _far_from_roof(self) -> Iterator[Advice]:
        for row in self._free():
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
        if (gpu := run.median("gpu_ms") or run.median("pipelined_gpu_ms")) and copies > gpu:
            yield Advice(
                code="copies",
                evidence=f"Copies in and out take {format_ms(copies)} of each request, and the "
                f"GPU's work {format_ms(gpu)}.",
                remedy="Use smaller input and output types, or keep the data on the GPU: "
                "--resident measures that.",
                saves_ms=float(f"{copies:.4g}"),
            )

    def _off_opt(self) -> Iterator[Advice]:
        """TensorRT-RTX compiles kernels for the shapes that run, unless it is told not to."""
        run = self._run
        shapes = {name: run.shapes[name] for name in run.opt_shapes if name in run.shapes}
        counts = sorted(sum(map(math.prod, own.values())) for own in (shapes, run.opt_shapes))
        if run.method.specialization in ("eager", "lazy") or counts[1] < _OFF_OPT * (
            counts[0] or 1
        ):
            return
        at_roofs = run.work.roof_ms if run.work else None
        own, opt = (format_shapes(folded(each, run.shapes)) for each in (shapes, run.opt_shapes))
        if not at_roofs or self._total > 2 * at_roofs:
            yield Advice(
                code="far-from-opt",
                evidence=f"It ran at {own}, and its kernels were chosen for {opt}.",
                remedy=f"Build it with --opt-shapes {shlex.quote(own)}, and compare the two.",
            )


def _named(rows: Sequence[Group]) -> str:
    return rows[0].label + f", with {len(rows) - 1} more," * (len(rows) > 1)


def _is_transpose(layer: Layer) -> bool:
    return layer.kind == COPY and "transpose" in names.operations(layer)


def _cause(layer: Layer) -> tuple[str, str]:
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
    product = work.product_of(layer)
    if layer.kind == CONVOLUTION and product and product.weights:
        kernel = product.weights.shape[2:]
        sides = zip(layer.inputs[0].shape[2:], layer.outputs[0].shape[2:], kernel, strict=False)
        if math.prod(kernel) > 1 and all(whole == count * side for whole, count, side in sides):
            return (
                f"Its {format_shape(kernel)} patches do not overlap, so export it as a reshape and "
                "a matrix product."
            )
        if 1 < product.weights.shape[1] <= _FEW_CHANNELS:
            return (
                "It reads too few channels to fill the tensor cores. Try folding each 2x2 block of "
                "pixels into channels first (space-to-depth), with weights to match."
            )
    return (
        "Its kernel suits it badly. Try a higher --opt-level or a newer TensorRT, or write "
        "it with other operators."
    )
