"""`--save-outputs` and `--expect`: keeping a run's outputs, or holding them to a reference."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from trtbench.errors import InputError, suggest
from trtbench.files.arrays import SavedArray, find_arrays, npz_comment, read_npz, write_npy, write_npz
from trtbench.files.dtypes import Arrays
from trtbench.measure.harness import Harness
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import OutputVerdict
from trtbench.units import listed

from .ids import id_ranges, ranges_in
from .verdict import output_verdict


class OutputFiles:
    """The files that one case's outputs are saved to and held to. A bad one is refused at once."""

    def __init__(self, harness: Harness, settings: RunSettings) -> None:
        self._harness = harness
        self._settings = settings
        self._expected = find_arrays(Path(settings.expect)) if settings.expect else None
        if settings.expect and self._expected is None:
            raise InputError(f"{Path(settings.expect)} is not a NumPy file.", "--expect takes .npz or .npy.")

    def id_ranges(self, model: Path) -> list[str]:
        """`--input` values for generated ids: those that the reference had, or whole tables.

        Only an .npz has room to record them, in its comment.
        """
        harness, settings = self._harness, self._settings
        if isinstance(self._expected, dict):
            return ranges_in(npz_comment(Path(str(settings.expect))), harness, model, settings)
        if settings.expect or _is_npy(Path(str(settings.save_outputs))):
            return []
        return id_ranges(harness, [model], settings)[0]

    def save_and_check(self, ranges: Sequence[str], run: Run, arrays: Arrays) -> OutputVerdict:
        settings, expected = self._settings, self._expected
        if settings.save_outputs:
            _save(Path(settings.save_outputs), arrays, ranges)
        if expected is None:
            return OutputVerdict()
        if run.dataset and isinstance(expected, dict):
            _check_samples(expected, arrays, str(settings.expect))
        reference = _reference(expected, arrays, str(settings.expect))
        return output_verdict(self._harness, settings, run, arrays, reference)


def _sample_names(keys: Iterable[str]) -> set[str]:
    return {key.partition("/")[0] for key in keys if "/" in key}


def _check_samples(saved_keys: Iterable[str], output_keys: Iterable[str], origin: str) -> None:
    ran, saved = _sample_names(output_keys), _sample_names(saved_keys)
    if ran == saved:
        return
    if ran - saved:
        problem = f"{origin} lacks {listed(sorted(ran - saved))}"
    else:
        problem = f"the folder lacks {listed(sorted(saved - ran))}"
    raise InputError(
        f"Not every sample can be checked: {problem}.", "Make the reference from the same folder, with --save-outputs."
    )


def _reference(saved: dict[str, SavedArray] | SavedArray, arrays: Arrays, origin: str) -> Arrays:
    """What `--expect` gave, read only once it is sure to be about these outputs."""
    if isinstance(saved, SavedArray):
        if len(arrays) != 1:
            raise InputError(
                f"{origin} holds one array, but the model has {len(arrays)} outputs.",
                f"Save an .npz with their names: {', '.join(arrays)}.",
            )
        reference = dict.fromkeys(arrays, saved.read())
    else:
        for name in saved:
            if name not in arrays:
                raise InputError(f"{origin} holds '{name}', which is no output.", suggest(name, arrays))
        reference = read_npz(Path(origin))
    for name, array in reference.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"'{name}' in {origin} is not numbers.", "Save it as float32.")
    return reference


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _save(path: Path, arrays: Arrays, ranges: Sequence[str]) -> None:
    if not _is_npy(path):
        write_npz(path, arrays, "\n".join(ranges))
    elif len(arrays) == 1:
        write_npy(path, *arrays.values())
    else:
        raise InputError(f"{path} can hold one array, but there are {len(arrays)} outputs.", "Use .npz.")
