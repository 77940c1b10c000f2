"""Several results as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from trtbench.analysis import history
from trtbench.analysis.conclusion import conclude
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
    whole = Result(trtbench_version=versions.pop() if len(versions) == 1 else None, **lists)
    compared = whole.base_runs or whole.unjudged
    return dataclasses.replace(whole, conclusion=conclude(whole) if compared else None)
