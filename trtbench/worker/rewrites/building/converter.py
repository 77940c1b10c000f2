"""Making the 16-bit copies of a model that a build tries, each with its record."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from trtbench.spec.result import AppliedRewrite, Conversion
from trtbench.version import __version__
from trtbench.worker.rewrites import RewriteOptions
from trtbench.worker.rewrites.catalog import NamedRewrite, apply_rewrites
from trtbench.worker.rewrites.dataflow import FLOAT
from trtbench.worker.rewrites.fp16.conversion import count_weights, half_of
from trtbench.worker.rewrites.fp16.selection import Fp32Selection

_QUANTISED = [dtype for dtype in ir.DataType if re.match(r"(U?INT|FLOAT)[48]", dtype.name)]


@dataclass(frozen=True)
class ConvertedModel:
    """A copy of a model that has been converted to FP16 or BF16."""

    model: ir.Model  # the copy
    conversion: Conversion  # what was converted, and what was kept
    rewrites: list[AppliedRewrite]  # "fp16", and any later ones that changed the copy


class Converter:
    """A maker of converted copies. Its `rewrites` are "fp16" and those that follow it."""

    def __init__(self, selection: Fp32Selection, rewrites: Sequence[NamedRewrite], options: RewriteOptions) -> None:
        self._selection = selection
        self._to_fp16, *self._later_rewrites = rewrites
        self._options = options

    def convert(self, also_kept: Iterable[ir.Node] = ()) -> ConvertedModel:
        """A copy that keeps in FP32 the nodes that are selected now, and those `also_kept`."""
        fp16 = self._selection.fp16_options(also_kept)
        options = replace(self._options, fp16=fp16)
        model = self._selection.flow.model.clone()
        converted_nodes = self._to_fp16.rewrite(model, options)
        conversion = Conversion(
            to=self._selection.to,
            tool=f"trtbench {__version__}",
            nodes=len(converted_nodes),
            fp32_nodes=list(fp16.kept),
            fp32_reasons=dict(Counter(fp16.kept.values())),
            rescaled_nodes=list(fp16.factors),
            fp16_weights=_share_of_fp16_weights(model, half_of(options.settings)),
        )
        applied = [AppliedRewrite(name=conversion.to, nodes=conversion.nodes)]  # even if 0
        applied += apply_rewrites(self._later_rewrites, model, options)
        return ConvertedModel(model, conversion, applied)


def _share_of_fp16_weights(model: ir.Model, half: ir.DataType) -> float | None:
    """Their share of the float weights. None if there are none, or if most are quantised."""
    halves = count_weights(model, half)
    floats = halves + count_weights(model, FLOAT)
    if not floats or count_weights(model, *_QUANTISED) > floats:
        return None
    return round(halves / floats, 4)
