"""Running rounds in waves of workers, and trying again where a smaller wave could succeed."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.build import kernel_cache
from trtbench.errors import GpuMemoryError, TrtbenchError
from trtbench.spec.trial import Record, Round

from .fallback import Fallback
from .model_store import ModelStore
from .resuming import JournalledRounds
from .wave import OutputHook, Wave
from .workspace import Workspace


class RoundRunner:
    """What turns rounds into records: from the journal if it has them, or else by measuring.

    `meanwhile` is work for this process to do while it waits for a load.
    """

    def __init__(
        self, workspace: Workspace, store: ModelStore, journal: JournalledRounds | None, meanwhile: Callable[[], None]
    ) -> None:
        self._workspace = workspace
        self._store = store
        self._journal = journal
        self._meanwhile = meanwhile
        # These two go by the models and the settings of a round.
        self._fallbacks: defaultdict[str, Fallback] = defaultdict(Fallback)
        self._rounds_in_a_wave: dict[str, int] = {}

    def run(self, rounds: Sequence[Round], on_outputs: OutputHook | None = None) -> list[list[Record]]:
        """The records of as many of the first rounds as can share the GPU, and at least one."""
        journal = self._journal
        if journal is None:
            return self._measure(rounds, on_outputs, lambda index: None)
        entry_of = functools.cache(lambda index: journal.entry(rounds[index]))
        if journal.is_resuming:
            if records := journal.reuse(entry_of(0), rounds[0]):
                self._workspace.progress.stage(f"{rounds[0].label}: done before")
                return [records]
            count = 1
            while count < len(rounds) and not journal.find(entry_of(count), rounds[count]):
                count += 1
            rounds = rounds[:count]
        measured = self._measure(rounds, on_outputs, entry_of)
        for index, records in enumerate(measured):
            journal.add(entry_of(index), rounds[index], records)
        return measured

    def _measure(
        self, rounds: Sequence[Round], on_outputs: OutputHook | None, on_loading: Callable[[int], object]
    ) -> list[list[Record]]:
        """`on_loading` is called with the index of each round while its workers load."""
        start, progress = time.monotonic(), self._workspace.progress
        self._prepare_models(rounds)
        progress.stage(rounds[0].label)
        key = repr(sorted(repr((trial.model, trial.settings)) for trial in rounds[0].trials))
        fallback = self._fallbacks[key]

        shares_compiling = self._will_compile(rounds[0])

        def load_up_to(wave: Wave, count: int, only_compiles: bool = False) -> None:
            def meanwhile() -> None:
                self._meanwhile()
                for index in range(count):
                    on_loading(index)

            if added := [fallback.round(round) for round in rounds[len(wave.rounds) : count]]:
                progress.update("loading" if count == 1 else f"loading {count} rounds")
                wave.load(added, meanwhile, only_compiles)

        while True:
            wave = Wave(self._workspace, self._store, on_outputs)
            try:
                if shares_compiling:
                    load_up_to(wave, 1, only_compiles=True)
                    shares_compiling = False
                    if not wave.claim_gpu():
                        # A load takes figures too, so it is done again alone, from the cache.
                        continue
                if len(rounds) > 1 and key not in self._rounds_in_a_wave:
                    load_up_to(wave, 1)  # this also fills the kernel cache for the others
                    self._rounds_in_a_wave[key] = wave.room()
                load_up_to(wave, min(len(rounds), self._rounds_in_a_wave.get(key, 1)))
                progress.wave(len(wave.rounds))
                measured = wave.measure()
                break
            except GpuMemoryError:
                if shares_compiling:  # another command may have had the memory
                    shares_compiling = False
                elif len(wave.rounds) > 1:
                    self._rounds_in_a_wave[key] = len(wave.rounds) // 2
                else:
                    raise
            except TrtbenchError as error:
                if not fallback.give_up(error, rounds[0]):
                    raise
            finally:
                self._workspace.release_workers()
        wall_s = (time.monotonic() - start) / sum(map(len, measured))
        for records in measured:
            records[:] = [_with_wall_time(fallback.record(record), wall_s) for record in records]
        return measured

    def _will_compile(self, round: Round) -> bool:
        """Whether its load will be mostly compiling, which other commands can do beside it."""
        for trial in round.trials:
            if trial.settings.share_gpu or trial.settings.ranks:
                return False
            prepared = self._store.prepare(Path(trial.model), trial.settings, trial.build_number)
            for model in (prepared, *prepared.stages):
                if model.plan and kernel_cache.will_compile(model.plan, trial.settings):
                    return True
        return False

    def _prepare_models(self, rounds: Sequence[Round]) -> None:
        """Before any worker loads, since a build needs the GPU to itself."""
        for round in rounds:
            for trial in round.trials:
                for model, settings in trial.models:
                    self._store.prepare(Path(model), settings, trial.build_number)


def _with_wall_time(record: Record, seconds: float) -> Record:
    processes = [replace(process, wall_s=round(seconds, 3)) for process in record.run.processes]
    return replace(record, run=replace(record.run, processes=processes))
