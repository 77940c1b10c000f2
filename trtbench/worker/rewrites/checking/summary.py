"""Saying what a build was checked on, what was left out, and why it failed."""

import onnx_ir as ir

from trtbench.accuracy import wording
from trtbench.accuracy.task import unjudged_outputs
from trtbench.errors import WrongOutputs
from trtbench.spec.result import BuildCheck
from trtbench.units import listed, plural
from trtbench.worker.rewrites.model_file import written_name

from .reference import Fault, Reference
from .task_check import TaskCheck


def passed(
    reference: Reference, on: list[str], task: TaskCheck | None, why_not_on_gpu: str = "", has_engine: bool = True
) -> BuildCheck:
    """The record of a check that passed `on` the CPU, the GPU or both."""
    checked = reference.usable
    if "gpu" in on and "cpu" not in on:
        checked = [sample for sample in checked if sample.profile is not None]
    given = {sample.name for sample in checked if sample.is_given}
    subject = "The engine" if "gpu" in on else "On the CPU, the converted model"
    if not has_engine:
        subject = "The model"
    if given:
        text = f"{subject} agrees with the original on {plural(len(given), 'sample')}"
        if task:
            text = f"{subject} keeps its accuracy"
        if made_up := reference.samples.not_given:
            text += f", with generated values for {listed(made_up)}"
        sentences = [f"{text}."]
        if task:
            sentences += _metrics(reference, task)
    else:
        sentences = [f"{subject} agrees with the original on generated inputs only."]
        sentences.append("Real ones can differ: give some with --input.")
    outside = {sample.name for sample in checked if sample.profile is None}
    if why_not_on_gpu:
        sentences.append(f"The engine itself was not run. {why_not_on_gpu}.")
    elif outside and has_engine:
        sentences.append(
            f"The engine does not take the shapes of {len(outside):,} of them, which only the converted model ran."
        )
    sentences += gaps_of(reference, given)
    generated = sum(not sample.is_given for sample in checked)
    summary = " ".join(sentences)
    return BuildCheck(
        on=on,
        given_samples=len(given),
        generated_samples=generated,
        summary=summary,
        accuracy=task.results if task else None,
    )


def _metrics(reference: Reference, task: TaskCheck) -> list[str]:
    sentences = [f"Its {wording.described(result)}" for result in task.results]
    outputs = [str(output.name) for output in reference.flow.model.graph.outputs]
    if gap := unjudged_outputs(task.results, outputs):
        sentences.append(gap)
    return sentences


def gaps_of(reference: Reference, given: set[str]) -> list[str]:
    """A sentence for each thing that the check left out."""
    gaps = []
    lost = [sample for sample in reference.unusable if sample.is_given and sample.name not in given]
    if lost:
        count = plural(len({sample.name for sample in lost}), "given sample")
        gaps.append(f"{count} could not be checked. On {lost[0]}, {reference.unusable[lost[0]]}.")
    missed = [node for node in reference.flow.nodes if _is_missed(node, reference)]
    if missed:
        gaps.append(f"No sample reached {plural(len(missed), 'node')} in branches or loops.")
    if counts := reference.made_up_counts:
        gaps.append(f"Loops were checked with {listed(counts)} at most 1.")
    for what, samples in (("NaN", reference.with_nan), ("infinity", reference.with_infinity)):
        if times := sum(sample not in lost for sample in samples):
            gaps.append(f"The original itself gives {what} on {plural(times, 'sample')}.")
    if reference.had_ties:
        gaps.append("Near ties and random draws were allowed to differ.")
    if unjudged := sorted(reference.unjudged):
        gaps.append(f"Near ties or random draws left {listed(unjudged)} unchecked.")
    return gaps


def _is_missed(node: ir.Node, reference: Reference) -> bool:
    gives_tensors = any(isinstance(output.type, ir.TensorType) for output in node.outputs)
    return gives_tensors and node not in reference.reached


def why_unusable(reference: Reference) -> str:
    sample, reason = next(iter(reference.unusable.items()))
    return f"On {sample}, {reason}"


def refusal(subject: str, fault: Fault, first: ir.Node | None, remedy: str, was_searched: bool = True) -> WrongOutputs:
    """The error for a fault that could not be mended, and that starts at the node `first`."""
    if first is None:
        where = "No single node is wrong once its output is looked at, which points to a fusion."
    else:
        where = f"The first node that goes wrong is '{written_name(first)}' ({first.op_type})."
    if fault.is_of_a_metric:
        where = "" if first is None else f" {where}"
        return WrongOutputs(f"{subject} misses --accuracy: {fault.problem}.{where}", remedy)
    message = f"{subject} gets the output '{fault.output}' wrong on {fault.sample}"
    where = f" {where}" if was_searched else ""
    return WrongOutputs(f"{message}: {fault.problem}.{where}", remedy)
