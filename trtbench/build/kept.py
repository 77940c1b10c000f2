"""The builds of a search in the cache, which keeps all their files, and also their failures."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.spec.problem import Problem
from trtbench.spec.result import Engine
from trtbench.spec.warnings import Notice

from . import cache


@dataclass(frozen=True)
class KeptBuild:
    """What one build wrote, and what it said."""

    files: Sequence[Path]  # the engine or the CPU's model first, and then any that go with it
    engine: Engine  # how its model was rewritten and checked, with the first file's digest
    notices: list[Notice]  # the build's warnings


def fetch(key: str, failure_key: str, files: Sequence[Path]) -> KeptBuild | None:
    """The build, copied into those of the `files` that it wrote. One that failed fails again."""
    if cache.fetch(failure_key, files[0]):
        raise codec.decode(Problem, json.loads(files[0].read_bytes())).error()
    kept = None
    for index, file in enumerate(files):
        if not (report := cache.fetch(f"{key}-{index}", file)):
            return None
        kept = kept or KeptBuild(files, report.engine, report.notices)
        if report.engine.sha256 != kept.engine.sha256:  # two commands have stored it at once
            return None
    for file in files:
        if not file.stat().st_size:
            file.unlink()
    return kept


def store(key: str, build: KeptBuild) -> None:
    """A file that the build did not write is kept as an empty one."""
    for index, file in enumerate(build.files):
        is_written = file.exists()
        file.touch()
        report = cache.BuildReport(disk.digest(file), build.engine, build.notices)
        cache.store(f"{key}-{index}", file, report)
        if not is_written:
            file.unlink()


def store_failure(key: str, error: TrtbenchError, scratch_file: Path) -> None:
    problem = replace(Problem.of(error), remedy=None)
    with contextlib.suppress(TrtbenchError):
        disk.write_text(scratch_file, json.dumps(codec.encode(problem)))
        report = cache.BuildReport(disk.digest(scratch_file), Engine(), [])
        cache.store(key, scratch_file, report)
