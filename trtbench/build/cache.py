"""Engines that were built for a run, kept so that the next command need not build them.

An entry is one file: a line of JSON, and then the plan. Engines are copied in and out, so another
command that prunes the cache cannot take away one that is in use.
"""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.spec.result import Engine
from trtbench.spec.warnings import Notice

MOST_BYTES = 10 << 30
_KEPT_S = 30 * 86400


@dataclass(frozen=True)
class BuildReport:
    sha256: str  # of the plan
    engine: Engine  # how its model was rewritten and checked
    notices: list[Notice]  # the build's warnings


def _entry(key: str) -> Path:
    folder = os.environ.get("TRTBENCH_ENGINE_CACHE") or disk.cache_folder() / "engines"
    return Path(folder, f"{key}.built")


def fetch(key: str, target: Path) -> BuildReport | None:
    """Copy the engine to `target`. None if the cache lacks it, or if it is damaged."""
    with suppress(OSError, ValueError, TrtbenchError), _entry(key).open("rb") as entry:
        report = codec.decode(BuildReport, json.loads(entry.readline()))
        with target.open("wb") as plan:
            shutil.copyfileobj(entry, plan)
        if disk.digest(target) == report.sha256:
            with suppress(OSError):  # a read-only cache still serves
                os.utime(entry.name)
            return report
    return None


def store(key: str, plan: Path, report: BuildReport) -> None:
    """Those that were used longest ago make room. A cache that fails costs only the next build."""
    path = _entry(key)
    with suppress(OSError, TrtbenchError):
        if plan.stat().st_size > MOST_BYTES:
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # engines hold the weights
        with disk.atomic_write(path) as entry, plan.open("rb") as source:
            entry.write(json.dumps(codec.encode(report)).encode() + b"\n")
            shutil.copyfileobj(source, entry)
        disk.prune(path.parent.glob("*.built"), MOST_BYTES, spared=path, most_s=_KEPT_S)
