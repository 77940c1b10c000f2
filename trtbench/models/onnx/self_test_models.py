"""The tiny models of `doctor --self-test`, each with inputs and the outputs that they must give."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtbench.errors import MachineError
from trtbench.files.arrays import write_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.shapes import Shape

WIDTH, DEPTH = 512, 3
_RANDOM = np.random.default_rng(0)
WEIGHTS = {f"w{index}": _RANDOM.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32) for index in range(DEPTH)}


@dataclasses.dataclass(frozen=True)
class Example:
    """A tiny model, with inputs and the output that they must give."""

    name: str  # a short label
    graph: str  # in ONNX's text form
    build: BuildSettings  # how to build it
    inputs: Mapping[str, Array]  # by name
    expected: Array  # its output `y`
    weights: Mapping[str, Array] = dataclasses.field(default_factory=dict)  # its initializers

    def save_model(self, folder: Path) -> Path:
        return _save(folder / f"{self.name}.onnx", self.graph, self.weights)

    def save_tensors(self, folder: Path) -> tuple[Path, Path]:
        """The files of its inputs and of its output."""
        inputs, expected = folder / "inputs.npz", folder / "expected.npz"
        write_npz(inputs, dict(self.inputs))
        write_npz(expected, {"y": self.expected})
        return inputs, expected


def _save(path: Path, graph: str, weights: Mapping[str, Array]) -> Path:
    onnx = import_onnx()
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {graph}')
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    onnx.save(model, str(path))
    return path


def import_onnx(doing: str = "--self-test") -> Any:
    try:
        import onnx.parser
    except ImportError as error:
        raise MachineError(f"{doing} writes its models with onnx: {error}.", "Run: pip install onnx") from None
    return onnx


def _profiles(name: str, *ranges: tuple[Shape, Shape, Shape]) -> BuildSettings:
    """Settings with one profile for each min, opt and max of the input `name`."""
    return BuildSettings(
        min_shapes=tuple({name: low} for low, _, _ in ranges),
        opt_shapes=tuple({name: opt} for _, opt, _ in ranges),
        max_shapes=tuple({name: high} for _, _, high in ranges),
    )


def layers(batch: int, fp16: bool = False) -> Example:
    """Three dense layers, with one profile for batches up to 8 and another for 16 to 256."""
    x = y = _RANDOM.uniform(-1, 1, (batch, WIDTH)).astype(np.float32)
    for weights in WEIGHTS.values():
        y = np.tanh(y @ weights)
    graph = f"""(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        a = MatMul(x, w0) b = Tanh(a) c = MatMul(b, w1) d = Tanh(c) e = MatMul(d, w2) y = Tanh(e)
    }}"""
    build = _profiles("x", ((1, WIDTH), (4, WIDTH), (8, WIDTH)), ((16, WIDTH), (256, WIDTH), (256, WIDTH)))
    build = dataclasses.replace(build, precision=("fp16",) if fp16 else ())
    return Example("layers-fp16" if fp16 else "layers", graph, build, {"x": x}, y, WEIGHTS)


def static() -> Example:
    """A model of fixed shapes, the only kind whose profile TensorRT 8.6 lets contexts share."""
    x = np.arange(64, dtype=np.float32)
    return Example("static", "(float[64] x) => (float[64] y) { y = Add(x, x) }", BuildSettings(), {"x": x}, 2 * x)


def shape_tensor() -> Example:
    graph = "(float[1] x, int64[1] size) => (float[n] y) { y = Expand(x, size) }"
    inputs: Arrays = {"x": np.array([7], np.float32), "size": np.array([5], np.int64)}
    return Example("shape-tensor", graph, _profiles("size", ((1,), (2,), (8,))), inputs, np.full(5, 7, np.float32))


def data_dependent() -> Example:
    graph = "(float[6] x) => (float[1, found] y) { i = NonZero(x) y = Cast<to=1>(i) }"
    inputs = {"x": np.array([0, 3, 0, 0, 1, 2], np.float32)}
    return Example("data-dependent", graph, BuildSettings(), inputs, np.array([[1, 4, 5]], np.float32))


def dense() -> Example:
    """One product of fixed shapes, to quantise."""
    x = _RANDOM.uniform(-1, 1, (32, WIDTH)).astype(np.float32)
    graph = f"(float[32, {WIDTH}] x) => (float[32, {WIDTH}] y) {{ y = MatMul(x, w0) }}"
    weights = WEIGHTS["w0"]
    return Example("dense", graph, BuildSettings(), {"x": x}, x @ weights, {"w0": weights})


def overflowing() -> Example:
    """An FP16 export whose product passes 65,504 before it is normalised."""
    x = _RANDOM.normal(0, 1, (16, 64)).astype(np.float16)
    weights: Arrays = {
        "w": _RANDOM.normal(0, 8000, (64, 64)).astype(np.float16),
        "scale": np.ones(64, np.float16),
        "bias": np.zeros(64, np.float16),
    }
    large = x.astype(np.float32) @ weights["w"].astype(np.float32)
    y = (large - large.mean(1, keepdims=True)) / large.std(1, keepdims=True)
    graph = """(float16[16, 64] x) => (float16[16, 64] y) {
        large = MatMul(x, w) y = LayerNormalization(large, scale, bias)
    }"""
    return Example("overflowing", graph, BuildSettings(), {"x": x}, y.astype(np.float16), weights)


def patches() -> Example:
    """A convolution over patches that do not overlap, which a rewrite makes a product."""
    x = _RANDOM.uniform(-1, 1, (1, 3, 8, 8)).astype(np.float32)
    kernel = _RANDOM.normal(0, 0.2, (16, 3, 4, 4)).astype(np.float32)
    y = np.einsum("nchiwj,ocij->nohw", x.reshape(1, 3, 2, 4, 2, 4), kernel)
    graph = "(float[1, 3, 8, 8] x) => (float[1, 16, 2, 2] y) { y = Conv<strides=[4, 4]>(x, w) }"
    return Example("patches", graph, BuildSettings(), {"x": x}, y, {"w": kernel})


def save_masked_mean(folder: Path) -> tuple[Path, Path]:
    """A model that leaves out what is padding, and a folder of samples of four lengths for it."""
    graph = """(float[batch, tokens] x, float[batch, tokens] mask) => (float[batch, 1] y) {
        kept = Mul(x, mask) total = ReduceSum(kept, axes) count = ReduceSum(mask, axes)
        y = Div(total, count)
    }"""
    samples = folder / "lengths"
    samples.mkdir()
    for length in (3, 8, 20, 32):
        x = _RANDOM.uniform(1, 2, (1, length)).astype(np.float32)
        write_npz(samples / f"{length}.npz", {"x": x, "mask": np.ones_like(x)})
    return _save(folder / "masked-mean.onnx", graph, {"axes": np.array([1], np.int64)}), samples
