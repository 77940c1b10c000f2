"""Layers' work, bounds, folding and advice. The entries are laid out as the inspector's are."""

from dataclasses import replace

import pytest

from tests.machines import ROOT
from trtbench.layers.advice import with_advice
from trtbench.layers.groups import Folding
from trtbench.layers.roofline import with_bounds, with_work
from trtbench.models.engine.layer_info import describe, named_layer, read_layers
from trtbench.report.sections.shortening import shortened
from trtbench.spec.model_work import ModelWork, NodeWork
from trtbench.spec.result import LayerProfile, LayerTensor, Method, Roofs, Run, Stage, Summary
from trtbench.trtexec_logs.exports import read_layer_info

RATES = {"fp16": 500.0, "fp32": 250.0, "int8": 1000.0}
ROOFS = Roofs(tflops_per_s=RATES, memory_gb_per_s=2000, l2_gb_per_s=5000, l2_bytes=50 << 20, floor_ms=0.003)
TIMES = "\N{MULTIPLICATION SIGN}"


def entry(name, kind, inputs, constants, output, ms=0.01, dtype="Half", nodes=None, **others):
    """A layer as the inspector lists it. A tensor is a shape, or a (shape, type, name)."""

    def tensor(given):
        shape, datatype, called = given if isinstance(given, tuple) else (given, dtype, None)
        return {"Dimensions": shape, "Datatype": datatype, "Name": called}

    if nodes is None:
        nodes = [name]

    return {
        "Name": name,
        "LayerType": kind,
        "Inputs": list(map(tensor, inputs)),
        "Constants": list(map(tensor, constants)),
        "Outputs": [tensor(output)],
        "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes),
        "ms": ms,
        **others,
    }


def linear(name, rows, inner, columns, ms=0.006, dtype="Half"):
    return entry(name, "gemm", [[rows, inner]], [[inner, columns], [1]], [rows, columns], ms, dtype)


def explained(*entries, model=None, **fields):
    timed = [named_layer(listed["Name"], listed["ms"]) for listed in entries]
    layers = describe(timed, read_layers({"Layers": list(entries)}))
    fields = {"metrics": {"gpu_ms": Summary(median=sum(layer.ms for layer in timed))}} | fields
    run = Run(name="", layers=layers, layer_profile=LayerProfile(method="cupti"), **fields)
    return with_advice(with_bounds(with_work(run, model), ROOFS))


def classic(kernel, maps, count):
    return {"Kernel": kernel, "OutMaps": maps, "Weights": {"Type": "Int8", "Count": count}}


Q, K, V = [6, 10, 64], [6, 64, 30], [6, 30, 64]


