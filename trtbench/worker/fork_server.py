"""A worker that forks others, as `measure/processes/fork_server.py` asks."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn


def can_fork() -> bool:
    """A child gets only the thread that forked it, so a library that has started one is broken."""
    return len(os.listdir("/proc/self/task")) == 1


def fork(channel: int, become_worker: Callable[[], NoReturn]) -> int:
    with socket.socket(fileno=os.dup(channel)) as own:
        descriptors = socket.recv_fds(own, 1, 3)[1]
    gc.freeze()  # or each child's first collection would copy every page
    if (pid := os.fork()) == 0:
        try:
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
            for descriptor in (channel, *descriptors):
                os.close(descriptor)
            become_worker()
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def reap(pid: int, kill: bool) -> int | None:
    if kill:
        os.kill(pid, signal.SIGKILL)
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
