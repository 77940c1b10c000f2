"""What kind of model a file is, and which backend runs it. No other code decides either."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.digests import file_digest
from trtbench.files.disk import open_input
from trtbench.files.user_code import file_of, is_function
from trtbench.spec.backends import BACKENDS, BY_PROVIDER, Backend
from trtbench.spec.build_settings import BuildSettings

from .engine.locate import is_onnx_model, locate
from .onnx.weights import weight_files
from .pipeline import is_pipeline, naming_stage, read_pipeline

_THIS_COMMAND = os.urandom(16).hex()


@dataclass(frozen=True)
class ModelSource:
    """A model's file or folder, as the user named it."""

    path: Path  # which need not be absolute
    kind: str  # `engine`, `onnx`, `pipeline`, or one that a backend declares
    model_kind: str  # the same, but for a pipeline that of its first stage that is no engine
    backend: Backend  # what runs it

    @property
    def is_engine(self) -> bool:
        """Whether it is built already: a plan, a wrapper round one, or a pipeline of those."""
        return self.model_kind == "engine"

    @property
    def needs_build(self) -> bool:
        return self.model_kind in self.backend.builds

    def is_built_with(self, settings: BuildSettings) -> bool:
        """Whether it `needs_build`, or these settings have it rewritten for the CPU."""
        is_for_cpu = self.backend.provider == "cpu" and self.model_kind == "onnx"
        return self.needs_build or (is_for_cpu and settings.changes_arithmetic)

    @property
    def files(self) -> list[Path]:
        """Its own file, and for an ONNX model those beside it that describe it or hold weights."""
        if self.kind == "module":
            return [self.path, file_of(str(self.path))]
        if self.kind != "onnx":
            return [self.path]
        config = self.path.with_name("genai_config.json")
        configs = [config] if os.path.isfile(config) else []
        return [self.path, *weight_files(self.path), *configs]

    @property
    def digest(self) -> str:
        """A SHA-256 of what its `files` hold now."""
        if self.kind == "module":  # its code may read anything, so it is new in every command
            return f"{_THIS_COMMAND} {self.path}"
        digests = [file_digest(path) for path in self.files]
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def model_source(path: Path, provider: str | None = None) -> ModelSource:
    """It goes to the `provider` if that takes its kind, and otherwise to the first that does."""
    asked = BY_PROVIDER[provider]
    kind = model_kind = _kind_of(path, asked)
    if kind == "pipeline":
        model_kind = _kind_of_stages(path, asked)
    if kind == "module" and provider == "cpu":
        asked = BY_PROVIDER["torch-cpu"]
    backend = next(backend for backend in (asked, *BACKENDS) if backend.takes(model_kind))
    return ModelSource(path, kind, model_kind, backend)


def has_model_suffix(path: Path) -> bool:
    """Whether its name alone says that it is a model to be built or run, as `net.ONNX` does."""
    suffixes = {".onnx", ".toml"}.union(*(backend.suffixes for backend in BACKENDS))
    return path.suffix.lower() in suffixes


def _kind_of_stages(pipeline: Path, asked: Backend) -> str:
    stages = read_pipeline(pipeline)
    for stage in stages:
        with naming_stage(stage.name):
            if is_function(stage.model):
                raise InputError("A pipeline's file cannot run Python.", "Build its engine first.")
    for stage in stages:
        with naming_stage(stage.name):
            if (kind := _kind_of(stage.model, asked)) != "engine":
                return kind
    return "engine"


def _kind_of(path: Path, asked: Backend) -> str:
    """What is of no other kind counts as an engine, whose reader then says what is wrong."""
    if is_pipeline(path):
        return "pipeline"
    if is_function(path):
        open_input(file_of(str(path))).close()
        return "module"
    suffix = path.suffix.lower()
    for backend in BACKENDS:
        if suffix in backend.suffixes:
            return backend.suffixes[suffix]
    if is_onnx_model(path):
        return "onnx"
    # An ONNX model that wraps an engine is unwrapped, unless it is for a provider.
    if suffix == ".onnx" and "onnx" in asked.accepts:
        return "onnx"
    return "engine"


def check_is_a_model(path: Path) -> None:
    """Refuse a pickle or a bare Python file for what it is, before a flag is blamed."""
    if path.suffix.lower() in (".py", ".pt", ".pth", ".pt2"):
        with tempfile.TemporaryDirectory() as scratch:
            locate(path, None, Path(scratch))
