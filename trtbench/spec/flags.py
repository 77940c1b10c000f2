"""The table of flags, by which both the command line and suite files are read."""

from collections.abc import Iterable, Mapping, Sequence

from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.declaration import Flag, declarations
from trtbench.spec.settings import RunSettings

Given = Mapping[Flag, Sequence[str]]  # the texts that each flag was given; none for a switch

DECLARED = declarations(RunSettings) | declarations(CompareSettings)
RUN = tuple(each.flag for each in declarations(RunSettings).values())
COMPARE = tuple(each.flag for each in declarations(CompareSettings).values())
BY_NAME = {flag.name: flag for flag in (*RUN, *COMPARE)}
SWEPT = tuple(flag for flag in RUN if flag.sweeps)


def group(*names: str) -> tuple[Flag, ...]:
    return tuple(flag for name in names for flag in BY_NAME.values() if flag.group == name)


def flags_for(paths: Iterable[str]) -> str:
    """The flags behind these settings, for a message."""
    wanted = set(paths)
    return ", ".join(flag.name for flag in RUN if flag.field in wanted)


# All on which an engine depends, and what a builder's worker takes.
FOR_BUILD = (
    *map(BY_NAME.__getitem__, ("--shapes", "--dim", "--batch", "--input", "--dla-core")),
    *group("generation", "building", "builder"),
)
