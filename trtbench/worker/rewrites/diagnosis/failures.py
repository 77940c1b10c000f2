"""Explaining a model that TensorRT fails on, and writing a reproducer for any fault of its own."""

from collections.abc import Collection, Sequence

from trtbench.errors import NoGpuError
from trtbench.spec.debug_command import is_failed_build
from trtbench.spec.investigation import TrialFailure
from trtbench.text import clipped
from trtbench.units import listed, plural
from trtbench.worker.rewrites.checking.samples import Sample

from .judge import Wrong
from .lab import Lab
from .reduction import MOST_REDUCING_BUILDS, Reduction, words_of
from .subject import Variant

_MOST_NAMED = 50


def raise_unless_the_models(lab: Lab, failure: TrialFailure) -> None:
    """Raise an error that lies in the flags or the machine, and so is no finding."""
    error = failure.problem.error()
    if failure.stage == "launch" and isinstance(error, NoGpuError):
        raise NoGpuError(
            f"{lab.task.model} builds, but its engine cannot be judged here. {error.message}",
            "--provider cpu simulates it, and finds overflow, underflow and rounding.",
        )
    does_not_run = failure.stage == "launch" and error.unexplained and "says:" in error.message
    if failure.stage == "open" or not (is_failed_build(error) or does_not_run):
        raise error


def explain_failure(lab: Lab, failure: TrialFailure, samples: Sequence[Sample]) -> None:
    subject = "Its conversion to FP16" if lab.subject.converts else "It"
    opening = f"{subject} does not build"
    if failure.stage == "launch":
        opening = f"{subject} builds, but the engine does not run"
    notes = [clipped(" ".join(words.split()), 400) for words in words_of(failure)[:1]]
    if "TensorRT says" in failure.problem.message:
        notes[0] = f"TensorRT says: {notes[0]}"
    if failure.problem.remedy and not failure.problem.unexplained:
        notes.append(failure.problem.remedy.rpartition("If not: ")[2])
    elif "was stopped" in notes[0]:
        notes.append("If it was only slow, allow longer with --timeout.")
    lab.conclude(cause="build", summary=f"{opening}.", notes=notes)
    lab.say("Cutting the model down")
    reduction = Reduction(lab, Variant(), samples, failure)
    hints = reduction.named_in_failure()
    total = len(reduction.nodes)

    def tell() -> None:
        nodes = sorted(reduction.nodes, key=lambda node: node.name not in hints)
        suspects = []
        for node in nodes if len(nodes) <= _MOST_NAMED else ():
            evidence = "TensorRT names it" if node.name in hints else None
            suspects.append(lab.subject.suspect(node, evidence))
        summary = f"{opening}: {len(nodes):,} of its {plural(total, 'node')} fail in the same way"
        if len(nodes) == 1:
            summary = f"{opening}: {suspects[0].name} ({suspects[0].operator}) fails by itself"
        elif len(nodes) == total:
            summary = f"{opening}, and no smaller part of it was seen to fail in the same way"
        elif suspects:
            summary += f": {listed([suspect.name for suspect in suspects], 3)}"
        lab.conclude(summary=f"{summary}.", suspects=suspects)
        if lab.task.reproducer:
            lab.add("files", *reduction.write())

    if lab.task.reproducer:
        lab.most_builds = MOST_REDUCING_BUILDS
    reduction.run(hints, tell)
    tell()
    _note_reproducer(lab, reduction)


def write_reproducer(lab: Lab, variant: Variant, wrong: Wrong, hints: Collection[str]) -> None:
    """Cut down a variant whose engine is wrong, starting from the nodes that are `hints`."""
    lab.most_builds = lab.builds + MOST_REDUCING_BUILDS
    lab.say("Cutting the model down")
    reduction = Reduction(lab, variant, [wrong.sample], is_unstable=wrong.is_unstable)
    reduction.run(hints, lambda: lab.add("files", *reduction.write()))
    if not reduction.part:
        lab.add("files", *reduction.write())
    _note_reproducer(lab, reduction)


def _note_reproducer(lab: Lab, reduction: Reduction) -> None:
    if lab.task.reproducer:
        size = plural(len(reduction.nodes), "node")
        limit = "" if reduction.is_minimal else ", and might be cut further"
        lab.add("notes", f"The reproducer has {size}{limit}. To see it fail:", reduction.command())
    elif not reduction.is_minimal:
        lab.add("notes", "--reproducer FILE takes more builds, to cut it down further.")
