"""Exporting a module and holding the export to it, so that a wrong export is no wrong engine."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from trtbench.errors import TrtbenchError, WrongOutputs
from trtbench.files.user_code import is_function
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice

_SHARE = 0.002  # of an output's size, for two libraries' FP32
_SHARE_IN_FP16 = 0.05


def as_onnx(
    harness: Harness, model: Path, settings: RunSettings, examples: Literal["used", "unless blank", "unused"]
) -> tuple[Path, RunSettings, list[Notice]]:
    """What to build from, and how. Only a module needs an export.

    A build is better checked on generated inputs than on blank examples. Neither a calibration nor
    a search may take one example for real samples.
    """
    if not is_function(model):
        return model, settings, []
    path, exported = harness.modules.export(model, settings)
    notices = []
    if settings.build.check:
        try:
            _check(harness, path, settings)
        except WrongOutputs:
            raise
        except TrtbenchError as error:
            message = f"The export was not held to {model}, since ONNX Runtime failed: {error}"
            notices.append(notice("export-unchecked", message))
    is_fit = examples == "used" or (examples == "unless blank" and not exported.is_blank)
    if is_fit and not settings.build.quantised_types:
        settings = replace(settings, inputs=(*exported.inputs, *settings.inputs))
    return path, settings, notices


def _check(harness: Harness, model: Path, settings: RunSettings) -> None:
    from trtbench.files.arrays import read_npz

    from . import rounding  # late, since these need NumPy

    inputs = (str(model.with_name("inputs")),)
    on_cpu = RunSettings(provider="cpu", inputs=inputs, timeout_s=settings.timeout_s)
    _, outputs = harness.infer(Case(model.stem, model, on_cpu))
    for file in sorted(model.with_name("outputs").iterdir()):
        for name, expected in read_npz(file).items():
            actual = outputs.get(f"{file.stem}/{name}")
            share = _SHARE_IN_FP16 if expected.dtype == "float16" else _SHARE
            problem = "it is missing" if actual is None else rounding.fault(actual, expected, share)
            if problem:
                raise WrongOutputs(
                    f"The export of {model} is wrong, so no engine was built. On the CPU, "
                    f"'{name}' differs from the module's: {problem}.",
                    "Look in the module for random numbers, state, or Python that depends on a "
                    "size. `build --no-check` builds it all the same.",
                )
