"""What vendors call their columns."""

import re

BOOK_ROLES = ("bid", "ask", "bid_size", "ask_size")

# Each role's names, without case or punctuation, from the most to the least preferred. The time of receipt
# comes first: files are sorted by it, and no trader sees a book sooner.
NAMES = {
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
}

_SIDE = "(?P<side>bid|ask|offer|ofr)s?"
_KIND = "(?:(?P<size>size|siz|sz|qty|quantity|amount|amt|volume|vol|q|v)s?|price|prices|px|prc|p|rate|quote|)"
_BOOK = [re.compile(form) for form in (_SIDE + _KIND, _KIND + _SIDE, "(?P<side>[ab])(?:(?P<size>[qvs])|px?)")]


def bare(name: str) -> str:
    """A column's name in lower case, without punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def squashed(name: str) -> str:
    """A column's name in lower case, without punctuation or a unit in brackets."""
    return bare(re.sub(r"\(.*\)|\[\D*\]", "", name))


def book_role(name: str) -> tuple[str, int | None] | None:
    """The role in a column's name, and the level's number as written: ('ask_size', 0) for asks[0].amount."""
    if not (parts := re.fullmatch(r"(\D*?)(?:(?:level|lvl|l)?(\d{1,4})(\D*))?", squashed(name))):
        return None
    # The l of bid_vol1 is not that of bid_l1.
    for letters in (parts[1] + (parts[3] or ""), re.sub(r"\d", "", parts[0])):
        for form in _BOOK:
            if match := form.fullmatch(letters.removeprefix("best").removeprefix("top")):
                side = "bid" if match["side"].startswith("b") else "ask"
                return side + "_size" * bool(match["size"]), int(parts[2]) if parts[2] else None
    return None


def is_known(name: str) -> bool:
    forms = (form for forms in NAMES.values() for form in forms)
    return book_role(name) is not None or any(re.fullmatch(form, squashed(name)) for form in forms)
