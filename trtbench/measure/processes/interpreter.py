"""Starting a worker's interpreter. This imports little, so a command can do it first of all."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple, Protocol

# The worker gets the parent's import path, so it runs the same trtbench from wherever that is.
_BOOT = (
    "import gc, sys; gc.set_threshold(50_000); sys.path[:] = sys.argv[1:]; "
    "import trtbench.worker.main as worker; worker.main({})"
)
# NumPy's idle threads would spin, and ONNX Runtime would send usage reports to Microsoft.
_QUIET = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


class Process(Protocol):
    """As much of Popen as a worker's parent uses."""

    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self, timeout: float) -> int: ...

    def kill(self) -> None: ...


class Started(NamedTuple):
    process: Process  # requests go to its stdin, and answers come from its stdout
    stderr: IO[bytes]  # a temporary file, which is read only if it fails


_early: list[Started] = []  # the worker that `head_start` started, until it is taken


def spawn(stderr: IO[bytes], descriptors: Sequence[int], for_gpu: bool, variables: dict[str, str]) -> Process:
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT.format(for_gpu), *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        pass_fds=descriptors,
        env=os.environ | variables | _QUIET,
        start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
    )


def start(descriptors: Sequence[int] = (), for_gpu: bool = False, visible: str | None = None) -> Started:
    """A worker that has been asked nothing yet. It inherits the `descriptors`.

    If one GPU is named as `visible`, it is shown no other.
    """
    if _early and not descriptors and not visible:
        return _early.pop()
    stderr = tempfile.TemporaryFile()  # noqa: SIM115
    variables = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    return Started(spawn(stderr, descriptors, for_gpu, variables), stderr)


@contextlib.contextmanager
def head_start(for_gpu: bool) -> Iterator[None]:
    """Have the first worker boot while this process does its own imports and reads its flags.

    One that is sure to be `for_gpu` also starts the driver meanwhile.
    """
    with contextlib.suppress(OSError):  # it is tried again, and explained, when it is needed
        _early.append(start(for_gpu=for_gpu))
    try:
        yield
    finally:
        while _early:
            unused = _early.pop().process
            unused.kill()
            unused.wait(30)
