"""`doctor --self-test`."""

import pytest


def states(machine, code):
    findings = machine.json("doctor", "--self-test", code=code)["findings"]
    return {f["part"][6:]: f["status"] for f in findings if f["part"].startswith("test: ")}


@pytest.mark.alone
def test_every_feature_is_tried(machine):
    found = states(machine, 0)
    absent = {part for part, status in found.items() if status != "ok"}
    assert len(found) == 13
    assert absent - {"layers by CUPTI"} == (
        {"data-dependent output"} if machine.kind == "gpu" else set()
    )


def test_wrong_values_exit_1(standin):
    standin.world |= {"tensorrt": "8.6.1.6", "can_hold": False, "miscomputes": "Expand"}
    found = states(standin, 1)
    assert {part for part, status in found.items() if status == "problem"} == {
        "held stream",
        "shape tensor",
    }


def test_a_feature_that_fails_exits_3_and_the_rest_are_still_tried(standin):
    standin.world |= {"tensorrt": "11.1.0.106", "crashes_in": ["profiler", "allocator"]}
    found = states(standin, 3)
    assert {part for part, status in found.items() if status == "problem"} == {
        "memory",
        "layers by profiler",
    }


def test_with_no_gpu_nothing_is_tried(host):
    assert states(host, 3) == {}
