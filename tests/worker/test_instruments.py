"""A run goes on without an optional instrument that fails or crashes its worker."""

import pytest

from tests.machines import FEW, QUICK, codes, message

# A CUPTI that starts, and then does whatever is put here.
_CUPTI = """
import enum, os, signal
ActivityKind = enum.Enum("_", "CONCURRENT_KERNEL MEMSET MEMCPY")
activity_register_callbacks = activity_enable = activity_disable = lambda *_: None
def activity_flush_all(flags):
    {}
"""


def with_cupti(machine, flush):
    machine.write("cupti/__init__.py", "")
    machine.write("cupti/cupti.py", _CUPTI.format(flush))
    machine.put_first_on_path(machine.folder)


@pytest.mark.parametrize(
    "call, doing, absent, present",
    [
        ("allocator", "counting", {"weights", "temporary"}, {"total", "io", "gpu_ms"}),
        ("nvml", "sensors", {"total"}, {"weights", "gpu_ms"}),
        ("power", "sensors", {"total"}, {"weights", "gpu_ms"}),
        ("hold", "holding", {"gpu_ms"}, {"weights", "total", "pipelined_gpu_ms"}),
    ],
)
def test_a_crash_costs_only_that_instrument_s_figures(standin, call, doing, absent, present):
    engine = standin.engine("mlp")
    standin.world.update(crashes_in=[call], nvml_s=0.15)
    run = standin.run(engine)
    figures = {*run["memory_bytes"], *run["metrics"]}
    assert (figures & absent, figures & present) == (set(), present)
    assert doing in message(run, "instrument-failed")
    assert "Segmentation fault" in message(run, "instrument-failed")
    assert doing in standin.cli("run", engine, *QUICK).stdout


def test_several_can_fail_in_a_comparison(standin):
    engine = standin.engine("mlp")
    standin.world["crashes_in"] = ["allocator", "power", "hold", "kernel"]
    result = standin.json("compare", engine, engine, *FEW, "--fail-on=never")
    assert (result["comparisons"][0]["metric"], result["comparisons"][0]["count"]) == ("pipelined_gpu_ms", 3)
    assert [warning["code"] for warning in result["runs"][0]["warnings"]].count("instrument-failed") == 4


def test_a_limit_on_a_lost_figure_does_not_pass(standin):
    engine = standin.engine("mlp")
    standin.world["crashes_in"] = ["allocator"]
    run = standin.run(engine, "--limit", "engine_memory_bytes=1GiB", code=3)
    assert not run["limits"][0]["passed"]


@pytest.mark.parametrize(
    "flush, code",
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "instrument-failed"),
        ("raise KeyError", "layers-from-profiler"),
        ("pass", "layers-from-profiler"),
    ],
)
def test_the_profiler_stands_in_for_cupti_unless_that_was_demanded(standin, flush, code):
    with_cupti(standin, flush)
    run = standin.run("mlp", "--layers")
    assert (run["layer_profile"]["method"], len(run["layers"])) == ("profiler", 6)
    assert "CUPTI" in message(run, code)
    standin.error("run", standin.engine("mlp"), *QUICK, "--layer-method", "cupti", code=3)


def test_the_times_outlive_a_profiler_that_crashes(standin):
    standin.world["crashes_in"] = ["profiler"]
    run = standin.run("mlp", "--layers")
    assert run["metrics"]["gpu_ms"] and not run["layers"]
    assert "no layer times" in message(run, "instrument-failed")


def test_an_engine_s_own_crash_is_still_an_error(standin):
    engine = standin.engine("mlp")
    assert "instrument-failed" not in codes(standin.run(engine))
    standin.world["on_load"] = "crash"
    text = standin.error("run", engine, code=3)
    assert "crashed (Segmentation fault)" in text
    assert "counting" not in text


def test_the_power_and_the_temperature_are_read(machine):
    reading = machine.run("mlp")["processes"][0]["readings"][0]
    assert 1 < reading["power_w"] < 2000 and 0 < reading["temperature_c"] < 110


@pytest.mark.parametrize("lacked, watts", [("temperature_v", 100), ("instant power", None)])
def test_an_older_driver_gives_what_it_has(standin, lacked, watts):
    standin.world["nvml_lacks"] = [lacked]
    reading = standin.run("mlp")["processes"][0]["readings"][0]
    assert (reading["temperature_c"], reading.get("power_w")) == (40, watts)
