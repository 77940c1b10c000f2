"""The last steps of any build, rewritten or not. They need none of ONNX's libraries."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from trtbench.build import layer_details
from trtbench.errors import InputError, TrtbenchError
from trtbench.files import disk
from trtbench.spec.result import BuildCheck
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.runtime.worker_context import WorkerContext

NOT_ASKED = "--no-check was given"
KEEPS_ITS_TYPES = "The build neither converts, quantises nor rewrites this model"


def keep_details(worker: WorkerContext, engine: Path, build_twin: Callable[[], memoryview]) -> None:
    """Store an engine's layer details, for `--layers`. Nothing here may fail the finished build."""
    try:
        digest = disk.digest(engine)
        layer_details.keep_twin(digest, build_twin())
    except (TrtbenchError, OSError) as error:
        worker.warn("cache-not-saved", f"--layers will show only the layers' names. {error}")
        return
    with contextlib.suppress(TrtbenchError):  # there may be no GPU, or one of another kind
        backend.read_twin(worker, digest)


def refuse_unjudged(worker: WorkerContext, is_for_a_run: bool, why: str) -> None:
    """Refuse a build that `--accuracy` cannot judge. A run judges its own outputs afterwards."""
    if worker.settings.accuracy and not is_for_a_run:
        raise InputError(f"--accuracy could judge nothing. {why}.", "No engine was written.")


def unchecked(worker: WorkerContext, why: str, title: str = "The FP16 engine") -> BuildCheck:
    """The record of an unchecked engine. It also warns, unless the user asked for no check."""
    summary = f"{title} is unchecked. {why}."
    if worker.settings.build.check:
        worker.warn("unchecked", summary)
    return BuildCheck(summary=summary)
