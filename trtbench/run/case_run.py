"""One case from its settings to its finished run: measured, checked and explained."""

import contextlib
import functools
from dataclasses import replace

from trtbench.accuracy.export import as_onnx
from trtbench.errors import InputError
from trtbench.files.user_code import is_function
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.result import Run


def run_case(harness: Harness, case: Case, label: str) -> Run:
    """`label` is its line of progress. Imports are late, so that NumPy does not delay a load."""
    if is_function(case.model) and not case.settings.provider:  # its engine is asked for
        model, settings, notices = as_onnx(harness, case.model, case.settings, "used")
        run = run_case(harness, replace(case, model=model, settings=settings), label)
        return harness.modules.as_typed(replace(run, warnings=run.warnings + notices))
    settings = case.settings
    if settings.expect or settings.save_outputs:
        run = _run_with_outputs(harness, case, label)
    else:
        run = harness.measure(case, label, None)
    if run.layers:
        from trtbench.layers.explanation import explained

        run = explained(harness, run, settings)
    return run


def _run_with_outputs(harness: Harness, case: Case, label: str) -> Run:
    from trtbench.accuracy.expected import OutputFiles
    from trtbench.accuracy.ids import ids_not_covered, with_ranges

    files = OutputFiles(harness, case.settings)

    def measure(ranges: list[str]) -> Run:
        settings = with_ranges(case.settings, ranges)
        on_outputs = functools.partial(files.save_and_check, ranges)
        run = harness.measure(replace(case, settings=settings), label, on_outputs)
        notices = ids_not_covered(harness, case.model, settings) if settings.expect else []
        return replace(run, warnings=[*run.warnings, *notices])

    ranges = files.id_ranges(case.model)
    if ranges and not case.settings.expect:
        with contextlib.suppress(InputError):  # the ids may also pick from a shorter table
            return measure(ranges)
        ranges = []
    return measure(ranges)
