"""A random graph, with branches and loops, is either right in FP16 or refused."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.machines import FP16, Machine

from .graphs import compute, parse, random, saved

SCALES = (1e-7, 1e-3, 0.25, 1.0, 40.0, 3e3, 1e6)
# Each makes {y} from {x}. {a} and {b} are its own, {k} is a number and {w} a matrix of that size.
STEPS = (
    "{y} = MatMul({x}, {w})",
    "{y} = Mul({x}, {k})",
    "{a} = Add({x}, {k}) {y} = Sub({a}, {k})",
    "{y} = Add({x}, x)",
    "{y} = Relu({x})",
    "{y} = Tanh({x})",
    "{y} = Softmax({x})",
    "{y} = Sin({x})",
    "{y} = Mul({x}, {x})",
    "{a} = Abs({x}) {b} = Add({a}, {k}) {y} = Log({b})",
    "{a} = ReduceL2<axes = [-1]>({x}) {b} = Add({a}, {k}) {y} = Div({x}, {b})",
)
steps = st.tuples(st.sampled_from(STEPS), st.sampled_from(SCALES))
blocks = st.recursive(
    st.lists(steps, min_size=1, max_size=3),
    lambda inner: st.lists(
        steps | st.tuples(st.just("If"), inner, inner) | st.tuples(st.just("Loop"), inner), min_size=1, max_size=3
    ),
    max_leaves=6,
)


def model_of(block):
    numbers = itertools.count()
    weights = {"twice": 2, "yes": True}

    def write(block, x):
        text = ""
        for kind, *parts in block:
            y, a, b, k, w = (f"{letter}{next(numbers)}" for letter in "yabkw")
            if kind == "If":
                then, other = (write(part, x) for part in parts)
                text += f"""{y} = If(c) <
                    then_branch = t () => (float[4, 16] {then[1]}) {{{then[0]}}},
                    else_branch = e () => (float[4, 16] {other[1]}) {{{other[0]}}}>"""
            elif kind == "Loop":
                body, last = write(parts[0], a)
                text += f"""{y} = Loop(twice, yes, {x}) <body = l (int64 {k}, bool {b},
                    float[4, 16] {a}) => (bool {w}, float[4, 16] {last}) {{
                    {w} = Identity({b}) {body} }}>"""
            else:
                weights.update({k: parts[0], w: random(16, 16, scale=parts[0], seed=len(weights))})
                text += kind.format(x=x, y=y, a=a, b=b, k=k, w=w)
            text += "\n"
            x = y
        return text, x

    nodes, last = write(block, "x")
    return parse(f"(float[4, 16] x, bool c) => (float[4, 16] {last}) {{ {nodes} }}", **weights)


@settings(max_examples=60)
@given(blocks)
def test_it_is_right_on_its_samples_or_refused(shared, block):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        machine = Machine("standin", folder, shared)
        machine.world |= {"tensorrt": "11.1.0.106"}
        original = model_of(block)
        x = random(4, 16)
        np.save(folder / "x.npy", x)
        flags = (*FP16, "--input", "x=x.npy", "--save-onnx=half.onnx")
        machine.cli("build", saved(original, folder), *flags)  # nothing forces FP16 on it
        half = onnx.load(folder / "half.onnx")
        onnx.checker.check_model(half, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(original.SerializeToString(), options)
    for c in (np.array(True), np.array(False)):
        (expected,) = session.run(None, {"x": x, "c": c})
        # Some graphs are so ill-conditioned that two FP32 implementations differ.
        if np.isfinite(expected).all() and _is_close(compute(original, x=x, c=c), expected, 1e-3):
            assert _is_close(compute(half, x=x, c=c), expected, 0.1)


def _is_close(actual, expected, share):
    return np.abs(actual - expected).max() <= share * np.abs(expected).max()
