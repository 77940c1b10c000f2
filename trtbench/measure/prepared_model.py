"""A model as a worker loads it, whatever kind of file the user named."""

import functools
import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtbench.files import disk
from trtbench.files.user_code import is_function
from trtbench.spec.plan import Header, Plan
from trtbench.spec.result import Engine
from trtbench.spec.warnings import Notice


@dataclass
class PreparedModel:
    """A model that a worker can load: built, unwrapped, or left as it is for its provider."""

    path: Path  # as the user named it
    plan: Plan | None = None  # None if a provider runs it, or for a pipeline
    notices: list[Notice] = field(default_factory=list)  # what preparing it gave cause to say
    source_digest: str | None = None  # of the files that it was built from
    build: Engine = field(default_factory=Engine)  # how a build rewrote and checked its model
    stages: "list[PreparedModel]" = field(default_factory=list)  # a pipeline's models
    built_model: Path | None = None  # the ONNX file that a build for the CPU wrote

    @property
    def file(self) -> Path:
        """The file that a worker loads. If it was built, it is the engine or the model alone."""
        return Path(self.plan.path) if self.plan else self.built_model or self.path

    @property
    def source(self) -> Plan | str:
        """What a worker is told to load. For a pipeline, that is its first model."""
        if self.stages:
            return self.stages[0].source
        return self.plan or str(self.file)

    @property
    def header(self) -> Header | None:
        return self.source.header if isinstance(self.source, Plan) else None

    @functools.cached_property
    def engine(self) -> Engine:
        """What a result says of it. The first call reads the whole file."""
        if self.stages:
            engines = [stage.engine for stage in self.stages]
            digests = [disk.digest(self.path), *(engine.sha256 for engine in engines)]
            return Engine(
                path=str(self.path),
                size_bytes=sum(engine.size_bytes or 0 for engine in engines),
                sha256=hashlib.sha256(repr(digests).encode()).hexdigest(),
            )
        plan = self.plan
        if is_function(self.path):  # no one file says what it is
            return Engine(path=str(self.path))
        if not plan:
            size, digest = self.file.stat().st_size, disk.digest(self.file)
            return replace(self.build, path=str(self.path), size_bytes=size, sha256=digest)
        return replace(
            self.build,
            path=str(self.path),
            size_bytes=plan.size,
            sha256=disk.digest(Path(plan.path), plan.offset, plan.size),
            tensorrt_version=plan.header.version if plan.header else None,
            wrapper=plan.wrapper,
        )
