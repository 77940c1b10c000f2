"""The one way from a feature to a worker."""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trtbench.errors import InputError, MachineError
from trtbench.spec import gate, protocol
from trtbench.spec.description import Finding, Tensor
from trtbench.spec.instruments import Instrument
from trtbench.spec.investigation import DebugTask
from trtbench.spec.plan import Header
from trtbench.spec.result import Accuracy, Environment, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import RequestMix
from trtbench.spec.trial import Round, Trial

from .builder import Builder
from .case import Case
from .data_loaders import DataLoaders
from .investigator import Investigator
from .journal import Journal
from .loaded_model import LoadedModel
from .model_store import ModelStore
from .modules import Modules
from .prepared_model import PreparedModel
from .progress import Progress
from .resuming import JournalledRounds
from .rounds import RoundRunner
from .wave import OutputHook
from .workspace import Workspace

if TYPE_CHECKING:  # these need NumPy, whose import must not delay a load
    from trtbench.files.dtypes import Array, Arrays

    from .comparison import Comparison
    from .serving import Serving
    from .trace import Trace

_FOR_FIGURES: tuple[Instrument, ...] = ("sensors", "counter", "hold")


class Harness(ExitStack):
    """What builds, runs and times models for one command. Leaving it ends all its workers.

    With a `journal`, what is measured can be resumed, also from the other `cards` that the command
    is spread over. `meanwhile` is work for this process to do while it waits for a load.
    """

    def __init__(
        self,
        progress: Progress | None = None,
        journal: Journal | None = None,
        meanwhile: Callable[[], None] = lambda: None,
        *,
        workspace: Workspace | None = None,
        cards: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._workspace = self.enter_context(workspace or Workspace(progress))
        self._builder = Builder(self._workspace)
        self._loaders = DataLoaders(self._workspace)
        self.modules = Modules(self._workspace)  # exports those of PyTorch
        self.push(self.modules.rename_error)
        self.progress = self._workspace.progress
        self.logs = self._workspace.logs
        self.journal = journal
        self.models = ModelStore(self._workspace, self._builder)  # builds them, or unwraps them
        journalled = None
        if journal:
            journalled = JournalledRounds(journal, self._workspace, self.models, cards)
        self._rounds = RoundRunner(self._workspace, self.models, journalled, meanwhile)

    def branch(self, progress: Progress, gpu: str | None, cards: Collection[str], stop: threading.Event) -> "Harness":
        """One for another thread, whose workers see only this `gpu`, if any, and end at `stop`."""
        workspace = self._workspace.branch(progress, gpu, stop)
        return Harness(journal=self.journal, workspace=workspace, cards=cards)

    @property
    def scratch(self) -> Path:
        """A folder that is removed when the harness is left."""
        return self._workspace.scratch

    def with_samples(self, settings: RunSettings) -> RunSettings:
        """The settings, with a folder of its samples in place of each data loader, which runs once.

        Pass only settings that the user has given, and never those of a stored result.
        """
        return self._loaders.resolved(settings)

    def judge(
        self, settings: RunSettings, new: "Mapping[str, Array]", reference: "Mapping[str, Array]", by_sample: bool
    ) -> list[Accuracy]:
        """The settings' task metrics of these outputs, as a worker computes them."""
        from trtbench.files.arrays import write_npz

        with ExitStack() as stack:
            paths = []
            for arrays in (new, reference):
                path = self._workspace.new_file(".npz")
                write_npz(path, arrays)
                stack.callback(path.unlink)
                paths.append(str(path))
            worker = stack.enter_context(self._workspace.brief_worker("--accuracy", settings))
            request = protocol.JudgeOutputs(settings, paths[0], paths[1], by_sample)
            return worker.send(request, stall_s=None)()

    def write_engine(
        self,
        model: Path,
        settings: RunSettings,
        target: Path,
        *,
        is_for_a_run: bool,
        refuses: bool = True,
        may_quantise: bool = True,
        save_onnx: Path | None = None,
        only_compiles: bool = False,
    ) -> PreparedModel:
        """Build afresh into the user's file. `protocol.Build` says what the keywords mean."""
        from trtbench.build import built_from, written_engine

        written_engine.check(model, settings, target, save_onnx, self.scratch)
        settings, notices = written_engine.with_default_ranges(model, settings)
        request = protocol.Build(
            model=str(model),
            target=str(target),
            settings=settings,
            is_for_a_run=is_for_a_run,
            refuses=refuses,
            may_quantise=may_quantise,
            save_onnx=str(save_onnx) if save_onnx else None,
            only_compiles=only_compiles,
        )
        built = self._builder.run(request)
        with suppress(InputError, OSError):  # the digest reads the engine back
            if built.plan:
                built_from.remember(built.engine.sha256 or "", model)
        return replace(built, notices=[*notices, *built.notices])

    def investigate(self, task: DebugTask) -> closing[Investigator]:
        """The workers of one search of `debug`, which end with the block."""
        return closing(Investigator(self._workspace, task))

    def request_mix(self, model: Path, inputs: Sequence[Tensor], settings: RunSettings) -> RequestMix | None:
        """The lengths of the requests that the settings' samples or trace give, if any do."""
        with self._workspace.brief_worker(model, settings) as worker:
            return worker.ask(protocol.DescribeRequests(tuple(inputs), settings))

    def describe(self, case: Case) -> Run:
        """What loading the case tells, such as its shapes. Nothing is timed."""
        with self._loaded(case, f"Loading {case.model}", _FOR_FIGURES) as model:
            return model.answer.run

    def infer(self, case: Case, only_compiles: bool = False) -> "tuple[Run, Arrays]":
        """The same, and its outputs for the samples that its settings name.

        If it `only_compiles`, it shares the GPU with other commands that are timing nothing either.
        """
        from trtbench.files.arrays import take_npz

        with self._loaded(case, f"Loading {case.model}", _FOR_FIGURES, only_compiles) as model:
            return model.answer.run, take_npz(model.save_outputs())

    def measure(self, case: Case, label: str, on_outputs: OutputHook | None = None) -> Run:
        """Time a case, in a fresh process for each of its rounds. `label` is for the progress."""
        rounds, records = case.settings.rounds or 1, []
        for index in range(rounds):
            round_label = label
            if rounds > 1:
                round_label += f", round {index + 1} of {rounds}"
                self.progress.steps(index, rounds)
            round = Round(round_label, [case.trial("run", index, rounds)])
            records += self._rounds.run([round], on_outputs)[0]
            if case.is_saved or case.settings.limits.bounds():
                gate.check_sizes(replace(records[0].run, name=case.name))
        from .assembly import assemble

        return assemble(case.name, records, case.settings.limits)

    def compare(
        self, sides: Sequence[Sequence[Case]], rounds: int, keeps_outputs: bool, label: str = ""
    ) -> "Comparison":
        """A comparison of these sides, whose caller runs its waves until it knows enough."""
        from .comparison import Comparison

        return Comparison(self._rounds, self.progress, sides, rounds, keeps_outputs, label)

    @contextmanager
    def serving(self, case: Case, label: str) -> "Iterator[Serving]":
        """A loaded model to send traffic to, for a search. It keeps no record."""
        from .sampler import Sampler
        from .serving import Serving

        with self._loaded(case, label, without=("counter",)) as model:
            run = replace(model.answer.run, name=case.name, warnings=model.warnings)
            gate.check_sizes(run)
            yield Serving(Sampler(model), self.models, self.progress)

    def trace(self, model: PreparedModel, settings: RunSettings, overlap: bool, timed: bool, layers: bool) -> "Trace":
        """Time a model by trtexec's method. `measure.trace` says what the switches mean."""
        from .trace import trace

        trial = Trial(model=str(model.path), settings=settings, without=_FOR_FIGURES)
        loaded = LoadedModel(self._workspace, self.models, model, trial)
        loaded.wait()
        return trace(loaded, overlap, timed, layers)

    @contextmanager
    def _loaded(
        self, case: Case, label: str, without: tuple[Instrument, ...] = (), only_compiles: bool = False
    ) -> Iterator[LoadedModel]:
        prepared = self.models.prepare(case.model, case.settings)
        self.progress.stage(self.modules.as_typed(label))
        trial = Trial(model=str(case.model), settings=case.settings, without=without)
        try:
            model = LoadedModel(self._workspace, self.models, prepared, trial, only_compiles)
            model.wait()
            yield model
        finally:
            self._workspace.release_workers()

    def identify(
        self, subject: object, settings: RunSettings, header: Header | None = None, with_device: bool = False
    ) -> Environment:
        """The library that would load a plan with this header and, `with_device`, its machine."""
        with self._workspace.brief_worker(subject, settings) as worker:
            return worker.ask(protocol.Identify(settings, header, with_device))

    def list_gpus(self) -> list[tuple[str, str]]:
        """Each GPU's name, and what CUDA_VISIBLE_DEVICES calls it.

        A process may be shown only one MIG slice, so each that is listed there is asked for alone.
        """
        listed = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
        has_slices = any(name.startswith("MIG-") for name in listed)
        gpus = []
        for shown in listed if has_slices else [None]:
            with self._workspace.branch(self.progress, shown) as branch:
                for gpu in branch.worker("the list of GPUs", RunSettings()).ask(protocol.ListGpus()):
                    name, uuid = gpu.gpu or "", gpu.gpu_uuid or ""
                    if " MIG " in name:
                        uuid = f"MIG{uuid[3:]}"
                    gpus.append((name, shown or uuid))
        return gpus

    def examine(self, parts: Sequence[str], settings: RunSettings) -> list[Finding]:
        """What `doctor` is to say of these parts. Each has a worker, in case it crashes."""
        answers = {part: self._workspace.worker(part, settings).send(protocol.Examine(part)) for part in parts}
        findings = []
        for part, answer in answers.items():
            try:
                findings += answer()
            except MachineError as error:
                findings.append(Finding(part=part, status="problem", detail=error.message))
        self._workspace.release_workers()
        return findings
