"""Applying a build's rewrites, and holding those of `--rewrite` to the original on the CPU."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from trtbench.errors import WrongOutputs
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import Build
from trtbench.spec.result import AppliedRewrite, BuildCheck
from trtbench.spec.rewrites import EXACT_REWRITES
from trtbench.units import plural
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.catalog import NamedRewrite, apply_rewrites
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.runtime.worker_context import WorkerContext

_FP32_LEEWAY = 0.02  # of the allowance for FP16, whose rounding is 8,192 times as coarse
_OPSET = "opset"  # a rewrite that a type needs, and that is told of only if it is wrong
_SAMPLES_FOR_OPSET = 2
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


class Rewriting:
    """The rewrites of one build, with its model before and after those that `--rewrite` names."""

    def __init__(self, worker: WorkerContext, request: Build) -> None:
        self._worker = worker
        self._request = request
        self._stages: list[ir.Model] = []  # copies, which share their weights
        self._changes: list[AppliedRewrite] = []

    def apply(self, rewrites: Sequence[NamedRewrite], model: ir.Model, options: RewriteOptions) -> list[AppliedRewrite]:
        """Change the model in place, as `apply_rewrites` does."""
        applied = []
        for entry in rewrites:
            if entry.name not in (*EXACT_REWRITES, _OPSET):
                applied += apply_rewrites([entry], model, options)
                continue
            self._stages = self._stages or [model.clone()]
            if changes := apply_rewrites([entry], model, options):
                applied += changes
                self._changes += [change for change in changes if change.name != _OPSET]
                self._stages.append(model.clone())
            elif entry.name != _OPSET:
                message = f"--rewrite {entry.name} changed nothing: it found no "
                message += f"{EXACT_REWRITES[entry.name].target}. It leaves alone groups, "
                self._worker.warn("no-effect", f"{message}dilation and weights that are computed.")
        return applied

    def check(self, inputs: Sequence[Tensor], later: BuildCheck | None) -> BuildCheck | None:
        """Refuse a wrong rewrite, or add its check to the record of the build's `later` steps."""
        if not self._changes:
            if self._stages[1:] and later and later.on:  # only the opset was raised
                self._compare(inputs, lists_gaps=False)
            return later
        changes = [f"{plural(change.nodes, 'node')} by {change.name}" for change in self._changes]
        try:
            check = self._compare(inputs, lists_gaps=not (later and later.on))
        except WrongOutputs as failure:
            if self._request.refuses:
                raise
            self._worker.warn("check-failed", failure.message)
            check = BuildCheck(summary=failure.message)
        sentences = [f"Rewrote {', and '.join(changes)}.", check.summary]
        if later is None:
            return replace(check, summary=" ".join(sentences))
        on = later.on if check.on else []
        return replace(later, on=on, summary=" ".join([*sentences, later.summary]))

    def _unchecked(self, why: str) -> BuildCheck:
        message = f"The rewritten model is unchecked. {why}."
        if self._worker.settings.build.check:
            self._worker.warn("unchecked", message)
        return BuildCheck(summary=message)

    def _compare(self, inputs: Sequence[Tensor], lists_gaps: bool) -> BuildCheck:
        if not self._worker.settings.build.check:
            return self._unchecked("--no-check was given")
        try:  # these need ONNX Runtime
            from . import summary
            from .candidates import OnCpu
            from .generated import tables_of
            from .kernels import Kernels
            from .reference import Reference
            from .samples import Samples
        except ImportError as error:
            return self._unchecked(f"{error}. Run: pip install onnxruntime")

        original, rewritten = self._stages[0], self._stages[-1]
        flow = Dataflow(original)
        samples = Samples(inputs, self._worker.settings, tables_of(flow))
        samples.for_ranges = []
        if not self._changes:
            del samples.all[_SAMPLES_FOR_OPSET:]
        folder = Path(self._request.scratch, "original")
        folder.mkdir(exist_ok=True)
        rounds = any(value.dtype in _HALVES for value in model_file.values_in(original))
        kernels = Kernels(original.opset_imports)
        reference = Reference(flow, samples, kernels, folder, 1 if rounds else _FP32_LEEWAY)
        if not reference.usable:
            return self._unchecked(summary.why_unusable(reference))

        turns = reference.interpreter.longest_loop
        candidate = OnCpu(rewritten, Kernels(rewritten.opset_imports), samples, turns)
        if fault := reference.fault_in(candidate, reference.usable):
            names = ",".join(change.name for change in self._changes)
            cause = f"With --rewrite {names}" if names else "At the opset that its types need"
            remedy = "Build without that rewrite" if names else "Export it at a later opset"
            raise WrongOutputs(
                f"{cause}, the model gets the output '{fault.output}' wrong on {fault.sample}: {fault.problem}.",
                f"Nothing was written. {remedy}.",
            )
        given = {sample.name for sample in reference.usable if sample.is_given}
        checked_on = plural(len(given), "sample") if given else "generated inputs"
        sentences = [f"On the CPU, that agrees with the original on {checked_on}."]
        if lists_gaps:
            sentences += summary.gaps_of(reference, given)
        return BuildCheck(
            on=["cpu"],
            given_samples=len(given),
            generated_samples=sum(not sample.is_given for sample in reference.usable),
            summary=" ".join(sentences),
        )
