"""Building an engine and launching it, in a worker that holds nothing else of the search."""

import contextlib
import math
import time
from pathlib import Path

from trtbench.files import disk
from trtbench.files.arrays import read_npz, write_npz
from trtbench.models.engine.locate import locate
from trtbench.spec.investigation import EngineTrial, TrialStage
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.runtime.worker_context import WorkerContext

from .difference import largest_error

_LAUNCHES = 24  # in all, since an unstable engine is right in some
_FEWEST_LAUNCHES = 2  # of each sample
_LONG_LAUNCHES, _LONG_S = 2000, 5.0  # in all. A long trial ends at the first of these


class TrialRunner:
    """What takes one trial through its stages. The parent asks for each, to know which failed."""

    def __init__(self, worker: WorkerContext, trial: EngineTrial) -> None:
        self._worker = worker
        self._trial = trial

    def run(self, stage: TrialStage) -> None:
        model = Path(self._trial.model)
        if stage == "open":
            self._builder = backend.engine_builder(self._worker, model, (), is_for_a_run=False)
        elif stage == "build":
            disk.write_bytes(Path(self._trial.engine), self._builder.build(model))
        else:
            self._launch()

    def _launch(self) -> None:
        launches = self._trial.launches
        engine = Path(self._trial.engine)
        shapes = set()
        for launch in launches:
            shapes.add(tuple(array.shape for array in read_npz(Path(launch.inputs)).values()))
        plan = locate(engine, None, engine.parent)
        count = max(math.ceil(_LAUNCHES / len(launches)), _FEWEST_LAUNCHES)
        most = max(count, _LONG_LAUNCHES // len(launches)) if self._trial.is_long else count
        inference = backend.open_for_inference(self._worker, plan, len(shapes))
        with contextlib.closing(inference):
            for launch in launches:
                inputs = read_npz(Path(launch.inputs))
                outputs = inference.run(launch.profile, inputs)
                first = {name: array.copy() for name, array in outputs.items()}
                write_npz(Path(launch.outputs), first)
                farthest = 0.0
                end = time.monotonic() + _LONG_S / len(launches)
                for done in range(1, most):
                    if done >= count and time.monotonic() > end:
                        break
                    outputs = inference.run(launch.profile, inputs)
                    distance = max(largest_error(outputs, first), largest_error(first, outputs))
                    if distance > farthest:
                        farthest = distance
                        write_npz(Path(launch.other_outputs), outputs)
