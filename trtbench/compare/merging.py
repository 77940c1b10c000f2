"""Several results as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from trtbench.compare import history
from trtbench.compare.conclusion import conclude
from trtbench.spec.result import Result


def merged(results: Sequence[Result]) -> Result:
    if len(results) == 1:
        return results[0]
    lists: dict[str, Any] = {
        name: [item for result in results for item in getattr(result, name)]
        for name, value in vars(results[0]).items()
        if isinstance(value, list)
    }
    lists["runs"] = list({(run.name, history.identity(run)): run for run in lists["runs"]}.values())
    lists |= {name: history.by_date(lists[name]) for name in ("runs", "base_runs")}
    versions = {result.trtbench_version for result in results}
    version = versions.pop() if len(versions) == 1 else None
    # Shards make one suite, while jobs that repeat its cases make a history.
    cases = [name for result in results for name in {run.name for run in result.runs}]
    is_suite = all(result.is_suite for result in results) and len(set(cases)) == len(cases)
    whole = Result(trtbench_version=version, is_suite=is_suite, **lists)
    judged = is_suite or whole.base_runs or whole.unjudged
    return dataclasses.replace(whole, conclusion=conclude(whole) if judged else None)
