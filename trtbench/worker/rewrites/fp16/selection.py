"""Which nodes of a model stay in FP32, and why."""

from collections.abc import Iterable

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.shapes import by_name
from trtbench.spec.tensor_types import io_formats
from trtbench.worker.rewrites import Fp16Options
from trtbench.worker.rewrites.dataflow import FLOAT, PRODUCTS, Dataflow, operands, producers, scanned_inputs, within
from trtbench.worker.rewrites.model_file import is_plugin, names_of, written_name

from .conversion import computes_in_fp32, half_of, has_fp16_form
from .rules import nodes_to_keep


def named_types(model: ir.Model, settings: BuildSettings, possible: set[str]) -> dict[ir.Node, str]:
    """The types that the user gave to nodes, each of which must be `possible`."""
    nodes = list(model.graph.all_nodes())
    names = list(dict.fromkeys(name for node in nodes for name in names_of(node)))
    types = by_name(settings.layer_output_types, names, "node")
    for name, dtype in by_name(settings.layer_precisions, names, "node").items():
        needs_fp32_output = dtype in ("fp16", "bf16") and "fp32" in types.get(name, "")
        types[name] = "fp32" if needs_fp32_output else dtype
    for name, dtype in types.items():
        if dtype not in possible:
            flag = "--layer-precisions" if settings.layer_precisions else "--layer-output-types"
            raise InputError(
                f"{flag} cannot make '{name}' {dtype}: this build takes its types from the model.",
                "It can choose between fp32 and the types that --precision converts a model to.",
            )
    named: dict[ir.Node, str] = {}
    for node in nodes:  # a branch or a loop comes before its nodes, whose own names then win
        for name in filter(types.__contains__, names_of(node)):
            named |= dict.fromkeys(within(node), types[name])
    return named


def half_outputs(model: ir.Model, settings: BuildSettings) -> list[str]:
    """The outputs that the model computes in FP32, and that the user wants in 16 bits."""
    outputs = {str(output.name): output for output in model.graph.outputs}
    formats = io_formats(settings.output_formats, list(outputs), "--output-formats")
    names = []
    for name, wanted in formats.items():
        output = outputs[name]
        is_half = wanted.dtype == (settings.half_type or "fp16")
        if is_half and output.dtype == FLOAT and not output.is_graph_input():
            names.append(name)
    return names


class Fp32Selection:
    """The nodes of one model that stay in FP32. The user and the rules start it, and checks add.

    Unless it goes `by_rules`, it is the plain conversion that other tools make.
    """

    def __init__(self, flow: Dataflow, settings: BuildSettings, by_rules: bool = True) -> None:
        self.flow = flow
        self.factors: dict[ir.Node, float] = {}  # by which products are scaled down, unless kept
        self._half_outputs = half_outputs(flow.model, settings)
        self._float_nodes = [node for node in flow.nodes if computes_in_fp32(node)]
        self._kept: dict[ir.Node, str] = {}  # each with its reason

        self.to = settings.half_type or "fp16"
        half = half_of(settings)
        named = named_types(flow.model, settings, possible={"fp32", self.to})
        self.forced = {node for node, dtype in named.items() if dtype == self.to}  # to be 16-bit
        full_names = {*settings.layer_precisions, *settings.layer_output_types}  # not patterns
        self._half_plugins = {node for node in self.forced if is_plugin(node) and written_name(node) in full_names}
        for node in self._float_nodes:
            if not has_fp16_form(node, flow.model, half) and node not in self._half_plugins:
                self._kept[node] = "no-fp16-form"
        self.keep([node for node, dtype in named.items() if dtype == "fp32"], "named")
        for node, reason in nodes_to_keep(flow).items() if by_rules else ():
            if reason == "exact" and written_name(node) not in full_names:
                self.forced.discard(node)  # a pattern such as * is not meant for an index
            self.keep([node], reason)

    def keep(self, nodes: Iterable[ir.Node], reason: str) -> None:
        """Select these nodes, but for those that are forced to FP16. An earlier reason stays."""
        for node in nodes:
            if node not in self.forced:
                self._kept.setdefault(node, reason)

    @property
    def free(self) -> list[ir.Node]:
        """The nodes that would be converted, and could still be kept."""
        settled = self._kept.keys() | self.forced
        return [node for node in self._float_nodes if node not in settled]

    def in_fp32(self, also_kept: Iterable[ir.Node] = ()) -> dict[ir.Node, str]:
        """The selected nodes and those `also_kept`, with the others that they need.

        They are in the model's order, each with its reason.
        """
        flow = self.flow
        kept = dict.fromkeys(also_kept, "check") | self._kept
        for node in flow.of_kind(*PRODUCTS):
            # TensorRT finds a quantised product only if no cast stands between it and its DQs.
            makers = producers(operands(node)[:2])
            if len(makers) == 2 and all(maker.op_type == "DequantizeLinear" for maker in makers):
                for maker in makers & kept.keys():
                    kept = dict.fromkeys((node, *makers), kept[maker]) | kept
        for scan in flow.of_kind("Scan"):
            for _, item in scanned_inputs(scan):
                for reader in kept.keys() & item.consumers():  # they must all read one type
                    kept = dict.fromkeys(item.consumers(), kept[reader]) | kept
        for node in flow.choices:  # a cast would make ties of scores that were kept apart
            for maker in producers(operands(node)) & kept.keys():
                kept.setdefault(node, kept[maker])
        for node, reason in list(kept.items()):  # its weights must reach it unrounded
            weights = [value for value in operands(node) if value not in flow.variable]
            for maker in producers(flow.upstream(weights)) - self.forced:
                kept.setdefault(maker, reason)
        return {node: kept[node] for node in self._float_nodes if node in kept}

    def fp16_options(self, also_kept: Iterable[ir.Node] = ()) -> Fp16Options:
        """The selection by name, so that it can be applied to a copy of the model."""
        kept = self.in_fp32(also_kept)
        rescaled = [node for node in self.factors if node not in kept]
        return Fp16Options(
            kept={str(node.name): reason for node, reason in kept.items()},
            factors={str(node.name): self.factors[node] for node in rescaled},
            half_outputs=self._half_outputs,
            plugins={str(node.name) for node in self._half_plugins},
        )
