"""The workers of `debug`: one that holds the model throughout, and a fresh one for each engine."""

from dataclasses import replace

from trtbench.errors import TrtbenchError
from trtbench.spec import protocol
from trtbench.spec.investigation import DebugTask, EngineTrial, Step, TrialFailure, TrialStage
from trtbench.spec.problem import Problem
from trtbench.spec.warnings import Notice

from .workspace import Workspace


class Investigator:
    """A search's worker. It never meets TensorRT, so no crash or hang of that can end it."""

    def __init__(self, workspace: Workspace, task: DebugTask) -> None:
        self._workspace = workspace
        self._task = task
        untimed = replace(task.settings, timeout_s=None)  # which is for each engine
        self._worker = workspace.worker(task.model, untimed)
        self._first_notices: list[Notice] | None = None  # of the engine of the user's own model

    @property
    def notices(self) -> list[Notice]:
        return list(dict.fromkeys([*self._worker.notices, *(self._first_notices or ())]))

    def start(self) -> Step:
        scratch = self._workspace.new_file("")
        scratch.mkdir()
        return self._worker.ask(protocol.StartSearch(self._task, str(scratch)), stall_s=None)

    def advance(self, failure: TrialFailure | None) -> Step:
        """The next step, given how the last one's trial ended."""
        return self._worker.ask(protocol.AdvanceSearch(failure), stall_s=None)

    def try_engine(self, trial: EngineTrial) -> TrialFailure | None:
        stages: list[TrialStage] = [] if trial.is_built else ["open", "build"]
        if trial.launches:
            stages.append("launch")
        failure = None
        with self._workspace.brief_worker(self._task.model, trial.settings) as worker:
            for stage in stages:
                try:
                    worker.ask(protocol.TryEngine(trial, stage))
                except TrtbenchError as error:
                    failure = TrialFailure(stage=stage, problem=Problem.of(error))
                    break
        if self._first_notices is None:
            self._first_notices = worker.notices
        return failure

    def close(self) -> None:
        self._worker.close()
