"""`doctor`: what is installed and what is wrong. Each part has a worker, in case it crashes."""

from dataclasses import replace

from trtbench.errors import MachineError
from trtbench.measure.harness import Harness
from trtbench.spec.backends import BACKENDS, TENSORRT
from trtbench.spec.description import Finding
from trtbench.spec.settings import RunSettings

_ESSENTIAL = ("gpu", "any TensorRT")  # the parts without which no engine runs
_TIMEOUT_S = 120


def examine(harness: Harness, self_test: bool) -> tuple[list[Finding], int]:
    """The findings, and the exit code."""
    found = _findings(harness)
    if any(each.status == "problem" and each.part in _ESSENTIAL for each in found):
        return found, MachineError.exit_code
    if not self_test:
        return found, 0
    from trtbench.doctor.self_test import SelfTest

    installed = {each.part for each in found if each.status == "ok"}
    test = SelfTest(
        harness, "rtx" if installed & {"tensorrt", "rtx"} == {"rtx"} else "tensorrt", installed
    )
    found += [replace(each, part=f"test: {each.part}") for each in test.findings()]
    return found, test.exit_code


def _findings(harness: Harness) -> list[Finding]:
    settings = RunSettings(timeout_s=_TIMEOUT_S)
    libraries = [part for backend in BACKENDS for part in backend.parts]
    found = harness.examine(["gpu"], settings)  # alone, or it would see the other workers
    found += harness.examine([*libraries, "extras"], settings)
    if not any(each.part in TENSORRT.parts and each.status == "ok" for each in found):
        detail, remedy = "None is installed, so no engine can run.", "Install one of those above."
        found.append(Finding(part="any TensorRT", status="problem", detail=detail, remedy=remedy))
    return found
