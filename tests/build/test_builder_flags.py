"""What the builder is told, by native flags and by trtexec's."""

import re
import struct

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, FP16, QUICK, codes, message

ELEVEN = "11.1.0.106"


def told(machine, *flags, model="mlp", code=0):
    """What the stand-in's builder got from trtexec's flags, and what was said on the way."""
    machine.world["log"] = True
    path = machine.onnx(model) if isinstance(model, str) else model
    done = machine.cli("trtexec", f"--onnx={path}", "--skipInference", *flags, code=code)
    return (machine.calls("build")[0] if code == 0 else None), done.stderr


def quantised(folder):
    g = Graph(np.float32)

    def rounded(x, scale):
        scale, zero = g.constant(scale), g.constant(0, np.int8)
        return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)

    x = g.op("MatMul", rounded(g.input("x", [64, 64]), 0.01), rounded(g.random((64, 64), 0.1), 0.004))
    g.output(g.op("Relu", x), "y", [64, 64])
    return g.save(folder / "quantised.onnx")


def test_tuning_flags_reach_the_builder(standin):
    build, said = told(
        standin,
        "--sparsity=enable",
        "--tacticSources=-JIT_CONVOLUTIONS,+cublasLt",
        "--tilingOptimizationLevel=2",
        "--hardwareCompatibilityLevel=ampere+",
        "--refit",
        "--directIO",
        "--maxAuxStreams=-1",
        "--builderOptimizationLevel=-1",
        "--useDLACore=-1",
    )
    assert build["flags"] == ["DIRECT_IO", "REFIT", "SPARSE_WEIGHTS", "TF32"]
    assert build["tactics"] == 0b1001
    assert build["options"] == {"tiling_optimization_level": "MODERATE", "hardware_compatibility_level": "AMPERE_PLUS"}
    assert "[W]" not in said


def test_a_hint_that_is_lacked_gets_a_notice_and_the_rest_are_refused_together(standin):
    standin.world["tensorrt"] = "8.6.1.6"
    _, said = told(standin, "--tilingOptimizationLevel=2", "--memPoolSize=tacticSharedMem:48K")
    assert "--tilingOptimizationLevel=2 did nothing: TensorRT 8.6.1.6 lacks it" in said
    assert "tacticSharedMem:48K did nothing" in said
    _, said = told(standin, "--bf16", "--stripWeights", "--computeCapabilities=86", code=2)
    assert "does not support --stripWeights, --computeCapabilities=86, --bf16." in said


def test_types_of_layers_and_tensors_on_a_weakly_typed_builder(standin):
    types = ("--layerPrecisions=*:fp16,/layer1/Tanh:fp32", "--layerOutputTypes=/layer2/T*:fp32")
    formats = ("--inputIOFormats=fp16:chw+hwc8", "--outputIOFormats=chw4")
    build, _ = told(standin, "--fp16", "--precisionConstraints=prefer", *types, *formats)
    assert build["flags"] == ["FP16", "PREFER_PRECISION_CONSTRAINTS", "TF32"]
    assert [*build["precisions"].values()] == ["HALF"] * 3 + ["FLOAT"] + ["HALF"] * 2
    assert build["output_types"] == {"/layer2/Tanh": {"0": "FLOAT"}}
    assert build["io"] == {"x": ["HALF", 0b101], "y": ["FLOAT", 0b1000]}
    build, said = told(standin, "--fp16", *types)
    assert (build["precisions"], build["output_types"]) == ({}, {})
    assert "only under --precisionConstraints" in said


def test_natively_a_layer_s_type_is_obeyed_and_a_pattern_passes_over_indices(standin):
    standin.world["log"] = True
    standin.cli("build", standin.onnx("text"), "-o", "m", "--layer-precisions", "*:fp32")
    build, _twin = standin.calls("build")
    assert build["precisions"] == {"/Gather": "FLOAT"}
    assert "OBEY_PRECISION_CONSTRAINTS" in build["flags"]


