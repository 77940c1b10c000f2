"""The smallest part of a model on which TensorRT still fails in the same way."""

import contextlib
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.accuracy.difference import disagreement
from trtbench.files.arrays import read_npz, write_npz
from trtbench.models.onnx.tensors import ELEMENT_TYPES
from trtbench.spec.debug_command import debug_command
from trtbench.spec.description import Tensor
from trtbench.spec.investigation import Launch, TrialFailure
from trtbench.spec.settings import RunSettings
from trtbench.units import plural
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import PRODUCTS, Dataflow, is_float, subgraphs, within

from .cutting import Cutter
from .inputs import profile_shapes, trial_settings
from .lab import Lab, OutOfBuilds
from .subject import Variant

MOST_REDUCING_BUILDS = 200
_FEW = 8  # nodes in a run, under which bridging gains more for each build
_MOST_SAMPLES = 12  # that are run for their shapes, since one may not take every branch


def words_of(failure: TrialFailure) -> list[str]:
    """What TensorRT said, error by error, or else how its worker ended."""
    message = failure.problem.message
    said = [text.strip() for text in message.split("TensorRT says: ")[1:]]
    ending = re.search(r"crashed \(.*?\)|was stopped after .*? s", message)
    return said or [f"The worker {ending[0]}" if ending else message]


def _signature(words: str) -> list[str]:
    """An error's first line, without the names, sizes and numbers that differ in a part."""
    line = words.partition("\n")[0]
    line = re.sub(r"\[[^\[\]]*\]", "", line)
    return [word for word in line.split() if not re.search(r"[\d/_]", word)]


