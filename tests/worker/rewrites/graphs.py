"""Models written as text, and what they compute by onnx's reference code, which rounds to FP16."""

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from trtbench.spec.build_settings import BuildSettings
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.building.converter import Converter
from trtbench.worker.rewrites.catalog import REWRITES
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.rewrites.fp16.selection import Fp32Selection


def parse(text, opset=17, **weights):
    """A model from ONNX's text format. Weights that are doubles become FP32."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> m '
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def saved(model, folder):
    path = folder / "m.onnx"
    onnx.save(model.model() if hasattr(model, "model") else model, path)
    return path


def convert(path, checked=True, **options):
    """The model in FP16, by the rules that need no data, and the record of that conversion."""
    settings = BuildSettings(**options)
    selection = Fp32Selection(Dataflow(model_file.load(path)), settings)
    rewrites = [entry for entry in REWRITES if entry.name == "fp16"]
    converter = Converter(selection, rewrites, RewriteOptions(settings, print, converts=True))
    converted = converter.convert()
    proto = ir.to_proto(converted.model)
    if checked:
        onnx.checker.check_model(proto, full_check=True)
    return proto, converted.conversion


def compute(model, **inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)[0]


def weight_types(model):
    weights = model.graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor).dtype.name for tensor in weights}


def random(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def _weights(seed, **shapes):
    """Random ones, which keep the size of what they multiply."""
    weights = {}
    for index, (name, shape) in enumerate(shapes.items()):
        summed = np.prod(shape[1:]) if shape[2:] else shape[0]
        weights[name] = random(*shape, scale=summed**-0.5, seed=seed + index)
    return weights


def convolutional(seed=0, opset=17):
    """A stem, a residual block and a head."""
    return parse(
        """(float[2, 3, 8, 8] x) => (float[2, 32] y) {
            ["stem"] s = Conv<pads = [1, 1, 1, 1]>(x, S) r = Relu(s)
            ["widen"] w = Conv(r, W, b) k = Relu(w)
            ["inner"] i = Conv<pads = [1, 1, 1, 1]>(k, I, b) ["sum"] a = Add(i, k) o = Relu(a)
            p = ReduceMean<axes = [2, 3], keepdims = 0>(o) ["head"] y = Gemm<transB = 1>(p, H, c)
        }""",
        opset,
        **_weights(seed, S=(16, 3, 3, 3), W=(64, 16, 1, 1), I=(64, 64, 3, 3), H=(32, 64), b=(64,), c=(32,)),
    )


def transformer(seed=0, opset=17):
    """Attention with two heads, and an MLP."""
    square = dict.fromkeys("QKVO", (64, 64))
    return parse(
        """(float[2, 16, 64] x) => (float[2, 16, 64] y) {
            ["query"] q = MatMul(x, Q) ["key"] k = MatMul(x, K) ["value"] v = MatMul(x, V)
            q2 = Reshape(q, heads) k2 = Reshape(k, heads) v2 = Reshape(v, heads)
            q3 = Transpose<perm = [0, 2, 1, 3]>(q2) k3 = Transpose<perm = [0, 2, 3, 1]>(k2)
            v3 = Transpose<perm = [0, 2, 1, 3]>(v2)
            ["scores"] s = MatMul(q3, k3) s2 = Mul(s, gain) p = Softmax<axis = 3>(s2)
            ["context"] c = MatMul(p, v3) c2 = Transpose<perm = [0, 2, 1, 3]>(c)
            c3 = Reshape(c2, whole) ["out"] o = MatMul(c3, O) r = Add(o, x)
            ["up"] u = MatMul(r, U) u2 = Add(b, u) e = Erf(u2) e2 = Add(e, one) g = Mul(u2, e2)
            ["down"] d = MatMul(g, D) y = Add(d, r)
        }""",
        opset,
        heads=[2, 16, 2, 32],
        whole=[2, 16, 64],
        gain=32**-0.5,
        one=1.0,
        **_weights(seed, **square, U=(64, 128), D=(128, 64), b=(128,)),
    )


def _norm(tag):
    return f"""m{tag} = ReduceMean<axes = [-1]>(a) d{tag} = Sub(a, m{tag})
        ["square"] p{tag} = Pow(d{tag}, two) v{tag} = ReduceMean<axes = [-1]>(p{tag})
        e{tag} = Add(v{tag}, eps) s{tag} = Sqrt(e{tag}) o{tag} = Div(d{tag}, s{tag})"""


def _hard_cases():
    turns = np.pi * np.arange(1024)[:, None] / 64
    yield (
        "a log-mel spectrogram",
        parse(
            """(float[1, 1024] x) => (float[1, 1] y) {
                re = MatMul(x, C) im = MatMul(x, S) a = Pow(re, two) b = Pow(im, two) p = Add(a, b)
                m = MatMul(p, F) c = Max(m, eps) y = Log(c)
            }""",
            C=np.cos(turns),
            S=np.sin(turns),
            F=[[0.5]],
            two=2.0,
            eps=1e-10,
        ),
        {"x": np.float32(0.8 * np.cos(turns.T))},
    )
    yield (
        "a time step",
        parse(
            "(float[1, 1] t) => (float[1, 16] y) { a = Mul(t, f) s = Sin(a) y = MatMul(s, W) }",
            f=np.geomspace(1, 1e-3, 16)[None],
            W=random(16, 16, scale=0.25),
        ),
        {"t": np.float32([[981.25]])},
    )
    across = np.stack([np.linspace(-1, 1, 2560), np.zeros(2560)], -1)[None, None]
    yield (
        "a warp",
        parse(
            """(float[1, 1, 1, 2560] x, float[1, 1, 2560, 2] flow) => (float[1, 1, 1, 2560] y) {
                a = Mul(flow, step) g = Add(base, a)
                y = GridSample<align_corners = 1, padding_mode = "border">(x, g)
            }""",
            opset=20,
            step=[2 / 2559, 0.0],
            base=across,
        ),
        {"x": random(1, 1, 1, 2560), "flow": np.zeros((1, 1, 2560, 2), np.float32)},
    )
    yield (
        "a padded row",
        parse(
            """(float[2, 4, 8] x, int64[2, 1, 4] mask) => (float[2, 4, 4] y) {
                q = MatMul(x, W) k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(q, k)
                f = Cast<to = 1>(mask) off = Sub(one, f) pad = Mul(off, low) t = Add(s, pad)
                y = Softmax(t)
            }""",
            W=np.eye(8) * -4,
            one=1.0,
            low=np.finfo(np.float32).min,
        ),
        {"x": np.ones((2, 4, 8), np.float32), "mask": np.int64([[[1] * 4], [[0] * 4]])},
    )
    yield (
        "a norm in a branch",
        parse(
            f"""(float[2, 16] x, bool c) => (float[2, 16] y) {{ a = MatMul(x, W)
                y = If(c) <then_branch = t () => (float[2, 16] o1) {{ {_norm(1)} }},
                           else_branch = e () => (float[2, 16] o2) {{ {_norm(2)} }}>
            }}""",
            W=random(16, 16, scale=200),
            two=2.0,
            eps=1e-5,
        ),
        {"x": random(2, 16, scale=0.5, seed=1), "c": np.array(True)},
    )
    yield (
        "a merged decoder",
        parse(
            """(float[2, 8] x, bool[1] c) => (float[2, 8] logits) { logits = If(c) <
                then_branch = t () => (float[2, 8] logits) { a = Relu(x) logits = MatMul(a, W) },
                else_branch = e () => (float[2, 8] logits) { logits = MatMul(x, W) }>
            }""",
            W=random(8, 8),
        ),
        {"x": random(2, 8, seed=1), "c": np.array([False])},
    )
    doubling = "Constant<value = float[4] {1, 1, 2, 2}>()"
    yield (
        "a resize in a branch",
        parse(
            f"""(float[1, 2, 4, 4] x, bool c) => (float[1, 2, 8, 8] y) {{ a = Conv(x, W) y = If(c) <
                then_branch = t () => (float[1, 2, 8, 8] o) {{ s = {doubling} o = Resize(a, , s) }},
                else_branch = e () => (float[1, 2, 8, 8] o) {{
                    s = {doubling} o = Resize<mode = "linear">(a, , s) }}>
            }}""",
            opset=19,
            W=random(2, 2, 1, 1),
        ),
        {"x": random(1, 2, 4, 4, seed=1), "c": np.array(False)},
    )


# Each has a model that a blind conversion gets wrong, and inputs that show it.
HARD_CASES = {name: (model, inputs) for name, model, inputs in _hard_cases()}