@pytest.mark.parametrize("release, flags", [("10.3.0.26", ["BF16", "FP16", "INT8"]), ("8.6.1.6", ["FP16", "INT8"])])
def test_best_is_all_that_there_is_and_int8_invents_ranges(standin, release, flags):
    standin.world["tensorrt"] = release
    build, said = told(standin, "--best")
    assert build["flags"] == [*flags, "TF32"]
    assert len(build["ranges"]) == 7
    assert "its outputs mean nothing" in said


def test_best_has_no_int8_on_compute_capability_10_3(standin):
    standin.world["compute_capability"] = [10, 3]
    build, said = told(standin, "--best")
    assert (build["flags"], build["ranges"]) == (["BF16", "FP16", "TF32"], {})
    assert "mean nothing" not in said
    assert "INT8" in told(standin, "--best", "--int8")[0]["flags"]
    standin.write("c.cache", "TRT-8601-MinMaxCalibration\nx: 3c010a14\n")
    assert "--calib=c.cache did nothing" in told(standin, "--best", "--calib=c.cache")[1]


@pytest.mark.parametrize(
    "flags, verbosity",
    [((), None), (("--profilingVerbosity=layer_names_only",), None), (("--profilingVerbosity=detailed",), "DETAILED")],
)
def test_trtexec_keeps_only_the_layers_names_unless_it_is_asked(standin, flags, verbosity):
    assert told(standin, *flags)[0]["options"].get("profiling_verbosity") == verbosity


def test_trtexec_keeps_timings_only_in_the_file_that_is_named(standin):
    standin.cache = standin.folder / "cache"
    assert told(standin)[0]["flags"] == ["TF32"]
    build, _ = told(standin, "--noBuilderCache", "--timingCacheFile=t.cache")
    assert build["flags"] == ["DISABLE_TIMING_CACHE", "TF32"]
    assert not (standin.folder / "t.cache").exists() and not list(standin.cache.rglob("*timing*"))
    told(standin, "--timingCacheFile=t.cache")
    assert "/layer0/MatMul" in standin.read("t.cache")
    standin.cli("build", standin.onnx("mlp"), "-o", "m.engine")
    assert list(standin.cache.rglob("*timing*"))


@pytest.mark.parametrize("size, count", [("1e3", 1000 << 20), ("2.5E-1G", 1 << 28), ("+1e6B", 10**6)])
def test_a_pool_s_size_may_have_an_exponent(standin, size, count):
    assert told(standin, f"--memPoolSize=workspace:{size}")[0]["pools"] == {"WORKSPACE": count}


def shape_flags(line):
    """`min=1` stands for `--minShapes=x:1x16`."""
    line = re.sub(r"\b(min|opt|max)=", r"\1Shapes=", line)
    return [f"--{word}" for word in re.sub(r"(hapes=)(\d+)", r"\1x:\2x16", line).split()]


@pytest.mark.parametrize(
    "line, batches",
    [
        ("min=1 max=32 shapes=4", [[1, 32, 32]]),
        ("min=2", [[2, 2, 2]]),
        ("max=8 shapes=8", [[8, 8, 8]]),
        ("min=1 opt=4", [[1, 4, 4]]),
        ("opt=4 max=8", [[4, 4, 8]]),
        ("shapes=4", [[4, 4, 4]]),
        ("profile=1 min=8 opt=16 max=32 profile=0 max=4 min=1", [[1, 4, 4], [8, 16, 32]]),
        ("profile=0 min=1 opt=2 max=4 profile=1 opt=16", [[1, 2, 4], [16, 16, 16]]),
        ("profile opt=2 profile opt=4", [[2, 2, 2], [4, 4, 4]]),
        ("min=1 max=4 min=8 max=16", [[1, 4, 4], [8, 16, 16]]),
    ],
)
def test_trtexec_s_profiles(standin, line, batches):
    build, said = told(standin, *shape_flags(line), model="affine")
    assert [[shape[0] for shape in profile["x"]] for profile in build["profiles"]] == batches
    assert "[W]" not in said


