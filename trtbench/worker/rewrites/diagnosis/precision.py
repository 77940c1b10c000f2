"""Overflow, underflow and rounding: the least FP32 with which the simulation is right."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtbench.spec.diagnosis import Cause, Suspect
from trtbench.worker.rewrites.building.fp16_build import fewest_to_keep
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import PRODUCTS, operands, producers, results
from trtbench.worker.rewrites.fp16.conversion import LARGEST, SMALLEST_NORMAL
from trtbench.worker.rewrites.fp16.rescale import can_rescale
from trtbench.worker.rewrites.fp16.rules import nodes_to_keep

from .judge import Judge, Wrong
from .lab import Lab
from .subject import Variant
from .survey import HARMFUL, Signs, Survey

_MARGIN = 4  # times, by which other samples' values may exceed those that were seen
_MOST_GROUP_TRIES = 12
_GROSS = 0.1  # an output's error that no build-up of rounding explains


@dataclass(frozen=True)
class Explanation:
    """A cause, and where it lies."""

    cause: Cause  # of the fault
    suspects: list[Suspect]  # the likeliest first


class PrecisionSearch:
    """The search for what a `base` variant lacks, by simulating it on `samples` that it fails."""

    def __init__(self, lab: Lab, judge: Judge, base: Variant, wrong: Wrong, samples: Sequence[Sample]) -> None:
        self._lab = lab
        self._subject = lab.subject
        self._judge = judge
        self._base = base
        self._wrong = wrong
        self._samples = samples
        self._tries = itertools.count(1)
        self._with_margin = False
        self._most_error = math.inf
        rescaled = {node for node, _ in base.factors}
        self._free = lab.subject.half - base.kept - rescaled
        lab.say("Ranking the suspects")
        survey = Survey(lab.subject, lab.kernels)
        survey.run(lab.samples.arrays(wrong.sample))
        self._signs = {node: survey.signs.get(node, Signs()) for node in self._free}
        self._overflowing = self._where(lambda signs: signs.overflows)

    def first_guess(self) -> Explanation:
        """What the survey alone says, before any simulation."""
        return self._explained(self._free)

    def run(self) -> tuple[Explanation, Variant] | None:
        """The cause and the repair. There are none if it fails even when all is FP32."""
        self._lab.say("Simulating repairs")
        if not self._free or not self._passes_keeping(self._free):
            return None
        self._aim()
        for group in self._ever_larger_groups():
            if group == self._free or self._passes_keeping(group):
                break
        if all(map(self._is_out_of_range, group)):
            needed = self._needed_parts(group)
            explanation = Explanation("overflow", self._overflow_sources(needed))
        else:
            needed = fewest_to_keep(self._subject.in_order(group), self._passes_keeping)
            explanation = self._explained(needed)
        repair = self._base.keeping(needed)
        if explanation.cause == "overflow":
            repair = self._with_headroom(repair)
        return explanation, repair

    def _aim(self) -> None:
        """Ask for more than a bare pass where FP32 allows, so that other samples pass too."""
        all_kept = self._lab.simulation(self._base.keeping(self._free))
        self._with_margin = not self._judge.wrong_in(all_kept, self._samples, with_margin=True)
        least_error = self._judge.error_of(all_kept, self._wrong.sample)
        del all_kept  # only one variant is held at a time
        base = self._lab.simulation(self._base)
        half_error = self._judge.error_of(base, self._wrong.sample) / 2
        if least_error < half_error:
            self._most_error = half_error

    def _passes(self, variant: Variant) -> bool:
        self._lab.say(f"try {next(self._tries)}", is_stage=False)
        simulation = self._lab.simulation(variant)
        if self._judge.wrong_in(simulation, self._samples, self._with_margin):
            return False
        return self._judge.error_of(simulation, self._wrong.sample) <= self._most_error

    def _passes_keeping(self, nodes: Iterable[ir.Node]) -> bool:
        return self._passes(self._base.keeping(nodes))

    def _where(self, holds: Callable[[Signs], bool]) -> set[ir.Node]:
        return {node for node, signs in self._signs.items() if holds(signs)}

    def _is_out_of_range(self, node: ir.Node) -> bool:
        return node in self._overflowing or self._signs[node].mask_peak > LARGEST

    def _ever_larger_groups(self) -> Iterator[frozenset[ir.Node]]:
        """The likeliest suspects first, and in the end all. Each group holds those before it."""
        harmful = self._by_error(self._where(lambda signs: signs.error > HARMFUL))
        flushing = self._where(lambda signs: signs.flushed > 0)
        additions: list[Iterable[ir.Node]] = [
            self._overflowing,
            filter(self._is_out_of_range, self._free),
            self._with_neighbours(harmful[:3], depth=3),
            self._with_neighbours(harmful, depth=3),
            self._with_neighbours(harmful, depth=12) | self._with_neighbours(flushing, depth=1),
            nodes_to_keep(self._subject.flow),
            [node for node in self._free if node.op_type not in PRODUCTS],
            self._free,
        ]
        group: frozenset[ir.Node] = frozenset()
        for nodes in additions:
            if added := self._free.intersection(nodes) - group:
                group |= added
                yield group

    def _by_error(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return sorted(self._subject.in_order(nodes), key=lambda node: -self._signs[node].error)

    def _with_neighbours(self, nodes: Collection[ir.Node], depth: int) -> set[ir.Node]:
        """The nodes, their readers, and those up to `depth` steps before them."""
        group = set(nodes)
        edge = set(nodes)
        for _ in range(depth):
            edge = producers(itertools.chain(*map(operands, edge))) - group
            group |= edge
        for value in results(nodes):
            group.update(self._subject.flow.readers(value))
        return group

    def _needed_parts(self, group: frozenset[ir.Node]) -> set[ir.Node]:
        """The group, less each connected part of it whose overflow does no harm."""
        parts = []
        left = set(group)
        for start in self._subject.in_order(group):
            part: set[ir.Node] = set()
            edge = {start} & left
            while edge:
                part |= edge
                left -= edge
                edge = self._with_neighbours(edge, depth=1) & left
            if part:
                parts.append(part)
        needed = set(group)
        waiting = [parts]
        for _ in range(_MOST_GROUP_TRIES):
            if not waiting:
                break
            dropped = waiting.pop(0)
            rest = needed.difference(*dropped)
            if rest and self._passes_keeping(rest):
                needed = rest
            elif len(dropped) > 1:
                waiting += [dropped[: len(dropped) // 2], dropped[len(dropped) // 2 :]]
        return needed

    def _with_headroom(self, repair: Variant) -> Variant:
        """Also keep what nearly overflows, and scale down a product where that will do."""
        near = self._where(lambda signs: max(signs.peak, signs.read_peak) * _MARGIN > LARGEST)
        roomy = repair.keeping(near - self._overflowing)
        factors = {}
        for node in roomy.kept & self._free:
            signs = self._signs[node]
            if signs.read_peak * _MARGIN < LARGEST < signs.peak * _MARGIN:
                factor = 2.0 ** math.ceil(math.log2(2 * _MARGIN * signs.peak / LARGEST))
                if can_rescale(node, factor):
                    factors[node] = factor
        kept = roomy.kept.difference(factors)
        rescaled = Variant(kept, roomy.factors.union(factors.items()), roomy.marked)
        for variant in dict.fromkeys((rescaled, roomy)):
            if variant == repair or self._passes(variant):
                return variant
        return repair

    def _explained(self, nodes: Collection[ir.Node]) -> Explanation:
        if not self._overflowing.isdisjoint(nodes):
            return Explanation("overflow", self._overflow_sources(self._overflowing & set(nodes)))
        ranked = self._by_error(nodes)
        harmful = [node for node in ranked if self._signs[node].error > HARMFUL]
        vanishing = [node for node in harmful if self._signs[node].underflows]
        flushing = [node for node in ranked if self._signs[node].flushed]
        if vanishing or (flushing and not harmful and self._wrong.error > _GROSS):
            first = self._sources(vanishing or flushing)
            ranked = list(dict.fromkeys([*first, *self._subject.in_order(vanishing + flushing)]))
            return Explanation("underflow", list(map(self._vanishing_suspect, ranked)))
        suspects = []
        for node in ranked if nodes is not self._free else harmful:
            error = self._signs[node].error
            evidence = f"FP16 moves its result by {error:.2%}" if error < 1 else "FP16 loses it"
            suspects.append(self._subject.suspect(node, evidence))
        return Explanation("rounding", suspects)

    def _sources(self, nodes: Collection[ir.Node]) -> list[ir.Node]:
        """Those that read from none of the others, in the model's order."""
        members = set(nodes)
        firsts = [node for node in nodes if members.isdisjoint(producers(operands(node)))]
        return self._subject.in_order(firsts)

    def _overflow_sources(self, nodes: Collection[ir.Node]) -> list[Suspect]:
        suspects = []
        for node in self._sources(nodes):
            signs = self._signs[node]
            peak = max(signs.peak, signs.read_peak) if signs.overflows else signs.mask_peak
            size = f"{peak:,.0f}" if peak < 1e12 else f"{peak:.2g}"
            suspects.append(self._subject.suspect(node, f"{size}; FP16 holds {LARGEST:,.0f}"))
        return suspects

    def _vanishing_suspect(self, node: ir.Node) -> Suspect:
        signs = self._signs[node]
        if 0 < signs.peak < 4 * SMALLEST_NORMAL:
            evidence = f"at most {signs.peak:.2g}; FP16 loses digits under {SMALLEST_NORMAL:.1g}"
        elif signs.flushed:
            evidence = f"{signs.flushed:.2g} becomes 0"
        else:
            evidence = "it reads values that are too small for FP16"
        return self._subject.suspect(node, evidence)
