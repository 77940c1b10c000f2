"""Which stored runs are to be compared with which."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from trtbench.compare import history
from trtbench.errors import InputError
from trtbench.spec.result import Run


@dataclass(frozen=True)
class Pair:
    """One case's runs on each side, oldest first. `live` runs took turns, round by round.

    `base` is empty if it held nothing but the new side's own runs. Rounds are `sequential` if
    their scatter decided how many there would be.
    """

    name: str
    base: Sequence[Run]
    new: Sequence[Run]
    live: bool = False
    sequential: bool = False


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    vanished: list[str]
    retired: list[str]
    added: list[Run]


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Row = TypeVar("_Row", bound=_Named)


def by_case(rows: Iterable[_Row]) -> dict[str, list[_Row]]:
    cases: defaultdict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        cases[row.name].append(row)
    return dict(cases)


def pair_by_name(base: Sequence[Run], sides: Mapping[str, Sequence[Run]], strict: bool) -> Pairing:
    """Unless `strict`, one case on each side makes a pair whatever they are called.

    The sides may be shards of one suite, so a case has vanished only if none of them has it.
    """
    old = by_case(base)
    matches: list[tuple[str, str, list[Run], list[Run]]] = []
    added: list[Run] = []
    for label, runs in sides.items():
        new = by_case(runs)
        if not strict and runs and not old.keys() & new.keys():
            if not (_is_one_case(base) and _is_one_case(runs)):
                raise InputError(
                    f"{label} has no case in common with the base.\n  base: {_listed(old)}\n"
                    f"  new: {_listed(new)}",
                    "Cases are matched by name, which `trtbench run --name` sets.",
                )
            matches.append((label, runs[-1].name, list(base), list(runs)))
            continue
        matches += [(label, name, old[name], own) for name, own in new.items() if name in old]
        added += [run for run in runs if run.name not in old]
    claims = Counter(name for _, name, _, _ in matches)
    matched = {run.name for _, _, before, _ in matches for run in before}
    missing, retired = [name for name in old if name not in matched], history.retired(base, matched)
    retired |= {run.name for run in base if run.warns_of("quoted-run")}
    return Pairing(
        pairs=[
            Pair(f"{name} ({label})" if claims[name] > 1 else name, _without(before, after), after)
            for label, name, before, after in matches
        ],
        vanished=[name for name in missing if name not in retired],
        retired=[name for name in missing if name in retired],
        added=added,
    )


def _without(base: Sequence[Run], new: Sequence[Run]) -> Sequence[Run]:
    """A new result may already lie in the folder of past ones, and is not its own baseline."""
    known = set(map(history.identity, new))
    return [run for run in base if history.identity(run) not in known]


def _is_one_case(runs: Sequence[Run]) -> bool:
    """trtexec's exports are named after their files, so their names tell nothing apart.

    Pasted blocks know no engine either, but may be of any model.
    """
    told_apart = any(run.engine.path or run.warns_of("log-start-missing") for run in runs)
    return len({run.name for run in runs}) == 1 or not told_apart


def _listed(cases: Mapping[str, object]) -> str:
    return ", ".join(list(cases)[:8]) + (", ..." if len(cases) > 8 else "")
