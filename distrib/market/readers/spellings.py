"""What vendors call their columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from distrib.market.readers.options import ReadOptions

BOOK_ROLES = ("bid", "ask", "bid_size", "ask_size")
CHANGE_ROLES = ("side", "price", "size", "snapshot")


@dataclass(frozen=True)
class Spellings:
    """Patterns for names without case or punctuation."""

    names: Mapping[str, Sequence[str]]  # for each role but the book's, from the most to the least preferred
    book: Sequence[str]  # each has the groups "side" and "size"

    def book_role(self, name: str) -> tuple[str, int | None] | None:
        """The role in a column's name, and the level's number as written: ('ask_size', 0) for asks[0].amount."""
        if not (parts := re.fullmatch(r"(\D*?)(?:(?:level|lvl|l)?(\d{1,4})(\D*))?", squashed(name))):
            return None
        # The l of bid_vol1 is not that of bid_l1.
        for letters in (parts[1] + (parts[3] or ""), re.sub(r"\d", "", parts[0])):
            for form in self.book:
                if match := re.fullmatch(form, letters.removeprefix("best").removeprefix("top")):
                    side = "bid" if match["side"].startswith("b") else "ask"
                    return side + "_size" * bool(match["size"]), int(parts[2]) if parts[2] else None
        return None

    def is_known(self, name: str) -> bool:
        forms = (form for forms in self.names.values() for form in forms)
        return self.book_role(name) is not None or any(re.fullmatch(form, squashed(name)) for form in forms)


_SIDE = "(?P<side>bid|ask|offer|ofr)s?"
_KIND = "(?:(?P<size>size|siz|sz|qty|quantity|amount|amt|volume|vol|q|v)s?|price|prices|px|prc|p|rate|quote|)"

# Stored runs read their files by these, so they must not change. The time of receipt comes first: files are sorted by
# it, and no trader sees a book sooner.
_FIRST = Spellings(
    {
        "time": (
            "tsrecv|localtimestamp|transactiontime",
            "tsevent|(utc|gmt)?(timestamp|datetime)(utc|gmt)?",
            "(utc|gmt|local|event|quote|exchange|exch|sip|server|unix|epoch)?(timestamp|datetime|time|ts)"
            "(utc|gmt|ofday|s|m|ms|msc|us|ns)?",
            "t|dt|epoch|unix|seconds",
        ),
        "date": ("date", "(trade|trading|quote|utc)?(date|day)(utc)?"),
        "symbol": ("symbol", "ticker|sym|symroot|ric|instrument|pair|currencypair|contract|security"),
        "instrument_id": ("instrumentid",),
        "venue": ("publisherid|exchange|venue",),
        "halted": ("(is)?halt(ed)?",),
        "action": ("action",),
        "update_id": ("updateid",),
        "event_time": ("tsevent|eventtime",),
    },
    (_SIDE + _KIND, _KIND + _SIDE, "(?P<side>[ab])(?:(?P<size>[qvs])|px?)"),
)

_INSTRUMENT = (
    "(product|symbol|ticker|instrument|inst|security|sec|contract|stock|asset|pair)(name|id|code|symbol)?"
    "|(ccy|trading)pair|(trading|raw)symbol|(ts|wind)code|isin|cusip|sedol|figi|permno|coin"
)
PRESENT = Spellings(
    {
        **_FIRST.names,
        "time": ("tsinit", *_FIRST.names["time"], "(update|tick|trade|data|recv|receive|received)(time|timestamp|ts)"),
        "date": ("actionday", *_FIRST.names["date"]),
        "milliseconds": ("(update)?millisec(ond)?s?",),
        "venue": (*_FIRST.names["venue"], "ex|exch"),
        "symbol": (*_FIRST.names["symbol"], f"(?!instrumentid)(?:{_INSTRUMENT})", "code"),
        "suffix": ("sym(bol)?suffix",),
        "contract": (
            "contract(month|name|code|id)?|rawsymbol",
            "(expiry|expiration|maturity|delivery)(date|month)?",
            f"(?!instrumentid)(?:{_INSTRUMENT})",
        ),
        "flags": ("flags",),
        "side": ("(book|quote)?side|bidask", "is(bid|buy)"),
        "price": ("(level)?price|px|prc|pricelevel",),
        "size": ("(level|new)?(size|amount|qty|quantity)|sz|amt", "volume|vol"),
        "snapshot": ("(is)?snap(shot)?(flag)?",),
    },
    (*_FIRST.book, "(?P<side>[ab])(?:(?P<size>size|siz|sz|qty|volume|vol)|price|prc)"),
)


def of(options: ReadOptions) -> Spellings:
    return _FIRST if options.by_first_rules else PRESENT


def is_date(name: str) -> bool:
    return any(re.fullmatch(form, squashed(name)) for form in PRESENT.names["date"])


def bare(name: str) -> str:
    """A column's name in lower case, without punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def squashed(name: str) -> str:
    """A column's name in lower case, without punctuation or a unit in brackets."""
    return bare(re.sub(r"\(.*\)|\[\D*\]", "", name))
