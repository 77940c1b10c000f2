"""A worker that forks others, as `measure/processes/fork_server.py` asks."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn


def can_fork() -> bool:
    """Whether it has one thread. A child gets no others, which would break their library."""
    return len(os.listdir("/proc/self/task")) == 1


def fork(channel: int, become_worker: Callable[[], NoReturn]) -> int:
    """The ID of a new worker, whose stdin, stdout and stderr wait on the socket `channel`."""
    with socket.socket(fileno=os.dup(channel)) as connection:
        descriptors = socket.recv_fds(connection, 1, 3)[1]
    gc.freeze()  # or each child's first collection would copy every page
    pid = os.fork()
    if pid == 0:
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
    """A forked worker's exit code, or None while it lives."""
    if kill:
        os.kill(pid, signal.SIGKILL)
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
