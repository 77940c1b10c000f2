"""Several results as one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.result import Result

from . import history
from .conclusion import conclude


def merged(results: Sequence[Result]) -> Result:
    """The results' lists joined, with the runs in order of date and no run twice."""
    if len(results) == 1:
        return results[0]
    lists: dict[str, Any] = defaultdict(list)
    cases: list[str] = []
    for result in results:
        cases += {run.name for run in result.runs}
        for name, value in vars(result).items():
            if isinstance(value, list):
                lists[name] += value
    distinct = {(run.name, history.identity(run)): run for run in lists["runs"]}
    lists["runs"] = history.by_date(list(distinct.values()))
    lists["base_runs"] = history.by_date(lists["base_runs"])
    versions = {result.trtbench_version for result in results}
    version = versions.pop() if len(versions) == 1 else None
    # Shards make one suite, while jobs that repeat its cases make a history.
    is_suite = all(result.is_suite for result in results) and len(set(cases)) == len(cases)
    if any(result.diagnosis for result in results):
        raise InputError("A result of `debug` cannot be merged with others.", "Show it alone.")
    del lists["candidates"]  # of several searches, only the winners are kept
    whole = Result(trtbench_version=version, is_suite=is_suite, **lists)
    judged = is_suite or whole.base_runs or whole.unjudged
    return replace(whole, conclusion=conclude(whole) if judged else None)
