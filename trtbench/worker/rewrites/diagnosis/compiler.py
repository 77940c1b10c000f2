"""Finding a fault that only the engine shows, by making a few inner tensors outputs at a time.

Such a mark shows its tensor, and also breaks any fusion across it. So a build either narrows down
where the error starts, or loses the error, and then the marks are halved until one is left.
An error that builds up has no first wrong tensor, and is found by how much FP32 stops it.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.accuracy.difference import disagreement, relative_error
from trtbench.files.dtypes import Array
from trtbench.spec.diagnosis import Suspect
from trtbench.units import plural
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import PRODUCTS, operands, producers, results, within

from .curve import Curve
from .judge import Judge, Wrong
from .lab import Lab, OutOfBuilds
from .subject import Variant

_MOST_MARKS = 24  # in one build
_MOST_MARKED_BYTES = 128 << 20
_BUILDS_FOR_REPAIRS = 3
_OVER_SIMULATION = 4  # times, by which a right tensor's error may exceed the simulation's
_MOST_SUSPECTS = 50


class CompilerSearch:
    """The search in the engine of a `base` variant, whose simulation is right."""

    def __init__(self, lab: Lab, judge: Judge, base: Variant, wrong: Wrong, samples: Sequence[Sample]) -> None:
        self._lab = lab
        self._judge = judge
        self._base = base
        self._wrong = wrong
        self._samples = samples
        self._flow = flow = lab.subject.flow
        self._reference = Interpreter(flow.model, lab.kernels)
        self.curve = Curve(lab, self._reference, wrong.sample)
        self._simulated = self.curve.errors_of(base)
        self.errors: dict[str, float] = {}  # of the engine's tensors that have been shown
        self._witness = wrong.output  # the first tensor that is known to be wrong
        self._curing: list[str] = []  # the fewest marks that are known to cure the witness
        self._fused: list[str] = []  # those of them that are still suspected
        self._wide_start: Variant | None = None  # the least that stops an error that builds up
        self.nodes = self._ancestors([wrong.output])  # where the fault may lie

    @property
    def suspects(self) -> list[Suspect]:
        """There are none while too many nodes are left."""
        if len(self.nodes) > _MOST_SUSPECTS:
            return []
        evidence = None
        if self._fused:
            evidence = "fused with its neighbour"
        elif self._wide_start:
            evidence = "FP32 here stops an error that builds up"
        elif len(self.nodes) == 1:
            evidence = "the first whose result is wrong"
        return [self._lab.subject.suspect(node, evidence) for node in self.nodes]

    def narrow(self) -> Iterator[None]:
        """Narrow the `nodes` down, with a pause after each build."""
        while self._has_builds:
            has_progress = self._halve_marks() if self._fused else self._look_inside()
            if not has_progress:
                break
            yield
        if not self._fused:  # a product's kernel is likelier than what is fused onto it
            self.nodes.sort(key=lambda node: node.op_type not in PRODUCTS)

    @property
    def _has_builds(self) -> bool:
        return self._lab.most_builds - self._lab.builds > _BUILDS_FOR_REPAIRS

    def _look_inside(self) -> bool:
        marks = self._spread_marks()
        if not marks:
            return False
        wrong = self._wrong_tensors(marks, f"looking at {plural(len(marks), 'inner tensor')}")
        if wrong is None:
            return False
        if self._wrong.output not in wrong:
            self._witness = self._wrong.output
        first = next((name for name in marks if name in wrong), None)
        right = marks if first is None else marks[: marks.index(first)]
        if self._builds_up(right, first) and self._widen_start(first or self._witness):
            return False
        if self._witness not in wrong and (first is None or self._wrong.output not in wrong):
            self._curing = marks
            self._suspect_fusions(marks)
            return True
        self._witness = first or self._witness
        left = set(self._ancestors([self._witness])).difference(self._ancestors(right))
        narrowed = [node for node in self.nodes if node in left]
        has_progress = 0 < len(narrowed) < len(self.nodes)
        self.nodes = narrowed or self.nodes
        return has_progress

    def _builds_up(self, right: list[str], first: str | None) -> bool:
        """Whether tensors that pass already have much of the error, and more than is simulated."""
        least = self.errors.get(first or self._witness, self._wrong.error) / _OVER_SIMULATION
        drifts = (self.errors[name] > max(least, 2 * self._simulated.get(name, 0)) for name in right)
        return not self._wrong.is_unstable and any(drifts)

    def _widen_start(self, witness: str) -> bool:
        """Find the first product up to which FP32 halves the error, since a bare pass can be luck.

        Short starts are tried first: the earlier an error is, the more it is magnified.
        """
        nodes = [node for node in self._ancestors([witness]) if self._keeping([node]) != self._base]
        ends = sorted({0, len(nodes), *(end for end, node in enumerate(nodes, 1) if node.op_type in PRODUCTS)})
        failing, curing = 0, len(ends)
        while curing - failing > 1 and self._has_builds:
            count = (failing + curing) // 2 if self._wide_start else min(4 * failing or 1, curing - 1)
            variant = self._keeping(nodes[: ends[count]])
            engine = self._lab.engine(variant, self._samples, "widening the first nodes")
            passes = self._judge.passes(engine, self._samples)
            if passes and 2 * self._judge.error_of(engine, self._wrong.sample) <= self._wrong.error:
                curing, self._wide_start = count, variant
            else:
                failing = count
        if self._wide_start:
            self.nodes = nodes[ends[failing] : ends[curing]]
        return bool(self._wide_start)

    def _keeping(self, nodes: Sequence[ir.Node]) -> Variant:
        return self._base.keeping(inner for node in nodes for inner in within(node) if inner in self._lab.subject.half)

    def _halve_marks(self) -> bool:
        middle = len(self._fused) // 2
        if not middle:
            return False
        tried, rest = self._fused[:middle], self._fused[middle:]
        wrong = self._wrong_tensors(tried, f"breaking {plural(len(tried), 'fusion')}")
        if wrong is not None and self._witness not in wrong:
            self._curing = rest = tried
        self._suspect_fusions(rest)
        return True

    def _suspect_fusions(self, marks: list[str]) -> None:
        self._fused = marks
        writers = [self.curve.nodes[name] for name in marks]
        readers: list[ir.Node] = []
        for node in writers:
            readers += node.successors()
        self.nodes = list(dict.fromkeys([*writers, *readers]))

    def _spread_marks(self) -> list[str]:
        names = []
        for value in results(self.nodes):
            if value.name in self.curve.sizes and value.name in self._lab.subject.markable:
                is_shown = value.is_graph_output() or value.name in self._base.marked
                if value.name != self._witness and not is_shown:
                    names.append(str(value.name))
        if not names:
            return []
        mean_size = sum(self.curve.sizes[name] for name in names) // len(names)
        count = min(len(names), _MOST_MARKS, max(_MOST_MARKED_BYTES // mean_size, 1))
        return [names[(2 * index + 1) * len(names) // (2 * count)] for index in range(count)]

    def _wrong_tensors(self, marks: list[str], doing: str) -> set[str] | None:
        """Those that are wrong, of the marks, the witness and the output. None if it fails."""
        sample = self._wrong.sample
        shown = {*marks, self._witness} - {self._wrong.output}
        engine = self._lab.engine(self._base.marking(shown), self._samples, doing, self._wrong.is_unstable)
        if engine.failure:
            return None
        actual = engine.run(sample)
        other = engine.other_launch().run(sample) if engine.varies_on(sample) else actual
        wrong = set()

        def compare(value: ir.Value, expected: Array) -> None:
            name = str(value.name)
            if name not in shown:
                return
            errors = [relative_error(side[name], expected) for side in (actual, other)]
            self.errors[name] = max(errors)
            if self._wrong.is_unstable:
                problem = disagreement(actual[name], other[name])
            else:
                share = _OVER_SIMULATION * self._simulated.get(name, 0.0)
                problem = rounding.fault(actual[name], expected, max(share, rounding.allowance(4)))
            if problem:
                wrong.add(name)

        self._reference.run(self._lab.samples.arrays(sample), compare)
        if self._judge.wrong_in(engine, self._samples):
            wrong.add(self._wrong.output)
        return wrong

    def _ancestors(self, names: Collection[str]) -> list[ir.Node]:
        """The top graph's nodes that these tensors depend on, but for those of weights alone."""
        reached = {self.curve.nodes[name] for name in names if name in self.curve.nodes}
        for node in reversed(self._flow.model.graph):
            if node in reached:
                for inner in within(node):
                    reached |= producers(filter(None, inner.inputs))
        nodes = [node for node in self._flow.model.graph if node in reached]
        nodes = [node for node in nodes if not self._flow.variable.isdisjoint(node.outputs)]
        return [node for node in nodes if node.outputs[0].name in self._lab.subject.markable]

    def repair(self, seen: Sequence[Sample], all_samples: Sequence[Sample]) -> Variant | None:
        """The first of ever larger changes whose engine is right on the `seen` samples."""
        for variant in dict.fromkeys(self._repairs()):
            if variant == self._base:
                continue
            with contextlib.suppress(OutOfBuilds):  # a later one may have been built already
                engine = self._lab.engine(variant, all_samples, "trying a repair")
                if self._judge.passes(engine, seen):
                    return variant
        return None

    def _repairs(self) -> Iterator[Variant]:
        """FP32 comes first, since it adds no output. A fault in one block is likely in each."""
        base = self._base
        if self._wide_start:
            yield from (self._keeping(self.nodes), self._wide_start)
        if self._fused:
            nodes = [self.curve.nodes[name] for name in self._fused]
        else:
            nodes = self.nodes[:_MOST_SUSPECTS]
        kinds = set(map(self._kind, nodes))
        alike = [node for node in self._flow.model.graph if self._kind(node) in kinds]
        for group in (nodes, alike):
            yield self._keeping(group)
            yield base.marking(self._edges_of(group))
        if self._witness == self._wrong.output:
            yield base.marking(self._curing)
        yield base.keeping(self._lab.subject.half)

    def _kind(self, node: ir.Node) -> tuple[str, ...]:
        readers = sorted(reader.op_type for reader in node.successors()) if self._fused else []
        return (node.op_type, *readers)

    def _edges_of(self, nodes: Sequence[ir.Node]) -> Iterator[str]:
        values = results(nodes)
        for node in () if self._fused else nodes:
            values += operands(node)
        for value in values:
            is_inner = value in self._flow.variable and not value.is_graph_output()
            if is_inner and value.name in self._lab.subject.markable:
                yield str(value.name)
