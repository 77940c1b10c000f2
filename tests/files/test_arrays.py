import contextlib
import io
import zipfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.files.arrays import find_arrays, read_npz, write_npz


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


WHOLE = [
    saved(np.save, np.arange(6.0).reshape(2, 3)),
    saved(np.savez, x=np.arange(6)),
    saved(np.savez_compressed, x=np.ones(50), y=np.zeros(2)),
]


def read_arrays(path):
    arrays = find_arrays(path)
    if isinstance(arrays, dict):
        return {name: array.read() for name, array in arrays.items()}
    return arrays.read() if arrays else None


@settings(max_examples=600)
@given(st.sampled_from(WHOLE), st.integers(0, 400), st.binary(max_size=4), st.integers(0, 400))
def test_damaged_files_give_only_clear_errors(tmp_path_factory, data, at, junk, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.npy"
    damaged = data[:at] + junk + data[at + len(junk) :]
    end = len(data) - cut if cut % 2 else len(data)  # half of the files keep their length
    path.write_bytes(damaged[:end])
    with contextlib.suppress(InputError):
        assert isinstance(read_arrays(path), dict | np.ndarray)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(InputError, match="not numbers"):
        read_arrays(tmp_path / "x.npy")


def test_a_file_that_is_cut_short_says_by_how_much(tmp_path):
    (tmp_path / "x.npy").write_bytes(WHOLE[0][:-5])
    with pytest.raises(InputError, match="cut short by 5 bytes"):
        read_arrays(tmp_path / "x.npy")


def test_any_tensor_name_can_be_saved(tmp_path):
    arrays = {"file": np.arange(2), "/a/b:0": np.float16(3)}
    write_npz(tmp_path / "out.npz", arrays)
    np.testing.assert_equal(read_arrays(tmp_path / "out.npz"), arrays)


def test_an_archive_is_opened_as_often_for_many_arrays_as_for_one(tmp_path, monkeypatch):
    for count in (1, 50):
        write_npz(tmp_path / f"{count}.npz", {f"{i}/y": np.full(2, i) for i in range(count)})
    opened = mock.Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zipfile, "ZipFile", opened)
    read_npz(tmp_path / "1.npz")
    for_one = opened.call_count
    assert read_npz(tmp_path / "50.npz")["49/y"].tolist() == [49, 49]
    assert opened.call_count == 2 * for_one