@pytest.mark.parametrize(
    "kind, inputs, constants, output, others, products",
    [
        ("correlation", [[2, 8, 9, 9]], [[16, 8, 3, 3], [1, 16, 1, 1]], [2, 16, 7, 7], {}, 112896),
        ("correlation", [[1, 32, 5, 5]], [[32, 1, 3, 3]], [1, 32, 5, 5], {}, 7200),
        ("correlation", [[1, 4, 4, 4, 4]], [[2, 2, 1, 3, 3]], [1, 2, 4, 2, 2], {}, 576),
        ("CaskConvolution", [[1, 8, 4, 4]], [], [1, 6, 4, 4], classic([3, 3], 6, 216), 3456),
        ("CaskDeconvolution", [[1, 8, 4, 4]], [], [1, 6, 8, 8], classic([2, 2], 6, 192), 3072),
        ("gemm", [[1, 5, 24], [1, 5, 8]], [[1, 24, 8], [1, 1, 8]], [1, 5, 8], {}, 960),
        ("gemm", [[5, 24]], [[8, 24]], [5, 8], {}, 960),
        ("gemm", [[5, 24]], [[24, 8], [24, 8]], [5, 8], {"nodes": ["/a/Gemm", "/b/Gemm"]}, 1920),
        ("gemm", [[8, 8]], [[8, 8], [8, 8]], [8, 8], {"nodes": ["/a/Gemm", "/a/Add"]}, 512),
        ("gemm", [[1, 5, 24]], [], [3, 5, 8], {}, 2880),
        ("FullyConnected", [[2, 24, 1, 1]], [], [2, 8, 1, 1], {}, 384),
        ("gemm", [[5, 24]], [], [5, 8], {"nodes": ["attention_query_dense"]}, 960),
        ("gemm", [[1, 32, 49]], [[1, 16, 1], [1, 16, 32]], [1, 16, 49], {}, 25088),
        ("gemm", [Q, K], [], [6, 10, 30], {}, 115200),
        ("gemm", [[2, 5, 24], [2, 5, 8]], [], [2, 5, 8], {}, 1920),
        ("kgen", [Q, K, V], [], Q, {"TacticName": "_gemm_mha_v2"}, 230400),
        # Neither a guess nor a zero:
        ("kgen", [[1, 10, 6, 64]] * 3, [], [1, 10, 6, 64], {"TacticName": "_gemm_mha_v2"}, None),
        ("gemm", [[-1, 24]], [[24, 8]], [-1, 8], {}, None),
        ("CaskConvActPool", [[1, 8, 4, 4]], [], [1, 6, 2, 2], classic([3, 3], 6, 432), None),
        ("correlation", [[4, 4, 5, 5]] * 2, [], [4, 4, 5, 5], {}, None),
        ("kgen", [[24, 1]], [], [1, 8], {"TacticName": "__myl_MulSum_0x1", "nodes": ["fc"]}, None),
        ("PluginV3", [[5, 24]], [], [5, 24], {}, None),
    ],
)
def test_flops(kind, inputs, constants, output, others, products):
    run = explained(entry("a", kind, inputs, constants, output, **others))
    assert run.layers[0].flops == run.flops == (products and 2 * products)
    assert run.work.counted == bool(products)


@pytest.mark.parametrize(
    "name, nodes, kind, reformat",
    [
        ("__myl_Move_myl0_1", [], "copy", True),
        ("__myl_ReshTran_myl0_1", ["/a/Transpose"], "copy", True),
        ("__myl_Resi_myl0_1", [], "elementwise", False),
        ("__myl_Conc_myl0_1", [], "copy", False),
        ("__myl_ReshTranAdd_myl0_1", ["/attention/key/Add"], "elementwise", False),
        ("__myl_MeanSubMulMeanAddSqrtDiv_myl0_1", [], "normalisation", False),
        ("__myl_FcAddRelu_myl0_1", ["/a/Conv", "/a/Relu"], "convolution", False),
        ("__myl_MulSum_myl0_1", ["/head/Gemm"], "matrix product", False),
        ("{ForeignNode[/a/MatMul.../b/Add]}", [], "opaque", False),
    ],
)
def test_kinds(name, nodes, kind, reformat):
    (layer,) = explained(entry(name, "kgen", [[4]], [], [4], nodes=nodes)).layers
    assert (layer.kind, layer.reformat) == (kind, reformat)


def test_only_what_a_layer_must_move_is_counted():
    image, padded = [1, 3, 8, 8], ([1, 4, 8, 8], "Half", "padded")
    run = explained(
        entry("__myl_MoveConc", "kgen", [image], [[1, 1, 8, 8]], padded, nodes=["/a/Conv"]),
        entry("/a/Conv", "correlation", [padded], [[16, 4, 1, 1]], [1, 16, 4, 4]),
        entry("/b/Gather", "Gather", [([5], "Int32", None)], [[9999, 8]], [5, 8]),
    )
    assert run.flops == 2 * 16 * 16 * 3
    assert [layer.bytes for layer in run.layers[1:]] == [2 * (64 + 64 + 256), 20 + 80 + 80]


def test_a_real_export_of_resnet_50():
    if not (path := ROOT.parent / "shared/samples/trex_rtx3090.layers.json").exists():
        pytest.skip("no samples")
    run = with_work(Run(name="", layers=read_layer_info(path.read_text())))
    assert run.flops == pytest.approx(32 * 7.72e9, rel=0.002)  # Keras's, which strides earlier
    assert run.work.parameters == pytest.approx(25.5e6, rel=0.002)


