"""`--input` with the JSON of Polygraphy and of perf_analyzer."""

import base64
import io
import json

import numpy as np
import pytest

from tests.machines import CPU

ROW = np.arange(16, dtype=np.float32)
LISTED = ROW.tolist()
B64 = {"b64": base64.b64encode(ROW.tobytes()).decode()}


def encoded(array):
    file = io.BytesIO()
    np.save(file, array)
    return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}


def encoded_long_ago(array):
    file = io.BytesIO()
    np.savez(file, array)
    marker = {"__polygraphy_encoded_ndarray": "polygraphy_serialized_json_type"}
    return {"array": file.getvalue().decode("latin-1"), **marker}


def outputs(host, model, document, *flags):
    host.write("in.json", json.dumps(document))
    return host.outputs(host.onnx(model), *CPU, "--input", "in.json", *flags)[0]


@pytest.mark.parametrize(
    "document",
    [
        [{"x": encoded(ROW[None])}],
        {"x": encoded(ROW[None].astype(">f8"))},
        [{"x": encoded_long_ago(ROW[None])}],
        {"data": [{"x": LISTED}]},
        {"data": [{"x": list(range(16)), "model": "affine"}], "validation_data": [{"y": []}]},
        {"data": [{"x": {"content": LISTED, "shape": [16]}}]},
        {"data": [{"x": {"content": LISTED, "shape": [1, 16]}}]},
        {"data": [{"x": B64}]},
        {"data": [[{"x": {"content": B64, "shape": [16]}}]]},
    ],
)
def test_one_sample(host, document):
    np.testing.assert_array_equal(outputs(host, "affine", document)["y"], 2 * ROW[None] + 1)


@pytest.mark.parametrize("flags", [("--batch", "3"), ("--shapes", "x:3x16")])
def test_perf_analyzer_s_request_fills_a_batch(host, flags):
    arrays = outputs(host, "affine", {"data": [{"x": LISTED}]}, *flags)
    np.testing.assert_array_equal(arrays["y"], [2 * ROW + 1] * 3)


IDS = [[1, 2, 3], [4, 5, 6], [7, 8, 9, 10]]
STEPS = [{"ids": ids, "mask": [1] * len(ids)} for ids in IDS]


def as_feed_dict(step):
    return {name: encoded(np.array([values])) for name, values in step.items()}


@pytest.mark.parametrize(
    "document", [[as_feed_dict(step) for step in STEPS], {"data": STEPS}, {"data": [STEPS[:2], STEPS[2:]]}]
)
def test_several_samples(machine, document):
    machine.write("in.json", json.dumps(document))
    arrays, run = machine.outputs("text", "--input", "in.json")
    assert {name: y.tolist() for name, y in arrays.items()} == {f"{index}/y": [ids] for index, ids in enumerate(IDS)}
    assert run["dataset"]["samples"] == 3


def test_polygraphy_s_folder_of_iterations(host):
    for index in range(2):
        host.write(f"in/{index:010}.json", json.dumps({"x": encoded(ROW[None] * index)}))
    arrays, _ = host.outputs(host.onnx("affine"), *CPU, "--input", "in")
    assert [y[0, 1] for y in arrays.values()] == [1, 3]


@pytest.mark.parametrize(
    "document, words",
    [
        ([{"ids": {"tensor": "gAI=", "polygraphy_class": "Tensor"}}], "a PyTorch tensor"),
        ([{"ids": encoded(np.array([{}], object))}], "not numbers"),
        ([{"ids": {"array": "no base64", "polygraphy_class": "ndarray"}}], "is damaged"),
        ({"lst": [], "polygraphy_class": "RunResults"}, "Polygraphy's outputs"),
        ({"runs": []}, "not a file of inputs"),
        ({"data": []}, "no sample"),
        ({"data": [3]}, "names no inputs"),
        ({"data": [{"idz": [1]}]}, "Did you mean 'ids'"),
        ({"data": [{"ids": ["one"]}]}, "does not hold numbers"),
        ({"data": [{"ids": [1.5]}]}, "1.5, which is no int64"),
        ({"data": [{"ids": {"b64": "AAAA"}}]}, "3 bytes"),
        ({"data": [{"ids": {"content": [1, 2, 3], "shape": [2]}}]}, "3 values, which do not"),
        ({"data": [{"ids": {"content": [1], "shape": "1"}}]}, "not a list of sizes"),
        ({"data": [{"ids": [1]}, {"mask": [1]}]}, "In the sample '1'"),
    ],
)
def test_a_bad_file_names_its_fault(host, document, words):
    host.write("in.json", json.dumps(document))
    assert words in host.error("run", host.onnx("text"), *CPU, "--input", "in.json")


def test_files_must_have_as_many_samples(host):
    host.write("a.json", json.dumps({"data": [{"ids": [1]}] * 2}))
    host.write("b.json", json.dumps({"data": [{"mask": [1]}] * 3}))
    flags = ("--input", "a.json", "--input", "b.json")
    assert "cannot be paired" in host.error("run", host.onnx("text"), *CPU, *flags)
