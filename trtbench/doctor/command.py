"""`doctor`: what is installed and what is wrong. Each part has a worker, in case it crashes."""

from dataclasses import replace

from trtbench.errors import MachineError
from trtbench.measure.workspace import Workspace
from trtbench.spec.backends import all_backends
from trtbench.spec.description import Finding
from trtbench.spec.protocol import Examine
from trtbench.spec.settings import RunSettings

_ESSENTIAL = ("gpu", "any TensorRT")  # the parts without which no engine runs
_TIMEOUT_S = 120


def examine(workspace: Workspace, self_test: bool) -> tuple[list[Finding], int]:
    """The findings, and the exit code."""
    found = _findings(workspace)
    if any(each.status == "problem" and each.part in _ESSENTIAL for each in found):
        return found, MachineError.exit_code
    if not self_test:
        return found, 0
    from trtbench.doctor.self_test import SelfTest

    installed = {each.part for each in found if each.status == "ok"}
    test = SelfTest(
        workspace, "rtx" if installed & {"tensorrt", "rtx"} == {"rtx"} else "tensorrt", installed
    )
    found += [replace(each, part=f"test: {each.part}") for each in test.findings()]
    return found, test.exit_code


def _findings(workspace: Workspace) -> list[Finding]:
    settings, backends = RunSettings(timeout_s=_TIMEOUT_S), all_backends()
    libraries = [part for backend in backends.values() for part in backend.parts]
    found: list[Finding] = []
    for parts in (["gpu"], [*libraries, "extras"]):  # the GPU alone, or it would see the rest
        answers = {part: workspace.worker(part, settings).send(Examine(part)) for part in parts}
        for part, answer in answers.items():
            try:
                found += answer()
            except MachineError as error:
                found.append(Finding(part=part, status="problem", detail=error.message))
    if not any(each.part in backends[None].parts and each.status == "ok" for each in found):
        detail, remedy = "None is installed, so no engine can run.", "Install one of those above."
        found.append(Finding(part="any TensorRT", status="problem", detail=detail, remedy=remedy))
    workspace.release_workers()
    return found
