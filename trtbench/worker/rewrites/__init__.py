"""Changes that are made to an ONNX model before it is built. None of them needs TensorRT.

    catalog/    the rewrites, one file each, and their ordered list
    fp16/       the parts of the rewrite to FP16
    quantising/ the parts of the rewrite to INT8, FP8 or INT4
    checking/   holding a converted model, or its engine, to the original
    building/   what drives the build: it applies the list, builds and checks

The files beside this one are tools for them all. This one imports none of ONNX's libraries.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.warnings import Warn

if TYPE_CHECKING:
    import onnx_ir as ir

ChangedNodes = list[str]


@dataclass(frozen=True)
class Fp16Options:
    """What one conversion to FP16 treats specially, by name."""

    kept: Mapping[str, str]  # the nodes that stay in FP32, each with its reason
    factors: Mapping[str, float]  # the products that are scaled down, each with its factor
    half_outputs: Collection[str]  # the model's outputs that become FP16 too
    plugins: Collection[str]  # the plugin nodes that take FP16, which ONNX cannot tell


@dataclass(frozen=True)
class RewriteOptions:
    settings: BuildSettings  # what the user asked for
    warn: Warn  # adds a warning to the result
    converts: bool  # whether this build converts the model to FP16 or BF16
    fp16: Fp16Options | None = None  # how, for the copy of the model that is being converted


class Rewrite(Protocol):
    """A change that is made in place. It gives the names of the nodes that it changed or added.

    The model comes from `model_file.load`, so it has no functions, and its names are unique.
    """

    def __call__(self, model: "ir.Model", options: RewriteOptions) -> ChangedNodes: ...
