"""`--input FILE.py`: having a worker turn the user's data loader into a folder of samples."""

import os
from dataclasses import replace
from pathlib import Path

from trtbench.files import disk
from trtbench.files.samples import LOADER_NOTE, join_input, loader_of, split_input
from trtbench.files.user_code import file_of
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.spec.protocol import RunLoader
from trtbench.spec.settings import RunSettings

from .workspace import Workspace


class DataLoaders:
    """The data loaders that a command has run, each of them once."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folders: dict[str, Path] = {}

    def resolved(self, settings: RunSettings) -> RunSettings:
        inputs = []
        for text in settings.inputs:
            if loader := loader_of(text):
                check_not_read(written_by(settings), [(file_of(loader), RunSettings())])
                text = join_input(split_input(text)[0], str(self._folder(loader, settings)))
            inputs.append(text)
        if tuple(inputs) == settings.inputs:
            return settings
        return replace(settings, inputs=tuple(inputs))

    def _folder(self, loader: str, settings: RunSettings) -> Path:
        if loader not in self._folders:
            folder = self._workspace.new_file("") / file_of(loader).name
            folder.mkdir(parents=True)
            with self._workspace.brief_worker(loader, settings) as worker:
                answer = worker.send(RunLoader(loader, str(folder)), stall_s=None)
                self._workspace.progress.stage(f"Running {loader}")
                answer()
            disk.write_bytes(folder / LOADER_NOTE, os.fsencode(loader))
            self._folders[loader] = folder
        return self._folders[loader]
