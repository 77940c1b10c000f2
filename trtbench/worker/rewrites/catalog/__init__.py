"""The rewrites, one file each, and the order in which a build applies them.

To add one, write a file here with a function `rewrite` that is a `Rewrite`, and list it in
`REWRITES`, or in spec/rewrites.py if `--rewrite` is to name it. A file is imported only when it is
applied, since it needs ONNX's libraries.
"""

import functools
import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import AppliedRewrite
from trtbench.spec.rewrites import EXACT_REWRITES
from trtbench.spec.tensor_types import io_format
from trtbench.worker.rewrites import Rewrite, RewriteOptions

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class NamedRewrite:
    name: str  # as in `engine.rewrites`. Its file has the same name, with _ for -
    is_asked_for: Callable[[BuildSettings], bool]  # tells from the settings alone
    only_if_strongly_typed: bool = False  # a weakly typed builder is told the types instead

    @property
    def rewrite(self) -> Rewrite:
        module = importlib.import_module(f"{__name__}.{self.name.replace('-', '_')}")
        rewrite: Rewrite = module.rewrite
        return rewrite


def _names(name: str, settings: BuildSettings) -> bool:
    return name in settings.rewrites


def _forces_sparsity(settings: BuildSettings) -> bool:
    return settings.sparsity == "force"


def _allows_half(settings: BuildSettings) -> bool:
    return settings.half_type is not None


def _needs_new_types(settings: BuildSettings) -> bool:
    return settings.half_type == "bf16" or bool(settings.quantised_types)


def _sets_io_types(settings: BuildSettings) -> bool:
    formats = (*settings.input_formats, *settings.output_formats)
    return any(io_format(text).dtype for text in formats)


def _sets_node_types(settings: BuildSettings) -> bool:
    return bool(settings.half_type or settings.layer_precisions or settings.layer_output_types)


# An engine is checked against the model as the rewrites before "fp16" leave it. That one, which
# also converts to BF16, and any after it are applied to a fresh copy for each try, and must not
# change what it computes. Quantising comes last of all.
REWRITES = (
    NamedRewrite("sparsity", _forces_sparsity),
    *(NamedRewrite(name, functools.partial(_names, name)) for name in EXACT_REWRITES),
    NamedRewrite("opset", _needs_new_types, only_if_strongly_typed=True),
    NamedRewrite("attention", _allows_half, only_if_strongly_typed=True),
    NamedRewrite("io-types", _sets_io_types, only_if_strongly_typed=True),
    NamedRewrite("fp16", _sets_node_types, only_if_strongly_typed=True),
    NamedRewrite("fp32-attention", _allows_half, only_if_strongly_typed=True),
)


def rewrites_for(settings: BuildSettings, weakly_typed: bool) -> list[NamedRewrite]:
    asked_for = [entry for entry in REWRITES if entry.is_asked_for(settings)]
    if weakly_typed:
        return [entry for entry in asked_for if not entry.only_if_strongly_typed]
    return asked_for


def apply_rewrites(
    rewrites: Iterable[NamedRewrite], model: "ir.Model", options: RewriteOptions
) -> list[AppliedRewrite]:
    """Change the model in place, and give a record of each rewrite that changed anything."""
    applied = []
    for entry in rewrites:
        if changed := entry.rewrite(model, options):
            applied.append(AppliedRewrite(name=entry.name, nodes=len(changed)))
    return applied
