"""The files that a job reads and writes, and where they lie on a node."""

import os
from collections.abc import Iterator
from pathlib import Path

from trtbench.files.paths import files_named
from trtbench.files.samples import split_input
from trtbench.measure.job import Job
from trtbench.models.files_read import sources_of
from trtbench.spec import flags
from trtbench.spec.declaration import changed, from_paths
from trtbench.spec.settings import RunSettings


def paths_named(job: Job, *kinds: str) -> set[str]:
    return {path for case in job.cases for path in files_named(case.settings, *kinds)}


def read_by(job: Job, scratch: Path) -> list[str]:
    """Those that exist. One that does not is reported on the node, as it would be here."""
    found = [x for case in job.cases for x in sources_of(case.model, case.settings, scratch)]
    found += sources_of(job.base, job.settings, scratch) if job.base else ()
    return sorted({str(file) for path in found for file in files_at(path)})


def files_at(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    for parent, _, names in os.walk(path, followlinks=True):
        yield from (x for name in names if os.path.isfile(x := Path(parent, name)))


def moved_under(root: Path, job: Job) -> Job:
    """With its absolute paths moved there. Relative ones follow the working folder."""

    def path(text: str) -> str:
        return f"{root}{own}" if os.path.isabs(own := os.path.expanduser(text)) else text

    def settings(own: RunSettings) -> RunSettings:
        values = changed(own)
        for field in {flag.field for flag in flags.RUN if flag.file} & values.keys():
            value = values[field]
            values[field] = path(value) if isinstance(value, str) else [*map(path, value)]
        pairs = map(split_input, own.inputs)
        values["inputs"] = [f"{name}=" * (name is not None) + path(x) for name, x in pairs]
        return from_paths(RunSettings, values)

    return job.changed(settings, path)
