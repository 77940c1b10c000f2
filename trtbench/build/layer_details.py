"""The layers' details of engines that were built without them, kept in the cache.

They come from a twin of the engine, which is built with details. Reading those takes a GPU, so the
twin is kept until one is at hand.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.models.engine.header import parse_header
from trtbench.spec.plan import Plan

_MOST_BYTES = 256 << 20
_MOST_TWIN_BYTES = 2 << 30


def _path(engine_sha256: str, ending: str) -> Path:
    return disk.cache_folder() / "layers" / f"{engine_sha256}{ending}"


def keep_twin(engine_sha256: str, twin: memoryview) -> None:
    """Store an engine's twin. Older twins make room for it."""
    path = _path(engine_sha256, ".twin")
    disk.write_bytes(path, twin)
    disk.prune(path.parent.glob("*.twin"), _MOST_TWIN_BYTES, spared=path)


def twin_of(engine_sha256: str) -> Plan | None:
    path = _path(engine_sha256, ".twin")
    with suppress(OSError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        header = parse_header(file.read(64))
        return Plan(source=str(path), path=str(path), size=size, header=header)
    return None


def keep(engine_sha256: str, document: Any) -> None:
    """Store the details that were read from an engine's twin, and remove the twin."""
    with suppress(TrtbenchError, OSError):
        path = _path(engine_sha256, ".json")
        disk.write_text(path, json.dumps(document))
        _path(engine_sha256, ".twin").unlink(missing_ok=True)
        disk.prune(path.parent.glob("*.json"), _MOST_BYTES, spared=path)


def recall(engine_sha256: str) -> Any:
    with suppress(OSError, ValueError):
        path = _path(engine_sha256, ".json")
        os.utime(path)
        return json.loads(path.read_bytes())
    return None


def with_details(document: dict[str, Any], detailed: Any) -> dict[str, Any]:
    """An inspector's `document` of names, with the twin's details if those have every name."""
    layers = detailed.get("Layers", ()) if isinstance(detailed, dict) else ()
    by_name: dict[str, list[Any]] = {}
    for layer in layers:
        if isinstance(layer, dict):
            by_name.setdefault(layer.get("Name", ""), []).append(layer)
    described = []
    for name in document["Layers"]:
        if not by_name.get(name):
            return document
        described.append(by_name[name].pop(0))
    return {**detailed, "Layers": described} if described else document
