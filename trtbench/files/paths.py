"""The files that settings name. None is opened here, so this does without NumPy."""

import os

from trtbench.files.samples import split_input
from trtbench.spec import flags
from trtbench.spec.declaration import value_at
from trtbench.spec.settings import RunSettings


def files_named(settings: RunSettings, *kinds: str) -> list[str]:
    """The paths of the flags whose `file` is one of these kinds."""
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
            paths.append(os.path.expanduser(path))
    return paths
