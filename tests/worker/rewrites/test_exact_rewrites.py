"""Each rewrite of `--rewrite` computes what the original does, and a wrong one is refused."""

import shutil

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.graph import Graph
from tests.machines import QUICK, ROOT, one_line
from trtbench.models.onnx.rewritable import matching_rewrites
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.catalog import REWRITES

from .graphs import parse, random, saved

few = settings(max_examples=30)


def one_node(operation, shape, weights, bias=0, dtype=np.float32, opset=17, **attributes):
    g = Graph(dtype)
    g.opset = opset
    operands = [g.random(weights, 0.3), *([g.random(bias, 1)] if bias else [])]
    y = g.op(operation, g.input("x", shape), *operands, scope="/block", **attributes)
    g.output(y, "y", [None] * len(shape))
    return g.model()


def assert_same(name, path, **inputs):
    """Rewrite the model, and hold it to the original on ONNX Runtime. It gives the new nodes."""
    model = model_file.load(path)
    (entry,) = [entry for entry in REWRITES if entry.name == name]
    assert len(entry.rewrite(model, None)) == len(matching_rewrites(path)[name])
    rewritten = ir.to_proto(model)
    onnx.checker.check_model(rewritten, full_check=True)
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    (actual,) = onnxruntime.InferenceSession(rewritten.SerializeToString()).run(None, inputs)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=50 * np.finfo(actual.dtype).resolution)
    return list(model.graph.all_nodes())


