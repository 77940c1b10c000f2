"""Several models in one command, and in one process."""

import itertools

import pytest

from tests.machines import QUICK, UNGATED


def by_name(result):
    return {run["name"]: run for run in result["runs"]}


def test_each_is_shown_alone_and_shared(machine):
    models = machine.engine("affine"), machine.engine("heavy")
    flags = ("--together", "--rate", "affine=300/s", "--max-batch=2", "--cuda-graph")
    runs = by_name(machine.json("run", *models, *flags, "--warmup=0s", "--duration=0.2s"))
    assert list(runs) == ["affine alone", "affine shared", "heavy alone", "heavy shared"]
    shared, alone = runs["affine shared"], runs["affine alone"]
    assert (shared["method"]["shared_with"], shared["load"]["offered_per_s"]) == (["heavy"], 300)
    assert set(shared["metrics"]) == {"request_ms", "queue_ms", "service_ms"}
    assert shared["memory_bytes"]["weights"] == alone["memory_bytes"]["weights"]
    assert runs["heavy shared"]["load"]["arrivals"] == "closed"
    assert runs["heavy shared"]["samples_per_s"] > 0
    if machine.kind == "standin":  # other tests share a real card, and can hide a process's total
        weights = runs["heavy alone"]["memory_bytes"]["weights"]
        assert shared["memory_bytes"]["total"] > alone["memory_bytes"]["total"] + weights


def test_neighbours_run_in_the_same_process_at_their_own_rate(standin):
    models = standin.engine("affine"), standin.engine("mlp")
    standin.world["log"] = True
    flags = ("--rate", "affine=100/s,mlp=400/s", "--arrivals=constant", "--duration=1s")
    standin.cli("run", *models, "--together", *flags)
    calls = standin.calls("enqueue")
    processes = [list(own) for _, own in itertools.groupby(calls, lambda call: call["process"])]
    last = [call["nodes"] for call in processes[1][-400:]]  # of affine shared
    assert last.count(6) / last.count(2) == pytest.approx(4, rel=0.05)


def test_on_the_cpu_and_in_a_suite(host):
    host.write(
        "s.toml",
        f'[[case]]\nname = "pair"\nmodel = ["{host.onnx("affine")}", "{host.onnx("text")}"]\n'
        'together = true\nprovider = "cpu"\nshapes = "ids:2x8"\nduration = "0.1s"\n'
        'rate = { affine = "200/s" }\n',
    )
    runs = by_name(host.json("suite", "s.toml", "--save-baseline=base.json"))
    assert runs["pair affine shared"]["load"]["requests"] == 20
    assert runs["pair text shared"]["shapes"] == {"ids": [2, 8], "mask": [2, 8]}
    result = host.json("suite", "s.toml", "--baseline=base.json", *UNGATED)
    assert {row["name"] for row in result["comparisons"] if row["gated"]} == set(runs)


@pytest.mark.parametrize("kind", ["engine", "onnx"])
def test_a_flag_that_names_an_input_is_for_the_models_that_have_it(standin, kind):
    models = [getattr(standin, kind)(name) for name in ("affine", "text")]
    flags = ("--shapes=x:4x16,ids:2x3,mask:2x3", "--input", "ids=1", "--runtime=tensorrt")
    affine, text = standin.json("run", *models, *flags, *QUICK)["runs"]
    assert (affine["shapes"], affine["settings"]["inputs"]) == ({"x": [4, 16]}, [])
    assert (text["shapes"]["ids"], text["settings"]["inputs"]) == ([2, 3], ["ids=1"])
    error = standin.error("run", *models, "--shapes=idz:2x3")
    assert "No model has an input named 'idz'. Did you mean 'ids'?" in error
