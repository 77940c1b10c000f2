"""A search that the parent advances step by step.

The search is plain code that asks for an engine and waits. So it has a thread of its own, and
takes turns with the one that answers the parent.
"""

import queue
import threading
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.spec.investigation import DebugTask, Step, TrialFailure
from trtbench.spec.warnings import Warn
from trtbench.worker import install_advice


class Session:
    """One search. It starts as this is made, and `next_step` waits for its next word."""

    def __init__(self, task: DebugTask, scratch: Path, warn: Warn) -> None:
        try:
            from .investigation import investigate
        except ImportError as error:
            raise MachineError(
                f"`debug` runs the model on the CPU, and cannot: {error}.",
                f"{install_advice.onnxruntime('cpu')} (the [onnxruntime] extra).",
            ) from None
        self._steps: queue.SimpleQueue[Step | BaseException] = queue.SimpleQueue()
        self._failures: queue.SimpleQueue[TrialFailure | None] = queue.SimpleQueue()

        def search() -> None:
            try:
                self._steps.put(investigate(task, scratch, warn, self._ask_parent))
            except BaseException as error:
                self._steps.put(error)

        threading.Thread(target=search, daemon=True).start()

    def _ask_parent(self, step: Step) -> TrialFailure | None:
        self._steps.put(step)
        return self._failures.get()

    def next_step(self) -> Step:
        step = self._steps.get()
        if isinstance(step, BaseException):
            raise step
        return step

    def advance(self, failure: TrialFailure | None) -> Step:
        self._failures.put(failure)
        return self.next_step()
