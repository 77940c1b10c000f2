"""Which nodes of a model stay in FP32, and why."""

import re
from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import Conversion
from trtbench.spec.shapes import by_name
from trtbench.version import __version__
from trtbench.worker.rewrites.dataflow import (
    FLOAT,
    PRODUCTS,
    Dataflow,
    operands,
    producers,
    scanned_inputs,
    within,
)
from trtbench.worker.rewrites.fp16 import conversion, rules
from trtbench.worker.rewrites.fp16.rescale import rescale
from trtbench.worker.rewrites.model_file import is_plugin, written_name

_QUANTISED = [dtype for dtype in ir.DataType if re.match(r"(U?INT|FLOAT)[48]", dtype.name)]


def named_types(model: ir.Model, options: BuildSettings, possible: set[str]) -> dict[ir.Node, str]:
    """The types that the user gave to nodes, each of which must be `possible`."""
    nodes = list(model.graph.all_nodes())
    names = list(dict.fromkeys(map(written_name, nodes)))
    types = by_name(options.layer_output_types, names, "node")
    for name, dtype in by_name(options.layer_precisions, names, "node").items():
        types[name] = "fp32" if "fp32" in types.get(name, "") and dtype == "fp16" else dtype
    for name, dtype in types.items():
        if dtype not in possible:
            flag = "--layer-precisions" if options.layer_precisions else "--layer-output-types"
            raise InputError(
                f"{flag} cannot make '{name}' {dtype}: this build takes its types from the model.",
                "It can choose between fp32 and fp16 as --precision fp16 converts an FP32 model.",
            )
    named: dict[ir.Node, str] = {}
    for node in nodes:  # a branch or a loop comes before its nodes, whose own names then win
        if written_name(node) in types:
            named |= dict.fromkeys(within(node), types[written_name(node)])
    return named


class Fp32Selection:
    """The nodes that a conversion of one model keeps in FP32. `kept` has the reason for each."""

    def __init__(self, flow: Dataflow, options: BuildSettings, half_outputs: list[str]) -> None:
        self.flow, self._half_outputs = flow, half_outputs
        self._floats = [node for node in flow.nodes if conversion.computes_in_fp32(node)]
        self.kept = {
            x: "no-fp16-form" for x in self._floats if not conversion.has_fp16_form(x, flow.model)
        }
        self.factors: dict[ir.Node, float] = {}  # by which products are scaled down, unless kept
        named = named_types(flow.model, options, {"fp32", "fp16"})
        self.forced = {node for node, dtype in named.items() if dtype == "fp16"}
        self.keep([node for node, dtype in named.items() if dtype == "fp32"], "named")
        in_full = {*options.layer_precisions, *options.layer_output_types}
        self._plugins = {x for x in self.forced if is_plugin(x) and written_name(x) in in_full}
        self.kept = {node: why for node, why in self.kept.items() if node not in self._plugins}
        for node, reason in rules.nodes_to_keep(flow).items():
            if reason == "exact" and written_name(node) not in in_full:
                self.forced.discard(node)  # a pattern such as * is not meant for an index
            self.keep([node], reason)

    def keep(self, nodes: Iterable[ir.Node], reason: str) -> None:
        for node in nodes:
            if node not in self.forced:
                self.kept.setdefault(node, reason)

    @property
    def free(self) -> list[ir.Node]:
        """The nodes that would be converted, and could still be kept."""
        return [x for x in self._floats if x not in self.kept and x not in self.forced]

    def in_fp32(self, also: Iterable[ir.Node] = ()) -> dict[ir.Node, str]:
        """The kept nodes and `also` these, with the others that they need. In the model's order."""
        flow, kept = self.flow, dict.fromkeys(also, "check") | self.kept
        for node in flow.of_kind(*PRODUCTS):
            # TensorRT finds a quantised product only if no cast stands between it and its DQs.
            makers = producers(operands(node)[:2])
            if len(makers) == 2 and all(x.op_type == "DequantizeLinear" for x in makers):
                for maker in makers & kept.keys():
                    kept = dict.fromkeys((node, *makers), kept[maker]) | kept
        for _, item in (each for scan in flow.of_kind("Scan") for each in scanned_inputs(scan)):
            for reader in kept.keys() & item.consumers():  # they must all read one type
                kept = dict.fromkeys(item.consumers(), kept[reader]) | kept
        for node in flow.choices:  # a cast would make ties of scores that were kept apart
            for maker in producers(operands(node)) & kept.keys():
                kept.setdefault(node, kept[maker])
        for node, reason in list(kept.items()):
            weights = [value for value in operands(node) if value not in flow.variable]
            for maker in producers(flow.upstream(weights)) - self.forced:
                kept.setdefault(maker, reason)
        return {node: kept[node] for node in self._floats if node in kept}

    def converted(self, also: Iterable[ir.Node] = ()) -> tuple[ir.Model, Conversion]:
        """A converted copy of the model, which keeps these nodes `also`."""
        kept, model = self.in_fp32(also), self.flow.model.clone()
        names = [str(node.name) for node in kept]
        factors = {str(x.name): factor for x, factor in self.factors.items() if x not in kept}
        scaling_back, plugins = rescale(model, factors), {str(x.name) for x in self._plugins}
        options = conversion.Fp16Options({*names, *scaling_back}, self._half_outputs, plugins)
        changed = conversion.convert(model, options)
        halves, singles = (
            conversion.count_weights(model, dtype) for dtype in (conversion.HALF, FLOAT)
        )
        is_quantised = conversion.count_weights(model, *_QUANTISED) > halves + singles
        share = halves / (halves + singles) if halves + singles and not is_quantised else None
        return model, Conversion(
            to="fp16",
            tool=f"trtbench {__version__}",
            nodes=len(changed),
            fp32_nodes=names,
            fp32_reasons=dict(Counter(kept.values())),
            rescaled_nodes=list(factors),
            fp16_weights=share and round(share, 4),
        )
