import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trtexec_samples import layer_info, log, profile, times, write
from trtbench import codec
from trtbench.compare.stored import SIZE_LIMIT, is_stored, load
from trtbench.errors import InputError
from trtbench.spec.result import SCHEMA, Failure, Result, Run, Summary

ENGINE = b"ftrt" + bytes(range(256)) * 4
MINIMAL = {
    "name": "net",
    "engine": {},
    "environment": {},
    "settings": {},
    "shapes": {"x": [1, 3]},
    "metrics": {"gpu_ms": {"count": 0, "min": 0, "median": 0}},
    "throughput_per_s": 0,
    "memory_bytes": {"weights": 0},
    "layers": [{"name": "", "ms": 0}],
    "warnings": [{"code": "", "message": ""}],
}


def stored(*runs, **fields):
    return json.dumps(codec.encode(Result(runs=list(runs), **fields)))


def document(**fields):
    return json.dumps({"schema": SCHEMA, "runs": [MINIMAL | fields]})


def test_a_result_comes_back_as_it_was(tmp_path):
    run = Run(name="net", metrics={"gpu_ms": Summary(median=1.5, interval=(1.4, 1.6))})
    (path,) = write(tmp_path, {"any.name": stored(run, conclusion="Fine.").encode("utf-16")})
    assert load(str(path)) == Result(runs=[run], conclusion="Fine.")


def test_few_keys_are_needed_and_unknown_ones_are_ignored(tmp_path):
    text = json.dumps(json.loads(document(colour="x" * 50_000)), sort_keys=True)
    write(tmp_path, {"r.json": text})
    (run,) = load(tmp_path).runs
    assert (run.name, run.shapes, run.median("gpu_ms")) == ("net", {"x": [1, 3]}, 0)


def test_shards_merge(tmp_path):
    failure = Failure(name="c", message="Out of memory.", exit_code=3)
    shards = {"shard10.json": stored(Run(name="b"), failures=[failure]), "shard9.json": stored(Run(name="a"))}
    write(tmp_path, shards)
    result = load(tmp_path, tmp_path / "shard9.json")
    assert [run.name for run in result.runs] == ["a", "b"]
    assert (result.failures, result.exit_code) == ([failure], 3)


@pytest.mark.parametrize("earlier", ["11:00:00+02:00", "11:00:00+0200", "09:00:00.5Z"])
def test_a_history_is_in_order_of_date(tmp_path, earlier):
    dates = ["2025-03-20T10:00:00Z", None, f"2025-03-20T{earlier}"]
    files = {f"{i}.json": stored(Run(name="net", created=date)) for i, date in enumerate(dates)}
    write(tmp_path, files | {"old/run.log": log()})
    found = [run.created for run in load(tmp_path).runs]
    assert found == ["2025-03-14T09:26:53", None, dates[2], dates[0]]


def test_other_files_in_a_folder_are_skipped(tmp_path):
    others = {
        "net.engine": ENGINE,
        "package.json": '{"name": "x"}',
        "check.sh": 'grep "&&&& PASSED TensorRT.trtexec" run.log',
        "build.log": log("--onnx=n.onnx --skipInference", []),
        "stderr.log": "",
        ".cache/r.json": document()[:50],
    }
    write(tmp_path, others)
    with pytest.raises(InputError, match="holds no results"):
        load(tmp_path)
    write(tmp_path, {"deep/er/ci.txt": ("Installing\n" * 9000 + log()).encode("utf-16")})
    assert [run.name for run in load(tmp_path).runs] == ["net"]


@pytest.mark.parametrize(
    "content", [document()[:50], log(status="FAILED"), times()[:99], "", "\n", f"== TensorRT ==\n{document()}"]
)
def test_damage_in_a_folder_is_an_error(tmp_path, content):
    write(tmp_path, {"good.json": document(), "bad.json": content})
    with pytest.raises(InputError, match=r"bad\.json"):
        load(tmp_path)


@pytest.mark.parametrize(
    "content, words",
    [
        (document().replace("result/1", "result/2"), r"(?s)newer trtbench.*Upgrade"),
        (document().replace("result/1", "result/x"), "schema is not"),
        (document(throughput_per_s=float("nan")), "holds NaN"),
        (document(throughput_per_s="fast"), r"runs\[0\].throughput_per_s must be"),
        (document(metrics={"gpu_ms": {"median": -1}}), "gpu_ms of 'net' is negative"),
        (document(settings={"a": 7}).replace("7", "1e999"), "out of range"),
        (document().replace('"engine":', '"engine"'), "damaged at line 1"),
        (document()[:-9], "cut off"),
        (document(throughput_per_s=-1), "throughput_per_s of 'net' is negative"),
        (document(processes=[{"samples": {"gpu_ms": [1, -1]}}]), "gpu_ms of 'net' is negative"),
        (document(layers=[{"name": "a", "ms": 1e308}]), "layer's time of 'net' is too large"),
        (f"[W] old driver\n\n{document()}", "text before its JSON, which starts at line 3"),
        (f"```json\n{times()}\n```", "text before its JSON, which starts at line 2"),
        (f"{document()}\nDone.", "more text follows its JSON, at line 2"),
        (document()[:-2] + "," + "[" * 100_000, "too deep"),
        (document(settings={"a": 7}).replace("7", "[" * 800 + "]" * 800), "more than 64 levels"),
        ('{"runs": []}', "is not a result"),
        ("[1, 2]", "is not a result"),
        (" \n", "is empty"),
        (ENGINE, "is a model"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_files_that_cannot_be_used(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        load(*write(tmp_path, {"r.json": content}))


def test_nothing_to_load(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "missing.json")
    with pytest.raises(InputError, match="No results were named"):
        load()


def test_the_size_limit(tmp_path):
    (path,) = write(tmp_path, {"times.json": times()})
    os.truncate(path, SIZE_LIMIT + 1)
    with pytest.raises(InputError, match="larger than 512 MiB"):
        load(path)


def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    os.write(writer, document().encode())
    os.close(writer)
    try:
        assert is_stored(Path(f"/dev/fd/{reader}"))
        assert load(f"/dev/fd/{reader}").runs[0].name == "net"
    finally:
        os.close(reader)


def test_is_stored(tmp_path):
    results = {"a/1": document(), "a/2": log(), "a/3": times(), "a/4": profile()}
    assert all(map(is_stored, write(tmp_path, results | {"a/5": layer_info(), "b/log": log()})))
    models = {"b/net": ENGINE, "c/net.onnx": b"\x08\x08\x12\x07pytorch", "c/x.json": "{}"}
    assert not any(map(is_stored, write(tmp_path, models)))
    assert [is_stored(tmp_path / name) for name in "abcd"] == [True, False, False, False]


def test_own_results_load_without_numpy(tmp_path):
    (path,) = write(tmp_path, {"r.json": document()})
    code = (
        "import sys; from trtbench.compare.stored import load; "
        "print(load(sys.argv[1]).runs[0].name, 'numpy' in sys.modules)"
    )
    root = Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", code, path], cwd=root, text=True)
    assert output.split() == ["net", "False"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "graph", "gpu_ms", "median"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.sampled_from([*MINIMAL, "created", "method", "processes"]), VALUES)
def test_any_value_anywhere_loads_or_is_an_input_error(tmp_path_factory, key, value):
    files = {"first.json": document(), "second.json": document(**{key: value})}
    with contextlib.suppress(InputError):
        assert len(load(*write(tmp_path_factory.getbasetemp(), files)).runs) == 2
