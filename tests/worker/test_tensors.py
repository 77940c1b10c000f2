import numpy as np
import pytest

from tests.machines import codes

X = np.arange(48, dtype=np.float32).reshape(3, 16)


@pytest.mark.parametrize("flags", [(), ("--cuda-graph",)])
def test_a_file_sets_the_values_and_the_shape(machine, flags):
    outputs, run = machine.outputs("affine", *flags, x=np.asfortranarray(X.astype(">f4")))
    np.testing.assert_array_equal(outputs["y"], 2 * X + 1)
    assert run["shapes"] == {"x": [3, 16]}


def test_raw_bytes_constants_and_ranges(machine):
    X[:2].tofile(machine.folder / "x.bin")
    np.testing.assert_array_equal(machine.outputs("affine", "--input", "x=x.bin")[0]["y"], 2 * X[:2] + 1)
    assert (machine.outputs("affine", "--input", "x=1.5")[0]["y"] == 4).all()
    flags = ("--input=ids=90..99", "--input=mask=1", "--shapes=*:8x32")
    assert set(machine.outputs("text", *flags)[0]["y"].flat) == set(range(90, 100))


def test_random_inputs_are_seeded_and_safe_as_indices(standin):
    first, again, other = (standin.outputs("text", "--seed", seed)[0]["y"] for seed in "112")
    assert set(first.flat) == {0, 1}
    assert (first == again).all()
    assert (first != other).any()


def test_a_wrong_file_shows_expected_beside_found(standin):
    engine = standin.engine("affine")
    np.zeros((2, 16)).tofile(standin.folder / "double.bin")
    np.save(standin.folder / "double.npy", np.zeros((2, 16)))
    text = standin.error("run", engine, "--input", "x=double.bin")
    assert "expected 128 bytes (fp32 2x16), found 256. It is twice the size" in text
    assert "expected float32, found float64" in standin.error("run", engine, "--input", "x=double.npy")


def test_an_empty_tensor(machine):
    outputs, run = machine.outputs("empty", "--shapes", "x:0x16")
    assert outputs["y"].shape == (0, 16)
    assert run["memory_bytes"]["io"] == 0


def test_a_shape_tensor_defaults_to_the_profile_s_opt(machine):
    assert machine.outputs("expand", "--input", "x=7")[0]["y"].tolist() == [[7] * 3] * 2
    assert machine.outputs("expand", "--shapes", "size:4x5")[0]["y"].shape == (4, 5)
    assert machine.outputs("expand", size=np.array([3, 1]))[0]["y"].shape == (3, 1)


def test_an_output_whose_shape_depends_on_the_data(standin):
    outputs, run = standin.outputs("nonzero", x=np.float32([0, 5, 0, 0, 2, 1, 0, 0]))
    assert outputs["y"].tolist() == [[1, 4, 5]]
    assert run["output_shapes"] == {"y": [1, 3]}
    assert "stream-not-held" in codes(run)


def test_nan_in_the_outputs_is_warned_of(machine):
    assert "non-finite-outputs" in codes(machine.run("logarithm"))
    assert "non-finite-outputs" not in codes(machine.run("logarithm", "--input", "x=1..2"))


def test_wrong_outputs_exit_1(machine):
    np.save(machine.folder / "x.npy", X)
    np.savez(machine.folder / "ref.npz", y=2 * X + 1)
    flags = ("--input=x=x.npy", "--expect=ref.npz")
    (right,) = machine.run("affine", *flags)["output_checks"]
    assert (right["passed"], right["max_abs_error"], right["cosine"]) == (True, 0, 1)
    (wrong,) = machine.run("tripled", *flags, code=1)["output_checks"]
    assert (wrong["passed"], wrong["max_abs_error"]) == (False, 47)
    assert machine.run("tripled", *flags, "--atol", "50")["output_checks"][0]["passed"]


def test_a_reference_for_another_model_is_bad_input(standin):
    np.savez(standin.folder / "ref.npz", yy=X)
    text = standin.error("run", standin.engine("affine"), "--expect=ref.npz")
    assert "Did you mean 'y'?" in text