def test_bounds():
    big, cached = [1 << 28], [6 << 20]
    run = explained(
        linear("/a/MatMul", 8192, 8192, 8192, ms=2.4),
        entry("/b/Add", "ElementWise", [big, big], [], big, ms=0.9),
        entry("/c/Add", "ElementWise", [cached, cached], [], cached, ms=0.01),
        linear("/d/MatMul", 1, 64, 64),
        linear("/e/MatMul", 1, 4096, 4096, ms=0.02),  # its weights cannot stay in the cache
        linear("/sparse/MatMul", 8192, 8192, 8192, ms=1.5),
    )
    assert [layer.bound for layer in run.layers] == ["compute", *["memory"] * 2, "latency", "memory", None]
    shares = [round(layer.roof_ms / layer.ms, 2) for layer in run.layers[:5]]
    assert shares == [0.92, 0.87, 0.75, 0, 0.69]
    assert run.work.roof_ms == pytest.approx(sum(layer.roof_ms or layer.ms for layer in run.layers), rel=1e-4)
    assert run.work.tflops_per_s == pytest.approx(run.flops / run.median("gpu_ms") / 1e9, rel=1e-4)


def test_the_onnx_model_gives_the_shapes_that_the_engine_does_not():
    x, w, y = (
        LayerTensor(name=name, shape=shape, dtype="fp32")
        for name, shape in {"x": [5, 24], "w": [24, 8], "y": [5, 8]}.items()
    )
    model = ModelWork([NodeWork("/a/MatMul", "MatMul", 1920, [x], [w], [y])], 1920, 192)
    shapes = {"shapes": {"x": [5, 24]}, "opt_shapes": {"x": [64, 24]}}
    for rows in (-1, 64):
        product = entry("/a/MatMul", "gemm", [([rows, 24], "Half", "x")], [[24, 8]], [rows, 8])
        assert explained(product, **shapes).flops == (1920 if rows == -1 else None)
        (layer,) = explained(product, model=model, **shapes).layers
        assert (layer.flops, layer.bytes) == (1920, 2 * (120 + 192 + 40))
    halves = explained(product, product | {"Name": "other"}, model=model, **shapes)
    assert [layer.flops for layer in halves.layers] == [None, None] and halves.flops == 1920


def test_a_stage_s_work_counts_for_its_repeats():
    run = explained(linear("/unet/a/MatMul", 5, 24, 8), stages=[Stage(name="unet", repeat=20)])
    assert run.flops == 20 * 1920


def blocks(count=12):
    widths = {"attn/qkv": (384, 1152), "mlp/fc1": (384, 1536), "mlp/fc2": (1536, 384)}
    entries = []
    for index in range(count):
        for name, (inner, columns) in widths.items():
            entries.append(linear(f"/blocks/blocks.{index}/{name}/MatMul", 196, inner, columns))
    return entries


def test_repeats_fold_and_unlike_modules_do_not():
    stages = [linear(f"/stage{i}/down/MatMul", 8, 64 << i, 64, ms=0.001) for i in range(2)]
    folding = Folding(explained(*blocks(), *stages).layers)
    repeated = [f"/blocks/*/{name} {TIMES}12" for name in ("attn/qkv", "mlp/fc1", "mlp/fc2")]
    assert [row.label for row in folding.rows()] == [*repeated, *(stage["Name"] for stage in stages)]
    names = [module.name for module in folding.modules()]
    assert names == ["/blocks/*/attn", "/blocks/*/mlp/fc1", "/blocks/*/mlp/fc2", "/stage0", "/stage1"]


def test_fused_names_lie_in_their_modules():
    names = ["PWN(PWN(/net/a/Sub), /net/a/Div)", "reshape_after_/net/b/MatMul", "/net/c/x/Conv"]
    names += ["Reformatting CopyNode for Input Tensor 0 to /net/d/x/Conv"]
    modules = Folding([named_layer(name, 1) for name in names]).modules()
    assert [module.name for module in modules] == ["/net/a", "/net/b", "/net/c", "/net/d"]


