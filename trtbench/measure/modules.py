"""PyTorch modules as files in the scratch folder: their examples, and their exports."""

from pathlib import Path
from typing import Any, TypeVar

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.files.samples import LOADER_NOTE
from trtbench.spec.protocol import Export, Exported
from trtbench.spec.settings import RunSettings

from .workspace import Workspace

T = TypeVar("T")


class Modules:
    """The modules that a command has had written out.

    Nothing is kept for the next command, since the user's code can read anything. An engine is
    still cached, by the bytes of the export.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._typed: dict[str, str] = {}  # what the user called each export

    def examples(self, module: Path, settings: RunSettings) -> tuple[str, ...]:
        """Its examples as `--input` values, at the settings' shapes."""
        folder = self._workspace.new_file("")
        exported = self._ask(Export(str(module), settings, str(folder)), f"Running {module}")
        any_name = "*=" if exported.input_count == 1 else ""  # another model may call it otherwise
        return tuple(any_name + text for text in exported.inputs)

    def export(self, module: Path, settings: RunSettings) -> tuple[Path, Exported]:
        """Beside the model, the folders `inputs` and `outputs` hold what the module computed."""
        folder = self._workspace.new_file("")
        model = folder / f"{module.stem}.onnx"
        self._typed[str(model)] = str(module)
        request = Export(str(module), settings, str(folder), str(model))
        return model, self._ask(request, f"Exporting {module}")

    def _ask(self, request: Export, doing: str) -> Exported:
        with self._workspace.brief_worker(request.model, request.settings) as worker:
            answer = worker.send(request, stall_s=None)
            self._workspace.progress.stage(doing)
            exported = answer()
        # As a data loader's arrays are, they are cast to the types of the model that takes them.
        disk.write_bytes(Path(request.folder, LOADER_NOTE), b"")
        return exported

    def as_typed(self, value: T) -> T:
        """A result or a text, with each module's name in place of its export's path."""
        if not self._typed:
            return value
        return codec.decode(type(value), self._renamed(codec.encode(value)))

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._renamed, value))
        if isinstance(value, str):
            for path, typed in self._typed.items():
                value = value.replace(path, typed)
        return value

    def rename_error(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TrtbenchError):
            error.message, error.remedy = self._renamed([error.message, error.remedy])
