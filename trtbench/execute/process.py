"""A worker process as its parent sees it: start it, ask it things, and be sure that it ends."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

from trtbench import codec
from trtbench.errors import MachineError, TrtbenchError, unexplained
from trtbench.execute.protocol import Message
from trtbench.files.disk import decode_text
from trtbench.spec.result import MADE_UP, Notice

STALL_S = 15 * 60  # with no --timeout, the longest wait for one answer
_EXIT_WAIT_S = 30

# The worker gets the parent's import path, so it runs the same trtbench from wherever that is.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[1:]; import trtbench.worker.main as worker; worker.main()"
)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM: a worker that has started but is not yet listed would be lost."""
    handlers: dict[int, Any] = {}
    caught: list[int] = []
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda got, _: caught.append(got))
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for each in caught[:1]:
            signal.raise_signal(each)


def spawn(stderr: IO[bytes]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's idle threads spin
        start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
    )


class Worker:
    """`notices` gathers the warnings that the worker sends along the way.

    `made_up` has those about shapes and inputs that nobody gave, for when the model fails.
    """

    def __init__(self) -> None:
        self.notices: list[Notice] = []
        self.made_up: list[Notice] = []
        self._subject = "trtbench"
        self._log: Callable[[str], None] = lambda line: None
        self._timeout_s: float | None = None
        self._started = time.monotonic()
        self._unanswered = 0
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = spawn(self._stderr)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        """Log lines are passed on at once, even while another worker is being waited for."""
        assert self._process.stdout
        with self._process.stdout as stdout:
            for line in stdout:
                if line.startswith(b'{"log"') and line.endswith(b"\n"):
                    self._log(json.loads(line)["log"])
                else:
                    self._lines.put(line)
        self._lines.put(b"")

    def assign(self, subject: str, timeout_s: float | None, log: Callable[[str], None]) -> None:
        """Give it a model to answer for. Its `timeout_s` starts now."""
        self._subject, self._timeout_s, self._log = subject, timeout_s, log
        self._started = time.monotonic()

    def send(self, request: str, **arguments: Any) -> None:
        assert self._process.stdin
        line = json.dumps({"request": request, "arguments": codec.encode(arguments)})
        self._unanswered += 1
        with contextlib.suppress(OSError):  # `receive` explains a worker that has died
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, hint: Any = Any, stall_s: float | None = STALL_S) -> Any:
        """The answer to the last request that was sent, as the type `hint`."""
        value = None
        while self._unanswered:
            message = codec.decode(Message, json.loads(self._next_line(stall_s)))
            if notice := message.notice:
                self.notices += [notice] * (notice.code != MADE_UP)
                self.made_up += [notice] * (notice.code in (MADE_UP, "shapes-guessed"))
            else:
                self._unanswered -= 1
                if message.problem:
                    raise self._with_causes(message.problem.error())
                value = message.value
        return codec.coerce(hint, value, "answer")

    def ask(self, request: str, hint: Any = Any, /, **arguments: Any) -> Any:
        self.send(request, **arguments)
        return self.receive(hint)

    def _next_line(self, stall_s: float | None) -> bytes:
        limit, since = self._timeout_s, self._started
        if limit is None:
            limit, since = stall_s, time.monotonic()
        while limit is None or time.monotonic() - since < limit:
            with contextlib.suppress(queue.Empty):
                line = self._lines.get(timeout=0.05)  # on Windows, Ctrl-C cannot break a wait
                if not line.endswith(b"\n"):
                    raise self._with_causes(unexplained(self._crash()))
                return line
        self.kill()
        self._last_words()
        error = MachineError(
            f"The worker for {self._subject} was stopped after {limit:g} s.",
            "Allow longer with --timeout. If it hung, --log-level verbose shows where.",
        )
        raise self._with_causes(unexplained(error))

    def _with_causes(self, error: TrtbenchError) -> TrtbenchError:
        if not error.unexplained or not self.made_up:
            return error
        causes = "".join(f"\n  {notice.message}" for notice in dict.fromkeys(self.made_up))
        message = f"{error.message}\nThe cause may be something that trtbench made up:{causes}"
        return type(error)(message, error.remedy)

    def _last_words(self) -> str:
        """The end of its stderr, which also goes to the log."""
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 16384, 0))
        words = decode_text(self._stderr.read())
        for line in words.splitlines():
            self._log(line)
        return words

    def _crash(self) -> MachineError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        code = self._process.returncode or 0
        said = self._last_words().partition("Fatal Python error")[0].strip().splitlines()[-3:]
        cause, remedy = f"exit code {code}", "--log-level verbose shows what led up to it."
        if code < 0:
            cause = signal.strsignal(-code) or f"signal {-code}"
            if -code == signal.SIGKILL:
                remedy = "If nobody killed it, the host probably ran out of memory."
        quoted = "".join(f"\n  It said: {line.strip()[:300]}" for line in said)
        return MachineError(f"The worker for {self._subject} crashed ({cause}).{quoted}", remedy)

    def dismiss(self) -> None:
        """Have it exit, without waiting. One that is still busy is killed."""
        assert self._process.stdin
        if self._unanswered:
            self.kill()
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Return once it is gone, and its GPU memory with it."""
        self.dismiss()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)
        finally:
            self.kill()
            self._stderr.close()
