"""The files that settings name. None is opened here, so this does without NumPy."""

import os
from pathlib import Path

from trtbench.spec import flags
from trtbench.spec.declaration import value_at
from trtbench.spec.settings import RunSettings

from .samples import files_in, folder_of, split_input
from .user_code import file_of, split_function


def files_named(settings: RunSettings, *kinds: str) -> list[str]:
    paths = []
    for flag in flags.RUN:
        if flag.file not in kinds:
            continue
        value = value_at(settings, flag.field)
        texts = [value] if isinstance(value, str) else value
        paths += [text for text in texts or () if text not in flag.words]
    if "read" in kinds:
        for text in settings.inputs:
            _, path = split_input(text)
            paths.append(os.path.expanduser(split_function(path)[0]))
        paths += [str(file_of(goal.metric)) for goal in settings.goals if goal.is_code]
    return paths


def files_read(settings: RunSettings) -> list[Path]:
    """The files that the settings have a command read, with each of a folder's samples."""
    files = [Path(path) for path in files_named(settings, "read") if os.path.isfile(path)]
    for folder in filter(None, map(folder_of, settings.inputs)):
        files += files_in(folder).values()
    return files
