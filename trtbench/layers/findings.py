"""Where a change lies: the layers and modules that moved, in rows that add up to the whole."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from trtbench.layers import diff, names
from trtbench.layers.evidence import LayerEvidence
from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Layer, LayerChange, LayerFinding

Row = TypeVar("Row", bound=LayerChange)

_MOST_UNSURE = 12  # findings, where there are no intervals to choose by
# A part of a module is the better finding if it has most of the module's change, or has a fair
# piece of it and far more than its size explains.
_MOST, _FAIR, _FAR_MORE = 0.75, 0.15, 2


def headline(rows: Sequence[Comparison]) -> Comparison | None:
    """The row of one case whose change its layers are to explain."""
    medians = {row.metric: row for row in rows if row.statistic == "median"}
    return next((medians[key] for key in ("inter_token_ms", *metrics.MAIN) if key in medians), None)


def explain(
    name: str, evidence: LayerEvidence, whole: Comparison | None, threshold: float
) -> tuple[list[LayerChange], list[LayerFinding]]:
    """Every match, and the findings. Those that moved most in the whole's direction come first."""
    case = _Case(name, evidence)
    every = evidence.change(range(len(case.rows)))
    total = whole.new - whole.base if whole else every.ms
    # A share of a change that may be noise is itself noise.
    if whole:
        certain = whole.interval[0] > 1 or whole.interval[1] < 1
    else:
        certain = abs(total) > max(threshold * every.base_ms, 1e-9)
    findings = list(case.findings())
    if whole and (left := round(total - sum(each.change_ms for each in findings), 7)):
        findings.append(
            LayerFinding(name=name, kind="remainder", change_ms=left, status="matched", count=0)
        )

    def blame(row: LayerChange) -> float:
        return row.change_ms if total < 0 else -row.change_ms

    def with_share(row: Row, of: float, meaningful: bool) -> Row:
        share = round(row.change_ms / of, 4) if meaningful and abs(of) > 1e-9 else None
        return dataclasses.replace(row, share=share)

    findings.sort(key=lambda each: (each.kind == "remainder", each.kind == "rest", blame(each)))
    changes = [
        with_share(row, every.ms, not row.verdict or (certain and _stands_out(row)))
        for row in sorted(case.rows, key=blame)
    ]
    return changes, [with_share(each, total, certain) for each in findings]


def _stands_out(row: LayerChange) -> bool:
    moved = row.verdict in ("regressed", "improved", None) or row.status in ("added", "removed")
    return moved and bool(row.change_ms)


