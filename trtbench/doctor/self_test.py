"""`doctor --self-test`: each feature tried on this machine, with its values checked."""

from trtbench.errors import TrtbenchError
from trtbench.measure.harness import Harness
from trtbench.models.onnx.self_test_models import import_onnx
from trtbench.spec.description import Finding

from .bench import Absent, Bench, Wrong
from .command_checks import CommandChecks
from .run_checks import RunChecks


def self_test(harness: Harness, installed: dict[str, str]) -> tuple[list[Finding], int]:
    """A finding for each check, and the exit code. A check returns what it saw, or raises."""
    import_onnx()
    has_only_rtx = "rtx" in installed and "tensorrt" not in installed
    bench = Bench(harness, "rtx" if has_only_rtx else "tensorrt", installed)
    findings = []
    exit_code = 0
    for name, check in (RunChecks(bench).all() | CommandChecks(bench).all()).items():
        part = f"test: {name}"
        try:
            findings.append(Finding(part=part, status="ok", detail=check()))
        except Absent as reason:
            findings.append(Finding(part=part, status="absent", detail=str(reason)))
        except Wrong as problem:
            exit_code = exit_code or 1
            findings.append(Finding(part=part, status="problem", detail=str(problem)))
        except TrtbenchError as error:
            exit_code = max(exit_code, 1 if error.exit_code == 1 else 3)
            findings.append(Finding(part=part, status="problem", detail=error.message))
    return findings, exit_code
