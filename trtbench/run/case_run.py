"""One case from its settings to its finished run: measured, checked and explained."""

import dataclasses

from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.result import Run


def run_case(harness: Harness, case: Case, label: str) -> Run:
    """`label` is its line of progress. Imports are late, so that NumPy does not delay a load."""
    settings, on_outputs = case.settings, None
    if settings.expect or settings.save_outputs:
        from trtbench.accuracy.expected import OutputFiles

        on_outputs = OutputFiles(harness, settings).save_and_check
    run = harness.measure(case, label, on_outputs)
    if settings.expect:
        from trtbench.accuracy.ids import ids_not_covered

        notices = ids_not_covered(harness, case.model, settings)
        run = dataclasses.replace(run, warnings=[*run.warnings, *notices])
    if run.layers:
        from trtbench.layers.explanation import explained

        run = explained(harness, run, settings)
    return run
