"""Telling sets of buckets apart by serving each, since times from one stream miss how queues overlap."""

from collections.abc import Callable

from .buckets import CostModel, Plan
from .search import Search

AS_GOOD = 0.96  # of the best plan's worth, at which one that is compiled already is kept
_NEARLY = 0.95  # of its ceiling. A plan that holds this much goes by that, which is the steadier figure


class Contest:
    def __init__(self, model: CostModel, search_of: Callable[[Plan], Search]) -> None:
        self._model = model
        self._search_of = search_of
        self._worths: dict[Plan, float] = {}

    def worth(self, plan: Plan) -> float:
        """One whose ceiling cannot win is not searched."""
        if plan not in self._worths:
            search, charge = self._search_of(plan), self._model.charge(plan)
            rate = max(search.ceilings.values())
            if rate / charge > AS_GOOD * max(self._worths.values(), default=0):
                rate = min(rate, max((held for _, held in search.highest_rates()), default=0) / _NEARLY)
            self._worths[plan] = rate / charge
        return self._worths[plan]

    def best(self, rivals: list[Plan], holder: Plan) -> Plan:
        return max([*rivals, holder], key=lambda plan: (self.worth(plan), plan == holder))
