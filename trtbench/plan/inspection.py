"""`inspect`, `doctor` and `build`: the jobs that need a worker but time nothing."""

import mmap
import os
import typing
from pathlib import Path

from trtbench.errors import InputError, MachineError, NoGpuError, TrtbenchError
from trtbench.execute.workspace import Target, Workspace
from trtbench.files import disk
from trtbench.files.builds import is_engine
from trtbench.files.locate import is_onnx_model, locate
from trtbench.spec.description import Contents, Finding, Inspection
from trtbench.spec.result import Notice
from trtbench.spec.settings import Flavour, RunSettings

ESSENTIAL = ("gpu", "any TensorRT")  # the parts without which no engine runs

_DOCTOR_TIMEOUT_S = 120


def inspect(workspace: Workspace, path: Path, settings: RunSettings) -> Inspection:
    """The header always, and the contents if this machine can load the plan."""
    plan = locate(path, settings.pick, workspace.scratch)
    worker = workspace.worker(path, settings)
    worker.send("find_gpu")  # so that TensorRT is not imported in vain
    contents, warnings = None, []
    try:
        try:
            worker.receive()
        except NoGpuError:
            if plan.header:
                raise
        contents = worker.ask("inspect", Contents, plan=plan, settings=settings)
    except TrtbenchError as error:
        if plan.header is None:
            raise
        reason = "Tensors, profiles and layers need a GPU." if type(error) is NoGpuError else error
        warnings.append(Notice(code="not-loaded", message=f"Only the header was read. {reason}"))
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


def doctor(workspace: Workspace) -> list[Finding]:
    flavours = typing.get_args(Flavour)
    settings = RunSettings(timeout_s=_DOCTOR_TIMEOUT_S)
    findings: list[Finding] = []
    for parts in (["gpu"], [*flavours, "onnxruntime", "extras"]):  # alone, or it would see the rest
        workers = {part: workspace.worker(part, settings) for part in parts}
        for part, worker in workers.items():
            worker.send("examine", part=part)
        for part, worker in workers.items():
            try:
                findings += worker.receive(list[Finding])
            except MachineError as error:
                findings.append(Finding(part=part, status="problem", detail=error.message))
    if not any(finding.part in flavours and finding.status == "ok" for finding in findings):
        detail, remedy = "None is installed, so no engine can run.", "Install one of those above."
        findings.append(
            Finding(part="any TensorRT", status="problem", detail=detail, remedy=remedy)
        )
    return findings


def build(workspace: Workspace, model: Path, engine: Path, settings: RunSettings) -> Target:
    if not is_onnx_model(model):
        plan = locate(model, None, workspace.scratch)  # which says what else the file is
        found = "an engine already" if plan.header else "not an ONNX model"
        raise InputError(f"{model} is {found}.", "`trtbench build` takes an ONNX model.")
    if os.path.exists(engine) and os.path.samefile(model, engine):
        raise InputError(f"The engine would replace the model {model}.", "Give it another path.")
    for path in map(Path, filter(None, (str(engine), settings.log_file))):
        disk.check_writable(path, [model, *settings.plugins])
        if os.path.isfile(path) and not is_engine(path) and _mentions(model, path.name):
            raise InputError(f"{path} holds the model's weights.", "Choose another path.")
    return workspace.build(model, engine, settings)


def _mentions(model: Path, name: str) -> bool:
    """Whether the model has the entry `location: name`, by which ONNX finds external weights."""
    entry = b"location\x12" + bytes([len(raw := os.fsencode(name)) % 256]) + raw
    with (
        disk.open_input(model) as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(entry) >= 0
