"""What a log tells besides its times: the layer information and the memory."""

import pytest

from tests.trtexec_samples import LAYERS, layer_info, listing, log, profile, run_of, summary, table, write
from trtbench.compare.command import compare
from trtbench.compare.stored import load
from trtbench.errors import InputError
from trtbench.spec.result import Layer, LayerTensor

NAMES = [name for name, _ in LAYERS]
SKIPPED = "--onnx=net.onnx --saveEngine=net.engine --skipInference --dumpLayerInfo"


@pytest.mark.parametrize("release", [8, 10, 11])
def test_details_join_the_table(tmp_path, release):
    run = run_of(tmp_path, log(body=listing(release=release) + summary() + table()))
    assert run.layers[2] == Layer(
        name="head",
        ms=1,
        type="kgen",
        precision="fp16",
        onnx_nodes=["a2", "b"],
        kernels=["sm80_2"],
        inputs=[LayerTensor(shape=[8, 3], dtype="fp16")],
        outputs=[LayerTensor(shape=[8, 10], dtype="fp32")],
    )
    assert run.warnings == []


@pytest.mark.parametrize("detailed", [False, True])
@pytest.mark.parametrize("stamped", [False, True])
@pytest.mark.parametrize("has_end", [False, True])
def test_a_log_that_only_lists_its_layers(tmp_path, detailed, stamped, has_end):
    *body, rows = listing(detailed=detailed)
    if not has_end:
        rows = rows.partition("\n\n")[0]
    body += rows.split("\n") if stamped else [rows]
    run = run_of(tmp_path, log(SKIPPED, [*body, "Skipped inference phase."]))
    layer_type = "kgen" if detailed else None
    expected = [(name, None, layer_type) for name in NAMES]
    assert [(layer.name, layer.ms, layer.type) for layer in run.layers] == expected
    assert (run.metrics, run.layer_profile, run.warnings) == ({}, None, [])


def test_layer_information_in_json(tmp_path):
    body = ["Layer Information:", *layer_info().split("\n"), "Output Tensors:", *summary()]
    assert [layer.precision for layer in run_of(tmp_path, log(body=body)).layers] == ["fp16"] * 3


def test_a_row_that_is_cut_is_named(tmp_path):
    text = log(body=listing() + summary())
    run = run_of(tmp_path, text[: text.rindex("gen, Inputs")] + text[text.index("\n\nBindings") :])
    assert (run.layers, [notice.code for notice in run.warnings]) == ([], ["log-incomplete"])
    run = run_of(tmp_path, "[I] " + listing()[-1].partition("\n\n")[0])
    assert "there may be more layers" in run.warnings[-1].message


def test_listed_layers_alone_do_not_pass_a_comparison(tmp_path):
    files = {"a.log": log(SKIPPED, listing()), "b.log": log(SKIPPED, listing(), day=15)}
    first, second, timed = write(tmp_path, files | {"c.log": log()})
    for base, new in ((first, second), (timed, second), (first, timed)):
        with pytest.raises(InputError, match="no gpu figure in common"):
            compare(base, new)


def test_a_build_is_no_job_of_a_history(tmp_path):
    write(tmp_path, {"build.log": log(SKIPPED, listing()), "run.log": log()})
    assert [run.main_metric for run in load(tmp_path).runs] == ["pipelined_gpu_ms"]


def test_a_build_describes_the_run_after_it(tmp_path):
    run = run_of(tmp_path, log(SKIPPED, listing()) + log("--loadEngine=net.engine", table()))
    assert [(layer.ms, layer.type) for layer in run.layers] == [(ms, "kgen") for _, ms in LAYERS]


def test_an_exported_profile_keeps_the_details_of_its_log(tmp_path):
    text = log("--onnx=net.onnx --exportProfile=p.json", listing() + summary())
    (run,) = load(*write(tmp_path, {"a.log": text, "p.json": profile()})).runs
    assert [(layer.ms, layer.type) for layer in run.layers] == [(ms, "kgen") for _, ms in LAYERS]


WEIGHTS = "[I] [TRT] Total Weights Memory: 8388608 bytes"
SMALL, LARGE = (f"[I] [TRT] Total Activation Memory: {size}" for size in (1234567, 4194304))
CONTEXT = "Created execution context with device memory size: 1.17737 MiB"


@pytest.mark.parametrize(
    "lines, memory, codes",
    [
        ([SMALL, WEIGHTS], {"weights": 8388608, "activations": 1234567}, []),
        ([SMALL, LARGE, CONTEXT, CONTEXT], {"activations": 2 * 1234567}, []),
        ([CONTEXT.replace("1.17737", "1.5")], {"activations": 1572864}, []),
        ([SMALL, LARGE, WEIGHTS], {"weights": 8388608}, ["log-incomplete"]),
    ],
)
def test_memory(tmp_path, lines, memory, codes):
    run = run_of(tmp_path, log(set_up=lines))
    assert (run.memory_bytes, [notice.code for notice in run.warnings]) == (memory, codes)
