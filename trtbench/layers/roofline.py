"""What bounds each layer, and what a run's work comes to."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trtbench.spec.model_work import ModelWork, total
from trtbench.spec.result import Bound, Layer, Roofs, Run, Work

from . import sources
from .kinds import COPY, MAY_MULTIPLY
from .shapes import at_run_shapes
from .work import bytes_of, counted, product_of, size

# A layer that is faster than this has skipped work that its tensors imply, as a sparse one does.
_MOST_OF_A_ROOF = 1.05


def computes_in(layer: Layer) -> str | None:
    """The precision of a layer's arithmetic.

    FP32 weights mean that it casts its input. Narrower ones alone are widened to meet it.
    """
    product = product_of(layer)
    is_wide = product and product.weights and product.weights.dtype == "fp32"
    return "fp32" if is_wide and layer.precision in ("fp16", "bf16") else layer.precision


def _repeats(run: Run, layer: Layer) -> int:
    """How often its stage runs in one inference."""
    for stage in run.stages:
        if layer.name.startswith(f"/{stage.name}/"):
            return stage.repeat
    return 1


def _weights_bytes(layer: Layer) -> int:
    product = product_of(layer)
    weights = layer.constants
    if product and product.weights and product.unlisted:
        weights = [product.weights]
    return min(bytes_of(weights) or 0, layer.bytes or 0)


def with_work(run: Run, model: ModelWork | None = None) -> Run:
    """The run, with each layer's FLOPs and bytes, and what they come to.

    `model` is the one that it was built from, at the shapes that ran.
    """
    if not run.layers:
        return run
    sized = counted(at_run_shapes(run))
    if not _lists_the_run_shapes(run):
        sized = [_uncounted(layer) for layer in sized]
    if model:
        parameters: int | None = model.parameters
        sized = sources.completed(sized, model)
    else:
        parameters = _parameters(sized)
    layers = []
    for listed, layer in zip(run.layers, sized, strict=True):
        repeats = _repeats(run, layer)
        flops = layer.flops and layer.flops * repeats
        moved = layer.bytes and layer.bytes * repeats
        layers.append(replace(listed, kind=layer.kind, flops=flops, bytes=moved))

    flops = model.flops if model and model.flops else total(layer.flops for layer in layers)
    moved = total(layer.bytes for layer in layers)
    whole_ms = run.median(run.layers_metric or "")
    total_ms = sum(layer.ms or 0 for layer in layers)
    known_ms = sum(layer.ms or 0 for layer in layers if None not in (layer.flops, layer.bytes))
    work = Work(
        counted=round(known_ms / total_ms, 4) if total_ms else None,
        parameters=parameters,
        bytes=moved,
        tflops_per_s=_short(flops / whole_ms / 1e9) if flops and whole_ms else None,
        gb_per_s=_short(moved / whole_ms / 1e6) if moved and whole_ms else None,
    )
    return replace(run, layers=layers, flops=flops, work=work)


def _uncounted(layer: Layer) -> Layer:
    """Without the work that depends on its shapes. No FLOPs are none at any shape."""
    return replace(layer, flops=0 if layer.flops == 0 else None, bytes=None)


def _lists_the_run_shapes(run: Run) -> bool:
    """Whether the engine lists the dimensions that ran, and not those that it was tuned for."""
    for layer in run.layers:
        for tensor in layer.inputs:
            if tensor.name not in run.opt_shapes or min(tensor.shape, default=0) < 0:
                continue
            if size(tensor) != math.prod(run.shapes.get(tensor.name, [])):
                return False
    return True


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def _parameters(layers: Sequence[Layer]) -> int | None:
    """The constants that the engine lists, unless it is seen to leave weights out."""
    products = (product_of(layer) for layer in layers if layer.kind in MAY_MULTIPLY)
    if not all(product and not product.unlisted for product in products):
        return None
    sizes: list[int] = []
    for layer in layers:
        if not _is_padding(layer):
            sizes += map(size, layer.constants)
    return sum(count for count in sizes if count > 1) or None


def _is_padding(layer: Layer) -> bool:
    return layer.kind == COPY and "MoveConc" in layer.name


def rates_of(run: Run, roofs: Roofs) -> dict[str, float]:
    """The roof of each precision, in TFLOP/s, with TF32's for FP32 if the run used that."""
    rates = roofs.tflops_per_s
    if "tf32" not in rates:
        return rates
    if "fp32" not in rates or any(_uses_tf32(layer, rates["fp32"]) for layer in run.layers):
        return rates | {"fp32": rates["tf32"]}
    return rates


def _uses_tf32(layer: Layer, fp32_roof: float) -> bool:
    """Whether it multiplies FP32 tensors in TF32, which only a kernel's name or its speed tells."""
    if not layer.flops or not layer.ms or computes_in(layer) != "fp32":
        return False
    tflops_per_s = layer.flops / layer.ms / 1e9
    return "tf32" in "".join(layer.kernels) or tflops_per_s > _MOST_OF_A_ROOF * fp32_roof


def with_bounds(run: Run, roofs: Roofs) -> Run:
    """The run, with what bounds each layer and how long it would take at the roofs."""
    if not run.work:
        return run
    all_weights = sum(map(_weights_bytes, run.layers))
    # Weights are read once in each inference, so only a cache's worth of them all can stay in it.
    cold_share = max(1 - roofs.l2_bytes / all_weights, 0) if all_weights else 0
    used = replace(roofs, tflops_per_s=rates_of(run, roofs))
    layers = [_bounded(layer, used, cold_share, _repeats(run, layer)) for layer in run.layers]
    roof_ms = sum(map(_ms_at_the_roofs, layers))
    is_fair = run.layer_profile and run.layer_profile.method == "cupti"  # the profiler adds time
    all_are_bound = all(layer.bound for layer in layers if layer.ms)
    has_total = any(layer.bound for layer in layers) and (is_fair or all_are_bound)
    work = replace(run.work, roofs=roofs, roof_ms=_short(roof_ms) if has_total else None)
    return replace(run, layers=layers, work=work)


def _ms_at_the_roofs(layer: Layer) -> float:
    """A layer that has no bound keeps its own time."""
    return (layer.ms or 0) if layer.roof_ms is None else layer.roof_ms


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
    if least_ms < roofs.floor_ms:
        bound = "latency"
    return replace(layer, bound=bound, roof_ms=_short(least_ms * repeats))
