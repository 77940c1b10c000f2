"""Where the winner's files go."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from trtbench.build import built_from
from trtbench.build.kept import KeptBuild
from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.user_code import output_stem
from trtbench.models.overwriting import check_writes, written_by
from trtbench.spec.settings import RunSettings


@dataclass(frozen=True)
class Targets:
    engine: Path | None  # None on the CPU, where the model itself is delivered
    model: Path | None  # the ONNX model that the engine was built from, or that the CPU runs

    @classmethod
    def of(cls, model: Path, settings: RunSettings, output: Path | None, save_onnx: Path | None) -> "Targets":
        if not settings.provider:
            if output and output.suffix.lower() == ".onnx":
                raise InputError(
                    f"{output} would hold an engine.",
                    "--save-onnx writes its model, and --provider cpu tunes for ONNX Runtime.",
                )
            return cls(output or model.with_name(f"{output_stem(model)}.tuned.engine"), save_onnx)
        if output and save_onnx:
            raise InputError("With --provider cpu, -o and --save-onnx would write the same model.")
        path = output or save_onnx or model.with_name(f"{output_stem(model)}.tuned.onnx")
        if path.suffix.lower() != ".onnx":
            raise InputError(f"--provider cpu builds no engine, so {path} must end in .onnx.")
        return cls(None, path)

    @property
    def paths(self) -> list[Path]:
        """The first is what runs. A model of over 2 GB has its weights in the last."""
        paths = [self.engine] if self.engine else []
        return [*paths, self.model, Path(f"{self.model}.data")] if self.model else paths

    def files_in(self, folder: Path) -> list[Path]:
        """Where a candidate has them. A model names the file of its weights, so names are kept."""
        files = [folder / path.name for path in self.paths]
        return [folder / ".candidate.engine", *files[1:]] if self.engine else files

    def check(self, model: Path, settings: RunSettings) -> None:
        """Refuse a file that cannot or must not be written."""
        check_writes([*self.paths, *written_by(settings)], [(model, settings)])

    def deliver(self, build: KeptBuild, model: Path) -> list[str]:
        """Copy the very files that were measured. Each is replaced only once all are whole."""
        written = []
        with contextlib.ExitStack() as stack:
            for file, path in zip(build.files, self.paths, strict=True):
                if file.exists():
                    with file.open("rb") as source:
                        shutil.copyfileobj(source, stack.enter_context(disk.atomic_write(path)))
                    written.append(str(path))
        if self.engine:
            built_from.remember(build.engine.sha256 or "", model)
        return written
