"""How far `tune` searches."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from trtbench.units import parse_fraction, parse_int, parse_seconds, parse_words

from .check_settings import check_setting
from .declaration import Flag, Settings

Kind = Literal["rewrites", "options", "bf16", "int8", "fp8", "int4", "graph"]

_search = partial(check_setting, group="search")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class TuneSettings(Settings):
    """The limits of a search. Percentages are fractions: 0.02 is 2%."""

    time_limit_s: float = _search(
        300.0, Flag("--time-limit", "For the whole search. Default: 5min.", "TIME", parse_seconds),
        within=(0.001, 30 * 86400))
    max_builds: int = _search(
        15, Flag("--max-builds", "The start counts too. Default: 15.", "N", parse_int),
        within=(1, 100))
    min_gain: float = _search(
        0.02, Flag("--min-gain", "What the winner must surely gain. Default: 2%.", "PERCENT", parse_fraction),
        within=(0, 100))
    kinds: tuple[Kind, ...] = _search(
        get_args(Kind), Flag("--try", f"Only these: {', '.join(get_args(Kind))}.", "KIND,...",
                             parse_words, repeats=True))
# fmt: on
