"""What bounds each layer, and what a run's work comes to."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trtbench.layers import sources
from trtbench.layers import work as layer_work
from trtbench.layers.kinds import COPY, MAY_MULTIPLY
from trtbench.layers.shapes import at_run_shapes
from trtbench.spec.model_work import ModelWork, total
from trtbench.spec.result import Bound, Layer, Roofs, Run, Work

# A layer that is faster than this has skipped work that its tensors imply, as a sparse one does.
_MOST_OF_A_ROOF = 1.05


def computes_in(layer: Layer) -> str | None:
    """FP32 weights mean that it casts its input. Narrower ones alone are widened to meet it."""
    product = layer_work.product_of(layer)
    is_wide = product and product.weights and product.weights.dtype == "fp32"
    return "fp32" if is_wide and layer.precision in ("fp16", "bf16") else layer.precision


def _repeats(run: Run, layer: Layer) -> int:
    return next((x.repeat for x in run.stages if layer.name.startswith(f"/{x.name}/")), 1)


def _weights_bytes(layer: Layer) -> int:
    product = layer_work.product_of(layer)
    own = [product.weights] if product and product.weights and product.unlisted else layer.constants
    return min(layer_work.bytes_of(own) or 0, layer.bytes or 0)


def with_work(run: Run, model: ModelWork | None = None) -> Run:
    """`model` is the one that it was built from, at the shapes that ran."""
    if not run.layers:
        return run
    layers = layer_work.counted(at_run_shapes(run))
    if not _are_of_its_shapes(run):
        layers = [replace(x, flops=None if x.flops else x.flops, bytes=None) for x in layers]
    parameters = model.parameters if model else _parameters(layers)
    layers = sources.completed(layers, model) if model else layers
    layers = [
        replace(listed, kind=x.kind, flops=x.flops and x.flops * n, bytes=x.bytes and x.bytes * n)
        for listed, x in zip(run.layers, layers, strict=True)
        for n in [_repeats(run, x)]
    ]
    flops = (model and model.flops) or total(x.flops for x in layers)
    moved, whole_ms = total(x.bytes for x in layers), run.median(run.layers_metric or "")
    total_ms = sum(x.ms or 0 for x in layers)
    known_ms = sum(x.ms or 0 for x in layers if x.flops is not None and x.bytes is not None)
    work = Work(
        counted=round(known_ms / total_ms, 4) if total_ms else None,
        parameters=parameters,
        bytes=moved,
        tflops_per_s=_short(flops / whole_ms / 1e9) if flops and whole_ms else None,
        gb_per_s=_short(moved / whole_ms / 1e6) if moved and whole_ms else None,
    )
    return replace(run, layers=layers, flops=flops, work=work)


def _are_of_its_shapes(run: Run) -> bool:
    """The dimensions that an engine lists could be those that it was tuned for."""
    read = (x for layer in run.layers for x in layer.inputs if min(x.shape, default=0) >= 0)
    named = [
        (layer_work.size(x), run.shapes.get(x.name, [])) for x in read if x.name in run.opt_shapes
    ]
    return all(size == math.prod(shape) for size, shape in named)


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def _parameters(layers: Sequence[Layer]) -> int | None:
    """The constants that the engine lists, unless it is seen to leave weights out."""
    heavy = (layer_work.product_of(x) for x in layers if x.kind in MAY_MULTIPLY)
    if not all(product and not product.unlisted for product in heavy):
        return None
    own = (x for layer in layers for x in layer.constants if not _is_padding(layer))
    return sum(size for x in own if (size := layer_work.size(x)) > 1) or None


def _is_padding(layer: Layer) -> bool:
    return layer.kind == COPY and "MoveConc" in layer.name


def rates_of(run: Run, roofs: Roofs) -> dict[str, float]:
    """FP32 tensors may be multiplied in TF32, which only a kernel's name or its speed tells."""
    rates = roofs.tflops_per_s
    if "tf32" not in rates:
        return rates
    uses_tf32 = "fp32" not in rates or any(
        "tf32" in "".join(x.kernels) or x.flops / x.ms / 1e9 > _MOST_OF_A_ROOF * rates["fp32"]
        for x in run.layers
        if x.flops and x.ms and computes_in(x) == "fp32"
    )
    return rates | {"fp32": rates["tf32"]} if uses_tf32 else rates


def with_bounds(run: Run, roofs: Roofs) -> Run:
    if not run.work:
        return run
    all_weights = sum(map(_weights_bytes, run.layers))
    # Weights are read once in each inference, so only a cache's worth of them all can stay in it.
    cold_share = max(1 - roofs.l2_bytes / all_weights, 0) if all_weights else 0
    used = replace(roofs, tflops_per_s=rates_of(run, roofs))
    layers = [_bounded(x, used, cold_share, _repeats(run, x)) for x in run.layers]
    roof_ms = sum((x.ms or 0) if x.roof_ms is None else x.roof_ms for x in layers)
    is_fair = run.layer_profile and run.layer_profile.method == "cupti"  # the profiler adds time
    has_total = any(x.bound for x in layers) and (is_fair or all(x.bound for x in layers if x.ms))
    work = replace(run.work, roofs=roofs, roof_ms=_short(roof_ms) if has_total else None)
    return replace(run, layers=layers, work=work)


def _bounded(layer: Layer, roofs: Roofs, cold_share: float, repeats: int) -> Layer:
    rate = roofs.tflops_per_s.get(computes_in(layer) or "")
    if not layer.ms or layer.flops is None or layer.bytes is None or (layer.flops and not rate):
        return layer
    moved = layer.bytes / repeats
    weights = min(_weights_bytes(layer), moved)
    cold = weights * cold_share + max(moved - weights - roofs.l2_bytes, 0)
    memory_ms = max(moved / roofs.l2_gb_per_s, cold / roofs.memory_gb_per_s) / 1e6
    compute_ms = layer.flops / repeats / (rate or 1) / 1e9
    least_ms = max(memory_ms, compute_ms)
    if least_ms * repeats > _MOST_OF_A_ROOF * layer.ms:
        return layer
    bound: Bound = "compute" if compute_ms > memory_ms else "memory"
    bound = "latency" if least_ms < roofs.floor_ms else bound
    return replace(layer, bound=bound, roof_ms=_short(least_ms * repeats))
