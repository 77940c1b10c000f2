"""One trial's model in its worker, from the start of the load until it can be asked things."""

from pathlib import Path

from trtbench.errors import GpuMemoryError, InputError, MachineError
from trtbench.spec import protocol
from trtbench.spec.result import Fingerprint, Run
from trtbench.spec.trial import Trial
from trtbench.spec.warnings import Notice

from .model_store import ModelStore
from .prepared_model import PreparedModel
from .processes.ranks import Ranks
from .processes.worker import Worker
from .stages import why_staged
from .workspace import Workspace


def _may_fork(trial: Trial) -> bool:
    """Whether a run's later processes may be forks. The first gives its host memory.

    A fork has less of that. On the CPU it is the memory that verdicts go by, so there it must be
    known not to matter.
    """
    if trial.repeats == 1:
        return False
    memory_matters = trial.kind != "round" or any("memory_bytes" in keys for keys in trial.judged)
    return trial.settings.backend.uses_gpu or not memory_matters


class LoadedModel:
    """A model in a worker. Making one starts the load and `wait` ends it, so many load at once."""

    worker: Worker | Ranks
    answer: protocol.Loaded  # what the worker said of the model, once it was loaded

    def __init__(
        self,
        workspace: Workspace,
        store: ModelStore,
        prepared: PreparedModel,
        trial: Trial,
        only_compiles: bool = False,
    ) -> None:
        self.prepared = prepared
        self.trial = trial
        self.counted: Run | None = None  # from a process that only counted the memory
        self.fingerprints: dict[str, Fingerprint] = {}  # of the outputs, once it has inferred
        self._workspace = workspace
        self._only_compiles = only_compiles
        settings = trial.settings
        self._stages = store.stage_sources(prepared, settings)
        if any(stage.settings.ranks for stage in self._stages):
            kind = why_staged(prepared.path, settings)
            raise InputError(f"--ranks cannot be used with {kind}, which runs on one GPU.")
        server = None
        if _may_fork(trial):  # the first process starts the server, to be ready for the second
            preload = protocol.Preload(settings.provider, settings.runtime, prepared.header)
            server = workspace.fork_server(preload)
        self._server = server if trial.repeat else None
        self._start(count_memory=True)
        self.worker.add_warnings(prepared.notices)

    def _start(self, count_memory: bool) -> None:
        trial, settings, path = self.trial, self.trial.settings, self.prepared.path
        without = trial.without if count_memory else (*trial.without, "counter")
        has_graph = settings.wants_graph or settings.context.rtx_graph
        probes = not has_graph and any("gpu_ms" in keys for keys in trial.judged)
        load = protocol.Load(self.prepared.source, settings, without, probes, self._stages, self._only_compiles)
        if not settings.ranks:
            self.worker = self._workspace.worker(path, settings, self._server)
            self._wait_for_answer = self.worker.send(load)
            return

        def start_rank(index: int) -> Worker:
            return self._workspace.worker(f"rank {index} of {path}", settings, self._server)

        self.worker = ranks = Ranks(start_rank, str(self._workspace.new_file(".barrier")))
        # Ranks load only when they are waited for. A load runs inferences, and two communicators
        # that use the same GPUs at once can deadlock.
        self._wait_for_answer = lambda: ranks.load(load)

    def _restart(self, count_memory: bool) -> None:
        earlier = self.worker
        earlier.close()
        self._start(count_memory)
        self.worker.add_warnings(earlier.notices)
        self.answer = self._wait_for_answer()

    def wait(self) -> None:
        self.prepared.engine  # noqa: B018 (hashed now, so that it is over before the timing)
        try:
            self.answer = self._wait_for_answer()
        except MachineError as error:
            if not self._server or isinstance(error, GpuMemoryError):
                raise
            # An ordinary process has loaded it, so this runtime may not survive a fork.
            self._server.retire()
            self._restart(count_memory=True)
        if self.answer.allocates_per_inference:
            # Python would be called in every timed inference, so this process only counts.
            self.counted = self.worker.ask(protocol.Finish())
            self._restart(count_memory=False)

    def infer(self) -> None:
        """Run it once, and have the outputs looked over for NaN."""
        self.fingerprints = self.worker.ask(protocol.Infer())

    def save_outputs(self) -> Path:
        """The same, and the outputs go to a scratch .npz file."""
        path = self._workspace.new_file(".npz")
        self.fingerprints = self.worker.ask(protocol.Infer(str(path)))
        return path

    @property
    def warnings(self) -> list[Notice]:
        log_notices = self._workspace.logs.notices(self.trial.settings.log_file)
        return list(dict.fromkeys([*self.worker.notices, *log_notices]))
