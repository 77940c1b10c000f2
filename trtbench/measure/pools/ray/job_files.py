"""The files that a job reads and writes, and where they lie on a node."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from trtbench.files.paths import files_named
from trtbench.files.samples import join_input, split_input
from trtbench.measure.job import Job
from trtbench.models.files_read import sources_of
from trtbench.spec import flags
from trtbench.spec.accuracy_goal import with_metric_file
from trtbench.spec.declaration import changed, from_paths
from trtbench.spec.settings import RunSettings


def paths_named(job: Job, *kinds: str) -> set[str]:
    """The paths that its cases give to the flags whose `file` is one of these kinds."""
    paths: set[str] = set()
    for case in job.cases:
        paths.update(files_named(case.settings, *kinds))
    return paths


def read_by(job: Job, scratch: Path) -> list[str]:
    """The files that it reads. A missing one is left out, and is then reported on the node."""
    sources: list[Path] = []
    for case in job.cases:
        sources += sources_of(case.model, case.settings, scratch)
    if job.base:
        sources += sources_of(job.base, job.settings, scratch)
    files: set[str] = set()
    for source in sources:
        files.update(map(str, files_at(source)))
    return sorted(files)


def by_lasting_name(digests: Mapping[str, str], scratch: Path) -> list[tuple[str, str]]:
    """Each file with its digest. A data loader's samples lie in another folder every time."""
    named = []
    for path, digest in digests.items():
        is_scratch = Path(path).is_relative_to(scratch)
        named.append((os.path.join(*Path(path).parts[-2:]) if is_scratch else path, digest))
    return sorted(named)


def files_at(path: Path) -> Iterator[Path]:
    """The file itself, or all the files under a folder."""
    if os.path.isfile(path):
        yield path
    for parent, _, names in os.walk(path, followlinks=True):
        for name in names:
            file = Path(parent, name)
            if os.path.isfile(file):
                yield file


def moved_under(root: Path, job: Job) -> Job:
    """The job with its absolute paths moved there. Relative ones follow the working folder."""

    def move_path(text: str) -> str:
        expanded = os.path.expanduser(text)
        return f"{root}{expanded}" if os.path.isabs(expanded) else text

    def move_settings(settings: RunSettings) -> RunSettings:
        values = changed(settings)
        for field in {flag.field for flag in flags.RUN if flag.file} & values.keys():
            if isinstance(values[field], str):
                values[field] = move_path(values[field])
            else:
                values[field] = [move_path(path) for path in values[field]]
        inputs = map(split_input, settings.inputs)
        values["inputs"] = [join_input(name, move_path(value)) for name, value in inputs]
        values["accuracy"] = [with_metric_file(text, move_path) for text in settings.accuracy]
        return from_paths(RunSettings, values)

    return job.changed(move_settings, move_path)
