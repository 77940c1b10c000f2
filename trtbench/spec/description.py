"""What `inspect` and `doctor` report: a model's tensors and layers, and a machine's state."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .result import Layer
from .shapes import Shape
from .warnings import Notice

BatchAxis = int | Literal["none", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Range:
    """The sizes that one profile allows for an input: its shape, or a shape tensor's values."""

    min: Shape  # the smallest
    opt: Shape  # what the engine was tuned for
    max: Shape  # the largest

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """An input or output of a model."""

    name: str  # the model's own
    mode: Literal["input", "output"]  # which of the two it is
    dtype: str  # such as `fp16`
    shape: Shape  # a dynamic dimension is -1
    format: str | None = None  # its layout in memory, in TensorRT's words
    on_host: bool = False  # whether it lies in the host's memory
    is_shape_tensor: bool = False  # whether its values set a shape
    aliases: str | None = None  # the input whose memory an output shares
    profiles: list[Range] = field(default_factory=list)  # an input's range in each profile
    dims: tuple[str, ...] = ()  # each dimension's name or "", if the model names any
    batch_axis: BatchAxis = "unknown"  # along which an input holds separate requests
    example: Any = field(default=None, compare=False, repr=False)  # in a worker, its usual values


@dataclass(frozen=True, kw_only=True)
class Contents:
    """The facts that loading an engine reveals, or reading an ONNX model."""

    tensors: list[Tensor] = field(default_factory=list)  # its inputs and outputs
    weights_bytes: int | None = None  # the size of all its weights
    streamable_weights_bytes: int | None = None  # of those that may stay on the host
    activations_bytes_by_profile: list[int] = field(default_factory=list)  # scratch memory
    aux_streams: int | None = None  # how many auxiliary streams it uses
    layers: list[Layer] = field(default_factory=list)  # untimed
    flops: int | None = None  # of one inference
    parameters: int | None = None  # how many it has


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The report of `inspect` on an engine file or an ONNX model."""

    path: str  # as the user named it
    runtime: str | None  # a flavour of TensorRT, or `onnx`
    tensorrt_version: str | None  # the release that built it
    size_bytes: int  # of the plan, or of the model and its weights
    wrapper: str | None  # the format that holds the plan
    metadata: dict[str, Any]  # what that wrapper says of it
    contents: Contents | None  # None where it could not be loaded
    warnings: list[Notice]  # such as why it could not
    dimensions: list[str] = field(default_factory=list)  # the names that --dim takes
    build_command: str | None = None  # for an ONNX model
    run_command: str | None = None  # for one that TensorRT cannot build
    flops_shapes: dict[str, Shape] | None = None  # those at which the FLOPs are counted
    flops_note: str | None = None  # what was assumed, or why there are no FLOPs


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that `doctor` looked at."""

    part: str  # such as `driver`
    status: Literal["ok", "absent", "warning", "problem"]  # `absent` is for optional parts
    detail: str  # what was found
    remedy: str | None = None  # what to do about it