def assert_holds(name, operation, draw, folder, kernel, strides, channels):
    """Draw the rest of a convolution, and of its model."""
    maps = draw(st.integers(1, 3))
    sizes = [side + draw(st.integers(0, 9)) for side in kernel]
    attributes = {"strides": strides}
    attributes["pads"] = [draw(st.integers(0, (side - 1) // 2)) for side in kernel * 2]
    weights = (maps, channels, *kernel)
    if operation == "ConvTranspose":
        weights = (channels, maps, *kernel)
        sizes = [draw(st.integers(1, 5)) for _ in kernel]
        attributes["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in strides]
    shape = ["n", channels, *(draw(st.sampled_from([size, size, None])) for size in sizes)]
    bias, dtype = draw(st.sampled_from([0, maps])), draw(st.sampled_from(["float32", "float16"]))
    opset = draw(st.sampled_from([17, 7, 9, 10, 11, 21]))
    model = one_node(operation, shape, weights, bias, dtype, opset, **attributes)
    x = random(2, channels, *sizes).astype(dtype)
    nodes = assert_same(name, saved(model, folder.mktemp("model")), x=x)
    assert all(node.name.startswith(f"/block/{operation}/") for node in nodes)


@few
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(257, 263))
def test_pad_width(tmp_path_factory, shape, width):
    path = saved(one_node("MatMul", shape, (shape[-1], width)), tmp_path_factory.mktemp("model"))
    product, _ = assert_same("pad-width", path, x=random(*shape))
    assert product.inputs[1].shape[1] == 264


@few
@given(st.data(), st.lists(st.integers(2, 4), min_size=1, max_size=3), st.integers(1, 9))
def test_patch_conv(tmp_path_factory, data, kernel, channels):
    assert_holds("patch-conv", "Conv", data.draw, tmp_path_factory, kernel, kernel, channels)


@few
@given(st.data(), st.lists(st.integers(2, 4), min_size=1, max_size=2), st.integers(1, 4))
def test_space_to_depth(tmp_path_factory, data, strides, channels):
    case = ([stride + data.draw(st.integers(1, 5)) for stride in strides], strides, channels)
    assert_holds("space-to-depth", "Conv", data.draw, tmp_path_factory, *case)


@few
@given(st.data(), st.integers(8, 40), st.integers(2, 20))
def test_conv_transpose(tmp_path_factory, data, kernel, stride):
    case = ([kernel], [stride], 3)
    assert_holds("conv-transpose", "ConvTranspose", data.draw, tmp_path_factory, *case)


@few
@given(st.data(), st.lists(st.integers(2, 4), min_size=1, max_size=3))
def test_subpixel_conv(tmp_path_factory, data, strides):
    case = ([data.draw(st.integers(1, 8)) for _ in strides], strides, 3)
    assert_holds("subpixel-conv", "ConvTranspose", data.draw, tmp_path_factory, *case)


@pytest.mark.parametrize("taken", [True, False])
def test_weights_in_constants_and_other_files_in_branches(tmp_path, taken):
    model = parse(
        """(float[1, 1, 5] x, bool c) => (float[1, 1, 2] y) { y = If(c) <
            then_branch = t () => (float[1, 1, 2] o) {
                w = Constant<value = float[1, 1, 2] {2, 3}>() o = Conv<strides = [2]>(x, w) },
            else_branch = e () => (float[1, 1, 2] o) {
                w = Identity(W) o = Conv<strides = [2]>(x, w) }>
        }""",
        W=random(1, 1, 2),
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    nodes = assert_same("patch-conv", tmp_path / "m.onnx", x=random(1, 1, 5), c=np.array(taken))
    assert [node.op_type for node in nodes].count("MatMul") == 2


def test_nameless_nodes_are_told_apart(tmp_path):
    text = """(float[1, 1, 8] x) => (float[1, 1, 2] y) {
        a = Conv<strides = [2]>(x, W) y = Conv<strides = [2]>(a, W) }"""
    onnx.save(model := parse(text, W=random(1, 1, 2)), tmp_path / "m.onnx")
    assert not any(node.name for node in model.graph.node)
    assert len(set(matching_rewrites(tmp_path / "m.onnx")["patch-conv"])) == 2


def test_an_old_model_still_resizes_as_it_did(tmp_path):
    text = """(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y) {
        a = Conv<strides = [2, 2]>(x, W) y = Upsample<mode = "linear">(a, S) }"""
    model = parse(text, opset=9, W=random(1, 1, 2, 2), S=[1.0, 1, 2, 2])
    assert_same("patch-conv", saved(model, tmp_path), x=random(1, 1, 4, 4))


@pytest.mark.parametrize("odd", [{"group": 2}, {"dilations": [2]}, {"auto_pad": "SAME_UPPER"}])
def test_what_cannot_be_done_exactly_is_left_alone_with_a_warning(standin, odd):
    model = one_node("ConvTranspose", [1, 2, 4], (2, 1, 8), strides=[4], **odd)
    path = saved(model, standin.folder)
    assert not matching_rewrites(path)
    stderr = standin.cli("build", path, "--rewrite", "conv-transpose").stderr
    assert "--rewrite conv-transpose changed nothing" in one_line(stderr)


EXAMPLES = {
    "pad-width": one_node("MatMul", ["n", "h", 8], (8, 257)),
    "patch-conv": one_node("Conv", ["n", 3, "h", 30], (8, 3, 7, 7), 8, strides=[7, 7]),
    "space-to-depth": one_node("Conv", ["n", 3, "h", 30], (8, 3, 7, 7), 8, strides=[2, 2]),
    "conv-transpose": one_node("ConvTranspose", ["n", 3, "h"], (3, 2, 20), 2, strides=[8]),
    "subpixel-conv": one_node("ConvTranspose", ["n", 3, "h", 9], (3, 2, 4, 3), 2, strides=[2, 2]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_tensorrt_builds_it_and_it_is_checked(host, name):
    flags = ("--rewrite", name, "--dim", "n=1..2..4,h=14..30..40", "--save-onnx", "got.onnx")
    stdout = host.cli("build", saved(EXAMPLES[name], host.folder), *flags).stdout
    assert f"Rewrote 1 node by {name}. On the CPU, that agrees" in one_line(stdout)
    assert len(onnx.load(host.folder / "got.onnx").graph.node) > 1


def test_a_run_reports_the_check(standin):
    model = saved(one_node("Conv", [1, 1, 4], (1, 1, 2), strides=[2]), standin.folder)
    stdout = standin.cli("run", model, "--rewrite", "patch-conv", *QUICK).stdout
    assert "Check Rewrote 1 node by patch-conv." in one_line(stdout)


def test_a_rewrite_that_is_slightly_wrong_is_refused(standin):
    standin.world["tensorrt"] = "11.1.0.106"
    copy = shutil.copytree(ROOT / "trtbench", standin.folder / "copy" / "trtbench")
    source = copy / "worker" / "rewrites" / "catalog" / "patch_conv.py"
    source.write_text(source.read_text().replace(".T)", ".T * 1.003)"))
    standin.put_first_on_path(copy.parent)
    model = one_node("Conv", [1, 3, 16, 16], (8, 3, 4, 4), strides=[4, 4])
    build = ("build", saved(model, standin.folder), "--rewrite", "patch-conv")
    for precision in ("fp32", "fp16"):
        _, stderr = standin.cold_cli(*build, "--precision", precision, code=1)
        assert "--rewrite patch-conv, the model gets the output 'y' wrong" in one_line(stderr)
        assert not (standin.folder / "m.engine").exists()
    assert "is unchecked" in one_line(standin.cold_cli(*build, "--no-check")[0])
