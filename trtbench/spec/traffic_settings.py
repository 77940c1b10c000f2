"""Traffic that arrives at its own pace, and how its requests are batched."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from trtbench import units
from trtbench.errors import InputError

from .declaration import Flag, Settings, derived, setting
from .price import parse_price

PATTERNS = ("poisson", "constant")
MOST_REQUESTS = 10_000_000
LARGEST_BATCH = 1024
MOST_TIMED = 512
RATES = (1e-3, 10**9)
TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
COUNT_KINDS = ("row", "rate", "total")

_traffic = partial(setting, group="load", needs=None, replay=True, comparability="as-run", rebuild=False)
# Two runs are judged by the arrivals that were read, however the file was to be read.
_trace_form = partial(_traffic, comparability="ignored")


def _rates(text: str) -> list[tuple[str, float]]:
    """Each rate with its model's name, which holds until the next name. `*` is every model."""
    if re.search(r"\d,\d{3}\b", text):
        raise InputError(
            f"'{text}' could be one rate or a list.",
            "Leave out the thousands comma, as in 2000/s, and give each rate of a list its unit.",
        )
    rates = []
    name = "*"
    for item in text.split(","):
        prefix, equals, rate = item.rpartition("=")
        if equals:
            name = prefix.strip()
        rates.append((name, units.parse_rate(rate)))
    return rates


def _times(text: str) -> list[float]:
    return list(map(units.parse_seconds, text.split(",")))


def _arrivals(text: str) -> str:
    """A pattern's name in any case, or else a path as it was typed."""
    word = units.parse_word(text)
    return word if word in PATTERNS else text


def _price(text: str) -> str:
    parse_price(text)
    return text


def _time_unit(text: str) -> str:
    word = units.parse_word(text)
    return "us" if word in ("µs", "μs") else word


@dataclass(frozen=True)
class TraceForm:
    """How to read a trace, as LoadSettings' `arrivals_` fields say. None is left to the file."""

    column: str | None = None  # the one that holds the time
    unit: str | None = None  # of that time, as a key of TIME_UNITS
    count: str | None = None  # the column that counts requests
    count_kind: str | None = None  # what that one holds, of COUNT_KINDS
    spread_s: float | None = None  # how far from its stamp a request is placed, at most
    length: str | None = None  # the column that holds each request's length


# fmt: off
@dataclass(frozen=True, kw_only=True)
class LoadSettings(Settings):
    """Open-loop traffic. A request is one sample, and its latency runs from when it was due.

    With several models, `rate_per_s` may map their names to their rates, and `*` to the others'.
    """

    rate_per_s: float | Mapping[str, float] | None = _traffic(
        None, Flag("--rate", "Requests a second, as 2000/s, or one model's, as detector=30/s. A "
                   "list sweeps.", "RATE,...", _rates, repeats=True, sweeps="rate", show=units.format_rate),
        within=RATES)
    arrivals: str = _traffic(
        "poisson", Flag("--arrivals", "poisson (the default), constant, or a file of time stamps "
                        "to replay.", "KIND|FILE", _arrivals, file="read", words=PATTERNS))
    arrivals_column: str | None = _trace_form(
        None, Flag("--arrivals-column", "The file's column or key that holds the time, by its "
                   "name or its number from 1.", "COLUMN"))
    arrivals_unit: str | None = _trace_form(
        None, Flag("--arrivals-unit", "That column's unit: ns, us, ms, s, min, h or d.", "UNIT", _time_unit),
        choices=lambda: tuple(TIME_UNITS))
    arrivals_count: str | None = _trace_form(
        None, Flag("--arrivals-count", "The column that counts requests, or none if each row is one.", "COLUMN"))
    arrivals_count_kind: str | None = _trace_form(
        None, Flag("--arrivals-count-kind", "What it holds: the requests of each row, a rate, or "
                   "a running total.", "row|rate|total", units.parse_word),
        choices=lambda: COUNT_KINDS)
    arrivals_spread_s: float | None = _trace_form(
        None, Flag("--arrivals-spread", "Place each request at random within this time from its "
                   "stamp. 0s keeps bursts. Default: the step of coarse stamps.", "TIME", units.parse_seconds),
        within=(0, 86400))
    arrivals_length: str | None = _trace_form(
        None, Flag("--arrivals-length", "The column with each request's number of tokens, or none. "
                   "Default: one that is so headed, if nothing else gives the length.", "COLUMN"),
        rebuild=True)
    max_batch: int | None = _traffic(
        None, Flag("--max-batch", "The most requests in a batch. Default: the engine's smallest "
                   "batch. A list sweeps.", "N,...", units.parse_ints, repeats=True, sweeps="max-batch"),
        rebuild=True, within=(1, LARGEST_BATCH))
    max_delay_s: float = _traffic(
        0.0, Flag("--max-delay", "How long a request may wait for its batch to fill. Default: 0. "
                  "A list sweeps.", "TIME,...", _times, repeats=True, sweeps="delay", show=units.format_delay),
        within=(0, 60))
    price: str | None = _traffic(
        None, Flag("--price", "What one GPU costs, as 2.50/h or '1800 EUR/month'. It gives the "
                   "cost of a million requests or tokens.", "PRICE", _price),
        replay=False, comparability="ignored")
    together: bool = _traffic(
        False, Flag("--together", "Run the models at once in one process, and each alone."),
        group="together", replay=False)
    timed_requests: int | None = derived()  # that stand for all the samples in a closed loop
    trace_laps: int | None = derived()  # how often it is replayed

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= (self.timed_requests or 0) <= MOST_TIMED:
            raise InputError(f"timed_requests must be from 1 to {MOST_TIMED}.")
        if self.price is not None:
            parse_price(self.price)
        if self.price and self.together:
            raise InputError("--price and --together cannot be used together.")
        if isinstance(self.rate_per_s, Mapping):
            for rate in self.rate_per_s.values():
                LoadSettings(rate_per_s=rate)  # to check its range

    @property
    def trace(self) -> str | None:
        """The file of time stamps, if there is one."""
        return None if self.arrivals in PATTERNS else self.arrivals

    @property
    def trace_form(self) -> TraceForm:
        return TraceForm(
            self.arrivals_column, self.arrivals_unit, self.arrivals_count,
            self.arrivals_count_kind, self.arrivals_spread_s, self.arrivals_length,
        )

    @property
    def names_lengths(self) -> bool:
        return self.arrivals_length not in (None, "none")

    @property
    def is_open(self) -> bool:
        """Whether requests arrive at their own pace."""
        return bool(self.rate_per_s or self.trace)

    @property
    def serves(self) -> bool:
        """Whether it gets traffic. Run `together` with no rate, it always has a full batch."""
        return self.is_open or self.together

    def check_has_rate(self) -> None:
        """Refuse flags that need a rate or a trace, if there is none.

        It is apart from the other checks, since a search or a stored result may supply the rate.
        """
        for name, value in vars(self.trace_form).items():
            if value is not None and not self.trace:
                flag = "--arrivals-" + name.removesuffix("_s").replace("_", "-")
                raise InputError(f"{flag} needs a file, as in --arrivals requests.csv.")
        for flag, given in (
            ("--max-batch", self.max_batch),
            ("--max-delay", self.max_delay_s),
            ("--price", self.price),
            ("--arrivals", self.arrivals == "constant"),
        ):
            if given and not self.is_open:
                raise InputError(
                    f"{flag} needs --rate, as in --rate 2000/s.",
                    "--batch runs full batches back to back, and `trtbench capacity` finds a rate.",
                )
# fmt: on
