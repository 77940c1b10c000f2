"""The builder's options sweep in `run` and in suites, and make the sides of a `compare`."""

import pytest

from benchmarks import models
from tests.machines import QUICK, RTX, UNGATED
from trtbench.errors import InputError
from trtbench.spec import flag_parsing, flags

CLASSIC = ("--runtime", "tensorrt", *QUICK)
TWO_ROUNDS = (*CLASSIC, "--rounds", "2", *UNGATED)


@pytest.fixture
def user(standin):
    standin.copy(standin.onnx("mlp"), "m.onnx")
    standin.world["log"] = True
    return standin


def levels_built(user):
    return [call["options"]["builder_optimization_level"] for call in user.calls("build")]


def sweep(flag, *texts):
    return flag_parsing.run_settings({flags.BY_NAME[flag]: texts})


def test_a_list_of_levels_is_a_build_and_a_run_each(user):
    result = user.json("run", "m.onnx", *CLASSIC, "--opt-level=3,5")
    assert [run["name"] for run in result["runs"]] == ["m opt-level=3", "m opt-level=5"]
    assert levels_built(user) == [3, 5]
    assert result["sweeps"][0]["runs"] == ["m opt-level=3", "m opt-level=5"]


def test_a_suite_takes_the_list_too(user):
    user.write("s.toml", "[[case]]\nmodel = 'm.onnx'\nopt-level = [1, 2]")
    assert len(user.json("suite", "s.toml", *CLASSIC)["runs"]) == 2
    assert levels_built(user) == [1, 2]


@pytest.mark.parametrize(
    "texts, cases",
    [
        (["fp16,int8"], [("fp16", "int8")]),
        (["fp16", "int8"], [("fp16", "int8")]),
        (["FP32"], [("fp32",)]),
        (["fp32, fp16"], [("fp32",), ("fp16",)]),
        (["fp16", "fp32"], [("fp16",), ("fp32",)]),
        (["fp32,fp16,int8+fp16"], [("fp32",), ("fp16",), ("int8", "fp16")]),
    ],
)
def test_a_list_of_precisions_sweeps_only_if_it_has_fp32(texts, cases):
    assert [settings.build.precision for settings in sweep("--precision", *texts)] == cases


def test_an_option_of_one_precision_leaves_the_others_alone():
    given = {flags.BY_NAME["--precision"]: ["fp32,fp16,int8"], flags.BY_NAME["--weights-only"]: []}
    cases = flag_parsing.run_settings(given)
    assert [settings.build.weights_only for settings in cases] == [False, False, True]


def test_a_later_flag_still_replaces_an_earlier_one():
    assert [settings.build.opt_level for settings in sweep("--opt-level", "3", "5")] == [5]


def test_a_thousands_comma_is_no_list():
    sizes = [settings.build.workspace_bytes for settings in sweep("--workspace", "1GiB,512MiB")]
    assert sizes == [1 << 30, 1 << 29]
    with pytest.raises(InputError, match="'2' has no unit"):
        sweep("--workspace", "2,048MiB")


def test_the_values_of_a_list_are_the_sides_of_a_comparison(user):
    result = user.json("compare", "m.onnx", *TWO_ROUNDS, "--opt-level=3,4,5")
    assert sorted(levels_built(user)) == [3, 4, 5]
    assert [(row["name"], row["base"], row["new"]) for row in result["differences"]] == [
        ("m opt-level=4", "3", "4"),
        ("m opt-level=5", "3", "5"),
    ]


def test_fp32_can_be_either_side_and_the_outputs_are_checked(user):
    result = user.json("compare", "m.onnx", *TWO_ROUNDS, "--precision=fp16,fp32")
    assert sorted("FP16" in call["flags"] for call in user.calls("build")) == [False, True]
    assert result["runs"][0]["settings"]["build"]["precision"] == ["fp32"]
    assert [check["passed"] for check in result["runs"][0]["output_checks"]] == [True]


def test_the_api_gives_each_side_its_settings(user):
    said = user.python("""
import trtbench as t
shared = dict(runtime="tensorrt", rounds=2, iterations=5, warmup_s=0)
sides = [t.RunSettings(**shared, context=t.ContextSettings(allocation=way))
         for way in ("static", "profile")]
print([(row.base, row.new) for row in t.compare("m.onnx", settings=sides).differences])
""")
    assert said == "[('static', 'profile')]\n"


def test_a_stored_sweep_is_rerun_at_the_level_that_is_named(user):
    user.cli("run", "m.onnx", *CLASSIC, "--opt-level=3,5", "-o", "old.json")
    result = user.json("compare", "old.json", "m.onnx", *CLASSIC, "--opt-level=5")
    assert [run["name"] for run in result["runs"]] == ["m opt-level=5"]


@pytest.mark.parametrize(
    "arguments, words",
    [
        (("compare", "m.onnx", "m.onnx", "--opt-level", "3,5"), "models or the values of a list"),
        (("compare", "m.onnx", "--batch", "1,2"), "not a sweep"),
        (("compare", "m.onnx", "--precision", "fp32"), "nothing to compare"),
        (("build", "m.onnx", "--opt-level", "3,5"), "not a sweep"),
        (("run", "m.onnx", "--opt-level", "3,9"), "at most 5"),
    ],
)
def test_a_list_that_cannot_apply_is_refused(user, arguments, words):
    assert words in user.error(*arguments)


def test_fp32_is_refused_for_a_model_that_is_not(host):
    models.one_kernel().save(host.folder / "half.onnx")
    flags = (*RTX, "--precision=fp32")
    assert "this one computes in fp16" in host.error("build", "half.onnx", *flags)
    assert "Wrote" in host.cli("build", host.onnx("mlp"), "-o", "m.engine", *flags).stdout
