"""What a user can say about files that do not explain themselves."""

import datetime
import math
import zoneinfo
from dataclasses import dataclass, field
from typing import Any

from distrib.errors import DistribError

FIRST_RULES, PRESENT_RULES = 1, 2
MOST_LEVELS = 1000
CHOICES = {
    "date_order": ("dmy", "mdy", "ymd"),
    "time_unit": ("s", "ms", "us", "ns", "days", "hhmmss"),
    "decimal": ("point", "comma"),
}


def _flag(help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class ReadOptions:
    symbol: str | None = _flag("The instrument to read, where the files hold several")
    skip_bad_rows: bool = _flag("Skip and count malformed rows instead of stopping", False)
    columns: dict[str, str] = field(
        default_factory=dict,
        metadata={"help": "ROLE=NAME, or ROLE=POSITION counted from 1: time=T, bid=3, ask_size_2=Q2"},
    )
    date: str | None = _flag("The day, as YYYY-MM-DD, of a file that has only times of day")
    date_order: str | None = _flag("How to read a date such as 01/02/2024: dmy, mdy or ymd")
    time_unit: str | None = _flag("Unit of numeric times: s, ms, us, ns, days (a spreadsheet's) or hhmmss")
    time_zone: str | None = _flag("Zone of times that state none, such as America/New_York; by default UTC")
    decimal: str | None = _flag("The decimal mark: point or comma")
    price_scale: float | None = _flag("What stored prices are divided by, such as 10000")
    features: tuple[str, ...] = _flag("Numeric columns to read beside the books, by name or position", ())
    levels: int | None = _flag("The most levels to keep on each side; by default all, or 10 of level changes")
    one_instrument: bool = _flag("Accept a mid that keeps jumping many spreads and back", False)
    # Files give other books as the readers learn more, so a run stores which rules it was trained by.
    rules: int = PRESENT_RULES

    @property
    def by_first_rules(self) -> bool:
        return self.rules == FIRST_RULES

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", tuple(self.features))  # JSON gives a list
        if not all(name.strip() for name in self.features):
            raise DistribError("--feature needs the name of a column.")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DistribError(f"--{name.replace('_', '-')} is one of {', '.join(choices)}, not '{value}'.")
        if self.levels is not None and not 1 <= self.levels <= MOST_LEVELS:
            raise DistribError(f"--levels is from 1 to {MOST_LEVELS:,}, not {self.levels}.")
        if self.price_scale is not None and not 0 < self.price_scale < math.inf:
            raise DistribError(f"--price-scale must be above zero, not {self.price_scale}.")
        try:
            if self.date and not 1970 <= datetime.date.fromisoformat(self.date).year < 2200:
                raise ValueError
        except ValueError:
            raise DistribError(f"--date is a day such as 2024-08-31, not '{self.date}'.") from None
        if self.time_zone and self.time_zone not in zoneinfo.available_timezones():
            raise DistribError(f"--time-zone is a name such as America/New_York, not '{self.time_zone}'.")
