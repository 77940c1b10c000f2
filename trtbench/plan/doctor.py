"""`doctor`: what is installed and what is wrong. Each part has a worker, in case it crashes."""

from trtbench.errors import MachineError
from trtbench.execute.protocol import Examine
from trtbench.execute.workspace import Workspace
from trtbench.spec.backends import all_backends
from trtbench.spec.description import Finding
from trtbench.spec.settings import RunSettings

ESSENTIAL = ("gpu", "any TensorRT")  # the parts without which no engine runs
_TIMEOUT_S = 120


def findings(workspace: Workspace) -> list[Finding]:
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
    return found
