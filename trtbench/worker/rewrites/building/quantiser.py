"""Choosing the products of a model that are quantised: as many as its check allows."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import onnx_ir as ir

from trtbench.errors import InputError, WrongOutputs
from trtbench.files.dtypes import Array
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import BuildCheck, Quantisation
from trtbench.units import listed
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import Candidate
from trtbench.worker.rewrites.dataflow import PRODUCTS
from trtbench.worker.rewrites.fp16.selection import named_types
from trtbench.worker.rewrites.model_file import written_name
from trtbench.worker.rewrites.quantising import products
from trtbench.worker.rewrites.quantising.calibration import Calibration, estimate_errors
from trtbench.worker.rewrites.quantising.placement import Placement
from trtbench.worker.rewrites.quantising.products import Block
from trtbench.worker.rewrites.quantising.scheme import Scheme

from .checker import NOT_WRITTEN, Checker

_SAMPLES_FOR_ERRORS = 4
_LITTLE = 0.5  # of the weights
_MEANINGS = {
    "small": "A product of under 16 channels would gain nothing.",
    "no-range": "Its products met NaN, infinity or only zeros, or no sample reached them.",
    "no-int8-conv": "TensorRT-RTX has no INT8 convolution. It takes fp8, or --weights-only.",
}


class Quantiser:
    """The quantising of one model. It must be made before its `checker` runs the original."""

    def __init__(self, checker: Checker, settings: BuildSettings, for_cpu: bool, has_int8_conv: bool = True) -> None:
        (to,) = settings.quantised_types
        self._checker = checker
        self._scheme = Scheme(to, settings.weights_only or to == "int4", for_cpu, has_int8_conv)
        self._flow = flow = checker.flow
        self._calibration = Calibration()
        self._placement = Placement(flow, self._scheme, self._calibration)
        if not self._scheme.weights_only:
            checker.observe = self._calibration.add
        self.named = named_types(flow.model, settings, {"fp32", settings.half_type or "fp16", to})
        self._products = [n for n in flow.of_kind(*PRODUCTS) if n.outputs[0] in flow.variable]
        # Where only a part of these is narrow, TensorRT has given wrong values or NaN.
        is_fused = not for_cpu and not self._scheme.weights_only
        attentions = products.attention_blocks(flow) if is_fused else []
        gelus = products.gelu_blocks(flow) if is_fused else []
        self._in_attention = set(itertools.chain(*attentions))
        self._blocks = products.joined(self._products, [*attentions, *gelus])
        self._wide: dict[ir.Node, str] = {}  # each with its reason
        self._errors: dict[ir.Node, float] = {}
        self._chosen: list[Block] = []  # from the least error up

    def require_real_samples(self) -> None:
        shapes = {tensor.name for tensor in self._checker.inputs() if tensor.is_shape_tensor}
        lacking = [name for name in self._checker.samples.not_given if name not in shapes]
        if self._scheme.weights_only or not lacking:
            return
        raise InputError(
            f"--precision {self._scheme.to} is never calibrated on generated values, and --input "
            f"gives no real ones for {listed(lacking)}.",
            "Add them to the samples, or give a constant as in --input NAME=0. --weights-only needs none.",
        )

    def survey(self, in_fp32: Collection[ir.Node]) -> None:
        """Choose all that can be quantised, and estimate the error of each product."""
        reference = self._checker.reference
        if given := [sample for sample in reference.usable if sample.is_given]:
            reference.usable = given  # made-up values may lie outside the calibrated ranges
        elif not self._scheme.weights_only:
            why = summary.why_unusable(reference)
            remedy = "--weights-only needs no calibration."
            raise InputError(f"The model cannot be calibrated on --input. {why}.", remedy)
        for block in self._blocks:
            reasons = {node: self._why_wide(node, in_fp32) for node in block}
            if any(reasons.values()):
                self._wide |= {node: reason or "block" for node, reason in reasons.items()}
        self._blocks = [block for block in self._blocks if block[0] not in self._wide]
        if not self._blocks:
            raise self._nothing_to_quantise()
        step = math.ceil(len(reference.usable) / _SAMPLES_FOR_ERRORS) or 1
        samples = map(reference.samples.arrays, reference.usable[::step])
        nodes = set(itertools.chain(*self._blocks))
        model, kernels = self._flow.model, self._checker.kernels
        self._errors = estimate_errors(model, kernels, nodes, self._rounded, samples)
        self._chosen = sorted(self._blocks, key=self._error_of)

    def _why_wide(self, node: ir.Node, in_fp32: Collection[ir.Node]) -> str | None:
        scheme = self._scheme
        if self.named.get(node, scheme.to) != scheme.to:
            return "named"
        if reason := products.why_wide(node, scheme, node in self._in_attention):
            return reason
        if node in in_fp32:
            return "fp32"
        data = node.inputs[: 2 if products.stored(node, 1) is None else 1]
        has_ranges = scheme.weights_only or all(map(self._calibration.range_of, data))
        return None if has_ranges else "no-range"

    def _nothing_to_quantise(self) -> InputError:
        message = f"--precision {self._scheme.to} finds nothing to quantise"
        if not self._products:
            return InputError(f"{message}: the model has no convolution or matrix product.")
        return InputError(f"{message}: every product stays wide.", self._why_so_little())

    def _why_so_little(self) -> str:
        """The reason for which most weights stay wide, as sentences."""
        weights: Counter[str] = Counter()
        for node, reason in self._wide.items():
            weights[reason] += (products.count_weights([node]) + 1) * (reason != "block")
        ((reason, _),) = weights.most_common(1)
        if "check" in weights and reason not in _MEANINGS:
            return self._for_more()
        if reason == "no-range" and self._checker.reference.unusable:
            return f"{_MEANINGS[reason]} {summary.why_unusable(self._checker.reference)}."
        return _MEANINGS.get(reason, f"The main reason is '{reason}': see docs/quantising.md.")

    def _rounded(self, product: ir.Node, position: int, exact: Array) -> Array:
        if position == 1 and products.stored(product, 1) is not None:
            return self._placement.weights_of(product, product).restored()
        ends = self._calibration.range_of(product.inputs[position])
        return self._scheme.rounded(exact, *ends) if ends else exact

    def _error_of(self, block: Block) -> float:
        return math.hypot(*(self._errors.get(node, 0) for node in block))

    def apply(self, base: ir.Model, blocks: Sequence[Block] | None = None) -> ir.Model:
        """A copy of the model or of its conversion, in which the chosen blocks are quantised."""
        nodes = set(itertools.chain(*(self._chosen if blocks is None else blocks)))
        return self._placement.quantised(base, nodes)

    def search(self, base: ir.Model, candidate_of: Callable[[ir.Model], Candidate]) -> None:
        """Leave wide the blocks with most error, until the rest passes. It aims at a margin."""
        checker, faults = self._checker, []

        def passing(with_margin: bool) -> list[Block]:
            def passes(blocks: Sequence[Block]) -> bool:
                candidate = candidate_of(self.apply(base, blocks))
                faults.append(checker.fault(candidate, checker.reference.usable, with_margin))
                return faults[-1] is None

            return _most_that_pass(self._chosen, passes)

        if blocks := passing(with_margin=True) or passing(with_margin=False):
            return self.narrow_to(blocks, "check")
        assert faults[-1]
        where = "" if faults[-1].is_of_a_metric else f"the output '{faults[-1].output}' is wrong: "
        raise WrongOutputs(
            f"No part of the model passes the check in {self._scheme.to.upper()}. "
            f"At the last try, {where}{faults[-1].problem}.",
            f"{self._for_more()} {NOT_WRITTEN}",
        )

    def _for_more(self) -> str:
        if self._checker.task:
            return "A looser --accuracy would allow more."
        return (
            "The default check allows only what FP16 loses. Say what may be lost with --input "
            "and --accuracy, as in top1=0.99 or cosine=0.99."
        )

    def narrow_to(self, blocks: list[Block], reason: str) -> None:
        """Leave the other chosen blocks wide, for this reason."""
        others = [block for block in self._chosen if block not in blocks]
        self._wide |= dict.fromkeys(itertools.chain(*others), reason)
        self._chosen = blocks

    def fallbacks(self) -> list[list[Block]]:
        """Ever fewer blocks, for an engine that is wrong though its model is right."""
        most = self._chosen[: len(self._chosen) * 3 // 4]
        plain = [block for block in most if block[0] not in self._in_attention]
        choices: list[list[Block]] = []
        for blocks in (most, plain, plain[: len(plain) // 3]):
            if blocks and blocks not in choices:
                choices.append(blocks)
        return choices

    def finish(self, check: BuildCheck) -> tuple[Quantisation, BuildCheck]:
        """The record, and the check's. That opens by saying so if little was quantised."""
        nodes = [node for node in self._products if node not in self._wide]
        share = products.count_weights(nodes) / max(products.count_weights(self._products), 1)
        record = Quantisation(
            to=self._scheme.to,
            weights_only=self._scheme.weights_only,
            nodes=list(map(written_name, nodes)),
            wide_nodes={written_name(n): self._wide[n] for n in self._products if n in self._wide},
            blocks=[list(map(written_name, block)) for block in self._blocks],
            errors={written_name(node): round(error, 6) for node, error in self._errors.items()},
            share=round(share, 4),
        )
        if share >= _LITTLE or not self._wide:
            return record, check
        why = self._why_so_little()
        message = f"Only {share:.1%} of the weights are in {self._scheme.to.upper()}. {why}"
        self._checker.worker.warn("little-quantised", message)
        return record, replace(check, summary=f"{message} {check.summary}")


def _most_that_pass(blocks: list[Block], passes: Callable[[Sequence[Block]], bool]) -> list[Block]:
    """A bisection for the longest start of the `blocks`. What it gives passed last of all.

    An estimate can be wrong, so it goes on past a block that fails, if half of the rest then pass.
    """
    chosen: list[Block] = []
    while blocks:
        if passes([*chosen, *blocks]):
            return [*chosen, *blocks]
        good, bad = 0, len(blocks)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes([*chosen, *blocks[:middle]]) else (good, middle)
        chosen, blocks = [*chosen, *blocks[:good]], blocks[bad:]
        half = (len(blocks) + 1) // 2
        if not blocks or not passes([*chosen, *blocks[:half]]):
            break
        chosen, blocks = [*chosen, *blocks[:half]], blocks[half:]
    return chosen