class Reduction:
    """A search among the parts of a variant. `nodes` are those of the smallest that has failed.

    The fault is a `failure` of the builder, or else wrong outputs on the first of the `samples`.
    """

    def __init__(
        self,
        lab: Lab,
        variant: Variant,
        samples: Sequence[Sample],
        failure: TrialFailure | None = None,
        is_unstable: bool = False,
    ) -> None:
        self._lab = lab
        self._failure = failure
        self._is_unstable = is_unstable
        self._profile = samples[0].profile or 0
        self._whole = lab.subject.model_of(variant).clone()  # which `_bridge` changes
        arrays = map(lab.input_arrays, samples[:_MOST_SAMPLES])
        self._cutter = Cutter(self._whole, lab.kernels, arrays)
        self.nodes = self._cutter.flow.nodes
        self.part: ir.Model | None = None  # the model of those nodes, once one has failed
        self.is_minimal = False  # whether no single node can go
        self._tried: set[frozenset[str | None]] = set()
        self._on_smaller: Callable[[], None] = lambda: None

    def named_in_failure(self) -> list[str]:
        """The nodes that TensorRT's words name, or else those of an operator that they name."""
        text = " ".join(words_of(self._failure)) if self._failure else ""
        words = set(re.split(r"[\s,\"'()\[\]{}]+|\.\.\.|[:.](?:\s|$)", text))
        named = [node for node in self.nodes if model_file.written_name(node) in words]
        return [str(node.name) for node in named or self._cutter.flow.of_kind(*words)]

    def run(self, hints: Collection[str], on_smaller: Callable[[], None]) -> None:
        """Try the nodes that are `hints` and their neighbours, and then ever smaller removals."""
        self._on_smaller = on_smaller
        with contextlib.suppress(OutOfBuilds):
            group = [node for node in self.nodes if node.name in hints]
            if group and not self._try(group[:1]):
                for steps in (0, 1, 2, 4):
                    for _ in range(steps):
                        group = _with_neighbours(group)
                    if self._try(group):
                        break
            size = max(len(self.nodes) // 2, 1)
            while size > _FEW:
                self._remove_runs(size)
                size = max(min(size, len(self.nodes)) // 2, 1)
            if self._failure:
                self._bridge()
            while self._remove_runs(size) or size > 1:
                size = max(min(size, len(self.nodes)) // 2, 1)
            self.is_minimal = True

    def _remove_runs(self, size: int) -> bool:
        """Try without each run of so many nodes, the last first. Say whether any could go."""
        nodes = self.nodes
        for end in range(len(nodes), 0, -size):
            present = set(self.nodes)
            dropped = present.intersection(nodes[max(end - size, 0) : end])
            if size > 1:  # an If goes only by itself, or with all that it holds
                dropped = {node for node in dropped if present.intersection(within(node)) <= dropped}
            if dropped:
                self._try(present - dropped)
        return len(self.nodes) < len(nodes)

    def _bridge(self) -> None:
        """Try each node's readers on one of its operands instead, if that has the same shape.

        A cut gives an input of a fixed shape, and so loses a fault that needs a dynamic one.
        """
        for node in reversed(self.nodes):
            result = node.outputs[0]
            operand = self._cutter.operand_like(result)
            if operand is None or result.is_graph_output() or node not in self.nodes:
                continue
            uses = result.uses()
            for reader, position in uses:
                reader.replace_input_with(position, operand)
            is_smaller = False
            try:
                is_smaller = self._try([other for other in self.nodes if other is not node])
            finally:
                for reader, position in () if is_smaller else uses:
                    reader.replace_input_with(position, result)

    def _try(self, nodes: Collection[ir.Node]) -> bool:
        part = self._cutter.cut(nodes)
        if part is None:
            return False
        names = frozenset(node.name for node in part.graph.all_nodes())
        kept = [node for node in self._cutter.flow.nodes if node.name in names]
        if len(kept) >= len(self.nodes) or names in self._tried:
            return False
        self._tried.add(names)
        if not self._fails(part, f"{len(kept):,} of {plural(len(self.nodes), 'node')}"):
            return False
        self.nodes, self.part = kept, part
        self._on_smaller()
        return True

    def _fails(self, part: ir.Model, doing: str) -> bool:
        lab, inputs = self._lab, self._inputs_of(part)
        launches = []
        if not self._failure or self._failure.stage == "launch":
            write_npz(path := lab.new_file(".npz"), self._cutter.inputs_for(part))
            launches.append(lab.launch(path, self._profile if profile_shapes(inputs, "opt") else 0))
        failure = lab.try_model(part, inputs, launches, doing)
        try:
            if not self._failure:
                return not failure and self._is_wrong(part, launches[0])
            if not failure or failure.stage != self._failure.stage:
                return False
            return _signature(words_of(self._failure)[0]) in map(_signature, words_of(failure))
        finally:
            for launch in launches:
                for name in (launch.inputs, launch.outputs, launch.other_outputs):
                    Path(name).unlink(missing_ok=True)

    def _is_wrong(self, part: ir.Model, launch: Launch) -> bool:
        """Whether the part's engine differs from its simulation, where no near tie can be why."""
        actual = read_npz(Path(launch.outputs))
        flow = Dataflow(part)
        choices = [node for node in flow.choices if node.op_type != "QuantizeLinear"]
        chosen = flow.affected_by(node.outputs[0] for node in choices if len(flow.nodes) > 1)
        names = [str(value.name) for value in part.graph.outputs if value not in chosen]
        if self._is_unstable:
            other = Path(launch.other_outputs)
            others = read_npz(other) if other.exists() else actual
            return any(disagreement(actual[name], others[name]) for name in names)
        try:
            expected = Interpreter(part, self._lab.kernels).run(read_npz(Path(launch.inputs)))
        except CannotRun:
            return False
        share = rounding.allowance(4 + len(flow.of_kind(*PRODUCTS)))
        if flow.of_kind("QuantizeLinear"):  # whose ties move single values by a step
            names = [str(v.name) for v in part.graph.outputs if v.name in names and is_float(v)]
        return any(rounding.fault(actual[name], expected[name], share) for name in names)

    def _inputs_of(self, part: ir.Model) -> list[Tensor]:
        """The model's own inputs keep their profiles, and new ones have a fixed shape."""
        known = {tensor.name: tensor for tensor in self._lab.inputs}
        inputs = []
        for value in part.graph.inputs:
            name, dtype = str(value.name), ELEMENT_TYPES.get(value.dtype or 0, "")
            inputs.append(known.get(name) or Tensor(name=name, mode="input", dtype=dtype, shape=()))
        return inputs

    def write(self) -> list[str]:
        """Write the reproducer and its inputs, and give their paths."""
        task = self._lab.task
        assert task.reproducer
        part = self.part or self._whole
        write_npz(Path(task.reproducer_inputs), self._cutter.inputs_for(part))
        model_file.save(part, Path(task.reproducer))
        return [task.reproducer, task.reproducer_inputs]

    def command(self) -> str:
        """The one that shows the fault in the reproducer."""
        task = self._lab.task
        inputs = self._inputs_of(self.part or self._whole)
        trial = trial_settings(task.settings, inputs, bool(self._lab.subject.half))
        shown = RunSettings(build=trial.build, runtime=trial.runtime, plugins=trial.plugins)
        command = debug_command(task.reproducer or "", shown)
        if self._failure and self._failure.stage == "build":
            return command.replace("debug", "build", 1)
        return f"{command} --input {shlex.quote(task.reproducer_inputs)}"


def _with_neighbours(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    group = list(nodes)
    for node in nodes:
        group += [*node.predecessors(), *node.successors()]
        for body in subgraphs(node):
            group += filter(None, (output.producer() for output in body.outputs))
    return list(dict.fromkeys(group))