def test_merged_products_lie_in_the_module_that_holds_them():
    merged = linear("qkv", 8, 64, 192) | {"Metadata": "[ONNX Layer: /a/q/Gemm]\x1f[ONNX Layer: /a/k/Gemm]"}
    modules = Folding(explained(merged, linear("/a/out/Gemm", 8, 64, 64)).layers).modules()
    assert [module.name for module in modules] == ["/a (the rest)", "/a/out"]


WIDE = [196, 4096]
FAULTS = {
    "fp32-layers": linear("/fault/MatMul", 196, 2048, 2048, 0.05, "Float"),
    "misaligned": linear("/fault/MatMul", 196, 384, 1531, 0.05),
    "reformats": entry("__myl_Tran", "kgen", [WIDE], [], WIDE, 0.05, nodes=["/fault/Transpose"]),
    "far-from-roof": entry(
        "/fault/Conv", "correlation", [[1, 3, 224, 224]], [[384, 3, 16, 16]], [1, 384, 14, 14], 0.05
    ),
}
REMEDIES = ["remove the casts", "Pad that width to 1,536", "Remove it from", "16x16 patches"]


@pytest.mark.parametrize("code, remedy", list(zip(FAULTS, REMEDIES, strict=True)))
def test_a_planted_fault_is_the_only_finding(code, remedy):
    (advice,) = explained(*blocks(), FAULTS[code]).advice
    assert (advice.code, advice.layers) == (code, [FAULTS[code]["Name"]])
    assert "/fault/" in advice.evidence and remedy in advice.remedy
    assert 0.02 < advice.saves_ms <= 0.05


@pytest.mark.parametrize(
    "node, kind, data, weights, output, rewrite",
    [
        ("Conv", "correlation", [3, 230, 230], [384, 3, 14, 14], [384, 16, 16], "patch-conv"),
        ("Conv", "correlation", [96, 56, 56], [96, 1, 2, 2], [96, 28, 28], None),
        ("ConvTranspose", "deconv", [66, 99, 1], [66, 1, 64, 1], [1, 1632, 1], "conv-transpose"),
    ],
)
def test_advice_names_the_rewrite_that_applies(node, kind, data, weights, output, rewrite):
    slow = entry(f"/fault/{node}", kind, [[1, *data]], [weights], [1, *output], 0.05)
    (advice,) = explained(*blocks(), slow).advice
    assert f"--rewrite {rewrite}" in advice.remedy if rewrite else "--rewrite" not in advice.remedy


def test_findings_are_ranked_and_a_healthy_engine_has_none():
    assert not explained(*blocks()).advice
    assert not explained(*(linear(f"/{i}/MatMul", 196, 384, 384, dtype="Float") for i in "ab")).advice
    faults = [fault | {"Name": f"{fault['Name']}_{i}", "ms": 0.1 * i} for i, fault in enumerate(FAULTS.values(), 1)]
    codes = [advice.code for advice in explained(*blocks(), *faults).advice]
    assert codes == ["far-from-roof", "reformats", "misaligned"]


def test_a_misaligned_output_is_told_of_pad_width():
    (advice,) = explained(*blocks(), FAULTS["misaligned"]).advice
    assert advice.remedy.endswith("Build it with --rewrite pad-width.")


def test_copies_and_a_shape_far_from_opt():
    metrics = {"gpu_ms": Summary(median=0.216), "h2d_ms": Summary(median=0.5)}
    shapes = {"shapes": {"x": [1, 8]}, "opt_shapes": {"x": [32, 8]}}
    copies, opt = explained(*blocks(), metrics=metrics, **shapes).advice
    assert (copies.code, copies.saves_ms) == ("copies", 0.5) and "--opt-shapes x:1x8" in opt.remedy
    assert not explained(*blocks(), method=Method(specialization="eager"), **shapes).advice


