import os
import re

import numpy as np
import pytest

BRIEF = ("--duration=0", "--iterations=120")


def figures(log, title):
    (line,) = re.findall(rf"\[I\] {title}: (min = .*)", log)
    return {name: float(value) for name, value in re.findall(r"(\S+) = (\S+) ms", line)}


@pytest.mark.parametrize(
    "flags", [("--useCudaGraph", "--noDataTransfers"), ("--noCudaGraph", "--includeDataTransfers")]
)
def test_show_reads_back_the_log_and_the_exports(machine, flags):
    exports = ("--exportTimes=./t.json", "--exportProfile=./p.json", "--exportLayerInfo=l.json")
    engine = f"--loadEngine={machine.engine('mlp')}"
    log = machine.cli("trtexec", engine, *BRIEF, *flags, "--dumpProfile", *exports).stdout
    assert re.fullmatch(r"&&&& PASSED TensorRT.trtexec \[TensorRT v\d+\] # .*", log.splitlines()[-1])
    machine.write("run.log", log)
    printed = figures(log, "GPU Compute Time")
    copies = "--includeDataTransfers" in flags
    for files in (["run.log"], ["t.json"], ["run.log", "t.json", "p.json", "l.json"]):
        (run,) = machine.json("show", *files)["runs"]
        summary = run["metrics"]["pipelined_gpu_ms"]
        assert summary["count"] == 120
        for name in ("min", "median", "mean", "max"):
            assert summary[name] == pytest.approx(printed[name], rel=2e-5)
        assert ("h2d_ms" in run["metrics"]) == copies
    assert summary["p99"] == printed["percentile(99%)"]
    assert run["throughput_per_s"] == float(re.search(r"Throughput: (\S+) qps", log)[1])
    assert (run["method"]["graph"], run["shapes"]) == ("off" if copies else "captured", {"x": [4, 16]})
    assert any(layer["onnx_nodes"] and layer["ms"] for layer in run["layers"])
    first = machine.read_json("t.json")[0]
    assert first["latencyMs"] == pytest.approx(first["h2dMs"] + first["computeMs"] + first["d2hMs"], rel=1e-4)
    assert len(first) == 12


def test_the_command_lines_of_real_logs(machine):
    """Their inference flags, with trtexec's three-second default."""
    log = machine.cli(
        "trtexec", f"--loadEngine={machine.engine('odd-names')}", "--shapes=[bold]in:0|<b>:2x16", "--verbose"
    ).stdout
    assert float(re.search(r"Total Host Walltime: (\S+) s", log)[1]) >= 3
    assert "[V] [TensorRT info]" in log


def test_building_saving_and_outputs(machine):
    np.arange(48, dtype=np.float32).tofile(machine.folder / "x.bin")
    shapes = ("--minShapes=x:1x16", "--optShapes=x:3x16", "--maxShapes=x:8x16")
    flags = ("--saveEngine=m.plan", "--memPoolSize=workspace:64", "--loadInputs=x:x.bin", "--exposeDMA")
    onnx = f"--onnx={machine.onnx('affine')}"
    machine.cli("trtexec", onnx, *shapes, *flags, *BRIEF, "--infStreams=2", "--exportOutput=y.json")
    (output,) = machine.read_json("y.json")
    assert output == {"name": "y", "dimensions": "3x16", "values": list(range(1, 96, 2))}
    done = machine.cli("trtexec", "--loadEngine=m.plan", "--fp16", *BRIEF, "--warmUp=0")
    assert "run as x:1x16" in done.stderr
    assert "--fp16 changes nothing here: the engine is built already" in done.stderr


@pytest.mark.parametrize(
    "release, graph, transfers", [("10.3.0.26", "Disabled", "Enabled"), ("11.0.0.1", "Enabled", "Disabled")]
)
def test_the_defaults_are_the_installed_tensorrt_s(standin, release, graph, transfers):
    standin.world["tensorrt"] = release
    log = standin.cli("trtexec", f"--loadEngine={standin.engine('mlp')}", *BRIEF).stdout
    assert f"CUDA Graph: {graph}" in log
    assert f"Data transfers: {transfers}" in log
    assert f"The defaults are those of trtexec {release[:2]}" in log


def test_the_native_command_runs(standin):
    flags = ("--useCudaGraph", "--shapes=x:4x16", "--allocationStrategy=runtime", *BRIEF)
    log = standin.cli("trtexec", f"--loadEngine={standin.engine('affine')}", *flags).stdout
    (run,) = standin.json(*re.search(r"native command is trtbench (.*)", log)[1].split())["runs"]
    assert (run["batch"], run["method"]["graph"]) == (4, "captured")
    assert run["settings"]["context"]["allocation"] == "shapes"


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--useManagedMemory", "--useManagedMemory: trtbench cannot honour"),
        ("--usecudagraph", "Did you mean 'useCudaGraph'?"),
        ("--duration=-1", "--duration=-1: a negative time"),
        ("--shapes", "needs a value"),
        ("--percentile=101", "0 to 100"),
        ("--saveEngine=n.plan", "saved already"),
        ("--exportTimes=/proc/t.json", "Cannot write"),
    ],
)
def test_a_flag_that_cannot_be_honoured_fails(host, flag, words):
    done = host.cli("trtexec", "--loadEngine=m.plan", flag, code=2)
    assert words in done.stderr
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED TensorRT.trtexec")


