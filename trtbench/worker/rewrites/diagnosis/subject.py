"""The model that is diagnosed, the same in FP32, and the variants of it that a search tries."""

import functools
import gc
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from trtbench.layers.names import modules
from trtbench.models.onnx.node_scopes import node_paths
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.diagnosis import Suspect
from trtbench.spec.warnings import Warn
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.catalog import REWRITES, apply_rewrites, attention
from trtbench.worker.rewrites.dataflow import Dataflow, subgraphs
from trtbench.worker.rewrites.fp16.conversion import HALF, convert, is_half_already
from trtbench.worker.rewrites.fp16.rescale import rescale
from trtbench.worker.rewrites.fp16.selection import Fp32Selection, named_types
from trtbench.worker.rewrites.fp16.widening import widened
from trtbench.worker.rewrites.model_file import written_name


@dataclass(frozen=True)
class Variant:
    """A change to the subject. With no field set, it is the subject as it is."""

    kept: frozenset[ir.Node] = frozenset()  # the nodes that leave FP16 for FP32
    factors: frozenset[tuple[ir.Node, float]] = frozenset()  # products that are scaled down
    marked: frozenset[str] = frozenset()  # tensors that are outputs too, so no fusion spans them

    def keeping(self, nodes: Iterable[ir.Node]) -> "Variant":
        return Variant(self.kept.union(nodes), self.factors, self.marked)

    def marking(self, names: Iterable[str]) -> "Variant":
        return Variant(self.kept, self.factors, self.marked.union(names))


class Subject:
    """A model as it is or, if it `converts`, its plain conversion to FP16.

    Nodes are those of `flow`, which is the model in FP32. `half` has those that the subject runs in
    FP16. A variant's nodes and tensors have the same names.
    """

    def __init__(self, path: Path, settings: BuildSettings, warn: Warn) -> None:
        self.path = path
        self._written = model = model_file.load(path)
        _share_weights(model)
        self.converts = settings.allows("fp16") and not is_half_already(model)
        if settings.allows("fp16") and not self.converts:
            warn("no-effect", "--precision fp16 converted nothing: the model is 16-bit already.")
        if not self.converts:  # which refuses a type that is not the model's
            named_types(model, settings, {"fp16" if is_half_already(model) else "fp32"})
        names = ("sparsity", *settings.rewrites, "io-types")
        rewrites = [entry for entry in REWRITES if entry.name in names]
        rewrites = [entry for entry in rewrites if entry.is_asked_for(settings)]
        applied = apply_rewrites(rewrites, model, RewriteOptions(settings, warn, converts=False))
        self.is_the_file = not applied and not self.converts

        self.types = {value.dtype for value in model_file.values_in(model)}
        self.markable: set[str | None] = set()  # the tensors that an engine can have as outputs
        for node in model.graph:
            self.markable |= {out.name for out in node.outputs if type(out.type) is ir.TensorType}
        wide = widened(model)
        # A simulation rounds between nodes, so it sees into an Attention only by its parts.
        has_half = self.converts or HALF in self.types
        self._has_parts = has_half and bool(attention.write_out(wide, attention.MASK))
        self.flow = Dataflow(wide)
        self.positions = {node: index for index, node in enumerate(self.flow.nodes)}
        self._half_outputs = [str(out.name) for out in model.graph.outputs if out.dtype == HALF]
        named = settings if self.converts else BuildSettings()
        self._selection = Fp32Selection(self.flow, named, by_rules=False)
        if self.converts:
            self.half = frozenset([*self._selection.free, *self._selection.forced])
        else:
            in_fp32 = {node.name for node in model.graph.all_nodes() if not _is_half(node)}
            self.half = frozenset(
                node
                for node in self.flow.nodes
                if in_fp32.isdisjoint((node.name, node.meta.get(model_file.PART_OF, node.name)))
            )
            self._selection.keep(set(self.flow.nodes) - self.half, "named")

    @property
    def input_types(self) -> dict[str, ir.DataType | None]:
        return {str(value.name): value.dtype for value in self._written.graph.inputs}

    @property
    def has_half_outputs(self) -> bool:
        return bool(self._half_outputs)

    @property
    def is_quantised(self) -> bool:
        return bool(self.flow.of_kind("DequantizeLinear"))

    def in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return sorted(nodes, key=self.positions.__getitem__)

    def model_of(self, variant: Variant, simulated: bool = False) -> ir.Model:
        gc.collect()  # a graph is full of cycles, so earlier variants would pile up
        if variant.kept or variant.factors or self.converts or (simulated and self._has_parts):
            options = self._selection.fp16_options(variant.kept)
            factors = {str(node.name): factor for node, factor in variant.factors}
            model = self.flow.model.clone()
            kept = {*options.kept, *rescale(model, factors)}
            convert(model, kept, self._half_outputs, options.plugins)
            attention.write_out(model, attention.QUERY)
        elif variant.marked:
            model = self._written.clone()
        else:
            return self._written
        for node in model.graph:
            for value in node.outputs:
                if value.name in variant.marked and not value.is_graph_output():
                    model.graph.outputs.append(value)
        return model

    def suspect(self, node: ir.Node, evidence: str | None = None) -> Suspect:
        name = written_name(node)
        holders = modules(self._node_paths.get(name, name))
        module = holders[-1] if holders else None
        return Suspect(name=name, operator=node.op_type, module=module, evidence=evidence)

    @functools.cached_property
    def _node_paths(self) -> dict[str, str]:
        return node_paths(self.path)


def _share_weights(model: ir.Model) -> None:
    """Make them arrays. As the file's bytes, they would be copied for each simulation."""
    for weights in model.graph.initializers.values():
        tensor = weights.const_value
        is_in_file = isinstance(tensor, ir.serde.TensorProtoTensor)
        if tensor is not None and is_in_file and tensor.dtype != ir.DataType.STRING:
            array = tensor.numpy().view(tensor.dtype.numpy())  # NumPy's own type needs no session
            weights.const_value = ir.Tensor(array, tensor.dtype, name=tensor.name)
    gc.collect()


def _is_half(node: ir.Node) -> bool:
    tensors: Collection[ir.Value | None] = (*node.inputs, *node.outputs)
    return not subgraphs(node) and any(value and value.dtype == HALF for value in tensors)
