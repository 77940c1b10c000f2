"""Suites on a real Ray cluster. Starting one takes seconds, so each test tries several things."""

import json
import shutil
import signal
import socket

import numpy as np
import onnx
import pytest

from tests.accuracy.test_commands import calls, prepare
from tests.cluster import Cluster
from tests.machines import codes, message
from trtbench.files import disk
from trtbench.measure.pools.ray.store import Store

from .test_devices import logged, until, write_suite

pytest.importorskip("ray")


@pytest.fixture
def cluster(standin, tmp_path, shared):
    with Cluster(tmp_path, shared) as own:
        standin.engine("mlp")
        standin.variables |= own.variables
        standin.world["gpus"] = 0  # the driver has none
        yield own


def start(driver, cluster, *flags):
    return driver.start("suite", "bench.toml", "--ray", cluster.address, "--format", "json", *flags)


def finish(process, code):
    out, err = process.communicate(timeout=200)
    assert process.returncode == code and "Traceback" not in err, f"{out[-2000:]}\n{err}"
    return json.loads(out), err


def test_a_node_is_killed_midway_and_every_case_runs_once(standin, cluster, tmp_path):
    (old := tmp_path / "old" / "trtbench").mkdir(parents=True)
    (old / "__init__.py").write_text('__version__ = "0.0.1"')
    doomed = cluster.add("doomed", 1, "NVIDIA H100", real_s=600)
    h100, l4 = cluster.add("h100", 1, "NVIDIA H100"), cluster.add("l4", 1, "NVIDIA L4")
    cluster.add("outdated", 1, first_on_path=old.parent)
    model = onnx.load(standin.onnx("mlp"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    np.save(tmp_path / "x.npy", np.ones((4, 16), np.float32))
    write_suite(
        standin,
        'model = "*.engine"\ngpus = ["H100", "L4"]',
        'name = "built"\nmodel = "m.onnx"\nruntime = "tensorrt"\ngpus = "L4"\ninput = "x=x.npy"\n'
        'save-outputs = "out/gpu.npz"\nlog-file = "out/log.txt"',
        f'name = "cpu"\nmodel = "{tmp_path}/m.onnx"\nprovider = "cpu"\n'
        f'input = "x={tmp_path}/x.npy"\nsave-outputs = "{tmp_path}/out/cpu.npz"',
        'name = "live"\nbase = "a.engine"\nmodel = "b.engine"\ngpus = "L4"\nrounds = 2',
        'name = "far"\nmodel = "a.engine"\ngpus = "T4"',
        engines="abc",
    )
    with start(standin, cluster) as process:
        until(lambda: logged(doomed, "working"))
        cluster.kill(doomed)
        result, said = finish(process, 3)
    runs = {run["name"]: run for run in result["runs"]}
    wanted = [f"{name} on {kind}" for name in "abc" for kind in ("H100", "L4")]
    assert [x["name"] for x in result["failures"]] == ["far on T4"], result["failures"]
    assert [x["name"] for x in result["runs"]] == [*wanted, "built on L4", "cpu", "live on L4"]
    assert all(runs[x]["environment"]["gpu"].endswith(x.split()[-1]) for x in wanted)
    assert (logged(h100, "worked"), logged(l4, "worked")) == (3, 3 + 1 + 4)
    assert {x["name"] for x in result["comparisons"]} == {"live on L4"}
    assert "node-lost" in codes(result) and "trtbench 0.0.1" in message(result, "node-refused")
    assert runs["cpu"]["engine"]["path"] == f"{tmp_path}/m.onnx"
    assert runs["built on L4"]["settings"]["inputs"] == ["x=x.npy"]
    gpu, cpu = (np.load(tmp_path / "out" / f"{x}.npz")["y"] for x in ("gpu", "cpu"))
    assert gpu == pytest.approx(cpu, abs=1e-4) and (tmp_path / "out/log.txt").exists()
    # The three engines have one content.
    assert sum("Received" in x and ".engine" in x for x in said.splitlines()) == 3
    digest = disk.digest(tmp_path / "a.engine")
    assert all((x.cache / "trtbench/node/files" / digest).exists() for x in (h100, l4))
    assert not [*h100.cache.glob("trtbench/node/jobs/*"), *h100.leftovers()]


def test_ctrl_c_a_dead_driver_and_the_last_node_lost(standin, cluster):
    node = cluster.add("only", 1, real_s=1.5)
    write_suite(standin, 'model = "*.engine"', engines="abcd")
    with start(standin, cluster) as process:
        until(lambda: logged(node, "working") == 2)
        process.send_signal(signal.SIGTERM)
        assert len(finish(process, 130)[0]["runs"]) == 1
    assert not node.leftovers() and logged(node, "worked") == 1
    with start(standin, cluster, "--resume") as process:
        until(lambda: logged(node, "working") == 4)
        process.kill()
    until(lambda: not node.workers())
    with start(standin, cluster, "--resume") as process:
        until(lambda: logged(node, "working") == 6)
        cluster.kill(node)
        result, said = finish(process, 3)
    assert len(result["runs"]) == 3 == logged(node, "worked") and said.count("done before") == 2
    assert "Every node that could run it was lost" in result["failures"][0]["message"]


def test_a_node_has_the_gpus_that_it_was_given_and_runs_a_metric_but_no_loader(standin, cluster):
    # The second makes Ray blank the first for a task with no GPU, as 2.52 does by default.
    variables = {"CUDA_VISIBLE_DEVICES": "2,3", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
    cluster.add("half", 4, ["NVIDIA T4"] * 2 + ["NVIDIA L4"] * 2, variables=variables)
    metric = f"{prepare(standin).folder}/my.py:slope"
    write_suite(
        standin,
        'model = "a.engine"\ngpus = "L4"',
        'model = "new.onnx"\nbase = "old.onnx"\nprovider = "cpu"\nrounds = 2\nfail-on = "never"\n'
        f'input = "my.py"\naccuracy = "{metric}=0.4"',
        engines="a",
    )
    with start(standin, cluster) as process:
        runs = {run["name"]: run for run in finish(process, 0)[0]["runs"]}
    assert runs["a on L4"]["environment"]["gpu"] == "NVIDIA L4"
    (result,) = runs["new"]["accuracy"]
    assert (result["metric"], result["samples"]) == (metric, 12)
    assert (runs["new"]["settings"]["inputs"], len(calls(standin))) == (["my.py"], 1)


def test_a_private_ray_runs_a_pipeline_and_refuses_absolute_paths_in_files(standin):
    (stages := standin.folder / "stages").mkdir()
    shutil.copy(standin.engine("mlp"), standin.folder / "a.engine")
    for name, model in (("near", "../a.engine"), ("far", standin.folder / "a.engine")):
        (stages / f"{name}.toml").write_text(f'[[stage]]\nmodel = "{model}"')
    model, weights = onnx.load(standin.onnx("mlp")), standin.folder / "weights"
    model.graph.initializer[0].external_data.add(key="location", value=str(weights))
    (standin.folder / "+.onnx").write_bytes(model.SerializeToString())  # sorts before its weights
    weights.touch()
    (standin.folder / "link").hardlink_to(weights)
    write_suite(standin, 'model = "stages/*.toml"', 'model = "+.onnx"')
    with standin.start("suite", "bench.toml", "--ray", "local", "--format", "json") as process:
        result, _ = finish(process, 2)
    assert [(run["name"], len(run["stages"])) for run in result["runs"]] == [("near", 1)]
    assert ["absolute path" in x["message"] for x in result["failures"]] == [True, True]
    assert weights.samefile(standin.folder / "link")  # the node did not rewrite it


def test_bad_addresses(standin):
    write_suite(standin, 'model = "a.engine"', engines="a")
    for address in ("", "head", "head:port", "http://127.0.0.1:8265"):
        assert "--ray cannot be" in standin.error("suite", "bench.toml", "--ray", address)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "No Ray cluster" in standin.error("suite", "bench.toml", "--ray", address, code=3)
    assert "--devices" in standin.error("suite", "bench.toml", "--ray", "local", "--devices=0")


def test_the_cache_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TRTBENCH_NODE_CACHE", "2KiB")

    def use(letter):
        (tmp_path / "sent").write_bytes(data := letter.encode() * 1000)
        with (store := Store()).job_folder() as root:
            is_new = store.place(disk.digest(tmp_path / "sent"), root / "x", [data])
            assert (root / "x").read_bytes() == data
        return is_new

    assert [use(letter) for letter in "abacab"] == [True, True, False, True, False, True]
