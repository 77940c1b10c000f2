"""Cases spread over a machine's GPUs, and commands that take turns on one."""

import functools
import json
import os
import signal

import pytest

from tests.machines import QUICK, codes, wait_until
from trtbench.measure import cores
from trtbench.measure.pools.placement import is_of_kind

TWO_KINDS = {"gpus": 3, "name": ["NVIDIA H100 PCIe", "NVIDIA L40", "NVIDIA L4"]}
until = functools.partial(wait_until, seconds=90)


def write_suite(machine, *cases, engines=()):
    for name in engines:
        machine.copy(machine.engine("mlp"), f"{name}.engine")
    text = "\n[[case]]\n".join(['[defaults]\nwarmup = "0s"\niterations = 10', *cases])
    machine.write("bench.toml", text)


def cards(result):
    return {run["name"]: int(run["environment"]["gpu_uuid"][4:6]) for run in result["runs"]}


def logged(machine, call):
    path = machine.folder / ".device" / "calls"
    return path.read_text().count(f'"{call}"') if path.exists() else 0


def test_all_devices_run_every_case_once(machine):
    write_suite(machine, 'model = "*.engine"', engines="abc")
    result = machine.json("suite", "bench.toml", "--devices=all")
    assert [run["name"] for run in result["runs"]] == list("abc")
    assert all(run["environment"]["host"] and run["metrics"] for run in result["runs"])


