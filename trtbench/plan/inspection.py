"""`inspect`: what an engine file is."""

from pathlib import Path

from trtbench.errors import NoGpuError, TrtbenchError
from trtbench.execute.protocol import Inspect
from trtbench.execute.workspace import Workspace
from trtbench.files.locate import locate
from trtbench.spec.description import Inspection
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice


def inspect(workspace: Workspace, path: Path, settings: RunSettings) -> Inspection:
    """The header always, and the contents if this machine can load the plan."""
    plan = locate(path, settings.pick, workspace.scratch)
    worker = workspace.worker(path, settings)
    contents, warnings = None, []
    try:
        contents = worker.ask(Inspect(plan, settings))
    except TrtbenchError as error:
        if plan.header is None:
            raise
        reason = "Tensors, profiles and layers need a GPU." if type(error) is NoGpuError else error
        warnings.append(notice("not-loaded", f"Only the header was read. {reason}"))
    return Inspection(
        path=str(path),
        runtime=plan.header.flavour if plan.header else None,
        tensorrt_version=plan.header.version if plan.header else None,
        size_bytes=plan.size,
        wrapper=plan.wrapper,
        metadata=plan.metadata,
        contents=contents,
        warnings=[*warnings, *worker.notices],
    )
