"""Where a change lies: the layers and modules that moved, in rows that add up to the whole."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from trtbench.analysis import layer_diff, layer_names
from trtbench.analysis.layer_evidence import LayerEvidence
from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Layer, LayerChange, LayerFinding

Row = TypeVar("Row", bound=LayerChange)

_MOST_UNSURE = 12  # findings, where there are no intervals to choose by
_DOMINANT = 0.75  # a layer with this much of its module's change is the better finding


def headline(rows: Sequence[Comparison]) -> Comparison | None:
    """The row of one case whose change its layers are to explain."""
    medians = {row.metric: row for row in rows if row.statistic == "median"}
    return next((medians[key] for key in metrics.MAIN if key in medians), None)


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
            [[node for x in side for node in layer_names.nodes(x)] for side in self._layers([m])]
            for m in every
        ]
        self._main = [self._main_node(m) for m in every]
        scopes = (layer_names.modules(node)[-1:] for node in self._main if node)
        self._in_scope = Counter(scope for own in scopes for scope in own)

    def _layers(self, matches: Sequence[int]) -> tuple[list[Layer], list[Layer]]:
        base, new = (
            [layers[index] for m in matches for index in self._evidence.matches[m][side]]
            for side, layers in enumerate(self._evidence.layers)
        )
        return base, new

    def _row(self, matches: Sequence[int]) -> LayerChange:
        return layer_diff.row(self._name, *self._layers(matches), self._evidence.change(matches))

    def _main_node(self, match: int) -> str | None:
        base, new = self._layers([match])
        longest = max(new or base, key=lambda layer: layer.ms or 0)
        return None if longest.reformat else layer_names.main_node(longest)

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
        return scope if is_operation and self._in_scope[scope] == 1 else node

    def _whole_modules(
        self, left: dict[int, None]
    ) -> Iterator[tuple[str, Literal["added", "removed"], list[int]]]:
        """Those that only one side has. A layer fused across the edge of one goes with it."""
        held = [
            {module for own in self._nodes for n in own[side] for module in layer_names.modules(n)}
            for side in (0, 1)
        ]
        kinds: dict[Literal["added", "removed"], int] = {"added": 1, "removed": 0}
        for status, side in kinds.items():
            members: defaultdict[str, list[int]] = defaultdict(list)
            for m in left:
                outermost = (
                    next((x for x in layer_names.modules(node) if x not in held[1 - side]), None)
                    for node in self._nodes[m][side]
                )
                for module, _ in Counter(filter(None, outermost)).most_common(1):
                    members[module].append(m)
            for module, matches in members.items():
                matched = [m for m in matches if self.rows[m].status != status]
                renamed = any(self._is_within(m, side, module) for m in matched)
                if len(matches) > max(len(matched), 1) and not renamed:
                    yield module, status, matches

    def _is_within(self, match: int, side: int, module: str) -> bool:
        return all(module in layer_names.modules(node) for node in self._nodes[match][side])

    def _moved_modules(
        self, left: dict[int, None]
    ) -> Iterator[tuple[str, Literal["matched"], list[int]]]:
        """The outermost in which most layers moved one way, short of the whole model."""
        members: defaultdict[str, list[int]] = defaultdict(list)
        for m in left:
            for module in layer_names.modules(self._main[m] or ""):
                members[module].append(m)
        everything = sum(bool(layer_names.modules(node or "")) for node in self._main)
        for module in sorted(members, key=len):
            matches = members[module]
            if len(matches) == everything or matches[0] not in left:
                continue
            rows = [self.rows[m] for m in matches]
            moved = [row for row in rows if row.verdict in ("regressed", "improved")]
            sizes = [abs(row.change_ms) for row in moved]
            one_way = len({row.verdict for row in moved}) == 1
            if one_way and 2 * len(moved) > len(rows) and max(sizes) < _DOMINANT * sum(sizes):
                yield _innermost(module, matches, members), "matched", matches


def _innermost(module: str, matches: list[int], members: dict[str, list[int]]) -> str:
    """/a/b says more than /a, if they hold the same layers."""
    inside = (name for name in members if name.startswith(module) and members[name] == matches)
    return max(inside, key=len)
