"""`doctor`: what is installed and what is wrong."""

from trtbench.errors import MachineError
from trtbench.measure.harness import Harness
from trtbench.spec.backends import BACKENDS, TENSORRT
from trtbench.spec.description import Finding
from trtbench.spec.settings import RunSettings

_ESSENTIAL = ("gpu", "any TensorRT")  # the parts without which no engine runs
_TIMEOUT_S = 120


def examine(harness: Harness, tries_features: bool) -> tuple[list[Finding], int]:
    """The findings, and the exit code."""
    findings = _examine_parts(harness)
    if any(finding.status == "problem" and finding.part in _ESSENTIAL for finding in findings):
        return findings, MachineError.exit_code
    if not tries_features:
        return findings, 0
    from .self_test import self_test

    installed = {finding.part: finding.detail for finding in findings if finding.status == "ok"}
    tried, exit_code = self_test(harness, installed)
    return findings + tried, exit_code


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
