"""Building candidates and judging their outputs, side by side where that does no harm."""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from trtbench.build import kept
from trtbench.build.recipe import Recipe
from trtbench.errors import GpuMemoryError, InputError, MachineError, TrtbenchError, WrongOutputs
from trtbench.measure import cores
from trtbench.measure.harness import Harness
from trtbench.models.source import model_source
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.debug_command import is_failed_build
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.text import clipped

from .clock import Clock, OutOfTime
from .delivery import Targets
from .entry import Entry
from .judge import Judge, fault_in
from .workload import Workload

NO_TIME = "the time ran out"
STOPPED = "The work on it was stopped"
_MOST_AT_ONCE = 8
_MODEL_BYTES_AT_ONCE = 3 << 30  # a build takes several times its model's size of memory
_MAY_NAME_ITS_WEIGHTS = 1 << 29  # a model this large may be saved with those in a second file


class Workshop:
    """Where one model's candidates are built and judged. `settings` are the user's own."""

    def __init__(
        self,
        clock: Clock,
        model: Path,
        settings: RunSettings,
        workload: Workload,
        targets: Targets,
        machine: Environment,
        scratch: Path,
        time_limit_s: float,
    ) -> None:
        self.judge = Judge(model)
        self.built: list[Entry] = []  # those that the cache did not have
        self._clock = clock
        self._source = model_source(model, settings.provider)
        self._settings = settings
        self._workload = workload
        self._targets = targets
        self._machine = machine
        self._scratch = scratch
        self._allowed = f"{time_limit_s}-{settings.timeout_s}"  # other limits retry a failure
        self._numbers = itertools.count()  # of the builds' folders
        self._model_bytes = sum(file.stat().st_size for file in self._source.files)
        # Classic TensorRT times kernels as it builds, so it needs the GPU to itself.
        self._may_share = machine.runtime == "rtx" or bool(settings.provider)

    def settings_of(self, entry: Entry, given: RunSettings | None = None) -> RunSettings:
        """As `build` would have them, which has no seed or tolerance, and judges no noise."""
        build = entry.build
        if self._settings.provider and not build.changes_arithmetic:  # it is only a copy
            build = replace(build, check=False)
        settings = replace(given or self._settings, build=build, seed=0, tolerance=Tolerance())
        if self._workload.is_real and entry.build.lower_precisions:
            return settings
        return replace(settings, accuracy=(), labels=None)

    def try_all(self, entries: Sequence[Entry], deadline: float, each_s: float) -> None:
        """Each gets `each_s` at most, so that one which hangs leaves time for the others."""
        count = min(len(cores.usable()) // 2, _MODEL_BYTES_AT_ONCE // (self._model_bytes + 1))
        at_once = min(max(count, 1), _MOST_AT_ONCE) if self._may_share else 1
        with ThreadPoolExecutor(at_once) as threads:
            try:
                list(threads.map(lambda entry: self.try_one(entry, deadline, each_s), entries))
            except BaseException:
                self._clock.cancelled.set()
                raise
        for entry in entries:
            if isinstance(entry.error, GpuMemoryError) and at_once > 1:
                entry.loss = entry.error = None
                self.try_one(entry, deadline, each_s)

    def try_one(self, entry: Entry, deadline: float, most_s: float) -> None:
        """Build it, and judge it on the tuning samples. Whatever goes wrong becomes its loss."""
        files = self._targets.files_in(self._scratch / str(next(self._numbers)))
        files[0].parent.mkdir(parents=True)
        key = self._key(entry, files)
        failure_key = key and f"{key}-failed-{self._allowed}"
        end_of_share = self._clock.now + most_s
        try:
            with self._clock.until(min(deadline, end_of_share)) as harness:
                if key and failure_key:
                    entry.kept = kept.fetch(key, failure_key, files)
                entry.kept = entry.kept or self._build(harness, entry, files, key)
                self._clock.update(f"judging {entry.name}")
                part = self._workload.tuning
                entry.verdict = self.judge.verdict(harness, files[0], part, not entry.changes)
            if not entry.verdict.passed:
                entry.loss = "inaccurate", fault_in(entry.verdict)
        except OutOfTime:
            entry.loss = "skipped", NO_TIME
            if end_of_share < deadline:
                message = f"{STOPPED} after {most_s:.3g} s, its share of the time."
                record_failure(entry, MachineError(message))
        except TrtbenchError as error:
            record_failure(entry, error)
        is_failed = entry in self.built and not entry.kept
        if is_failed and failure_key and entry.error and _would_fail_again(entry.error):
            kept.store_failure(failure_key, entry.error, files[0])

    def judge_held_out(self, entry: Entry, deadline: float = math.inf) -> None:
        part = self._workload.held_out
        if not part or not entry.kept:
            return
        with self._clock.until(deadline) as harness:
            is_start = not entry.changes
            entry.held_out = self.judge.verdict(harness, entry.kept.files[0], part, is_start)
        if not entry.held_out.passed:
            entry.loss = "inaccurate", f"on the held-out samples, {fault_in(entry.held_out)}"

    def _build(self, harness: Harness, entry: Entry, files: Sequence[Path], key: str | None) -> kept.KeptBuild:
        self._clock.update(f"building {entry.name}")
        self.built.append(entry)
        settings = self.settings_of(entry, self._workload.for_builds)
        prepared = harness.write_engine(
            self._source.path,
            settings,
            files[0],
            is_for_a_run=False,
            save_onnx=files[1] if files[1:] and not settings.provider else None,
            only_compiles=self._may_share,
        )
        build = kept.KeptBuild(files, prepared.engine, prepared.notices)
        if key and key == self._key(entry, files):  # no file has changed meanwhile
            kept.store(key, build)
        return build

    def _key(self, entry: Entry, files: Sequence[Path]) -> str | None:
        """It goes by all the samples, since they decide the tuning part."""
        recipe, machine = Recipe(self.settings_of(entry)), self._machine
        if not recipe.may_be_cached:
            return None
        is_large = self._model_bytes > _MAY_NAME_ITS_WEIGHTS
        names = [file.name if is_large else "a file" for file in files]
        builder = [machine.runtime, machine.runtime_version, machine.gpu, machine.driver]
        return recipe.key(self._source.digest, [*builder, *names])


def _would_fail_again(error: TrtbenchError) -> bool:
    if isinstance(error, GpuMemoryError) or "out of memory" in str(error):
        return False
    is_refusal = isinstance(error, InputError) and not error.message.startswith("Cannot write")
    return is_refusal or isinstance(error, WrongOutputs) or is_failed_build(error)


def record_failure(entry: Entry, error: TrtbenchError) -> None:
    message = clipped(" ".join(error.message.split()), 600).rstrip(".")
    entry.loss = "inaccurate" if isinstance(error, WrongOutputs) else "failed", message
    entry.error = error
