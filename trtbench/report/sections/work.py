"""What a run's work comes to beside its card's roofs, and what to try."""

from collections.abc import Iterator

from trtbench.report.page import GAP, Line, Part
from trtbench.spec.result import GpuUse, Layer, Roofs, Run, Work
from trtbench.units import format_bytes, format_count, format_flops, format_ms, format_number

_ALWAYS_BUSY = 0.9


def work_cells(layer: Layer) -> tuple[str, str]:
    return (format_count(layer.flops) if layer.flops else "", format_bytes(layer.bytes) if layer.bytes else "")


def share_of_roof(roof_ms: float, ms: float) -> str:
    return f"{roof_ms / ms:.0%}" if roof_ms >= ms / 100 > 0 else "<1%"


def work_parts(run: Run) -> Iterator[Part]:
    lines = []
    if run.work:
        lines.append(Line(_work(run, run.work), label="Work"))
        if run.work.roofs:
            lines.append(Line(_roofs(run.work, run.work.roofs), label="Roofs"))
    if run.gpu_use:
        lines.append(Line(_use(run.gpu_use, run.median("gpu_ms")), label="In use"))
    lines = [line for line in lines if line.text]
    if lines:
        yield from (GAP, *lines)


def _work(run: Run, work: Work) -> str:
    facts = []
    if run.flops:
        facts.append(format_flops(run.flops))
    elif counted_flops := sum(layer.flops or 0 for layer in run.layers):
        facts.append(f"At least {format_flops(counted_flops)}")
    if work.bytes:
        facts.append(f"{format_bytes(work.bytes)} moved")
    if work.parameters:
        facts.append(f"{format_count(work.parameters)} parameters")
    achieved = {"TFLOP/s": work.tflops_per_s, "GB/s": work.gb_per_s}
    if rates := [f"{format_number(rate, 3)} {unit}" for unit, rate in achieved.items() if rate]:
        facts.append("at " + " and ".join(rates))
    if not facts:
        is_detailed = any(layer.outputs for layer in run.layers)
        needs = "its ONNX model" if is_detailed else "detailed layer names"
        return f"Not known. Counting it takes {needs}."
    text = f"{', '.join(facts)}."
    if work.counted is not None:
        text += f" FLOPs and bytes are known for {int(work.counted * 100)}% of the layers' time."
    return text


def _roofs(work: Work, roofs: Roofs) -> str:
    peaks = roofs.tflops_per_s
    rates = [f"{format_number(peak, 3)} TFLOP/s in {name}" for name, peak in peaks.items()]
    rates.append(f"{format_number(roofs.memory_gb_per_s, 3)} GB/s of memory")
    text = f"{', '.join(rates)} and {format_number(roofs.l2_gb_per_s, 3)} GB/s of L2."
    if work.roof_ms:
        text += f" At those it would take {format_ms(work.roof_ms)}."
    return text


def _use(use: GpuUse, gpu_ms: float | None) -> str:
    """How much of the card was in use: over the GPU time, as the rates are, without the waits."""
    busy = min(use.inferences_per_s * gpu_ms / 1e3, 1) if use.inferences_per_s and gpu_ms else 1
    shares = {"the SMs": use.sms, "the tensor cores": use.tensor_cores, "the memory's bandwidth": use.memory_bandwidth}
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
    for advice in run.advice:
        saves = f" It could save up to {format_ms(advice.saves_ms)}." if advice.saves_ms else ""
        yield Line(f"{advice.evidence}{saves} {advice.remedy}", "warning", advice.code)
