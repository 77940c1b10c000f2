"""A Jetson, as a made-up tree of the files that NVIDIA's developer guide describes."""

import json

import pytest

from tests.machines import QUICK, codes

_RAILS = "sys/bus/i2c/drivers/ina3221"
NANO = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "var/lib/nvpmodel/status": "pmode:0002 fmode:quiet",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=2 NAME=OLD >\n< POWER_MODEL ID=20 NAME=7W >\n"
    "< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n",
    "sys/class/devfreq/15340000.vic/cur_freq": "115200000",
    "sys/class/devfreq/17000000.gpu/cur_freq": "624750000",
    "sys/class/devfreq/17000000.gpu/min_freq": "306000000",
    "sys/class/devfreq/17000000.gpu/max_freq": "624750000",
    "sys/class/thermal/thermal_zone0/type": "cpu-thermal",
    "sys/class/thermal/thermal_zone0/temp": "60000",
    "sys/class/thermal/thermal_zone1/type": "gpu-thermal",
    "sys/class/thermal/thermal_zone1/temp": "48625",
    "sys/class/thermal/cooling_device3/type": "gpu-throttle-alert",
    "sys/class/thermal/cooling_device3/cur_state": "0",
}


def rails(chip, **watts):
    folder = f"{_RAILS}/1-004{chip}/hwmon/hwmon{chip + 3}"
    files = {}
    for channel, (name, rail_watts) in enumerate(watts.items(), 1):
        files[f"{folder}/in{channel}_label"] = name
        files[f"{folder}/in{channel}_input"] = "5000"
        files[f"{folder}/curr{channel}_input"] = str(rail_watts * 200)
    return files


THOR_RAILS = rails(0, VDD_GPU=40, VDD_CPU_SOC_MSS=12, VIN_SYS_5V0=9)


def become(machine, files, **world):
    root = machine.folder / f"root{len(list(machine.folder.glob('root*')))}"
    for name, text in files.items():
        machine.write(root / name, f"{text}\n")
    machine.world |= {"jetson": str(root), "name": "Orin", "nvml": False, "sms": 8} | world


@pytest.mark.parametrize(
    "power, watts",
    [
        (rails(0, VDD_IN=9, VDD_CPU_GPU_CV=4, VDD_SOC=2), 9),
        (rails(0, VDD_GPU_SOC=20, VDD_CPU_CV=5, VIN_SYS_5V0=7) | rails(1, VDDQ_VDD2_1V8AO=3), 32),
        (rails(0, VDD_GPU_SOC=20), None),
        (THOR_RAILS | {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 71250000}, 71.25),
        (THOR_RAILS, None),
    ],
)
def test_the_board_and_its_sensors_are_recorded(standin, power, watts):
    become(standin, NANO | power)
    run = standin.run("mlp")
    assert [run["environment"][key] for key in ("board", "power_mode", "sm_count")] == [
        "NVIDIA Jetson Orin Nano Developer Kit",
        "2 (MAXN_SUPER)",
        8,
    ]
    reading = run["processes"][0]["readings"][0]
    assert (reading["sm_clock_mhz"], reading["temperature_c"]) == (625, 49)
    assert reading.get("power_w") == watts
    assert not codes(run) & {"throttled", "instrument-failed"}


def test_heat_is_warned_of_with_a_jetson_s_remedy(standin):
    become(standin, NANO | {"sys/class/thermal/cooling_device3/cur_state": "1"})
    text = standin.cli("run", standin.engine("mlp"), *QUICK).stdout
    assert "throttled by heat" in text
    assert "nvidia-smi" not in text
    assert "Orin Nano Developer Kit\n" in text and "power mode 2 (MAXN_SUPER)" in text
    assert "sudo jetson_clocks" in standin.cli("doctor").stdout


@pytest.mark.parametrize(
    "files, world, words",
    [
        ({"proc/device-tree/model": "NVIDIA Jetson AGX Orin"}, {}, "board: base NVIDIA Jetson Orin"),
        ({"var/lib/nvpmodel/status": "pmode:0020"}, {}, "base 2 (MAXN_SUPER), new 20 (7W)"),
        ({}, {"sms": 16}, "sm_count: base 8, new 16"),
        ({}, {"memory": 2 << 30}, "gpu_memory: base 1.00 GiB, new 2.00 GiB"),
        ({"etc/nvpmodel.conf": ""}, {"memory": 1000 << 20}, None),
        (dict.fromkeys(NANO, ""), {}, None),
    ],
)
def test_another_orin_s_baseline_is_refused(standin, files, world, words):
    become(standin, NANO)
    standin.cli("run", standin.engine("mlp"), *QUICK, "-o", "base.json")
    become(standin, NANO | files, **world)
    command = ("compare", "base.json", standin.engine("mlp"), "--fail-on=never")
    if words:
        assert words in standin.error(*command)
    else:
        assert standin.json(*command)["differences"] == []


def test_a_baseline_that_lacks_these_facts_is_taken(standin):
    become(standin, NANO)
    result = standin.json("run", standin.engine("mlp"), *QUICK)
    for key in ("board", "power_mode", "sm_count"):
        del result["runs"][0]["environment"][key]
    standin.write("old.json", json.dumps(result))
    assert standin.json("compare", "old.json", standin.engine("mlp"))["comparisons"]
