"""The gate: what passes and what fails, for `compare`, `suite` and limits alike.

It reads only plain data. docs/comparing.md states the laws that it keeps.
"""

from typing import TYPE_CHECKING

from trtbench.errors import INTERRUPTED, InputError, MachineError

if TYPE_CHECKING:
    from .result import Result, Run, Verdict

# With no --gate, these figures fail too, past a change that the host's noise seldom makes.
WAIT_THRESHOLD = 0.1  # of the median wait
GROSS_THRESHOLD = 1.0  # of throughput and of the wait's tail, which any stall of the host moves


def fails(verdict: "Verdict", fail_on: str) -> bool:
    """Whether --fail-on rejects a verdict.

    A case that was not judged counts as inconclusive, and one that is lost as regressed.
    """
    failing = {"regressed": ["regressed"], "inconclusive": ["regressed", "inconclusive"]}
    return verdict in failing.get(fail_on, [])


def check_sizes(run: "Run") -> None:
    """Refuse to hold a run to a limit or a baseline, if the size of its work was only guessed."""
    for warning in run.warnings:
        if warning.code == "shapes-guessed" and warning.flag:
            raise InputError(
                f"'{run.name}' has a length or a size that was only guessed, as 1, so a limit or a "
                "baseline would say nothing of its real work.",
                f"Give {warning.flag} with a real size for N, or that key in a suite.",
            )


def breaks_limits(result: "Result", run: "Run") -> bool:
    """Whether a run fails by its limits.

    A sweep looks for the edge, so its runs may break a limit as long as one keeps it.
    """
    return not all(limit.passed for limit in run.limits) and run.name not in result.excused_names


def lacks_a_figure(result: "Result", run: "Run") -> bool:
    """Whether it fails a limit for want of a measurement, which is the machine's fault."""
    unmeasured = any(limit.value is None for limit in run.limits)
    return breaks_limits(result, run) and unmeasured and not run.overloaded


def failed_cases(result: "Result") -> set[str]:
    """The names of the cases that were measured, and did not pass."""
    names = {row.name for row in result.comparisons if row.failed}
    names |= {case.name for case in result.unjudged if case.failed}
    for run in result.runs:
        if breaks_limits(result, run) or not run.outputs_pass:
            names.add(run.name)
    return names


def exit_code(result: "Result") -> int:
    codes = [failure.exit_code for failure in result.failures]
    codes.append(1 if failed_cases(result) else 0)
    if any(lacks_a_figure(result, run) for run in result.runs):
        codes.append(MachineError.exit_code)
    if result.diagnosis:
        codes.append(INTERRUPTED if result.diagnosis.interrupted else 1 - result.diagnosis.passes)
    if result.tuning and result.tuning.interrupted:
        codes.append(INTERRUPTED)
    return max(codes)


def outcome(result: "Result") -> str:
    """The exit code in words. It is empty for a plain run, which asks for no judgement."""
    if code := exit_code(result):
        return {1: "failed", INTERRUPTED: "interrupted"}.get(code, "error")
    verdicts = {row.verdict for row in result.comparisons if row.gated}
    if "regressed" in verdicts:
        return "regressed, which was allowed"
    if "inconclusive" in verdicts:
        return "inconclusive"
    if not verdicts and not any(run.limits or run.has_output_verdict for run in result.runs):
        return "not judged" if result.is_suite or result.base_runs else ""
    return "passed in part" if result.unjudged or result.failures else "passed"
