"""Progress on stderr: a bar on a terminal, and a few plain lines elsewhere."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from time import monotonic
from typing import Any

from trtbench.measure.progress import Progress
from trtbench.text import visible, visible_lines

from .command import complain
from .pace import Mark, Pace


class Plain(Pace):
    """Progress for a log: the first 20 stages, and the time left, ever more seldom."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._stages = 0
        self._summary_due = self.start + 60

    def stage(self, text: str) -> None:
        super().stage(text)
        self._stages += 1
        if self._stages <= 20:
            self.log(text)

    def at(self, place: str, text: str | None, is_stage: bool = True) -> None:
        if text and is_stage:
            self.stage(f"{place}: {text} ({self.done} of {self.total} done)")

    def advance(self, steps: float, since: Mark | None) -> None:
        super().advance(steps, since)
        now = monotonic()
        if now >= self._summary_due:
            self._summary_due = now + min(max((now - self.start) / 4, 60), 600)
            self.log(self.summary())

    def log(self, line: str) -> None:
        with self._lock:
            complain(line)


class _Live(Pace):
    """Progress for a terminal: a bar, and a row for what each GPU is doing.

    It starts with the first stage, by when a worker is loading and Rich's import is free.
    """

    def __init__(self, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self._stack = stack
        self._stage = ""
        self._display: Any = None
        self._rows: dict[str, str | None] = {}  # by place, which is "" with only one

    def _started(self) -> Any:
        if self._display is None:
            from rich.console import Console
            from rich.live import Live

            self._display = Live(
                console=Console(stderr=True), get_renderable=self._picture, transient=True, redirect_stdout=False
            )
            self._stack.enter_context(self._display)
            self._display.refresh()
        return self._display

    def _picture(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        top = Table.grid(padding=(0, 1))
        top.add_row(ProgressBar(1, self.share, width=24), self.summary())
        rows = (visible(row) for _, row in sorted(self._rows.copy().items()) if row)
        return Group(top, *(Text(row, no_wrap=True, overflow="ellipsis") for row in rows))

    def stage(self, text: str) -> None:
        super().stage(text)
        self._rows[""] = self._stage = text
        self._started()

    def update(self, text: str, fraction: float | None = None) -> None:
        super().update(text, fraction)
        self._rows[""] = f"{self._stage}: {text}"

    def at(self, place: str, text: str | None, is_stage: bool = True) -> None:
        self._rows |= {"": None, place: f"{place}: {text}" if text else None}
        self._started()

    def log(self, line: str) -> None:
        self._started().console.out(visible_lines(line), highlight=False)


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    is_terminal = sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    with contextlib.ExitStack() as stack:
        yield _Live(stack) if is_terminal and not os.environ.get("CI") else Plain()
