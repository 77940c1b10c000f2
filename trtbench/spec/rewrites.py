"""The rewrites that keep a model's mathematics, which `--rewrite` names, and what each applies to.

To add one, list it here, and write its file in worker/rewrites/catalog/.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .shapes import Shape

ALIGNMENT = 8  # tensor cores want widths that are a multiple of this, in FP16
_LARGE_KERNEL = 8  # of a ConvTranspose
_MOST_STEPS = 32  # of an overlap-add, where each takes nodes of its own


@dataclass(frozen=True)
class WeightedNode:
    """An ONNX node whose second input is stored floating-point weights."""

    operation: str  # as in ONNX
    weights: Shape  # their shape
    attributes: Mapping[str, Any]  # with lists as tuples, and text as str

    @property
    def kernel(self) -> Shape:
        return self.weights[2:]

    @property
    def strides(self) -> Shape:
        return tuple(self.attributes.get("strides", [1] * len(self.kernel)))

    @property
    def pads(self) -> Shape:
        """Those before each axis of the kernel, and then those after."""
        return tuple(self.attributes.get("pads", [0] * 2 * len(self.kernel)))

    @property
    def steps(self) -> Shape:
        """How many strides it takes to cover each axis of the kernel."""
        return tuple(-(-side // by) for side, by in zip(self.kernel, self.strides, strict=True))

    @property
    def spare(self) -> Shape:
        """How far those strides reach past the kernel."""
        return tuple(-side % by for side, by in zip(self.kernel, self.strides, strict=True))

    def is_plain(self, operation: str) -> bool:
        """Whether it is such a convolution, with no groups, dilation or padding to work out."""
        return (
            self.operation == operation
            and self.attributes.get("group", 1) == 1
            and set(self.attributes.get("dilations", ())) <= {1}
            and self.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
            and "output_shape" not in self.attributes
            and len(self.pads) == 2 * len(self.strides) == 2 * len(self.kernel) > 0
            and min(*self.strides, *self.weights) > 0
            and min(self.pads) >= 0
        )


@dataclass(frozen=True)
class ExactRewrite:
    """A way to write some nodes with other operators, which compute the same."""

    description: str  # what it does, in a line
    target: str  # the nodes that it applies to, as a noun
    applies_to: Callable[[WeightedNode], bool]  # tells those nodes


def _is_misaligned(node: WeightedNode) -> bool:
    is_product = node.operation == "MatMul" and len(node.weights) == 2
    return is_product and node.weights[1] > 256 and node.weights[1] % ALIGNMENT != 0


def _is_patch_conv(node: WeightedNode) -> bool:
    return node.is_plain("Conv") and node.strides == node.kernel and math.prod(node.kernel) > 1


def _reads_few_channels(node: WeightedNode) -> bool:
    is_strided = node.is_plain("Conv") and max(node.strides) > 1
    return is_strided and node.weights[1] <= 4 and max(node.steps) > 1


def _is_large_conv_transpose(node: WeightedNode) -> bool:
    if not node.is_plain("ConvTranspose") or len(node.kernel) != 1:
        return False
    return node.kernel[0] >= _LARGE_KERNEL and node.strides[0] > 1 and node.steps[0] <= _MOST_STEPS


def _upsamples(node: WeightedNode) -> bool:
    is_strided = node.is_plain("ConvTranspose") and max(node.strides) > 1
    return is_strided and max(node.steps) <= 4


# By name, in the order in which a build applies them.
EXACT_REWRITES = {
    "pad-width": ExactRewrite(
        f"A wide matrix product, as for a vocabulary, padded to a multiple of {ALIGNMENT}",
        f"MatMul whose width is over 256, and no multiple of {ALIGNMENT}",
        _is_misaligned,
    ),
    "patch-conv": ExactRewrite(
        "A patch convolution as a reshape and a matrix product", "Conv whose stride equals its kernel", _is_patch_conv
    ),
    "space-to-depth": ExactRewrite(
        "A strided convolution on an image or a waveform, with its blocks folded into channels",
        "Conv on up to 4 channels with a stride, and a longer kernel",
        _reads_few_channels,
    ),
    "conv-transpose": ExactRewrite(
        "A large 1-D ConvTranspose as a matrix product and an overlap-add",
        f"1-D ConvTranspose with a stride, and a kernel of {_LARGE_KERNEL} or more",
        _is_large_conv_transpose,
    ),
    "subpixel-conv": ExactRewrite(
        "A ConvTranspose that upsamples as a convolution and a pixel shuffle",
        "ConvTranspose with a stride, and a kernel of up to four strides",
        _upsamples,
    ),
}
