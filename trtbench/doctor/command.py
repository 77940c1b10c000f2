"""`doctor`: what is installed and what is wrong."""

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
    findings = _examine_parts(harness)
    if any(finding.status == "problem" and finding.part in _ESSENTIAL for finding in findings):
        return findings, MachineError.exit_code
    if not self_test:
        return findings, 0
    from trtbench.doctor.self_test import SelfTest

    installed = {finding.part for finding in findings if finding.status == "ok"}
    has_only_rtx = "rtx" in installed and "tensorrt" not in installed
    test = SelfTest(harness, "rtx" if has_only_rtx else "tensorrt", installed)
    findings += [replace(finding, part=f"test: {finding.part}") for finding in test.findings()]
    return findings, test.exit_code


def _examine_parts(harness: Harness) -> list[Finding]:
    settings = RunSettings(timeout_s=_TIMEOUT_S)
    libraries: list[str] = []
    for backend in BACKENDS:
        libraries += backend.parts
    findings = harness.examine(["gpu"], settings)  # alone, or it would see the other workers
    findings += harness.examine([*libraries, "extras"], settings)
    if not any(finding.part in TENSORRT.parts and finding.status == "ok" for finding in findings):
        findings.append(
            Finding(
                part="any TensorRT",
                status="problem",
                detail="None is installed, so no engine can run.",
                remedy="Install one of those above.",
            )
        )
    return findings
