"""Running rounds in worker processes on this machine."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench.execute.journal import Journal
from trtbench.execute.protocol import Identify, Preload
from trtbench.execute.workspace import Workspace, is_onnx
from trtbench.spec.description import Contents
from trtbench.spec.result import Environment, OutputCheck
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Round, Trial
from trtbench.spec.warnings import notice


class LocalExecutor:
    """Imports are late, since a comparison of stored results has one but does without NumPy."""

    def __init__(self, workspace: Workspace, journal: Journal | None = None) -> None:
        self.workspace, self._journal = workspace, journal
        self.will_use, self.has_used = workspace.will_use, workspace.has_used
        self._environments: dict[str, Environment] = {}
        self._reused: set[str] = set()  # the models of rounds that were done before

    def contents(self, engine: Path, settings: RunSettings) -> Contents:
        return self.workspace.contents(self.workspace.target(engine, settings), settings)

    def run(self, round: Round) -> list[Record]:
        journal = self._journal
        if journal is None:
            return self._measure(round, lambda: None)
        entry = functools.cache(lambda: journal.entry(round.trials, self._content))
        if journal.resuming and (records := journal.find(entry(), round.trials, self._environment)):
            self.workspace.progress.stage(f"{round.label}: done before")
            self._reused |= {trial.model for trial in round.trials}
            return records
        records = self._measure(round, entry)
        journal.add(entry(), round.trials, records)
        for trial in round.trials:
            built = is_onnx(Path(trial.model), trial.settings) and not trial.settings.provider
            if built and trial.model in self._reused:
                self._reused.remove(trial.model)
                message = f"{trial.model} was built again, so its figures are of two builds."
                journal.notices.append(notice("resumed-build", message))
        return records

    def _measure(self, round: Round, while_loading: Callable[[], object]) -> list[Record]:
        from trtbench.execute import output_files, turns
        from trtbench.execute.sampler import Sampler

        workspace, trials = self.workspace, round.trials
        expected = [output_files.read_expected(trial.settings) for trial in trials]
        targets = [workspace.target(Path(trial.model), trial.settings) for trial in trials]
        checks: list[list[OutputCheck]] = [[] for _ in trials]
        outputs: list[str | None] = [None] * len(trials)
        try:
            samplers = [Sampler(workspace, *each) for each in zip(targets, trials, strict=True)]
            for trial in trials if round.followed else ():
                workspace.start_spare(Preload(trial.settings.provider))
            workspace.progress.stage(round.label)
            workspace.progress.update("loading")
            while_loading()
            for index, sampler in enumerate(samplers):
                sampler.wait_for_load()
                if sampler.trial.keeps_outputs:
                    outputs[index] = str(sampler.save_outputs())
                elif sampler.trial.repeat == 0:
                    checks[index] = output_files.check_and_save(sampler, expected[index])
            workspace.wait_for_spares()
            if timed := [sampler for sampler in samplers if sampler.trial.effort != "none"]:
                turns.measure(timed, workspace.progress)
                layers = any(trial.settings.wants_layers for trial in trials)
                workspace.progress.update("memory and layers" if layers else "memory", 1.0)
            for sampler in timed:
                sampler.finish(layers=sampler.settings.wants_layers and sampler.trial.repeat == 0)
            for sampler in samplers:
                sampler.worker.dismiss()  # it exits while the sums are done
            records = [sampler.record() for sampler in samplers]
        finally:
            workspace.release_workers()
        return [
            dataclasses.replace(
                each, run=dataclasses.replace(each.run, output_checks=own), outputs=path
            )
            for each, own, path in zip(records, checks, outputs, strict=True)
        ]

    def _content(self, trial: Trial) -> Sequence[str]:
        """The digests of all the bytes that a trial reads."""
        from trtbench.files.inputs import files_named

        model, settings = Path(trial.model), trial.settings
        named = [Path(path) for path in files_named(settings, "read") if os.path.isfile(path)]
        if is_onnx(model, settings):
            own = self.workspace.sources(model, settings)
        else:
            own = [self.workspace.target(model, settings).engine.sha256 or ""]
        return [*own, *map(self.workspace.digest, named)]

    def _environment(self, trial: Trial) -> Environment:
        """Where the trial would run now, which takes a worker the first time."""
        model, settings, workspace = Path(trial.model), trial.settings, self.workspace
        plan = None if is_onnx(model, settings) else workspace.target(model, settings).plan
        header = plan.header if plan else None
        key = repr((settings.provider, settings.runtime, settings.device, header))
        if key not in self._environments:
            try:
                request = Identify(settings, header, with_device=True)
                self._environments[key] = workspace.worker(model, settings).ask(request)
            finally:
                workspace.release_workers()
        return self._environments[key]