class _Case:
    def __init__(self, name: str, evidence: LayerEvidence) -> None:
        self._name, self._evidence = name, evidence
        every = range(len(evidence.matches))
        self.rows = [self._row([m]) for m in every]
        self._nodes = [
            [[node for x in side for node in names.nodes(x)] for side in self._layers([m])]
            for m in every
        ]
        self._main = [self._main_node(m) for m in every]
        self._in_module = Counter(x for node in self._main for x in names.modules(node or ""))

    def _layers(self, matches: Sequence[int]) -> tuple[list[Layer], list[Layer]]:
        base, new = (
            [layers[index] for m in matches for index in self._evidence.matches[m][side]]
            for side, layers in enumerate(self._evidence.layers)
        )
        return base, new

    def _row(self, matches: Sequence[int]) -> LayerChange:
        return diff.row(self._name, *self._layers(matches), self._evidence.change(matches))

    def _main_node(self, match: int, side: int = 1) -> str | None:
        layers = self._layers([match])
        longest = max(layers[side] or layers[1 - side], key=lambda layer: layer.ms or 0)
        return None if longest.reformat else names.main_node(longest)

    def findings(self) -> Iterator[LayerFinding]:
        left = dict.fromkeys(range(len(self.rows)))
        room = _MOST_UNSURE
        for search in (self._whole_modules, self._moved_modules):
            for module, status, matches in search(left):
                for each in matches:
                    del left[each]
                room = max(room - 1, 1)
                yield self._finding(matches, "module", module, status)
        chosen = [m for m in left if _stands_out(self.rows[m])]
        if not self._evidence.has_intervals:
            chosen = sorted(chosen, key=lambda m: -abs(self.rows[m].change_ms))[:room]
        for each in chosen:
            del left[each]
            yield LayerFinding(**vars(self.rows[each]), kind="layer", label=self._label(each))
        if left:
            rest = self._finding(list(left), "rest", None, "matched")
            yield dataclasses.replace(rest, base_layers=[], new_layers=[], onnx_nodes=[])

    def _finding(
        self,
        matches: Sequence[int],
        kind: Literal["module", "rest"],
        label: str | None,
        status: Literal["matched", "added", "removed"],
    ) -> LayerFinding:
        """Only what all its layers have in common is said of it."""
        rows = [self.rows[m] for m in matches]
        changed = [what for what in rows[0].changed if all(what in row.changed for row in rows)]
        row = dataclasses.replace(self._row(matches), status=status, changed=changed)
        return LayerFinding(**vars(row), kind=kind, label=label, count=len(matches))

    def _label(self, match: int) -> str:
        """Its module, if it is the only layer there, and otherwise its node."""
        row, node = self.rows[match], self._main[match]
        if node is None:
            return (row.new_layers or row.base_layers)[0]
        scope, _, last = node.rpartition("/")
        is_operation = re.fullmatch(r"[A-Z][A-Za-z0-9]*(_\d+)?", last)
        return scope if is_operation and self._in_module[scope] == 1 else node

    def _whole_modules(
        self, left: dict[int, None]
    ) -> Iterator[tuple[str, Literal["added", "removed"], list[int]]]:
        """Those that only one side has. A layer fused across the edge of one goes with it."""
        kinds: dict[Literal["added", "removed"], int] = {"added": 1, "removed": 0}
        for status, side in kinds.items():
            shared = {x for m in range(len(self.rows)) for x in self._matched_modules(m, side)}
            members: defaultdict[str, list[int]] = defaultdict(list)
            for m in left:
                outermost = (
                    next((x for x in names.modules(node) if x not in shared), None)
                    for node in self._nodes[m][side]
                )
                for module, _ in Counter(filter(None, outermost)).most_common(1):
                    members[module].append(m)
            for module, matches in members.items():
                if len(matches) > 1 and any(self.rows[m].status == status for m in matches):
                    yield module, status, matches

    def _matched_modules(self, match: int, side: int) -> set[str]:
        """The modules of one side that this match shows the other to have, under whatever name."""
        status, (ours, theirs) = self.rows[match].status, self._nodes[match][:: 1 - 2 * side]
        if status in ("added", "removed"):
            return {module for node in theirs for module in names.modules(node)}
        common = set(ours) & set(theirs)
        if status == "matched" or not common:
            common.add(self._main_node(match, side) or "")
        return {module for node in common for module in names.modules(node)}

    def _moved_modules(
        self, left: dict[int, None]
    ) -> Iterator[tuple[str, Literal["matched"], list[int]]]:
        """The outermost that moved evenly, short of the whole model."""
        members: defaultdict[str, list[int]] = defaultdict(list)
        inside: defaultdict[str, set[str]] = defaultdict(set)
        for m in left:
            for depth, module in enumerate(path := names.modules(self._main[m] or "")):
                members[module].append(m)
                inside[module].update(path[depth + 1 :])
        everything = sum(bool(names.modules(node or "")) for node in self._main)
        for module in sorted(members, key=len):
            matches, parts = members[module], [members[each] for each in inside[module]]
            if len(matches) < everything and matches[0] in left and self._is_even(matches, parts):
                yield module, "matched", matches

    def _is_even(self, matches: list[int], submodules: list[list[int]]) -> bool:
        """Whether most of a module moved one way, and no part stands out or stood still."""
        rows = self.rows
        moved = {m for m in matches if rows[m].verdict in ("regressed", "improved")}
        if len({rows[m].verdict for m in moved}) != 1 or 2 * len(moved) <= len(matches):
            return False
        if any(len(part) > 1 and moved.isdisjoint(part) for part in submodules):
            return False

        def sums(part: list[int]) -> tuple[float, float]:
            return abs(sum(rows[m].change_ms for m in part)), sum(
                rows[m].base_ms or 0 for m in part
            )

        change, size = sums(matches)
        return not any(
            own >= _MOST * change or (own > _FAIR * change and own * size > _FAR_MORE * ms * change)
            for own, ms in map(sums, [*submodules, *([m] for m in matches)])
        )
