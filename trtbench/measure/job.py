"""Whole cases, as they are handed to one of several GPUs. They are plain data, so they travel."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from trtbench.errors import TrtbenchError
from trtbench.measure.executor import Executor
from trtbench.spec import metrics
from trtbench.spec.backends import is_on_cpu
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.problem import Problem
from trtbench.spec.result import Failure, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import ColocatedModel, Trial
from trtbench.spec.warnings import Notice


@dataclass(frozen=True)
class Case:
    """`gates` are what it will be judged by, which may need more samples than usual.

    One that `is_saved` is to be a baseline.
    """

    name: str
    model: Path
    settings: RunSettings
    gates: tuple[str, ...] = ()
    colocated: tuple[ColocatedModel, ...] = ()
    meters_energy: bool = False
    is_saved: bool = False

    def trial(
        self, kind: Literal["run", "round"], repeat: int, repeats: int, side: int = 0
    ) -> Trial:
        judged = [*map(metrics.gate_figures, self.gates)]
        judged += [[own] for own, _ in self.settings.limits.bounds(self.settings.load.serves)]
        if self.settings.wants_layers:  # their changes are set against the whole's
            judged.append(metrics.gate_figures("gpu"))
        return Trial(
            model=str(self.model),
            settings=self.settings,
            kind=kind,
            repeat=repeat,
            repeats=repeats,
            side=side,
            judged=tuple(tuple(f.key for f in each) for each in judged if kind == "round"),
            needs_tail=metrics.needing_tails(figure for each in judged for figure in each),
            times_layers=self.settings.wants_layers and not self.colocated,
            colocated=self.colocated,
            meters_energy=self.meters_energy,
        )


@dataclass(frozen=True, kw_only=True)
class Job:
    """Cases that stay on one GPU. Jobs of one `group`, which is a sweep, stay on one model of GPU.

    With a `base`, its one case is compared live with that. If it `expands`, it has a case for each
    model and settings, and the real ones are made where it runs, since that takes the GPU.
    """

    group: str
    cases: list[Case]
    gpu_kind: str | None = None
    base: Path | None = None
    verdict: CompareSettings | None = None
    expands: bool = False

    @property
    def settings(self) -> RunSettings:
        return self.cases[0].settings

    @property
    def on_cpu(self) -> bool:
        """A live comparison may have an engine on one side."""
        models = (self.base, *(case.model for case in self.cases)) if self.base else ()
        return is_on_cpu(self.settings.provider) and all(x.suffix == ".onnx" for x in models)

    def changed(
        self, settings: Callable[[RunSettings], RunSettings], path: Callable[[str], str] = str
    ) -> "Job":
        def one(case: Case) -> Case:
            beside = (
                ColocatedModel(x.name, path(x.model), settings(x.settings)) for x in case.colocated
            )
            model, own = Path(path(str(case.model))), settings(case.settings)
            return dataclasses.replace(case, model=model, settings=own, colocated=tuple(beside))

        base = self.base and Path(path(str(self.base)))
        return dataclasses.replace(self, cases=list(map(one, self.cases)), base=base)

    def on_its_only_gpu(self) -> "Job":
        """For workers that are shown nothing but the GPUs that they are to use."""
        return self.changed(lambda own: dataclasses.replace(own, device=0, devices=None))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`problem` is the first failure's. `span_s` is when it ran, by the clock of its `host`.

    A live comparison has `base_runs`, and is `sequential` if its scatter set the number of rounds.
    """

    runs: list[Run] = field(default_factory=list)
    base_runs: list[Run] = field(default_factory=list)
    sequential: bool = False
    failures: list[Failure] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    problem: Problem | None = None
    host: str = ""
    span_s: tuple[float, float] = (0.0, 0.0)
    cores: tuple[int, ...] | None = None

    @classmethod
    def failed(cls, cases: Sequence[Case], error: TrtbenchError) -> "Outcome":
        names = dict.fromkeys(case.name for case in cases)
        failures = [Failure.of(x, error) for x in names]
        return cls(failures=failures, problem=Problem.of(error))


@dataclass(frozen=True, kw_only=True)
class DeviceSlot:
    """Where one job runs at a time: a GPU, by its `index` on its `node`, or with none its CPU."""

    name: str
    index: int | None
    node: str = ""


@dataclass(frozen=True)
class Task:
    """A job, and the slots that suit it."""

    job: Job
    slots: frozenset[DeviceSlot]


Perform = Callable[[Executor, Job], Outcome]


class Pool(Protocol):
    """Several places to run. `notices` has what there is to say about them."""

    notices: list[Notice]

    def slots(self, jobs: Sequence[Job]) -> list[DeviceSlot]:
        """Of the sorts that these jobs need."""

    def run(
        self, tasks: Sequence[Task], perform: Perform, done: Callable[[int, Outcome], None]
    ) -> None:
        """Start them in their order, and call `done` once with the index of each."""
