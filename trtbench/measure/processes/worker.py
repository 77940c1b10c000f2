"""A worker process as its parent sees it: start it, ask it things, and be sure that it ends."""

import json
import math
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from trtbench import codec
from trtbench.errors import GpuMemoryError, MachineError, TrtbenchError, unexplained
from trtbench.files.disk import decode_text
from trtbench.spec.protocol import Message, Request
from trtbench.spec.warnings import Notice

from .interpreter import Started

T = TypeVar("T")

_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_ONLY_ON_FAILURE = ("inputs-generated", "long-bucket")  # warnings that are hidden if the model runs
# The warnings that trtbench made something up, which may be why a model fails.
_MADE_UP = ("shapes-guessed", "inputs-not-advanced", *_ONLY_ON_FAILURE)
STALL_S = 15 * 60  # with no --timeout, the longest wait for one answer
_EXIT_WAIT_S = 30


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the signals that end us, or a worker that is not yet listed would be lost."""
    handlers: dict[int, Any] = {}
    caught: list[int] = []
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING_SIGNALS:
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda got, _: caught.append(got))
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        for signal_number in caught[:1]:  # only the first, if any came
            signal.raise_signal(signal_number)


class Worker:
    """A worker process, which answers each request with a line of JSON.

    A wait for it also ends when one of its `peers` fails, since it may be waiting for that one.
    """

    def __init__(self, started: Started) -> None:
        self.notices: list[Notice] = []  # the warnings that it sends along the way
        self.peers: Sequence[Worker] = ()  # all the ranks of a multi-device engine
        self.on_wait: Callable[[str], None] = lambda why: None  # told why it waits for the GPU
        self.stop = threading.Event()  # Ctrl-C, for a thread that is not the main one
        self._failed_at = math.inf  # when it sent a problem, or closed its stdout
        self._made_up: list[Notice] = []
        self._subject = "trtbench"  # what messages say that it works on
        self._log: Callable[[str], None] = lambda line: None
        self._timeout_s: float | None = None
        self._instruments_in_use: tuple[str, ...] = ()
        self._waited_s = 0.0  # how much of the time-out is spent
        self._unanswered = 0
        self._process, self._stderr = started
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # an empty one is the end
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        """Queue its lines. Its log is passed on at once, even while another is waited for."""
        assert self._process.stdout
        with self._process.stdout as stdout:
            for line in stdout:
                if line.startswith(b'{"log"') and line.endswith(b"\n"):
                    self._log(json.loads(line)["log"])
                else:
                    if line.startswith(b'{"problem"'):
                        self._failed_at = time.monotonic()
                    self._lines.put(line)
        self._failed_at = min(self._failed_at, time.monotonic())
        self._lines.put(b"")

    def assign(self, subject: str, timeout_s: float | None, log: Callable[[str], None]) -> None:
        """Give it a model to answer for. Only our waits for it count towards `timeout_s`."""
        self._subject, self._timeout_s, self._log = subject, timeout_s, log

    def send(self, request: Request[T], stall_s: float | None = STALL_S) -> Callable[[], T]:
        """Ask without waiting. What it returns waits for the answer, until the next is sent."""
        assert self._process.stdin
        line = json.dumps({"request": type(request).__name__, "arguments": codec.encode(request)})
        self._unanswered += 1
        with suppress(OSError):  # waiting explains a worker that has died
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

        def answer() -> T:
            value = self.wait(stall_s)
            return cast(T, None if value is None else codec.coerce(request.answer_type(), value, "answer"))

        return answer

    def ask(self, request: Request[T], stall_s: float | None = STALL_S) -> T:
        return self.send(request, stall_s)()

    def wait(self, stall_s: float | None = STALL_S) -> object:
        """Wait until all that was sent is answered, and return the last answer."""
        value = None
        while self._unanswered:
            waited_s = self._waited_s
            message = codec.decode(Message, json.loads(self._next_line(stall_s)))
            if message.waiting:
                self._waited_s = waited_s  # another command's turn is not this one's time
                self.on_wait(message.waiting)
                continue
            if message.notice:
                self.add_warnings([message.notice])
                continue
            if message.in_use is not None:
                self._instruments_in_use = tuple(message.in_use)
                continue
            self._unanswered -= 1
            if message.problem:
                error = message.problem.error()
                if self.peers[1:] and (error.unexplained or isinstance(error, GpuMemoryError)):
                    error.message = f"In {self._subject}: {error.message}"  # which rank it was
                error = self._with_causes(error)
                raise self._with_suspects(error, message.problem.unexplained)
            value = message.value
        return value

    def add_warnings(self, notices: Sequence[Notice]) -> None:
        self.notices += [notice for notice in notices if notice.code not in _ONLY_ON_FAILURE]
        self._made_up += [notice for notice in notices if notice.code in _MADE_UP]

    def _next_line(self, stall_s: float | None) -> bytes:
        """Its next line, or an error if it crashes or takes too long."""
        # The time-out is for all the waits together, and `stall_s` for this one alone.
        limit, since = self._timeout_s, time.monotonic() - self._waited_s
        if limit is None:
            limit, since = stall_s, time.monotonic()
        while limit is None or time.monotonic() - since < limit:
            if self.stop.is_set():
                raise KeyboardInterrupt
            self._raise_if_a_peer_failed()
            with suppress(queue.Empty):
                line = self._lines.get(timeout=0.05)  # on Windows, Ctrl-C cannot break a wait
                if not line.endswith(b"\n"):
                    self._lines.put(b"")  # whoever asks next finds it dead too
                    raise self._crash_error()
                self._waited_s = time.monotonic() - since
                return line
        self.kill()
        self._end_of_stderr()
        error = MachineError(
            f"The worker for {self._subject} was stopped after {limit:g} s.",
            "Allow longer with --timeout. If it hung, --log-level verbose shows where.",
        )
        raise self._with_causes(unexplained(error))

    def _raise_if_a_peer_failed(self) -> None:
        """Raise the error of the first to fail, since the others' follow from it."""
        first_failed = min((self, *self.peers), key=lambda worker: worker._failed_at)
        while first_failed is not self:  # until a wait for it raises
            first_failed._unanswered = 1  # it may have died after its answer
            first_failed.wait()

    def _with_causes(self, error: TrtbenchError) -> TrtbenchError:
        """An unexplained error, with what trtbench made up as its possible causes."""
        if not error.unexplained or not self._made_up:
            return error
        causes = "".join(f"\n  {notice.message}" for notice in dict.fromkeys(self._made_up))
        message = f"{error.message}\nThe cause may be something that trtbench made up:{causes}"
        return type(error)(message, error.remedy)

    def _with_suspects(self, error: TrtbenchError, may_be_ours: bool) -> TrtbenchError:
        """The error, with the instruments that a second attempt could do without."""
        error.suspects = self._instruments_in_use if may_be_ours else ()
        return error

    def _end_of_stderr(self) -> str:
        """The last that it wrote there, which also goes to the log."""
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 16384, 0))
        text = decode_text(self._stderr.read())
        for line in text.splitlines():
            self._log(line)
        return text

    def _crash_error(self) -> TrtbenchError:
        """The error for a worker that has died: how it ended, and what it last said."""
        code = 0
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(_EXIT_WAIT_S)
        lines = self._end_of_stderr().partition("Fatal Python error")[0].strip().splitlines()[-3:]
        cause, remedy = f"exit code {code}", "--log-level verbose shows what led up to it."
        if code < 0:
            cause = signal.strsignal(-code) or f"signal {-code}"
            if -code == signal.SIGKILL:
                remedy = "If nobody killed it, the host probably ran out of memory."
        quoted = "".join(f"\n  It said: {line.strip()[:300]}" for line in lines)
        error = MachineError(f"The worker for {self._subject} crashed ({cause}).{quoted}", remedy)
        was_ended = code < 0 and -code in (*_ENDING_SIGNALS, signal.SIGKILL)  # from outside
        return self._with_suspects(self._with_causes(unexplained(error)), not was_ended)

    def dismiss(self) -> None:
        """Have it exit, without waiting. One that is still busy is killed."""
        assert self._process.stdin
        if self._unanswered:
            self.kill()
        with suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Return once it is gone, and its GPU memory with it."""
        self.dismiss()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)
        finally:
            self.kill()
            self._stderr.close()
