"""The optimisation profiles that trtexec makes of --profile and its three shape flags."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from trtbench.errors import InputError
from trtbench.units import parse_int

SHAPE_FLAGS = ("minShapes", "optShapes", "maxShapes")
FLAGS = ("profile", *SHAPE_FLAGS)
# Each of our flags takes the first of these that is given, as in trtexec's `processShapes`.
_SOURCES = {
    "--min-shapes": ("minShapes", "optShapes", "maxShapes"),
    "--opt-shapes": ("optShapes", "maxShapes", "minShapes"),
    "--max-shapes": ("maxShapes", "optShapes", "minShapes"),
}

Profile = dict[str, str]  # for each flag, the whole argument that gives its shapes


def read_profiles(arguments: Sequence[str]) -> list[Profile]:
    """The profiles in the order of their indices, each with all three of our flags."""
    if any(_name(argument) == "profile" for argument in arguments):
        given = _by_index(arguments)
    else:
        given = _in_order(arguments)
    profiles = []
    for index in range(len(given)):
        if not given.get(index):
            raise InputError(
                f"Profile {index} has no shapes.",
                "Number the profiles from 0, and put each one's shape flags after its --profile=N.",
            )
        profiles.append(_completed(given[index]))
    return profiles


def _name(argument: str) -> str:
    return argument.removeprefix("--").partition("=")[0]


def _by_index(arguments: Sequence[str]) -> dict[int, Profile]:
    """The profiles, where each one's flags follow its --profile=N."""
    given: dict[int, Profile] = {}
    index = None
    for argument in arguments:
        name = _name(argument)
        if name == "profile":
            number = argument.partition("=")[2]
            index = parse_int(number) if number else len(given)
            if index in given:
                raise InputError(f"{argument} is given twice.")
            given[index] = {}
        elif index is None:
            raise InputError(f"{argument} is in no profile.", "Put it after a --profile=N.")
        elif name in given[index]:
            raise InputError(f"--{name} is given twice after --profile={index}.")
        else:
            given[index][name] = argument
    return given


def _in_order(arguments: Sequence[str]) -> dict[int, Profile]:
    """The profiles, where there is no --profile: a flag's second use is for the second one."""
    given: dict[int, Profile] = defaultdict(dict)
    uses = Counter[str]()
    for argument in arguments:
        name = _name(argument)
        given[uses[name]][name] = argument
        uses[name] += 1
    if len(set(uses.values())) > 1:
        raise InputError(
            "The shape flags are given unequal numbers of times.", "Put each profile's shape flags after a --profile=N."
        )
    return given


def _completed(given: Profile) -> Profile:
    profile = {}
    for our_flag, sources in _SOURCES.items():
        profile[our_flag] = next(given[name] for name in sources if name in given)
    return profile
