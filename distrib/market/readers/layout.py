"""Which column holds what."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from distrib.errors import DistribError, suggestion
from distrib.market.readers import dbn, not_books, spellings
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import BOOK_ROLES, CHANGE_ROLES, PRESENT, Spellings, bare, squashed
from distrib.market.readers.table import Table

_BOOK_TICKER = "update_id best_bid_price best_bid_qty best_ask_price best_ask_qty transaction_time event_time"
_TARDIS_CHANGES = "exchange symbol timestamp local_timestamp is_snapshot side price amount"
_TIME = r"\d[^;]*\d[^;]*"
_NUMBER = r"-?\d[-+\d.,eE\s]*"
# Files that come with no header, told by their rows joined with semicolons.
_HEADERLESS = {
    rf"{_NUMBER}(;{_NUMBER}){{4}}(;(?=[^;]{{13}}){_NUMBER}){{2}}": _BOOK_TICKER,
    rf"{_TIME};{_NUMBER};{_NUMBER}": "time bid ask",
    rf"{_TIME};{_NUMBER};{_NUMBER};0": "time bid ask -",  # HistData
    rf"[A-Za-z][^;]*;{_TIME};{_NUMBER};{_NUMBER}": "symbol time bid ask",  # TrueFX
    rf"[-\d./]+;\d+:[\d:.,]+;{_NUMBER};{_NUMBER}": "date time bid ask",
    rf"([^;]*;){{2}}({_NUMBER};){{2}}(?i:(true|false);(bid|ask))(;{_NUMBER}){{2}}": _TARDIS_CHANGES,
}
# In a table of quotes, these names mean something only in one vendor's files.
_VENDORS_OWN = {"update_id": "bookTicker", "action": "databento", "flags": "databento"}


Chosen = Mapping[tuple[str, int], int | None]  # what --column flags say: a position or None, by role and level


@dataclass(frozen=True)
class Layout:
    book: dict[str, list[int]]  # for bid, ask and any sizes: a position a level, from the best. Empty for level changes
    other: dict[str, int]  # the position of each other role that is present
    vendor: str | None = None
    notes: tuple[str, ...] = ()
    features: tuple[int, ...] = ()

    @property
    def levels(self) -> int:
        return len(self.book["bid"])

    def columns(self) -> list[int]:
        book = (column for columns in self.book.values() for column in columns)
        return list(dict.fromkeys([*self.other.values(), *book, *self.features]))

    def unused(self, table: Table) -> tuple[str, ...]:
        """The names of the columns that are not read. One with no name is listed only if it has cells."""
        used = self.columns()
        return tuple(
            name or f"column {column + 1}"
            for column, name in enumerate(table.names)
            if column not in used and (name or any(row[column] for row in table.sample))
        )


def find(table: Table, options: ReadOptions) -> Layout:
    given, spelled = options.columns, spellings.of(options)
    names = list(table.names)
    notes = []
    if not any(names) and not any({"time", *prices} <= given.keys() for prices in (("bid", "ask"), ("price",))):
        names = _usual_names(table)
        notes.append(f"There is no header, so the columns are read as: {', '.join(names)}.")
    keys = [squashed(name) for name in names]
    if {"tsevent", "orderid"} <= set(keys) and not {"bidpx00", "tsinit"} & set(keys):
        raise dbn.wrong_schema(table.path, "mbo")
    chosen = {_role(role): _position(table, f"--column {role}", str(name)) for role, name in given.items()}
    # A column that a flag has claimed has no other role.
    names = ["" if column in chosen.values() else name for column, name in enumerate(names)]
    vendor = _vendor(table, keys)
    other = _other_columns(table, names, chosen, spelled)
    features = feature_columns(table, options.features)
    stated = {role for role, _ in chosen}
    has_quotes = {"bid", "ask"} & (stated | {known[0] for name in names if (known := spelled.book_role(name))})
    if not has_quotes or {"side", "price"} <= stated:
        not_books.check_columns(table, other.keys() | stated)
        if "snapshot" in other.keys() | stated:
            if lacking := [role for role in ("side", "price", "size") if role not in other]:
                raise _missing(table, lacking[0])
            kept = {role: column for role, column in other.items() if role not in ("update_id", "flags", "event_time")}
            return Layout({}, _with_time(table, names, kept), None, tuple(notes), features)
    other = {
        role: column
        for role, column in _with_time(table, names, other).items()
        if role not in CHANGE_ROLES and _VENDORS_OWN.get(role, vendor) == vendor
    }
    if vendor not in ("databento", "bookTicker"):
        other.pop("event_time", None)
    book = book_columns(table, names, chosen, spelled)
    if "bid_size" not in book:
        if len(book["bid"]) > 1:
            notes.append("No sizes were found, so only the best level is read.")
        book = {side: columns[:1] for side, columns in book.items()}
        if unread := [name for name in names if re.search("bid|ask", name.lower()) and not spelled.book_role(name)]:
            notes.append(f"If '{unread[0]}' holds sizes, pass --column bid_size=NAME --column ask_size=NAME.")
    book = {role: columns[: options.levels] for role, columns in book.items()}
    return Layout(book, other, vendor, tuple(notes), features)


def feature_columns(table: Table, features: Sequence[str]) -> tuple[int, ...]:
    columns: list[int] = []
    for name in features:
        column, *others = _named(table, "--feature", name)
        if others:
            raise DistribError(
                f"{table.path}: columns {column + 1} and {others[0] + 1} could each be --feature {name}. "
                "Give the position of one instead."
            )
        if column in columns:
            raise DistribError(f"--feature names {table.title(column)} of {table.path} twice.")
        columns.append(column)
    return tuple(columns)


def _usual_names(table: Table) -> list[str]:
    rows = [";".join(cell.replace(";", "?") for cell in row).rstrip(";") for row in table.sample]
    for form, names in _HEADERLESS.items():
        if 2 * sum(bool(re.fullmatch(form, row)) for row in rows) > len(rows):
            return names.split()
    if re.search(r"(?i)_(message|orderbook)_\d", table.path.name):
        raise DistribError(f"{table.path} looks like half of a LOBSTER pair, and the other is not beside it.")
    not_books.check_unnamed(table)
    raise DistribError(
        f"{table.path} has no header. Give the columns' positions, counted from 1, as in "
        "--column time=1 --column bid=2 --column ask=3 --column bid_size=4 --column ask_size=5."
    )


def _vendor(table: Table, keys: Sequence[str]) -> str | None:
    if "bidpx00" in keys and {"tsrecv", "tsevent"} & set(keys):
        return "databento"
    if {"updateid", "bestbidprice"} <= set(keys):
        return "bookTicker"
    return "metatrader" if "<bid>" in map(str.lower, table.names) else None


def _role(role: str) -> tuple[str, int]:
    """Parses the role in a --column flag into its name and its level, counted from 0."""
    if role.lower() in PRESENT.names:
        return role.lower(), 0
    if (found := PRESENT.book_role(role)) and found[1] != 0:
        return found[0], (found[1] or 1) - 1
    raise DistribError(
        f"--column has no role '{role}'. The roles are time, date, milliseconds, symbol, suffix, venue, contract, "
        f"halted, {', '.join(BOOK_ROLES)}, bid_2 and so on for deeper levels, and for level changes "
        f"{', '.join(CHANGE_ROLES)}."
    )


def _position(table: Table, flag: str, name: str) -> int | None:
    """The index of the column that a --column flag names, or None if the flag says that no column has the role."""
    return _named(table, flag, name)[0] if name else None


def _named(table: Table, flag: str, name: str) -> list[int]:
    """The column at a position, or those with a name: as typed, else in any case, else with any punctuation."""
    if name.isdecimal() and 1 <= int(name) <= len(table.names):
        return [int(name) - 1]
    for spelled in (str.strip, str.lower, bare):
        if spelled(name) and (found := [at for at, known in enumerate(table.names) if spelled(known) == spelled(name)]):
            return found
    raise DistribError(
        f"{table.path} has no column '{name}' for {flag}.{suggestion(name, table.names)} {_listed(table)}"
    )


def _listed(table: Table) -> str:
    if not any(table.names):
        return f"It has {len(table.names)} columns and no header."
    first = ", ".join(name[:30] for name in table.names[:12])
    return f"Its columns are: {first}{' and more' * (len(table.names) > 12)}."


def _missing(table: Table, role: str) -> DistribError:
    return DistribError(f"{table.path} has no {role} column. Name it with --column {role}=NAME. {_listed(table)}")


def _only(table: Table, role: str, columns: Sequence[int]) -> int:
    if len(columns) > 1:
        first, second = (f"'{table.names[column]}' (column {column + 1})" for column in columns[:2])
        raise DistribError(f"{table.path}: {first} and {second} could each be {role}. Pass --column {role}=NAME.")
    return columns[0]


def _other_columns(table: Table, names: Sequence[str], chosen: Chosen, spelled: Spellings) -> dict[str, int]:
    keys = [squashed(name) for name in names]
    other = {role: column for (role, _), column in chosen.items() if role not in BOOK_ROLES and column is not None}
    for role, forms in spelled.names.items():
        if (role, 0) in chosen:
            continue
        taken = other.get("symbol") if role == "contract" else None
        for form in forms:
            if columns := [column for column, key in enumerate(keys) if re.fullmatch(form, key) and column != taken]:
                other[role] = _only(table, role, columns) if role == "time" else columns[0]
                break
    return other


def _with_time(table: Table, names: Sequence[str], other: Mapping[str, int]) -> dict[str, int]:
    """The columns, with one for the time first. Where none is named so, an index of times or the date serves."""
    rest = dict(other)
    if "time" not in rest:
        if squashed(names[0]) in ("", "index", "unnamed0") and any(":" in row[0] for row in table.sample):
            rest["time"] = 0
        elif "date" in rest:
            rest["time"] = rest.pop("date")
        else:
            raise _missing(table, "time")
    # CTP's UpdateMillisec belongs to its UpdateTime, and not to a recorder's own time beside them.
    time, fraction = (squashed(names[rest[role]]) if role in rest else "" for role in ("time", "milliseconds"))
    if fraction.startswith("update") and time not in ("", "updatetime", "time"):
        del rest["milliseconds"]
    return {"time": rest.pop("time"), **rest}


def book_columns(table: Table, names: Sequence[str], chosen: Chosen, spelled: Spellings) -> dict[str, list[int]]:
    roles = {column: known for column, name in enumerate(names) if (known := spelled.book_role(name))}
    first_number = 0 if any(number == 0 for _, number in roles.values()) else 1
    numbered = set(roles.values())
    found: dict[tuple[str, int], list[int]] = defaultdict(list)
    for column, (role, number) in roles.items():
        if number is not None:
            found[role, number - first_number].append(column)
        elif (role, first_number) not in numbered:
            found[role, 0].append(column)
    found |= {key: [column] for key, column in chosen.items() if key[0] in BOOK_ROLES and column is not None}

    refused = {role for (role, _), column in chosen.items() if column is None}
    has_sizes = any("size" in role for role, _ in found) and not refused & {"bid_size", "ask_size"}
    book: dict[str, list[int]] = {role: [] for role in BOOK_ROLES[: 4 if has_sizes else 2]}
    for level in range(1 + max((level for role, level in found if role in book), default=0)):
        for role, columns in book.items():
            flag = f"{role}_{level + 1}" if level else role
            if (role, level) not in found:
                raise _missing(table, flag)
            columns.append(_only(table, flag, found[role, level]))
    return book
