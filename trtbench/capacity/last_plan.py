"""The plan that the last command chose, whose shapes are in the caches."""

import contextlib
import hashlib
import json

from trtbench.errors import TrtbenchError
from trtbench.files import disk

from .buckets import Plan


class LastPlan:
    """It is known by the `facts` that it was chosen from. Losing it costs only time."""

    def __init__(self, *facts: object) -> None:
        name = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        self._path = disk.cache_folder() / "buckets" / f"{name}.json"

    def read(self, longest: int) -> Plan | None:
        with contextlib.suppress(TrtbenchError, OSError, ValueError, TypeError, IndexError):
            buckets, batch = json.loads(disk.read_text(self._path, 1000))
            if buckets[-1] == longest and batch > 0:
                return Plan(tuple(buckets), batch)
        return None

    def write(self, plan: Plan) -> None:
        with contextlib.suppress(TrtbenchError, OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            disk.write_text(self._path, json.dumps(plan))
