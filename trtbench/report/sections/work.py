"""What a run's work comes to beside its card's roofs, and what to try."""

from collections.abc import Iterator

from trtbench.report.page import GAP, Line, Part
from trtbench.spec.result import GpuUse, Layer, Roofs, Run, Work
from trtbench.units import format_bytes, format_count, format_flops, format_ms, format_number

_ALWAYS_BUSY = 0.9


def work_cells(layer: Layer) -> tuple[str, str]:
    return (
        format_count(layer.flops) if layer.flops else "",
        format_bytes(layer.bytes) if layer.bytes else "",
    )


def share_of_roof(roof_ms: float, ms: float) -> str:
    return f"{roof_ms / ms:.0%}" if roof_ms >= ms / 100 > 0 else "<1%"


def work_parts(run: Run) -> Iterator[Part]:
    lines = {
        "Work": run.work and _work(run, run.work),
        "Roofs": run.work and run.work.roofs and _roofs(run.work, run.work.roofs),
        "In use": run.gpu_use and _use(run.gpu_use, run.median("gpu_ms")),
    }
    if any(lines.values()):
        yield GAP
        yield from (Line(text, label=label) for label, text in lines.items() if text)


def _work(run: Run, work: Work) -> str:
    some = sum(layer.flops or 0 for layer in run.layers)
    achieved = {"TFLOP/s": work.tflops_per_s, "GB/s": work.gb_per_s}
    rates = [f"{format_number(rate, 3)} {unit}" for unit, rate in achieved.items() if rate]
    parts = (
        format_flops(run.flops) if run.flops else some and f"At least {format_flops(some)}",
        work.bytes and f"{format_bytes(work.bytes)} moved",
        work.parameters and f"{format_count(work.parameters)} parameters",
        rates and "at " + " and ".join(rates),
    )
    if not (text := ", ".join(part for part in parts if part)):
        needs = "its ONNX model" if any(x.outputs for x in run.layers) else "detailed layer names"
        return f"Not known. Counting it takes {needs}."
    if work.counted is None:
        return f"{text}."
    return f"{text}. FLOPs and bytes are known for {int(work.counted * 100)}% of the layers' time."


def _roofs(work: Work, roofs: Roofs) -> str:
    rates = [f"{format_number(x, 3)} TFLOP/s in {name}" for name, x in roofs.tflops_per_s.items()]
    rates += [f"{format_number(roofs.memory_gb_per_s, 3)} GB/s of memory"]
    text = f"{', '.join(rates)} and {format_number(roofs.l2_gb_per_s, 3)} GB/s of L2."
    return text + (f" At those it would take {format_ms(work.roof_ms)}." if work.roof_ms else "")


def _use(use: GpuUse, gpu_ms: float | None) -> str:
    """Of the GPU time, as the rates above it are, and not of the waits for the host."""
    busy = min(use.inferences_per_s * gpu_ms / 1e3, 1) if use.inferences_per_s and gpu_ms else 1
    shares = {
        "the SMs": use.sms,
        "the tensor cores": use.tensor_cores,
        "the memory's bandwidth": use.memory_bandwidth,
    }
    known = {name: share for name, share in shares.items() if share is not None}
    if not known:
        return ""
    if busy > _ALWAYS_BUSY:
        text = ", ".join(f"{share:.0%} of {name}" for name, share in known.items())
        return f"{text}, with inferences back to back."
    text = ", ".join(f"{min(share / busy, 1):.0%} of {name}" for name, share in known.items())
    return f"{text}, while the GPU works. Back to back, it waits for {1 - busy:.0%} of the time."


def advice_parts(run: Run) -> Iterator[Part]:
    if run.advice:
        yield from (GAP, Line("What to try", "heading"))
    for each in run.advice:
        saves = f" It could save up to {format_ms(each.saves_ms)}." if each.saves_ms else ""
        yield Line(f"{each.evidence}{saves} {each.remedy}", "warning", each.code)
