"""Which stored runs are to be compared with which."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from trtbench.errors import InputError
from trtbench.spec.result import Run

from . import history


@dataclass(frozen=True)
class Pair:
    """One case's runs on each side."""

    name: str  # of the case, as the result will call it
    base: Sequence[Run]  # oldest first; empty if it held nothing but the new side's own runs
    new: Sequence[Run]  # oldest first
    live: bool = False  # the sides took turns, round by round
    sequential: bool = False  # the rounds' scatter decided how many there would be


@dataclass(frozen=True)
class Pairing:
    """What became of every case, when two sides were paired."""

    pairs: list[Pair]  # the cases that both have
    vanished: list[str]  # those of the base that the new side should have, and lacks
    retired: list[str]  # those that it need not have
    added: list[Run]  # the runs that have no base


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
    """Pair the base's cases with those of the same names in each of the new `sides`.

    Unless `strict`, one case on each side makes a pair whatever they are called.
    The sides may be shards of one suite, so a case has vanished only if none of them has it.
    """
    old = by_case(base)
    matches: list[tuple[str, Pair]] = []  # each with its side's label
    added: list[Run] = []
    for label, runs in sides.items():
        new = by_case(runs)
        if not strict and runs and not old.keys() & new.keys():
            if not (_is_one_case(base) and _is_one_case(runs)):
                raise InputError(
                    f"{label} has no case in common with the base.\n  base: {_listed(old)}\n  new: {_listed(new)}",
                    "Cases are matched by name, which `trtbench run --name` sets.",
                )
            matches.append((label, Pair(runs[-1].name, list(base), list(runs))))
            continue
        matches += [(label, Pair(name, old[name], new[name])) for name in new if name in old]
        added += [run for run in runs if run.name not in old]

    claims = Counter(pair.name for _, pair in matches)
    pairs = []
    matched: set[str] = set()
    for label, pair in matches:
        name = f"{pair.name} ({label})" if claims[pair.name] > 1 else pair.name
        pairs.append(Pair(name, _without(pair.base, pair.new), pair.new))
        matched.update(run.name for run in pair.base)
    missing = [name for name in old if name not in matched]
    retired = history.retired(base, matched)
    retired |= {run.name for run in base if run.warns_of("quoted-run")}
    return Pairing(
        pairs=pairs,
        vanished=[name for name in missing if name not in retired],
        retired=[name for name in missing if name in retired],
        added=added,
    )


def _without(base: Sequence[Run], new: Sequence[Run]) -> Sequence[Run]:
    """The base without the new side's runs, which may already lie in the folder of past ones."""
    known = set(map(history.identity, new))
    return [run for run in base if history.identity(run) not in known]


def _is_one_case(runs: Sequence[Run]) -> bool:
    """Whether they have one name, or names that tell nothing apart, as trtexec's exports do.

    Those know no engine. Nor do pasted blocks, but they may be of any model.
    """
    told_apart = any(run.engine.path or run.warns_of("log-start-missing") for run in runs)
    return len({run.name for run in runs}) == 1 or not told_apart


def _listed(cases: Mapping[str, object]) -> str:
    return ", ".join(list(cases)[:8]) + (", ..." if len(cases) > 8 else "")
