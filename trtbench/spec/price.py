"""What a device costs, as people write it, and what its requests then cost."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from trtbench.errors import InputError
from trtbench.units import format_number

if TYPE_CHECKING:
    from .result import Run

_HOURS = {
    "s sec second": 1 / 3600,
    "min minute": 1 / 60,
    "h hr hour": 1,
    "d day": 24,
    "w wk week": 168,
    "mo month": 730,  # as cloud providers count it
    "y yr year": 8760,
}
_SMALL_BY_THE_HOUR = ("$", "US$", "USD", "€", "EUR", "£", "GBP", "CHF")
_CURRENCY = r"([^\d\s/.,+-]{0,8}?)"
_PRICE = re.compile(
    rf"{_CURRENCY} ?(\d(?:[\d.,' ]*\d)?) ?{_CURRENCY}(?: ?/ ?| per | an? )"
    r"(?:gpu(?: ?/ ?| per |[ -]?))?([a-z]+?)s?\.?",
    re.IGNORECASE,
)


class Price(NamedTuple):
    """The price of one device."""

    per_hour: float  # in its currency
    currency: str | None  # as it was written


def parse_price(text: str) -> Price:
    remedy = "Write it like 2.50/h, '$2.50/h' or '1800 EUR/month'."
    if text.startswith((".", ",", "/")):
        raise InputError(f"'{text}' may be what a shell left of a price in dollars.", remedy)
    match = _PRICE.fullmatch(" ".join(text.split()))
    unit = match[4].lower() if match else ""
    hours = next((hours for names, hours in _HOURS.items() if unit in names.split()), None)
    if not match or not hours:
        raise InputError(f"'{text}' is not a price with a unit of time.", remedy)
    before, number, after = match[1], match[2], match[3]
    if after.lower() in ("gpu", "cpu"):
        after = ""
    currency = after or before or None
    is_small = (currency or "$").upper() in _SMALL_BY_THE_HOUR
    sure_mark = "," if hours >= 24 else "." if is_small else None
    amount = _amount(re.sub("[' ]", "", number), sure_mark)
    is_scaled = after.lower() in ("k", "m") or (before and after and len(after) != 3)
    if not 0 < amount < 1e15 or is_scaled:
        raise InputError(f"The amount in '{text}' is zero or unclear.", remedy)
    return Price(amount / hours, currency)


def _amount(number: str, sure_mark: str | None) -> float:
    """0 if it is unclear. Three digits after a lone mark are clear only after the `sure_mark`."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number):
        return float(number.replace(",", "")) if number[-4] == sure_mark else 0
    match = re.fullmatch(r"(\d+)()(?:[.,](\d+))?", number)
    match = match or re.fullmatch(r"(\d{1,3}(?:([.,])\d{3})+)(?:(?!\2)[.,](\d+))?", number)
    return float(f"{re.sub('[.,]', '', match[1])}.{match[3] or 0}") if match else 0


def priced(run: "Run", price: str | None, devices: int = 1, rate: float | None = None) -> "Run":
    """The run, with the cost of so many devices that serve this `rate`, or else its own."""
    load = run.load
    if not price or not load:
        return run
    per_hour, currency = parse_price(price)
    per_hour *= devices
    rate = rate or (not load.overloaded and load.offered_per_s) or load.achieved_per_s
    if run.generation:
        rate *= run.generation.new_tokens
    load = replace(
        load,
        cost_per_hour=float(f"{per_hour:.7g}"),
        cost_per_million=float(f"{per_hour / 3600 / rate * 1e6:.7g}"),
        currency=currency,
    )
    return replace(run, load=load)


def cost_text(run: "Run") -> str | None:
    """As in `$0.0694 a million requests, at $2.50 an hour`."""
    load = run.load
    if not load or not load.cost_per_million or not load.cost_per_hour:
        return None

    def money(amount: float) -> str:
        number = f"{amount:,.2f}" if amount >= 1 else format_number(amount, 3)
        if load.currency in ("$", "€", "£", "¥"):
            return load.currency + number
        return f"{number} {load.currency or ''}".rstrip()

    what = "tokens" if run.generation else "requests"
    return f"{money(load.cost_per_million)} a million {what}, at {money(load.cost_per_hour)} an hour"