@pytest.mark.parametrize(
    "line, words",
    [
        ("profile=1 opt=4", "Profile 0 has no shapes"),
        ("profile=0 opt=4 profile=1", "Profile 1 has no shapes"),
        ("profile=0 opt=4 profile=0 opt=8", "--profile=0 is given twice"),
        ("profile=0 opt=4 opt=8", "--optShapes is given twice after --profile=0"),
        ("opt=4 profile=0 opt=8", "--optShapes=x:4x16 is in no profile"),
        ("min=1 opt=2 opt=4", "unequal numbers of times"),
    ],
)
def test_profiles_that_trtexec_refuses(host, line, words):
    assert words in told(host, *shape_flags(line), model="affine", code=2)[1]


@pytest.mark.parametrize(
    "release, operator, previews",
    [
        ("10.16.1.11", "DistCollective", {"MULTIDEVICE_RUNTIME_10_16": True}),
        ("10.16.1.11", "Tanh", {}),
        (ELEVEN, "DistCollective", {}),
    ],
)
def test_only_a_multi_device_model_gets_its_preview_feature(standin, release, operator, previews):
    standin.world["tensorrt"] = release
    g = Graph(np.float32)
    g.output(g.op(operator, g.input("x", [2, 16])), "y", [2, 16])
    model = g.save(standin.folder / "m.onnx")
    for flags in ((), ("--preview=+multiDeviceRuntime",)):
        build, said = told(standin, *flags, model=model)
        assert build["previews"] == previews and "[W]" not in said


def test_a_quantised_model_keeps_its_own_ranges(standin):
    build, said = told(standin, "--int8", model=quantised(standin.folder))
    assert (build["ranges"], said.count("[W]")) == ({}, 0)


