"""Holding a rate to a host with slow spells, which one probe may miss. Only a graph hides them."""

from .search import Search, Setting, round_down

_PROBES = 3  # that must pass in a row, each as long as a confirming run
_SHARES = (1, 0.95, 0.85, 0.75, 0.65, 0.57, 0.5)  # of the rate. A spell has made launches 1.7 times as slow
_MOST_S = 36.0  # of traffic, after which it takes the last share
_BUSY_HOST = 10_000  # batches a second, from which it sets the pace even of a graph


def is_steady(search: Search, setting: Setting, rate: float) -> bool:
    """Whether the rate holds time after time. The arrivals are the same, so a steady host loses nothing."""
    if search.space.has_graph and rate / setting.max_batch < _BUSY_HOST:
        return True
    seconds = search.space.confirm_s
    until_s = search.spent_s + (_PROBES - 0.5) * seconds
    while search.spent_s < until_s:
        if not search.try_once(setting, rate, seconds).passed:
            return False
    return True


def steadied(search: Search, best: list[tuple[Setting, float]]) -> list[tuple[Setting, float]]:
    """The best settings, with the first lowered until it is steady. Those that then claim more are left out."""
    if not best:
        return best
    (setting, found), *others = best
    until_s = search.spent_s + _MOST_S
    for share in _SHARES:
        rate = round_down(share * found)
        if share == _SHARES[-1]:
            search.try_once(setting, rate, search.space.confirm_s)  # for its figures
        elif search.spent_s < until_s and is_steady(search, setting, rate):
            break
    return [(setting, rate), *(other for other in others if share == 1 or other[1] <= rate)]
