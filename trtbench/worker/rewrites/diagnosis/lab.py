"""Where a search gets a variant's outputs, from a simulation or an engine, and tells its news."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from trtbench.files.arrays import read_npz, write_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.description import Tensor
from trtbench.spec.diagnosis import Diagnosis
from trtbench.spec.investigation import DebugTask, EngineTrial, Launch, Step, TrialFailure
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.candidates import OnCpu, ShowTensor
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.samples import Sample, Samples

from .inputs import trial_settings
from .subject import Subject, Variant

AskParent = Callable[[Step], TrialFailure | None]

MOST_BUILDS = 12


class OutOfBuilds(Exception):
    """The error of asking for one build more than a search may have."""


class Simulation(OnCpu):
    """A variant on the CPU. It remembers the last sample's outputs, which are often asked again."""

    _last: tuple[Sample, Arrays] | None = None

    def run(self, sample: Sample) -> Arrays:
        if self._last is None or self._last[0] is not sample:
            self._last = (sample, super().run(sample))
        return self._last[1]


class Engine:
    """A variant's engine, by the outputs that its trials have left in files."""

    runs_as_original = False

    def __init__(self, lab: "Lab", variant: Variant, path: Path) -> None:
        self._lab = lab
        self._variant = variant
        self.path = path
        self.failure: TrialFailure | None = None  # if it did not build, or did not run
        self.launches: dict[Sample, Launch] = {}
        self.has_run_long = False
        self._reads_other = False

    def run(self, sample: Sample) -> Arrays:
        launch = self.launches[sample]
        is_other = self._reads_other and self.varies_on(sample)
        return read_npz(Path(launch.other_outputs if is_other else launch.outputs))

    def varies_on(self, sample: Sample) -> bool:
        return Path(self.launches[sample].other_outputs).exists()

    def other_launch(self) -> "Engine":
        """The same engine, by each sample's launch that was least like its first."""
        other = Engine(self._lab, self._variant, self.path)
        other.launches = self.launches
        other._reads_other = True
        return other

    def can_show(self, value: ir.Value) -> bool:
        return value.name in self._lab.subject.markable

    def trace(self, sample: Sample, names: Collection[str], show: ShowTensor) -> Arrays:
        probed = self._lab.engine(self._variant.marking(names), list(self.launches))
        if probed.failure:
            raise CannotRun(probed.failure.problem.message)
        outputs = probed.run(sample)
        for name in names:
            show(name, outputs[name])
        return outputs