@pytest.mark.parametrize("newline, encoding", [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_a_calibration_cache_gives_the_ranges(standin, newline, encoding):
    scales = {"x": 0.5, "/layer0/MatMul:0": 0.25}
    lines = [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
    text = newline.join(["TRT-100300-EntropyCalibration2", *lines, "", ""])
    (standin.folder / "c.cache").write_bytes(text.encode(encoding))
    build, said = told(standin, "--int8", "--calib=c.cache")
    assert build["ranges"] == {"x": 63.5, "/layer0/MatMul:0": 31.75}
    assert "mean nothing" not in said


@pytest.mark.parametrize(
    "text, words",
    [
        (None, "c.cache does not exist"),
        ("TRT-8601-MinMaxCalibration\n", "not a calibration cache"),
        ("TRT-8601-MinMaxCalibration\nimages: 3c010a14\n", "for another model: it lacks 'x'"),
        ("TRT-8601-MinMaxCalibration\nx: 3c010a14\ny: 3c01", "Line 3"),
    ],
)
def test_a_bad_calibration_cache(standin, text, words):
    if text:
        standin.write("c.cache", text)
    assert words in told(standin, "--int8", "--calib=c.cache", code=2)[1]


def test_strongly_typed_with_a_precision_only_warns(standin):
    build, said = told(standin, "--stronglyTyped", "--fp16", "--int8")
    assert build["flags"] == ["TF32"]
    assert "--fp16, --int8 change nothing here" in said


def test_the_dla_s_pools(standin):
    standin.world["dla_cores"] = 2
    pools = "--memPoolSize=dlaSRAM:0.75,dlaLocalDRAM:1G,dlaGlobalDRAM:512,workspace:64"
    assert told(standin, "--useDLACore=1", pools)[0]["pools"] == {
        "WORKSPACE": 64 << 20,
        "DLA_MANAGED_SRAM": 512 << 10,
        "DLA_LOCAL_DRAM": 1 << 30,
        "DLA_GLOBAL_DRAM": 512 << 20,
    }


@pytest.mark.parametrize("release", ["8.6.1.6", "10.16.1.11"])
def test_a_version_compatible_engine_carries_its_plugins(standin, release):
    standin.world |= {"tensorrt": release, "parser_plugins": ["vc_plugin.so"]}
    build, _ = told(standin, "--vc", "--setPluginsToSerialize=libm.so.6")
    assert build["options"]["plugins_to_serialize"] == ["libm.so.6", "vc_plugin.so"]
    standin.cli("build", standin.onnx("mlp"), "-o", "m", "--version-compatible")
    assert standin.calls("parser")[0]["flag"] == "NATIVE_INSTANCENORM"
    assert "plugins_to_serialize" not in told(standin, "--vc", "--excludeLeanRuntime")[0]["options"]


def test_fp16_is_a_conversion_where_types_come_from_the_model(machine):
    machine.world["tensorrt"] = ELEVEN
    flags = (*FP16, "--layer-precisions", "/layer2/*:fp32")
    run = machine.run(machine.onnx("heavy"), *flags)
    assert run["engine"]["conversion"]["fp32_nodes"] == ["/layer2/MatMul", "/layer2/Tanh"]
    assert run["memory_bytes"]["weights"] == pytest.approx(6 << 20, rel=0.05)
    said = machine.cli("build", machine.onnx("mlp"), "-o", "m.engine", *flags).stdout
    assert "Converted 4 nodes to FP16, and kept 2 nodes in FP32." in said


@pytest.mark.parametrize("release", [ELEVEN, "10.16.1.11"])
def test_one_command_says_what_fp16_gains_and_whether_the_outputs_hold(machine, release):
    if machine.kind == "gpu" and release != ELEVEN:
        pytest.skip("the release is the stand-in's")
    machine.world["tensorrt"] = release
    flags = (*FP16, "--rounds=2", "--fail-on=never", *QUICK)
    result = machine.json("compare", machine.onnx("heavy"), *flags)
    (base,), (new,) = result["base_runs"], result["runs"]
    assert [each["settings"]["build"]["precision"] for each in (base, new)] == [[], ["fp16"]]
    assert ("conversion" in base["engine"], "conversion" in new["engine"]) == (False, release == ELEVEN)
    assert result["conclusion"].endswith("; the outputs agree.")
    if release == ELEVEN:
        strict = machine.json("compare", machine.onnx("heavy"), *flags, "--atol=0", "--rtol=0", code=1)
        assert "1 output misses the elementwise tolerance" in strict["conclusion"]


def test_one_side_alone_is_refused(host):
    assert "nothing to compare" in host.error("compare", host.onnx("mlp"))
    assert "nothing to compare" in host.error("compare", host.engine("mlp"), *FP16)


def test_int8_on_tensorrt_rtx_needs_a_quantised_model(host):
    said = told(host, "--int8", "--fp16", code=2)[1]
    assert re.search(r"--int8 cannot be honoured.*no Q/DQ nodes", said)
    assert "Model Optimizer" in said
    host.cli("build", quantised(host.folder), "--precision=int8,fp16")
    done = host.cli("build", host.onnx("mlp"), "-o", "m.engine", "--precision=best")
    assert "no more than FP16" in done.stderr


@pytest.mark.gpu
def test_converted_models_compute_what_they_did(gpu):
    path = quantised(gpu.folder)
    gpu.run(path, *CPU, "--save-outputs=y.npz")
    gpu.run(path, "--precision=int8,fp16", "--expect=y.npz", "--atol", "0.03")
    formats = ("--input-formats", "fp16:chw", "--output-formats", "fp16:chw", *FP16)
    found, run = gpu.outputs(gpu.onnx("affine"), *formats, x=np.ones((2, 16), np.float16))
    assert (found["y"].dtype, found["y"].max(), run["memory_bytes"]["io"]) == (np.float16, 3, 128)
    forced = gpu.run(gpu.onnx("mlp"), "--sparsity", "force")
    assert "outputs-meaningless" in codes(forced)


def test_a_run_records_that_its_outputs_mean_nothing(standin):
    run = standin.run(standin.onnx("mlp"), "--precision=int8")
    assert "Model Optimizer" in message(run, "outputs-meaningless")
