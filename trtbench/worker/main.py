"""The worker process. This imports little, so that the driver starts during the other imports."""

import contextlib
import ctypes
import faulthandler
import importlib
import os
import signal
import sys
import threading
from typing import NoReturn

from .cuda import gpu_lock

_PR_SET_PDEATHSIG = 1


def main(for_gpu: bool = False) -> NoReturn:
    _die_with_parent()
    gpu_lock.command()  # before any fork
    faulthandler.enable()
    # Libraries print to stdout as they please, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if for_gpu:
        _start_driver()
    from .request_loop import answer_all

    if for_gpu:  # the command is still reading its flags, so this time is free
        importlib.import_module("trtbench.worker.workloads.fixed_model")

    def start_afresh() -> NoReturn:
        answers.close()
        main()

    answer_all(answers, start_afresh)
    os._exit(0)  # the driver frees everything at once; TensorRT's destructors would take their time


def _start_driver() -> None:
    """Start it in a thread. What fails here fails again when needed, and is explained then."""

    def start() -> None:
        with contextlib.suppress(Exception):
            count_gpus()

    with contextlib.suppress(Exception):
        from .cuda.gpu import count_gpus

        threading.Thread(target=start, daemon=True).start()


def _die_with_parent() -> None:
    """A closed stdin ends an idle worker. This also ends one that hangs in the driver."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