def test_a_loaded_engine_runs_the_opt_shapes_that_are_given(standin):
    flags = (f"--loadEngine={standin.engine('affine')}", "--optShapes=x:8x16", *BRIEF)
    standin.cli("trtexec", *flags, "--exportOutput=y.json")
    assert standin.read_json("y.json")[0]["dimensions"] == "8x16"


@pytest.mark.parametrize(
    "flags, dimensions",
    [
        ("--minShapes=x:1x16 --maxShapes=x:8x16", "8x16"),
        ("--profile=1 --optShapes=x:3x16 --profile=0 --optShapes=x:5x16", "5x16"),
    ],
)
def test_the_opt_shapes_that_are_run_are_trtexec_s(standin, flags, dimensions):
    for model in (f"--loadEngine={standin.engine('affine')}", f"--onnx={standin.onnx('affine')}"):
        standin.cli("trtexec", model, *flags.split(), *BRIEF, "--exportOutput=y.json")
        assert standin.read_json("y.json")[0]["dimensions"] == dimensions


@pytest.mark.parametrize("runtime", ["lean", "dispatch"])
def test_the_smaller_runtimes_imply_version_compatible(standin, runtime):
    standin.write(f"modules/tensorrt_{runtime}.py", "from tensorrt import *\nfrom tensorrt import __version__")
    paths = (standin.environment["PYTHONPATH"], str(standin.folder / "modules"))
    standin.variables["PYTHONPATH"] = os.pathsep.join(paths)
    engine = f"--loadEngine={standin.engine('hosted')}"
    flag = f"--useRuntime={runtime}"
    standin.cli("trtexec", engine, flag, *BRIEF)
    assert "add --versionCompatible." in standin.cli("trtexec", engine, code=2).stderr
    stderr = standin.cli("trtexec", f"--onnx={standin.onnx('mlp')}", flag, code=2).stderr
    assert "Only --useRuntime=full can build" in stderr


@pytest.mark.parametrize("shapes", ["--optShapes=x:3x16", "--shapes=x:3x16"])
def test_the_native_form_of_a_build_is_build(standin, shapes):
    flags = (f"--onnx={standin.onnx('affine')}", shapes, "--saveEngine=m.plan")
    log = standin.cli("trtexec", *flags, "--skipInference").stdout
    (standin.folder / "m.plan").unlink()
    standin.cli(*re.search(r"native command is trtbench (.*)", log)[1].split())
    assert standin.run(standin.folder / "m.plan")["batch"] == 3


def test_every_refused_flag_is_named_at_once_as_it_was_typed(host):
    typed = ("--safe", "--batch=8", "--sparsity=maybe", "--frobnicate", "--preview=+aliasedPluginIO1003")
    stderr = host.cli("trtexec", "--onnx=m.onnx", "--fp16", *typed, code=2).stderr
    assert re.findall(r"\[E\] (\S+):", stderr) == list(typed)


def test_build_flags_beside_a_loaded_engine_are_harmless(standin):
    flags = ("--onnx=gone.onnx", "--sparsity=enable", "--int8", "--calib=gone", "--output=prob")
    engine = f"--loadEngine={standin.engine('mlp')}"
    done = standin.cli("trtexec", engine, *flags, "--batch=1", "--threads", "--streams=2", *BRIEF)
    assert f"{', '.join(flags)} change nothing here" in done.stderr
    assert "Inference Streams: 2" in done.stdout


@pytest.mark.parametrize("flags, code", [(["--help"], 0), (["--fp16", "-h"], 0), ([], 2)])
def test_the_banner_gives_scripts_the_version(standin, flags, code):
    first = standin.cli("trtexec", *flags, code=code).stdout.splitlines()[0]
    assert first.startswith("&&&& RUNNING TensorRT.trtexec [TensorRT v101601] # ")


def test_a_plan_s_version_is_read_whichever_tensorrt_is_installed(standin):
    engine = standin.engine("mlp")
    standin.world |= {"tensorrt": "11.1.0.106", "gpus": 0}
    log = standin.cli("trtexec", f"--loadEngine={engine}", "--getPlanVersionOnly").stdout
    assert "[I] Plan was created with TensorRT version 10.16.1.11\n&&&& PASSED" in log


@pytest.mark.parametrize(
    "line",
    [
        "--explicitBatch --workspace=4096 --fp16 --minShapes=x:1x16 --optShapes=x:2x16 "
        "--maxShapes=x:8x16 --shapes=x:2x16 --buildOnly",
        "--best --memPoolSize=workspace:512MiB --avgTiming=2 --noBuilderCache "
        "--timingCacheFile=t.cache --shapes=x:1x16 --skipInference",
        "--fp16 --inputIOFormats=fp16:chw --outputIOFormats=fp16:chw --shapes=x:4x16 "
        "--tacticSources=-CUDNN,-CUBLAS,-CUBLAS_LT --preview=+fasterDynamicShapes0805 --buildOnly",
        "--fp16 --precisionConstraints=obey --layerPrecisions=/shift/Add:fp32 "
        "--layerOutputTypes=/shift/Add:fp32 --profilingVerbosity=verbose --skipInference",
    ],
)
def test_build_lines_written_for_older_releases_work_on_tensorrt_rtx(host, line):
    host.cli("trtexec", f"--onnx={host.onnx('affine')}", "--saveEngine=m.plan", *line.split())
    assert host.json("inspect", "m.plan")["runtime"] == "rtx"
