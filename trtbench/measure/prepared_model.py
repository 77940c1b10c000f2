"""A model as a worker loads it, whatever kind of file the user named."""

import functools
import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtbench.files import disk
from trtbench.models.engine.locate import is_onnx_model
from trtbench.models.engine.plan import Header, Plan
from trtbench.models.pipeline import is_pipeline, read_pipeline
from trtbench.spec.declaration import declarations, value_at
from trtbench.spec.result import Engine
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice


@dataclass
class PreparedModel:
    """A model that a worker can load. With no `plan`, a provider reads `path` itself.

    A pipeline's file has `stages` instead.
    """

    path: Path
    plan: Plan | None = None
    notices: list[Notice] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # the digests of what it was built from
    making: Engine = field(default_factory=Engine)  # how a build rewrote and checked its model
    stages: "list[PreparedModel]" = field(default_factory=list)

    @property
    def source(self) -> Plan | str:
        """Of its first model."""
        return self.stages[0].source if self.stages else self.plan or str(self.path)

    @property
    def header(self) -> Header | None:
        return self.source.header if isinstance(self.source, Plan) else None

    @functools.cached_property
    def engine(self) -> Engine:
        if engines := [stage.engine for stage in self.stages]:
            digests = [disk.digest(self.path), *(each.sha256 for each in engines)]
            return Engine(
                path=str(self.path),
                size_bytes=sum(each.size_bytes or 0 for each in engines),
                sha256=hashlib.sha256(repr(digests).encode()).hexdigest(),
            )
        plan = self.plan
        file, start = (Path(plan.path), plan.offset) if plan else (self.path, 0)
        size = plan.size if plan else file.stat().st_size
        return replace(
            self.making,
            path=str(self.path),
            size_bytes=size,
            sha256=disk.digest(file, start, size),
            tensorrt_version=plan.header.version if plan and plan.header else None,
            wrapper=plan.wrapper if plan else None,
        )


def is_onnx(path: Path, settings: RunSettings) -> bool:
    """A model that wraps an engine is unwrapped, unless it was a provider that was asked for.

    A pipeline counts if any of its stages does.
    """
    if is_pipeline(path):
        return any(is_onnx(stage.model, settings) for stage in read_pipeline(path))
    return is_onnx_model(path) or (bool(settings.provider) and path.suffix.lower() == ".onnx")


def target_key(path: Path, settings: RunSettings) -> str:
    """Cases with the same key load the same engine, so an ONNX model is built once for them."""
    paths = (path for path, own in declarations(RunSettings).items() if own.rebuild)
    return repr(
        (
            str(path),
            settings.provider,
            settings.load.is_open,
            [value_at(settings, x) for x in paths],
        )
    )


def unwrapping_notices(plan: Plan) -> list[Notice]:
    if not plan.wrapper:
        return []
    message = f"The engine was unwrapped from its {plan.wrapper} packaging, and is timed alone."
    note = plan.metadata.get("note")
    return [notice("unwrapped", f"{message} {note}" if note else message)]
