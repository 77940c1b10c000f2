"""A model and its settings, under a name."""

from dataclasses import dataclass
from pathlib import Path

from trtbench.spec import metrics
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import ColocatedModel, Trial, TrialKind


@dataclass(frozen=True)
class Case:
    """What is measured to make one run of a result. It is plain data, so it can travel."""

    name: str  # the run's
    model: Path  # its file or folder
    settings: RunSettings  # how it is built and run
    gates: tuple[str, ...] = ()  # what it will be judged by, which may need more samples than usual
    colocated: tuple[ColocatedModel, ...] = ()  # the models that run at once in its process
    meters_energy: bool = False  # it runs long enough for the card's energy counter
    is_saved: bool = False  # it is to be a baseline

    @property
    def models(self) -> list[tuple[Path, RunSettings]]:
        """All that its processes load."""
        others = [(Path(other.model), other.settings) for other in self.colocated]
        return [(self.model, self.settings), *others]

    def trial(self, kind: TrialKind, repeat: int, repeats: int) -> Trial:
        """Number `repeat` of the `repeats` processes that measure it."""
        judged = [metrics.gate_figures(gate) for gate in self.gates]
        for figure, _ in self.settings.limits.bounds(self.settings.load.serves):
            judged.append([figure])
        if self.settings.wants_layers:  # their changes are set against the whole's
            judged.append(metrics.gate_figures("gpu"))
        keys = [tuple(figure.key for figure in figures) for figures in judged]
        every_figure = [figure for figures in judged for figure in figures]
        return Trial(
            model=str(self.model),
            settings=self.settings,
            kind=kind,
            repeat=repeat,
            repeats=repeats,
            judged=tuple(keys) if kind == "round" else (),
            needs_tail=metrics.needing_tails(every_figure),
            times_layers=self.settings.wants_layers and not self.colocated,
            colocated=self.colocated,
            meters_energy=self.meters_energy,
        )
