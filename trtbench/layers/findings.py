"""Where a change lies: the layers and modules that moved, in rows that add up to the whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Layer, LayerChange, LayerFinding

from . import diff, names
from .evidence import LayerEvidence

Row = TypeVar("Row", bound=LayerChange)

_MOST_UNSURE = 12  # findings, where there are no intervals to choose by
# A part of a module is the better finding if it has most of the module's change, or has a fair
# piece of it and far more than its size explains.
_MOST = 0.75
_FAIR = 0.15
_FAR_MORE = 2


def headline(rows: Sequence[Comparison]) -> Comparison | None:
    """The row of one case whose change its layers are to explain."""
    medians = {row.metric: row for row in rows if row.statistic == "median"}
    return next((medians[key] for key in ("inter_token_ms", *metrics.MAIN) if key in medians), None)


def explain(
    name: str, evidence: LayerEvidence, whole: Comparison | None, threshold: float
) -> tuple[list[LayerChange], list[LayerFinding]]:
    """Every match, and the findings. Those that moved most in the whole's direction come first."""
    case = _Case(name, evidence)
    all_layers = evidence.change(range(len(case.rows)))
    # A share of a change that may be noise is itself noise.
    if whole:
        total = whole.new - whole.base
        certain = whole.interval[0] > 1 or whole.interval[1] < 1
    else:
        total = all_layers.ms
        certain = abs(total) > max(threshold * all_layers.base_ms, 1e-9)
    findings = list(case.findings())
    left = round(total - sum(finding.change_ms for finding in findings), 7)
    if whole and left:
        findings.append(LayerFinding(name=name, kind="remainder", change_ms=left, status="matched", count=0))

    def blame(row: LayerChange) -> float:
        return row.change_ms if total < 0 else -row.change_ms

    def with_share(row: Row, of: float, meaningful: bool) -> Row:
        share = round(row.change_ms / of, 4) if meaningful and abs(of) > 1e-9 else None
        return replace(row, share=share)

    findings.sort(key=lambda row: (row.kind == "remainder", row.kind == "rest", blame(row)))
    changes = [
        with_share(row, all_layers.ms, not row.verdict or (certain and _stands_out(row)))
        for row in sorted(case.rows, key=blame)
    ]
    return changes, [with_share(finding, total, certain) for finding in findings]


def _stands_out(row: LayerChange) -> bool:
    moved = row.verdict in ("regressed", "improved", None) or row.status in ("added", "removed")
    return moved and bool(row.change_ms)


def _nodes_of(layers: Sequence[Layer]) -> list[str]:
    nodes = []
    for layer in layers:
        nodes += names.nodes(layer)
    return nodes


def _modules_of(nodes: Iterable[str | None]) -> list[str]:
    modules = []
    for node in nodes:
        modules += names.modules(node or "")
    return modules


def _unshared_module(nodes: Sequence[str], shared: set[str]) -> str | None:
    """The outermost module that is not `shared`, as most of these nodes have it."""
    votes: Counter[str] = Counter()
    for node in nodes:
        unshared = [module for module in names.modules(node) if module not in shared]
        votes.update(unshared[:1])
    return votes.most_common(1)[0][0] if votes else None


