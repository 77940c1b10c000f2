"""Running the user's data loader, which is written as Polygraphy's are."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtbench.errors import InputError
from trtbench.files import user_code
from trtbench.files.arrays import write_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.files.samples import MOST_SAMPLES, check_size

_FORM = "Yield a dictionary for each sample, from the inputs' names to their arrays."
_END = object()


def save_samples(loader: str, folder: Path) -> None:
    """Save each sample as it comes, since a loader may fill the same buffer again."""
    count = size = 0
    for sample in _samples(loader):
        if count == MOST_SAMPLES:
            raise InputError(
                f"{loader} gives over {MOST_SAMPLES:,} samples, which is the most.",
                "Make it stop sooner, as itertools.islice does.",
            )
        arrays = _arrays(sample, f"Sample {count} of {loader}", user_code.file_of(loader))
        size += sum(array.nbytes for array in arrays.values())
        check_size(loader, size)
        write_npz(folder / f"{count}.npz", arrays)
        count += 1
    if not count:
        raise InputError(f"{loader} gave no samples.", _FORM)


def _samples(loader: str) -> Iterator[object]:
    path = user_code.file_of(loader)
    function = user_code.load_function(loader, default_name="load_data")
    with user_code.blaming(path, loader):
        returned = function()
        if returned is None:
            return
        samples = iter([returned] if isinstance(returned, Mapping) else returned)
    for index in itertools.count():
        with user_code.blaming(path, f"For sample {index}, {loader}"):
            sample = next(samples, _END)
        if sample is _END:
            return
        yield sample


def _arrays(sample: object, subject: str, path: Path) -> Arrays:
    if not isinstance(sample, Mapping):
        raise InputError(f"{subject} is a {type(sample).__name__}.", _FORM)
    if not sample or not all(isinstance(name, str) for name in sample):
        raise InputError(f"{subject} does not name its inputs.", _FORM)
    arrays = {}
    for name, value in sample.items():
        with user_code.blaming(path, f"{subject}: making an array of '{name}'"):
            arrays[name] = _as_array(value)
        if arrays[name].dtype.kind not in "biuf":
            raise InputError(f"{subject} has {arrays[name].dtype} values in '{name}', not numbers.")
    return arrays


def _as_array(value: Any) -> Array:
    """From NumPy, PyTorch on any device, Polygraphy's DeviceView, or plain numbers."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no BF16 or FP8
            value = value.float()
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind == "V" and "float" in array.dtype.name:  # one of ml_dtypes'
        return array.astype(np.float32)
    return array