def test_a_cut_name_keeps_what_tells_it_apart():
    names = [f"/model/encoder/layer.{i}/attention/output/dense/MatMul" for i in (3, 4, 11)]
    cut = shortened([*names, "short"], 24)
    assert all(f"layer.{i}" in name and len(name) <= 24 for i, name in zip((3, 4, 11), cut, strict=False))
    assert cut[-1] == "short"


def test_only_like_modules_share_a_row():
    pairs = [linear(f"/features.{i}/fc/Gemm", 8, 64 << i // 2, 64) for i in range(4)]
    labels = [row.label for row in Folding(explained(*pairs).layers).rows()]
    assert labels == [f"/features.[{span}]/fc {TIMES}2" for span in ("0-1", "2-3")]
    modules = ["/layer1/layer1.0", "/layer1/layer1.1", "/layer2/layer2.0", "/layer2/layer2.1"]
    layers = [named_layer(f"{module}/conv/Conv", 1) for module in modules]
    labels = [row.label for row in Folding(layers).rows()]
    assert labels == [f"/layer{i}/*/conv {TIMES}2" for i in (1, 2)]


def test_an_odd_width_is_blamed_only_where_the_roofs_show_a_cost():
    run = explained(*blocks(), FAULTS["misaligned"])
    unbounded = [replace(layer, bound=None, roof_ms=None) for layer in run.layers]
    assert not with_advice(with_work(replace(run, layers=unbounded))).advice


@pytest.mark.parametrize("ms, kernel, share", [(2.75, "", 1), (0.55, "", 1), (2.75, "tf32", 0.2)])
def test_fp32_is_held_to_the_roof_that_it_used(ms, kernel, share):
    product = linear("/a/MatMul", 4096, 4096, 4096, ms, "Float") | {"TacticName": kernel}
    run = with_bounds(explained(product), replace(ROOFS, tflops_per_s={"fp32": 50, "tf32": 250}))
    assert run.layers[0].roof_ms / ms == pytest.approx(share, abs=0.01)


def test_one_costly_transpose_is_found_though_reformats_take_under_a_tenth():
    (advice,) = explained(*blocks(), FAULTS["reformats"] | {"ms": 0.015}).advice
    assert advice.code == "reformats" and "6% of" in advice.evidence
    spread = [FAULTS["reformats"] | {"Name": f"__myl_Tran_{i}", "ms": 0.004} for i in range(4)]
    assert not explained(*blocks(), *spread).advice


def test_a_dynamic_batch_is_followed_until_a_layer_may_have_changed_it():
    def named(name, *shape):
        return [-1, *shape], "Half", name

    run = explained(
        entry("/a/Gemm", "gemm", [named("x", 16)], [[16, 24]], named("a", 24)),
        entry("/b/Gemm", "gemm", [named("a", 12)], [[12, 4]], named("b", 4)),
        entry("__myl_ReshTran", "kgen", [named("b", 4)], [], named("c", 2)),
        entry("/d/Gemm", "gemm", [named("c", 2)], [[2, 3]], named("d", 3)),
        shapes={"x": [5, 16]},
    )
    assert [layer.flops for layer in run.layers] == [2 * 5 * 16 * 24, 2 * 10 * 12 * 4, 0, None]
    assert run.layers[0].inputs[0].shape == [-1, 16]


@pytest.mark.parametrize("node, codes", [("/head/Add", ["misaligned"]), ("/head/Slice", [])])
def test_a_copy_that_undoes_tensorrt_s_own_padding_blames_the_width(node, codes):
    padded = [196, 1536], "Half", "padded"
    head = entry("/head/MatMul", "gemm", [[196, 384]], [[384, 1536]], padded, 0.006)
    cut = entry("__myl_Slic_myl0_7", "kgen", [padded], [], [196, 1531], 0.02, nodes=[node])
    advice = explained(*blocks(), head, cut).advice
    assert [finding.code for finding in advice] == codes
    assert all("1,531" in finding.evidence and finding.saves_ms == 0.02 for finding in advice)
