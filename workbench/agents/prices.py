"""What tokens cost, at prices that the user gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from workbench.core.errors import WorkbenchError
from workbench.core.text import suggestion

PricesLike = Mapping[str, float] | str
"""Prices by name, or as text: "input=3,cached=0.3,output=15"."""

_PER_TOKENS = 1_000_000
_EXAMPLE = "For example: input=3,cached=0.3,output=15"


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The price of a million tokens of each kind, in any currency."""

    input: float
    cached: float
    output: float
    cache_write: float

    def of_step(self, *, prompt: int, cached: int, written: int, output: int) -> float:
        """A request's cost. `cached` and `written` are among the `prompt` tokens."""
        fresh = max(prompt - cached - written, 0)
        total = fresh * self.input + cached * self.cached + written * self.cache_write
        return (total + output * self.output) / _PER_TOKENS

    def of_loss(self, tokens: int) -> float:
        """What tokens cost more for being computed and stored again, and not read from a cache."""
        return tokens * (self.cache_write - self.cached) / _PER_TOKENS


def read_prices(given: PricesLike) -> Prices:
    """The prices. `cache_write` is by default the price of `input`."""
    values = _pairs_in(given) if isinstance(given, str) else given
    if not isinstance(values, Mapping):
        raise WorkbenchError(f"Prices are given by name, for a million tokens. {_EXAMPLE}")
    names = [column.name for column in fields(Prices)]
    prices = {}
    for name, value in values.items():
        if name not in names:
            raise WorkbenchError(
                f"There is no price named {name!r}. {suggestion(str(name), names)}"
            )
        prices[name] = _amount(name, value)
    for name in ("input", "cached", "output"):
        if name not in prices:
            raise WorkbenchError(f"The prices lack {name}, for a million tokens. {_EXAMPLE}")
    return Prices(**{"cache_write": prices["input"], **prices})


def format_money(amount: float) -> str:
    """An amount to the cent, or if it is small, to three digits."""
    if abs(amount) >= 1 or not amount:
        return f"{amount:,.2f}"
    return f"{amount:.{2 - math.floor(math.log10(abs(amount)))}f}"


def _pairs_in(text: str) -> dict[str, str]:
    pairs = {}
    for pair in filter(str.strip, text.split(",")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise WorkbenchError(f"The price {pair.strip()!r} has no name. {_EXAMPLE}")
        pairs[name.strip()] = value.strip()
    return pairs


def _amount(name: str, value: float | str) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise WorkbenchError(f"The price of {name} is {value!r}. Give a number, from 0 up.")
    return amount
