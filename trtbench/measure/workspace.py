"""What one command holds while it measures: workers, logs and scratch files."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from trtbench.files.scratch import remove_abandoned, scratch_folder
from trtbench.spec.protocol import Preload
from trtbench.spec.settings import RunSettings

from .log_file import LogFiles
from .processes import interpreter
from .processes.fork_server import ForkServer
from .processes.worker import Worker, uninterrupted
from .progress import Progress


class Workspace(ExitStack):
    """The owner of a command's workers and scratch files. Leaving it ends and removes them all."""

    def __init__(self, progress: Progress | None = None) -> None:
        super().__init__()
        remove_abandoned()
        self.progress = progress or Progress()
        self.logs = self.enter_context(closing(LogFiles()))
        self._workers: list[Worker] = []
        self._leaving: list[Worker] = []  # those that were released, and may not have gone yet
        self._servers: dict[Preload, ForkServer] = {}
        self._waits_said: set[str] = set()
        self._visible_gpu: str | None = None
        self._stop = threading.Event()
        self._file_count = 0
        self._after_workers = self.enter_context(ExitStack())
        self.callback(self._end_workers)

    def branch(self, progress: Progress, visible_gpu: str | None, stop: threading.Event | None = None) -> "Workspace":
        """One for another thread, whose workers see one GPU and end at `stop`. Logs are shared."""
        branch = Workspace(progress)
        branch.logs = self.logs
        branch._visible_gpu = visible_gpu
        branch._stop = stop or self._stop
        return branch

    @functools.cached_property
    def scratch(self) -> Path:
        """It is made on first use, which a plain run of an engine is quicker without."""
        return self._after_workers.enter_context(scratch_folder())

    def is_scratch(self, path: Path) -> bool:
        return "scratch" in vars(self) and path.is_relative_to(self.scratch)

    def new_file(self, suffix: str) -> Path:
        self._file_count += 1
        return self.scratch / f"{self._file_count}{suffix}"

    def fork_server(self, preload: Preload) -> ForkServer | None:
        """The server that forks workers with these imports. The first call starts it."""
        if sys.platform != "linux":
            return None
        if preload not in self._servers:
            with uninterrupted():
                self._servers[preload] = ForkServer(preload, self._visible_gpu)
        return self._servers[preload]

    def wait_for_servers(self) -> None:
        """Let them finish their imports, which must not compete with a timed pass for the CPU."""
        for server in self._servers.values():
            server.usable()

    def worker(self, subject: object, settings: RunSettings, server: ForkServer | None = None) -> Worker:
        """Start a worker, by a fork if there is a `server`. Its errors speak of the `subject`."""
        self._wait_for_leaving()
        forks = server and server.usable()
        with uninterrupted():
            started = server.fork() if server and forks else None
            worker = Worker(started or interpreter.start(visible=self._visible_gpu))
            self._workers.append(worker)
        log = self.progress.log if settings.log_level else lambda line: None
        if settings.log_file:
            log = self.logs.open(settings.log_file).write
        worker.assign(str(subject), settings.timeout_s, log)
        worker.on_wait = self._say_once
        worker.stop = self._stop
        return worker

    @contextmanager
    def brief_worker(self, subject: object, settings: RunSettings) -> Iterator[Worker]:
        """A worker that ends with the block."""
        with closing(self.worker(subject, settings)) as worker:
            yield worker

    def _say_once(self, why: str) -> None:
        self.progress.waiting()
        if why not in self._waits_said:
            self._waits_said.add(why)
            self.progress.log(why)

    def release_workers(self) -> None:
        """Have the workers that are in use exit, all at once. They are gone before another starts.

        That takes a tenth of a short run, in which this process can go on with the results.
        """
        self._waits_said.clear()
        for worker in self._workers:
            worker.dismiss()
        self._leaving += self._workers
        self._workers = []

    def _wait_for_leaving(self) -> None:
        while self._leaving:
            self._leaving[-1].close()
            self._leaving.pop()

    def _end_workers(self) -> None:
        with ExitStack() as servers:
            for server in self._servers.values():
                servers.callback(server.close)
            self.release_workers()
            self._wait_for_leaving()