class _Case:
    """One case's matches, each known by its index, and the search for findings among them.

    A `side` is 0 for the base, and 1 for the new one.
    """

    def __init__(self, name: str, evidence: LayerEvidence) -> None:
        self._name = name
        self._evidence = evidence
        self.rows: list[LayerChange] = []
        self._nodes: list[tuple[list[str], list[str]]] = []
        self._main_nodes: list[str | None] = []
        for match in range(len(evidence.matches)):
            base, new = self._layers([match])
            self.rows.append(self._row([match]))
            self._nodes.append((_nodes_of(base), _nodes_of(new)))
            self._main_nodes.append(self._main_node(match))
        self._module_sizes = Counter(_modules_of(self._main_nodes))

    def _layers(self, matches: Sequence[int]) -> tuple[list[Layer], list[Layer]]:
        all_base, all_new = self._evidence.layers
        base, new = [], []
        for match in matches:
            base += [all_base[index] for index in self._evidence.matches[match].base]
            new += [all_new[index] for index in self._evidence.matches[match].new]
        return base, new

    def _row(self, matches: Sequence[int]) -> LayerChange:
        return diff.row(self._name, *self._layers(matches), self._evidence.change(matches))

    def _main_node(self, match: int, side: int = 1) -> str | None:
        layers = self._layers([match])
        longest = max(layers[side] or layers[1 - side], key=lambda layer: layer.ms or 0)
        return None if longest.reformat else names.main_node(longest)

    def findings(self) -> Iterator[LayerFinding]:
        """Modules first, then single layers, then the rest. Each match is in one finding."""
        left = dict.fromkeys(range(len(self.rows)))  # an ordered set, which shrinks as they search
        room = _MOST_UNSURE
        for search in (self._whole_modules, self._moved_modules):
            for module, status, matches in search(left):
                for match in matches:
                    del left[match]
                room = max(room - 1, 1)
                yield self._finding(matches, "module", module, status)
        chosen = [match for match in left if _stands_out(self.rows[match])]
        if not self._evidence.has_intervals:
            chosen = sorted(chosen, key=lambda match: -abs(self.rows[match].change_ms))[:room]
        for match in chosen:
            del left[match]
            yield LayerFinding(**vars(self.rows[match]), kind="layer", label=self._label(match))
        if left:
            rest = self._finding(list(left), "rest", None, "matched")
            yield replace(rest, base_layers=[], new_layers=[], onnx_nodes=[])

    def _finding(
        self,
        matches: Sequence[int],
        kind: Literal["module", "rest"],
        label: str | None,
        status: Literal["matched", "added", "removed"],
    ) -> LayerFinding:
        """These matches as one finding. Only what they all have in common is said of it."""
        changed = self.rows[matches[0]].changed
        for match in matches:
            changed = [aspect for aspect in changed if aspect in self.rows[match].changed]
        row = replace(self._row(matches), status=status, changed=changed)
        return LayerFinding(**vars(row), kind=kind, label=label, count=len(matches))

    def _label(self, match: int) -> str:
        """Its module, if it is the only layer there, and otherwise its node."""
        row = self.rows[match]
        node = self._main_nodes[match]
        if node is None:
            return (row.new_layers or row.base_layers)[0]
        scope, _, last = node.rpartition("/")
        is_operation = re.fullmatch(r"[A-Z][A-Za-z0-9]*(_\d+)?", last)
        return scope if is_operation and self._module_sizes[scope] == 1 else node

    def _whole_modules(self, left: dict[int, None]) -> Iterator[tuple[str, Literal["added", "removed"], list[int]]]:
        """Those that only one side has. A layer fused across the edge of one goes with it."""
        sides: dict[Literal["added", "removed"], int] = {"added": 1, "removed": 0}
        for status, side in sides.items():
            shared: set[str] = set()
            for match in range(len(self.rows)):
                shared.update(self._matched_modules(match, side))
            members: defaultdict[str, list[int]] = defaultdict(list)
            for match in left:
                if module := _unshared_module(self._nodes[match][side], shared):
                    members[module].append(match)
            for module, matches in members.items():
                if len(matches) > 1 and any(self.rows[match].status == status for match in matches):
                    yield module, status, matches

    def _matched_modules(self, match: int, side: int) -> list[str]:
        """The modules of one side that this match shows the other to have, under whatever name."""
        status = self.rows[match].status
        ours, theirs = self._nodes[match][side], self._nodes[match][1 - side]
        if status in ("added", "removed"):
            return _modules_of(theirs)
        common = set(ours) & set(theirs)
        if status == "matched" or not common:
            common.add(self._main_node(match, side) or "")
        return _modules_of(common)

    def _moved_modules(self, left: dict[int, None]) -> Iterator[tuple[str, Literal["matched"], list[int]]]:
        """The outermost that moved evenly, short of the whole model."""
        members: defaultdict[str, list[int]] = defaultdict(list)
        submodules: defaultdict[str, set[str]] = defaultdict(set)
        for match in left:
            path = names.modules(self._main_nodes[match] or "")
            for depth, module in enumerate(path):
                members[module].append(match)
                submodules[module].update(path[depth + 1 :])
        whole_model = sum(bool(names.modules(node or "")) for node in self._main_nodes)
        for module in sorted(members, key=len):
            matches = members[module]
            parts = [members[submodule] for submodule in submodules[module]]
            if len(matches) < whole_model and matches[0] in left and self._is_even(matches, parts):
                yield module, "matched", matches

    def _is_even(self, matches: list[int], submodules: list[list[int]]) -> bool:
        """Whether most of a module moved one way, and no part stands out or stood still."""
        rows = self.rows
        moved = {match for match in matches if rows[match].verdict in ("regressed", "improved")}
        if len({rows[match].verdict for match in moved}) != 1 or 2 * len(moved) <= len(matches):
            return False
        if any(len(part) > 1 and moved.isdisjoint(part) for part in submodules):
            return False

        def change_and_size(part: list[int]) -> tuple[float, float]:
            change_ms = sum(rows[match].change_ms for match in part)
            return abs(change_ms), sum(rows[match].base_ms or 0 for match in part)

        change, size = change_and_size(matches)
        for part in submodules + [[match] for match in matches]:
            part_change, part_size = change_and_size(part)
            is_far_more = part_change * size > _FAR_MORE * part_size * change
            if part_change >= _MOST * change or (part_change > _FAIR * change and is_far_more):
                return False
        return True
