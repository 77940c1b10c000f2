"""`--save-outputs` and `--expect`: keeping a worker's outputs, or holding them to a reference."""

from collections.abc import Iterable
from pathlib import Path

from trtbench.accuracy import outputs
from trtbench.errors import InputError, suggest
from trtbench.files.arrays import SavedArray, find_arrays, read_npz, write_npy, write_npz
from trtbench.files.dtypes import Array
from trtbench.measure.sampler import Sampler
from trtbench.spec.result import OutputCheck
from trtbench.units import listed

Expected = dict[str, SavedArray] | SavedArray | None


def read_expected(path: Path) -> Expected:
    expected = find_arrays(path)
    if expected is None:
        raise InputError(f"{path} is not a NumPy file.", "--expect takes .npz or .npy.")
    return expected


def take_arrays(path: Path) -> dict[str, Array]:
    """What a worker saved. The file is not needed after that."""
    arrays = read_npz(path)
    path.unlink()
    return arrays


def check_and_save(sampler: Sampler, expected: Expected) -> list[OutputCheck]:
    """Do what `--save-outputs` and `--expect` ask. Outputs are always looked over for NaN."""
    settings = sampler.settings
    if expected is None and not settings.save_outputs:
        sampler.infer()
        return []
    arrays = take_arrays(sampler.save_outputs())
    if settings.save_outputs:
        _save(Path(settings.save_outputs), arrays)
    if expected is None:
        return []
    if sampler.run.dataset and isinstance(expected, dict):
        _check_samples(expected, arrays, str(settings.expect))
    reference = _reference(expected, arrays, str(settings.expect))
    return outputs.check(arrays, reference, settings.tolerance, bool(sampler.run.dataset))


def _check_samples(saved: Iterable[str], outputs: Iterable[str], origin: str) -> None:
    ours, theirs = ({x.partition("/")[0] for x in each if "/" in x} for each in (outputs, saved))
    if ours != theirs:
        lacking = f"{origin} lacks" if ours - theirs else "the folder lacks"
        odd = listed(sorted(ours - theirs or theirs - ours))
        raise InputError(
            f"Not every sample can be checked: {lacking} {odd}.",
            "Make the reference from the same folder, with --save-outputs.",
        )


def _reference(
    saved: dict[str, SavedArray] | SavedArray, arrays: dict[str, Array], origin: str
) -> dict[str, Array]:
    """What `--expect` gave, read only once it is sure to be about these outputs."""
    if isinstance(saved, SavedArray):
        if len(arrays) != 1:
            raise InputError(
                f"{origin} holds one array, but the model has {len(arrays)} outputs.",
                f"Save an .npz with their names: {', '.join(arrays)}.",
            )
        reference = dict.fromkeys(arrays, saved.read())
    else:
        for name in saved.keys() - arrays.keys():
            raise InputError(f"{origin} holds '{name}', which is no output.", suggest(name, arrays))
        reference = read_npz(Path(origin))
    for name, array in reference.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"'{name}' in {origin} is not numbers.", "Save it as float32.")
    return reference


def _save(path: Path, arrays: dict[str, Array]) -> None:
    if path.suffix.lower() != ".npy":
        write_npz(path, arrays)
    elif len(arrays) == 1:
        write_npy(path, *arrays.values())
    else:
        raise InputError(
            f"{path} can hold one array, but there are {len(arrays)} outputs.", "Use .npz."
        )
