"""One case from its settings to its finished run: measured, checked and explained."""

import dataclasses

from trtbench.accuracy.export import as_onnx
from trtbench.files.user_code import is_function
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.result import Run


def run_case(harness: Harness, case: Case, label: str) -> Run:
    """`label` is its line of progress. Imports are late, so that NumPy does not delay a load."""
    if is_function(case.model) and not case.settings.provider:  # its engine is asked for
        model, settings, notices = as_onnx(harness, case.model, case.settings, "used")
        run = run_case(harness, dataclasses.replace(case, model=model, settings=settings), label)
        return harness.modules.as_typed(dataclasses.replace(run, warnings=run.warnings + notices))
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
