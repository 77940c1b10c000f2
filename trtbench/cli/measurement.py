"""What every command that measures goes through: progress, workers, the journal and the output."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from trtbench.errors import InputError, MachineError
from trtbench.measure.harness import Harness
from trtbench.measure.journal import Journal
from trtbench.measure.progress import Interrupted
from trtbench.spec.result import Result
from trtbench.units import plural

from .command import complain, warn
from .output import Output, import_terminal
from .status import show_progress


def measure_and_write(
    measure: Callable[[Harness], Result],
    out: Output,
    journal: Journal | None,
    save: Callable[[Result], None] = lambda result: None,
) -> int:
    """Measure, write the result, and give its exit code. Ctrl-C keeps what had finished.

    The journal stays for `--resume` unless every case was measured and every file written.
    """

    def write(result: Result) -> None:
        if journal:
            warn(journal.notices)
            warnings = [*result.warnings, *journal.reuse_notices()]
            result = replace(result, warnings=warnings)
        try:
            out.write(result)
        finally:
            save(result)

    try:
        with contextlib.ExitStack() as workers:  # which exit while the result is written
            try:
                with show_progress() as progress:
                    harness = workers.enter_context(Harness(progress, journal, import_terminal))
                    result = measure(harness)
            except Interrupted as interruption:
                workers.close()
                if interruption.result.runs or interruption.result.tuning:
                    write(interruption.result)
                raise
            write(result)
    except (KeyboardInterrupt, MachineError):
        if journal and journal.kept:
            complain(f"The same command with --resume keeps {plural(journal.kept, 'finished round')}.")
        raise
    if journal and all(failure.exit_code < InputError.exit_code for failure in result.failures):
        journal.clear()
    return result.exit_code