def test_each_gpu_measures_one_case_at_a_time_on_cores_of_its_own(standin):
    write_suite(standin, 'model = "*.engine"', engines="abcd")
    standin.world |= {"gpus": 4, "real_s": 0.5, "log": True}
    standin.variables["CUDA_VISIBLE_DEVICES"] = "3,0,2"
    result, calls = standin.json("suite", "bench.toml", "--devices=0,2"), {}
    for call in standin.calls("working", "worked"):
        calls.setdefault(call["gpu"], []).append(call)
    assert set(cards(result).values()) == set(calls) == {3, 2}
    for own in calls.values():
        assert [call["call"] for call in own] == ["working", "worked"] * (len(own) // 2)
    assert {run["method"]["company"] for run in result["runs"]} == {1}
    if None in cores.shares(2):
        assert codes(result) == {"shared-cores"}
    else:
        used = {tuple(own[0]["cores"]) for own in calls.values()}
        assert used == {tuple(x["method"]["cores"]) for x in result["runs"]} == {*cores.shares(2)}


def test_hyperthreads_stay_with_their_core(monkeypatch):
    monkeypatch.setattr(cores, "usable", lambda: set(range(10)))
    monkeypatch.setattr(cores, "_core_of", lambda cpu: (0, cpu % 5))
    assert cores.shares(2) == [(0, 1, 5, 6), (2, 3, 7, 8)] and cores.shares(6) == [None] * 6


def test_mig_slices_are_each_shown_to_their_own_workers(standin):
    write_suite(standin, 'model = "*.engine"', engines="ab")
    standin.world |= {"gpus": 3, "real_s": 0.3}
    standin.variables["CUDA_VISIBLE_DEVICES"] = "MIG-02aa,MIG-01bb"
    assert {*cards(standin.json("suite", "bench.toml", "--devices=all")).values()} == {1, 2}


def test_the_longest_go_first_and_a_new_case_before_them(standin):
    write_suite(standin, 'model = "*.engine"', engines="abc")
    stored = standin.json("suite", "bench.toml")
    for run, seconds in zip(stored["runs"], (2, 9, 5), strict=True):
        assert run["processes"][0]["wall_s"] > 0
        run["processes"][0]["wall_s"] = seconds
    standin.write("base.json", json.dumps(stored))
    write_suite(standin, 'model = "*.engine"', engines="d")
    said = standin.cli("suite", "bench.toml", "--devices=0", "--baseline=base.json").stderr
    assert [line.split()[3] for line in said.splitlines()] == list("dbca")


@pytest.mark.parametrize("kind, fits", [("l4", False), ("L40S", False), ("l40", True), ("NVIDIA L40", True)])
def test_a_kind_is_whole_words_in_any_case(kind, fits):
    assert is_of_kind("NVIDIA L40", kind) == fits and is_of_kind("A100-SXM4-80GB", "a100 80gb")


def test_a_case_is_judged_on_each_kind_and_others_keep_to_their_baseline_s(standin):
    free = 'name = "free"\nmodel = "a.engine"'
    write_suite(standin, 'model = "a.engine"\ngpus = ["h100", "L4"]', free, engines="a")
    standin.world |= TWO_KINDS
    first = standin.json("suite", "bench.toml", "--devices=all", "--save-baseline=base.json")
    assert [*cards(first).items()][:2] == [("a on h100", 0), ("a on L4", 2)]
    assert "mixed-gpus" in codes(first)
    assert [(x["case"], x["gpu_kind"]) for x in first["placements"]] == [("a", "h100"), ("a", "L4")]
    standin.world["node_us"] = 150
    flags = ("--devices=all", "--baseline=base.json")
    second = standin.json("suite", "bench.toml", *flags, code=1)
    assert cards(second) == cards(first) and "mixed-gpus" not in codes(second)
    assert [row["name"] for row in second["comparisons"] if row["failed"]] == [*cards(first)]
    (failure,) = standin.json("suite", "bench.toml", code=3)["failures"]
    assert failure["name"] == "a on L4" and "'NVIDIA H100 PCIe'" in failure["message"]


def test_a_sweep_keeps_to_one_model_of_gpu_and_profiles_are_counted_there(standin):
    standin.world |= {"gpus": 3, "name": ["L4", "H100", "H100"], "real_s": 0.2}
    engine = standin.engine("batched")
    result = standin.json("run", engine, *QUICK, "--batch=1,2,4", "--devices=all")
    assert {*cards(result).values()} == {1, 2} and result["sweeps"][0]["runs"] == [*cards(result)]
    write_suite(standin, f'name = "p"\nmodel = "{standin.engine("profiles")}"\nopt-profile = "all"')
    spread = standin.json("suite", "bench.toml", "--devices=1")
    assert [*cards(spread)] == [*cards(standin.json("suite", "bench.toml"))] and spread["sweeps"]


def test_a_gpu_that_is_not_there_and_a_case_on_the_cpu(standin):
    cpu = f'name = "c"\nmodel = "{standin.onnx("mlp")}"\nprovider = "cpu"'
    write_suite(standin, 'model = "a.engine"', cpu, engines="a")
    result = standin.json("suite", "bench.toml", "--devices=0,5", code=3)
    assert "There is no GPU 5" in result["failures"][0]["message"]
    assert [run["name"] for run in result["runs"]] == ["c"]
    for flags in (("--devices", "0,0"), ("--devices", "x"), ("--devices", "0", "--device", "1")):
        assert "--devices" in standin.error("run", "a.engine", *flags)


def test_ctrl_c_ends_every_gpu_s_work_and_resume_does_the_rest(standin):
    write_suite(standin, 'model = "*.engine"', engines="abcdef")
    standin.world |= {"gpus": 2, "real_s": 0.4, "log": True}
    with standin.start("suite", "bench.toml", "--devices", "all", "--format", "json") as process:
        until(lambda: logged(standin, "working") >= 4)
        process.send_signal(signal.SIGINT)
        finished = len(json.loads(process.communicate()[0])["runs"])
    assert process.returncode == 130 and 2 <= finished < 6 and not standin.leftovers()
    standin.calls()
    assert len(standin.json("suite", "bench.toml", "--devices=all", "--resume")["runs"]) == 6
    assert logged(standin, "working") <= 6 - finished


def test_two_commands_take_turns_unless_one_opts_out(machine):
    engine = machine.engine("mlp")
    with machine.start("run", engine, "--duration", "1000000s") as first:
        try:
            lock = until(lambda: [*(machine.folder / ".device").glob("*.lock")])[0]
            until(lambda: lock.read_text().startswith(f"{first.pid} "))
            with machine.start("run", engine, *QUICK, "--share-gpu") as sharing:
                assert "Waiting" not in sharing.communicate()[1] and sharing.returncode == 0
            second = machine.start("run", engine, *QUICK, "--timeout", "8s", "--format", "json")
            said = next(line for line in second.stderr if "Waiting" in line)
            assert f"process {first.pid}" in said and second.poll() is None
        finally:
            first.kill()
    out, rest = second.communicate()
    assert second.returncode == 0 and "Waiting" not in rest, rest
    assert json.loads(out)["runs"][0]["metrics"]


def test_waiting_does_not_count_towards_the_timeout_and_other_gpus_are_free(standin):
    engine = standin.engine("mlp")
    standin.world |= {"gpus": 2, "real_s": 6, "log": True}
    with standin.start("run", engine, *QUICK):
        until(lambda: logged(standin, "working"))
        standin.world["real_s"] = 0
        with standin.start("run", engine, *QUICK, "--timeout", "4s") as waiting:
            with standin.start("run", engine, *QUICK, "--device", "1") as other:
                assert "Waiting" not in other.communicate()[1]
            assert "Waiting" in waiting.communicate()[1] and waiting.returncode == 0
    on_first = [x["call"] for x in standin.calls("working", "worked") if x["gpu"] == 0]
    assert on_first == ["working", "worked"] * 2


def test_a_lock_that_cannot_be_made_is_a_warning(standin):
    standin.variables["TRTBENCH_LOCK_DIR"] = os.devnull
    assert "no-turns" in codes(standin.run("mlp"))


def test_live_cases_pair_off_by_their_wildcards(standin):
    live = 'base = "old/*.engine"\nmodel = "new/*.engine"\nrounds = 4\ncheck-outputs = true'
    engines = ("old/same", "new/same", "new/added", "old/gone", "plain")
    write_suite(standin, live + '\nthreshold = "3%"', 'model = "plain.engine"', engines=engines)
    for side, name in (("old", "deep"), ("new", "deeper")):
        standin.copy(standin.engine(name), f"{side}/slow.engine")
    for flags in (("--save-baseline", "base.json"), ("--devices", "0", "--baseline", "base.json")):
        result = standin.json("suite", "bench.toml", *flags, code=1)
        rows = {x["name"]: (x["verdict"], x["evidence"]) for x in result["comparisons"] if x["gated"]}
        assert (rows["same"], rows["slow"]) == (("same", "rounds"), ("regressed", "rounds"))
        assert [x["name"] for x in result["failures"]] == ["gone"]
        assert [x["name"] for x in result["unjudged"]] == ["added"] * ("plain" not in rows)
        assert len(result["runs"]) == 4
    assert rows["plain"][1] == "assumed-noise"