class Lab:
    """The means of one search. `diagnosis` is its best answer, which the parent always has."""

    def __init__(
        self,
        task: DebugTask,
        subject: Subject,
        inputs: Sequence[Tensor],
        samples: Samples,
        folder: Path,
        ask_parent: AskParent,
    ) -> None:
        self.task = task
        self.subject = subject
        self.inputs = inputs
        self.samples = samples
        self.folder = folder
        self.kernels = Kernels(subject.flow.model.opset_imports)
        self.simulates = task.settings.provider == "cpu"
        self.builds = 0
        self.most_builds = MOST_BUILDS
        self.longest_loop = 0  # the reference's, in turns
        self.diagnosis: Diagnosis | None = None
        self._ask_parent = ask_parent
        self._engines: dict[Variant, Engine] = {}
        self._input_files: dict[Sample, Path] = {}
        self._numbers = itertools.count()

    def say(self, doing: str, is_stage: bool = True) -> None:
        self._ask_parent(Step(doing=doing, is_stage=is_stage))

    def conclude(self, **findings: Any) -> None:
        """Set these fields of the diagnosis. The first call needs a `cause` and a `summary`."""
        findings["builds"] = self.builds
        if "suspects" in findings:
            findings["nodes"] = [suspect.name for suspect in findings["suspects"]]
        if self.diagnosis is None:
            self.diagnosis = Diagnosis(model=self.task.model, simulated=self.simulates, **findings)
        else:
            self.diagnosis = replace(self.diagnosis, **findings)
        self._ask_parent(Step(diagnosis=self.diagnosis))

    def add(self, field: str, *items: object) -> None:
        """Add to one of the diagnosis's lists what it lacks."""
        self.conclude(**{field: list(dict.fromkeys([*getattr(self.diagnosis, field), *items]))})

    def simulation(self, variant: Variant) -> Simulation:
        model = self.subject.model_of(variant, simulated=True)
        return Simulation(model, self.kernels, self.samples, self.longest_loop)

    def engine(self, variant: Variant, samples: Sequence[Sample], doing: str = "", is_long: bool = False) -> Engine:
        """The variant's engine, which is built once, with its outputs. `is_long` lets a rare race show."""
        is_built = variant in self._engines
        engine = self._engines.get(variant) or Engine(self, variant, self.new_file(".engine"))
        is_long = is_long and not engine.has_run_long
        engine.has_run_long |= is_long
        launches = {}
        for sample in samples:
            if is_long or sample not in engine.launches:
                launches[sample] = self.launch(self.input_file(sample), sample.profile or 0)
        if is_built and (engine.failure or not launches):
            return engine
        model = self.subject.path
        if not is_built:
            self._count_build()
            if variant != Variant() or not self.subject.is_the_file:
                model = self._saved(self.subject.model_of(variant))
        trial = self._trial(model, self.inputs, engine.path, list(launches.values()))
        if variant.marked:
            trial = _without_formats(trial, "output_formats")
        trial = replace(trial, is_built=is_built, is_long=is_long)
        engine.failure = self._run(trial, doing or "with the scores behind near ties as outputs")
        engine.launches |= launches
        self._engines[variant] = engine
        return engine

    def try_model(
        self, model: ir.Model, inputs: Sequence[Tensor], launches: Sequence[Launch], doing: str
    ) -> TrialFailure | None:
        """Build and launch a part of the model. Its engine is not kept."""
        self._count_build()
        trial = self._trial(self._saved(model), inputs, self.folder / "part.engine", launches)
        trial = _without_formats(trial, "input_formats", "output_formats", "mark_debug")
        return self._run(trial, doing)

    def launch(self, inputs: Path, profile: int) -> Launch:
        outputs, other = str(self.new_file(".npz")), str(self.new_file(".npz"))
        return Launch(profile=profile, inputs=str(inputs), outputs=outputs, other_outputs=other)

    def input_arrays(self, sample: Sample) -> Mapping[str, Array]:
        """The sample's values, in the types that the engine takes."""
        arrays = self.samples.arrays(sample)
        for name, dtype in self.subject.input_types.items():
            if dtype is not None:
                arrays[name] = arrays[name].astype(dtype.numpy(), copy=False)
        return arrays

    def input_file(self, sample: Sample) -> Path:
        if sample not in self._input_files:
            self._input_files[sample] = self.new_file(".npz")
            write_npz(self._input_files[sample], self.input_arrays(sample))
        return self._input_files[sample]

    def new_file(self, suffix: str) -> Path:
        return self.folder / f"trial-{next(self._numbers)}{suffix}"

    def _count_build(self) -> None:
        if self.builds >= self.most_builds:
            raise OutOfBuilds
        self.builds += 1

    def _saved(self, model: ir.Model) -> Path:
        path = self.folder / "model.onnx"
        model_file.save(model, path)
        return path

    def _trial(self, model: Path, inputs: Sequence[Tensor], engine: Path, launches: Sequence[Launch]) -> EngineTrial:
        settings = trial_settings(self.task.settings, inputs, bool(self.subject.half))
        return EngineTrial(model=str(model), engine=str(engine), settings=settings, launches=tuple(launches))

    def _run(self, trial: EngineTrial, doing: str) -> TrialFailure | None:
        doing = "Running the other samples" if trial.is_built else f"Build {self.builds}: {doing}"
        if self.diagnosis:
            self.conclude()
        return self._ask_parent(Step(doing=doing, is_stage=True, trial=trial))


def _without_formats(trial: EngineTrial, *fields: str) -> EngineTrial:
    """The trial without flags that speak of tensors which its model may lack."""
    cleared: dict[str, Any] = dict.fromkeys(fields, ())
    build = replace(trial.settings.build, **cleared)
    return replace(trial, settings=replace(trial.settings, build=build))
