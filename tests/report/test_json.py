import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import results, schema
from trtbench.compare.stored import load
from trtbench.files.result_json import dumps, render
from trtbench.spec.result import Process, Result, Run
from trtbench.spec.warnings import Notice
from trtbench.text import unique_names

Draft202012Validator = pytest.importorskip("jsonschema").Draft202012Validator

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads(schema.text()))


@pytest.mark.parametrize("example", results.EXAMPLES)
def test_a_result_is_valid_and_loads_as_it_was(tmp_path, validator, example):
    text = render(example())
    validator.validate(json.loads(text))
    (tmp_path / "r.json").write_text(text, encoding="ascii")
    assert load(tmp_path / "r.json") == example()


def test_layout():
    value = {"shape": (1, 3), "names": ["a"], "none": [], 7: {}, "notice": Notice(code="c")}
    assert dumps(value) == (
        '{\n  "shape": [1, 3],\n  "names": [\n    "a"\n  ],\n  "none": [],\n  "7": {},\n'
        '  "notice": {\n    "code": "c",\n    "message": ""\n  }\n}\n'
    )


def test_samples_take_one_line():
    samples = [index / 1000 for index in range(60_000)]
    text = render(Result(runs=[Run(name="a", processes=[Process(samples={"gpu_ms": samples})])]))
    assert text.count("\n") < 60
    assert json.loads(text)["runs"][0]["processes"][0]["samples"]["gpu_ms"] == samples


def test_empty_lists_stay_and_absent_figures_go():
    document = json.loads(render(Result(runs=[Run(name="a")])))
    (run,) = document["runs"]
    assert document["comparisons"] == run["layers"] == run["warnings"] == []
    assert run["metrics"] == {}
    assert "throughput_per_s" not in run


@pytest.mark.parametrize("value", [float("nan"), [1.0, float("inf")], {"a": ["b", float("nan")]}])
def test_numbers_that_json_lacks_are_refused(value):
    with pytest.raises(ValueError, match="JSON compliant"):
        dumps(value)


@given(VALUES)
def test_any_value_comes_back(value):
    assert json.loads(dumps(value)) == value


def test_unique_names():
    names = ["a", "a", "a #2", "a", "", "\n", "\\n"]
    assert unique_names(names) == ["a", "a #3", "a #2", "a #4", "unnamed", "\\n", "\\n #2"]


def test_the_published_schema_is_valid():
    Draft202012Validator.check_schema(schema.schema())


@pytest.mark.parametrize("arguments", [("mlp", "--streams=2"), ("decoder", "--new-tokens=3")])
def test_the_schema_describes_the_keys_of_a_run_s_maps(standin, arguments):
    run = standin.run(*arguments)
    for key, name in schema.MAPS.items():
        assert set(run.get(key, ())) <= set(schema.KEYS[name])
    assert not [text for text in schema.KEYS["Metrics"].values() if text.endswith(": ")]


@pytest.mark.parametrize(
    "run, valid",
    [
        ({"name": "a", "from_a_later_release": 1, "metrics": {"later_ms": {}}}, True),
        ({}, False),
        ({"name": "a", "metrics": {"gpu_ms": {"median": "1"}}}, False),
        ({"name": "a", "throughput_interval": [1]}, False),
        ({"name": "a", "method": {"graph": "maybe"}}, False),
    ],
)
def test_what_the_schema_allows(validator, run, valid):
    assert validator.is_valid({"schema": "trtbench.result/1", "runs": [run]}) == valid


def test_formats_for_programs_import_nothing_heavy():
    code = (
        "import sys; "
        "from trtbench.files import result_json; "
        "from trtbench.report.formats import bencher, csv, github_benchmark, junit, perfetto; "
        "print(sorted({'numpy', 'rich'} & set(sys.modules)))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"
