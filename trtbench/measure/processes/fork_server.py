"""Workers forked from one that has done their imports and has not started CUDA.

Each is still a fresh process to the driver, and is spared half a second of Python.
"""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from typing import IO

from trtbench.errors import MachineError
from trtbench.spec.protocol import Fork, Preload, Reap

from . import interpreter
from .worker import Worker, uninterrupted

_PATIENCE_S = 30


class ForkServer:
    """A worker that does nothing but fork others.

    Once it fails it is not `usable`, and its owner starts workers in the ordinary way.
    """

    def __init__(self, preload: Preload, visible: str | None) -> None:
        # A private pair of sockets, since a pipe cannot carry a worker's own pipes.
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._fork = Fork(theirs.fileno())
            self.worker = Worker(interpreter.start([theirs.fileno()], visible=visible))
        self._preloaded = self.worker.send(preload, 4 * _PATIENCE_S)
        self._usable: bool | None = None

    def usable(self) -> bool:
        """Whether it can fork. This waits for its imports."""
        if self._usable is None:
            try:
                self._usable = self._preloaded()
            except MachineError:
                self._usable = False
        return self._usable

    def retire(self) -> None:
        self._usable = False

    def fork(self) -> interpreter.Started | None:
        """A new worker, or None if the server has failed."""
        stderr = tempfile.TemporaryFile()  # noqa: SIM115
        (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
        stdin, stdout = os.fdopen(our_in, "wb"), os.fdopen(our_out, "rb")
        try:
            socket.send_fds(self._channel, [b"."], [their_in, their_out, stderr.fileno()])
            pid = self.worker.ask(self._fork, _PATIENCE_S)
        except (OSError, MachineError):
            self.retire()
            return None
        finally:
            os.close(their_in)
            os.close(their_out)
        return interpreter.Started(_Forked(self.worker, pid, stdin, stdout), stderr)

    def close(self) -> None:
        self._channel.close()
        self.worker.close()


class _Forked:
    """A forked worker's process. It is the server's child, so the server waits and kills for us."""

    def __init__(self, server: Worker, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._server, self._pid = server, pid
        self.stdin: IO[bytes] | None = stdin
        self.stdout: IO[bytes] | None = stdout
        self._code: int | None = None

    def _reap(self, kill: bool) -> int | None:
        """Its exit code, or None while it runs."""
        if self._code is None:
            with uninterrupted():
                self._code = -signal.SIGKILL  # a server that dies takes its children with it
                with contextlib.suppress(MachineError):
                    self._code = self._server.ask(Reap(self._pid, kill), _PATIENCE_S)
        return self._code

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (code := self._reap(kill=False)) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.003)
        return code

    def kill(self) -> None:
        self._reap(kill=True)
