"""Building an engine and launching it, in a worker that holds nothing else of the search."""

import contextlib
import functools
import math
import time
from pathlib import Path

from trtbench.files import disk
from trtbench.files.arrays import read_npz, write_npz
from trtbench.models.engine.locate import locate
from trtbench.spec.investigation import EngineTrial, TrialStage
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.launches import least_alike
from trtbench.worker.runtime.worker_context import WorkerContext

_LAUNCHES = 24  # in all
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
                run = functools.partial(inference.run, launch.profile, read_npz(Path(launch.inputs)))
                write_npz(Path(launch.outputs), first := run())
                end = time.monotonic() + _LONG_S / len(launches)
                if other := least_alike(first, run, count - 1, most - 1, end):
                    write_npz(Path(launch.other_outputs), other)
