"""Going on without an optional instrument that has failed or crashed its worker."""

from dataclasses import replace

from trtbench.errors import TrtbenchError
from trtbench.spec.instruments import INSTRUMENTS, Instrument
from trtbench.spec.trial import Record, Round
from trtbench.spec.warnings import Notice, notice


class Fallback:
    """What some models' rounds do without. If the model was at fault, it only fails again."""

    def __init__(self) -> None:
        self._without: dict[Instrument, Notice] = {}

    def give_up(self, error: TrtbenchError, round: Round) -> bool:
        """Leave out the instrument that was last taken up. False if there is none to leave out."""
        last_in_use = error.suspects[-1:]
        suspect = next((name for name in INSTRUMENTS if name in last_in_use), None)
        if suspect is None or suspect in self._without:
            return False
        names_layer_method = any(trial.settings.layer_method for trial in round.trials)
        if names_layer_method and suspect in ("tracer", "profiler"):
            return False
        doing, loss = INSTRUMENTS[suspect]
        self._without[suspect] = notice(
            "instrument-failed",
            f"The first attempt failed while {doing}, so this run does without that, and {loss}. "
            f"`trtbench doctor --self-test` tries each instrument.\n{error.message}",
        )
        return True

    def round(self, round: Round) -> Round:
        """The same round, without the instruments that were given up."""
        trials = [
            replace(
                trial,
                without=(*trial.without, *self._without),
                times_layers=trial.times_layers and "profiler" not in self._without,
            )
            for trial in round.trials
        ]
        return Round(round.label, trials)

    def record(self, record: Record) -> Record:
        """The same record, with a warning for each of them."""
        warnings = [*record.run.warnings, *self._without.values()]
        return replace(record, run=replace(record.run, warnings=warnings))
