"""Whole cases, as they are handed to one of several GPUs. They are plain data, so they travel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.models.source import model_source
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.problem import Problem
from trtbench.spec.result import Failure, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import ColocatedModel
from trtbench.spec.warnings import Notice

from .case import Case


@dataclass(frozen=True, kw_only=True)
class Job:
    """Cases that stay on one GPU."""

    group: str  # the name of its sweep, whose jobs all stay on one model of GPU
    cases: list[Case]  # in the order in which they run
    gpu_kind: str | None = None  # words that the name of its GPU must have
    base: Path | None = None  # a model that its one case is compared with, live
    verdict: CompareSettings | None = None  # how that comparison is judged
    expands: bool = False  # its real cases take a GPU to list, so they are made where it runs
    position: str = ""  # for its lines of progress, as in " (2 of 5)"

    @property
    def settings(self) -> RunSettings:
        return self.cases[0].settings

    @property
    def on_cpu(self) -> bool:
        if not self.base:
            return not self.settings.backend.uses_gpu
        sides = (self.base, self.cases[0].model)  # of which one may be an engine
        sources = (model_source(side, self.settings.provider) for side in sides)
        return not any(source.backend.uses_gpu for source in sources)

    def changed(
        self, change_settings: Callable[[RunSettings], RunSettings], change_path: Callable[[str], str] = str
    ) -> "Job":
        """A copy in which these functions have been applied to all its settings and models."""
        cases = []
        for case in self.cases:
            colocated = tuple(
                ColocatedModel(other.name, change_path(other.model), change_settings(other.settings))
                for other in case.colocated
            )
            model = Path(change_path(str(case.model)))
            settings = change_settings(case.settings)
            cases.append(replace(case, model=model, settings=settings, colocated=colocated))
        base = Path(change_path(str(self.base))) if self.base else None
        return replace(self, cases=cases, base=base)

    def on_its_only_gpu(self) -> "Job":
        """A copy for workers that are shown nothing but the GPUs that they are to use."""
        return self.changed(lambda settings: replace(settings, device=0, devices=None))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    runs: list[Run] = field(default_factory=list)
    base_runs: list[Run] = field(default_factory=list)  # of a live comparison
    sequential: bool = False  # the comparison's scatter set its number of rounds
    failures: list[Failure] = field(default_factory=list)  # the cases that gave no run
    warnings: list[Notice] = field(default_factory=list)  # those that are of no one run
    problem: Problem | None = None  # the first failure's error
    host: str = ""  # where it ran
    span_s: tuple[float, float] = (0.0, 0.0)  # when it ran, by that host's clock
    cores: tuple[int, ...] | None = None  # those that it was held to

    @classmethod
    def failed(cls, cases: Sequence[Case], error: TrtbenchError) -> "Outcome":
        names = dict.fromkeys(case.name for case in cases)
        failures = [Failure.of(name, error) for name in names]
        return cls(failures=failures, problem=Problem.of(error))
