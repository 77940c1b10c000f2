"""The table of flags, by which both the command line and suite files are read."""

from collections.abc import Iterable, Mapping, Sequence

from .check_settings import CompareSettings
from .declaration import Flag, declarations
from .settings import RunSettings
from .tune_settings import TuneSettings

Given = Mapping[Flag, Sequence[str]]  # the texts that each flag was given; none for a switch

DECLARED = declarations(RunSettings) | declarations(CompareSettings) | declarations(TuneSettings)
RUN = tuple(declaration.flag for declaration in declarations(RunSettings).values())
COMPARE = tuple(declaration.flag for declaration in declarations(CompareSettings).values())
TUNE = tuple(declaration.flag for declaration in declarations(TuneSettings).values())
BY_NAME = {flag.name: flag for flag in (*RUN, *COMPARE)}
SWEPT = tuple(flag for flag in RUN if flag.sweeps)


def group(*names: str) -> tuple[Flag, ...]:
    """The flags of these groups, one group after another."""
    flags = []
    for name in names:
        flags += [flag for flag in BY_NAME.values() if flag.group == name]
    return tuple(flags)


def flags_for(paths: Iterable[str]) -> str:
    """The flags behind these settings, for a message."""
    wanted = set(paths)
    return ", ".join(flag.name for flag in RUN if flag.field in wanted)


# All on which an engine depends, and what a builder's worker takes.
FOR_BUILD = (
    *(BY_NAME[name] for name in ("--shapes", "--dim", "--batch", "--input", "--dla-core")),
    *group("generation", "building", "builder"),
)


def named(names: str) -> tuple[Flag, ...]:
    return tuple(BY_NAME[name] for name in names.split())


# What `tune` takes of a run's flags, by their headings in its help.
FOR_TUNE = {
    "The bound": (*named("--input"), *group("accuracy", "tolerance"), *named("--seed")),
    "Timing": named("--provider --provider-option --cuda-graph --rounds --warmup --duration "
                    "--iterations"),
    "Every build": tuple(
        flag for flag in FOR_BUILD
        if flag not in (*group("generation"), *named("--input --no-check --weights-only"))
    ),
    "Runtime": group("runtime", "runtime cache"),
}  # fmt: skip
