"""What `inspect` and `doctor` report: a model's tensors and layers, and a machine's state."""

from dataclasses import dataclass, field
from typing import Any, Literal

from trtbench.spec.result import Layer
from trtbench.spec.shapes import Shape
from trtbench.spec.warnings import Notice

BatchAxis = int | Literal["none", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Range:
    """What one profile allows for an input: its shape, or a shape tensor's values."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """An input or output. A dynamic dimension is -1; an input has one range for each profile.

    `dims` has each dimension's name, or the empty text, where the model tells any.
    `batch_axis` is the one along which an input holds separate requests.
    """

    name: str
    mode: Literal["input", "output"]
    dtype: str
    shape: Shape
    format: str | None = None
    on_host: bool = False
    is_shape_tensor: bool = False
    aliases: str | None = None
    profiles: list[Range] = field(default_factory=list)
    dims: tuple[str, ...] = ()
    batch_axis: BatchAxis = "unknown"


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What loading an engine reveals, or reading an ONNX model."""

    tensors: list[Tensor] = field(default_factory=list)
    weights_bytes: int | None = None
    streamable_weights_bytes: int | None = None
    activations_bytes_by_profile: list[int] = field(default_factory=list)
    aux_streams: int | None = None
    layers: list[Layer] = field(default_factory=list)
    flops: int | None = None
    parameters: int | None = None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """An engine file, or an ONNX model with a `build_command` for it, or else a `run_command`.

    `contents` is None where it could not be loaded. `dimensions` are the names that --dim takes.
    FLOPs are counted at `flops_shapes`. `flops_note` says what was assumed, or why there are none.
    """

    path: str
    runtime: str | None
    tensorrt_version: str | None
    size_bytes: int
    wrapper: str | None
    metadata: dict[str, Any]
    contents: Contents | None
    warnings: list[Notice]
    dimensions: list[str] = field(default_factory=list)
    build_command: str | None = None
    run_command: str | None = None
    flops_shapes: dict[str, Shape] | None = None
    flops_note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that `doctor` looked at. `absent` is for optional parts."""

    part: str
    status: Literal["ok", "absent", "warning", "problem"]
    detail: str
    remedy: str | None = None
