"""Tables in which each row gives the new size at one price, as Tardis's incremental_book_L2 does.

Rows that follow each other with one time make one book. A size of 0 removes a level, and a snapshot replaces them all.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.readers.book_file import Arrays, assemble, collected, read_ahead
from distrib.market.readers.ladder import Ladder, Places
from distrib.market.readers.layout import Layout
from distrib.market.readers.numbers import Numbers, carry_forward
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import squashed
from distrib.market.readers.table import FALSE, TRUE, Batch, Mask, Table, matches

LEVELS = 10  # kept on each side, unless --levels says otherwise
STEP_CELLS = 1 << 18  # books × levels that are rebuilt at once, which is few enough to stay in the cache


class Changes:
    def __init__(self, table: Table, layout: Layout, numbers: Numbers, options: ReadOptions) -> None:
        self.format = f"level changes {table.format}"
        self._table = table
        self._columns = layout.other
        self._numbers = numbers
        # Vendors disagree on what 0, 1 and -1 mean, so only a column's name can say.
        is_flag = squashed(table.names[layout.other["side"]]) in ("isbid", "isbuy")
        self._sides = (TRUE, FALSE) if is_flag else ("b|bids?|buy", "a|asks?|s|sell|o|offers?")
        self._price_scale = options.price_scale or 1
        self._levels = options.levels or LEVELS
        self._ladders = {"bid": Ladder(self._levels, -1), "ask": Ladder(self._levels, 1)}
        self._changes = 0
        self._early_changes = 0  # before the first snapshot
        self._snapshots = 0
        self._in_snapshot = False
        self._contract: int | None = None

    def parse(self, batch: Batch) -> Arrays:
        columns, numbers = self._columns, self._numbers
        for role in ("price", "size"):
            numbers.learn_mark(batch, [columns[role]])
        is_bid = batch.choice(columns["side"], *self._sides, "is neither bid nor ask")
        prices, sizes = numbers.read(batch, columns["price"], is_price=True), numbers.read(batch, columns["size"])
        if "action" in columns:  # some feeds give a removed level's last size
            actions, rows = batch.labels(columns["action"])
            sizes = np.where(matches(actions, "d|del|deleted?|removed?")[rows], 0, sizes)
        batch.reject(np.isnan(prices), columns["price"], "is not a price")
        batch.reject(~(sizes >= 0), columns["size"], "is not a level's new size, which is 0 or more")
        in_snapshot = np.zeros(len(batch), bool)
        if "snapshot" in columns:
            yes, no = f"{TRUE}|snap(shot)?|partial", f"{FALSE}|update|delta|incremental|set|"
            in_snapshot = batch.choice(columns["snapshot"], yes, no, "is neither true nor false")
        return {"is_bid": is_bid, "price": prices, "size": sizes, "in_snapshot": in_snapshot}

    def collect(self, pieces: Iterable[Arrays]) -> Arrays:
        steps = self._whole_books(self._from_first_snapshot(pieces))
        books = collected(self._table, read_ahead(map(self._rebuilt, steps)), 0, self._levels)
        if self._early_changes and not books:
            raise DistribError(
                f"{self._table.path} has no snapshot, so the book that its changes apply to is not known. Join it to "
                "the file that has the snapshot before it, or start from an empty book with --column snapshot="
            )
        return books

    def finish(self, arrays: Arrays, skipped_rows: int) -> tuple[Books, list[str], dict[str, Any]]:
        """The books, notes on them, and details for `inspect`."""
        books, notes = assemble(arrays, self._price_scale)
        if self._early_changes:
            notes.append(f"The {self._early_changes:,} changes before the first snapshot are left out.")
        if skipped_rows:
            notes.append("A skipped change leaves its level wrong until that level's next change or snapshot.")
        if 10 * (crossed := int((books.bid_prices[:, 0] >= books.ask_prices[:, 0]).sum())) > len(books):
            notes.append(
                f"{crossed:,} of {len(books):,} books are crossed or locked. Check that each row gives a level's new "
                "size, that 0 removes it, and that no row is missing."
            )
        return books, notes, {"changes": self._changes, "snapshots": self._snapshots}

    def _from_first_snapshot(self, pieces: Iterable[Arrays]) -> Iterator[Arrays]:
        has_begun = "snapshot" not in self._columns
        for piece in pieces:
            self._changes += len(piece["time"])
            if not has_begun:
                has_begun = bool(piece["in_snapshot"].any())
                early = int(piece["in_snapshot"].argmax()) if has_begun else len(piece["time"])
                self._early_changes += early
                piece = _rows(piece, slice(early, None))
            if has_begun:
                yield piece

    def _whole_books(self, pieces: Iterable[Arrays]) -> Iterator[Arrays]:
        """Cuts the changes anew, so that no book is split between two steps."""
        waiting: list[Arrays] = []
        for piece in pieces:
            times = piece["time"]
            firsts = np.flatnonzero(np.diff(times, prepend=waiting[-1]["time"][-1] if waiting else times[0]))
            # Each step goes over every standing level, so it should bring at least as many changes.
            standing = sum(map(len, self._ladders.values()))
            step = max(STEP_CELLS // self._levels, standing)
            done = 0
            for cut in np.union1d(firsts[step::step], firsts[-1:]).tolist():
                waiting.append(_rows(piece, slice(done, cut)))
                done = cut
                if sum(len(it["time"]) for it in waiting) >= standing:
                    yield _joined(waiting)
                    waiting = []
            waiting.append(_rows(piece, slice(done, None)))
        if waiting:
            yield _joined(waiting)

    def _rebuilt(self, changes: Arrays) -> Arrays:
        is_first = np.diff(changes["time"], prepend=changes["time"][0] - 1) != 0
        lasts = np.append(np.flatnonzero(is_first)[1:], len(is_first)) - 1
        book_of = np.cumsum(is_first) - 1
        clears = np.flatnonzero(self._clears(changes, is_first, book_of))
        # For each change, the book by which a snapshot has wiped it out. The first entry is for the standing levels.
        wiped = np.repeat(np.append(book_of[clears], len(lasts)), np.diff(clears, prepend=-1, append=len(is_first)))
        books: Arrays = {name: changes[name][lasts] for name in ("time", "contracts", "halted") if name in changes}
        books |= {"lines": changes["lines"][is_first], "features": carry_forward(changes["features"])[lasts]}
        for side, is_side in (("bid", changes["is_bid"]), ("ask", ~changes["is_bid"])):
            rows = np.flatnonzero(is_side)
            books[side], books[f"{side}_size"] = self._ladders[side].apply(
                changes["price"][rows], changes["size"][rows], book_of[rows], wiped[1:][rows], wiped[0], len(lasts)
            )
        return books

    def _clears(self, changes: Arrays, is_first: Mask, book_of: Places) -> Mask:
        """Marks the changes before which the book is emptied: the first of a snapshot, and the first of a contract.

        Straight after a snapshot, more such rows with a later time start another only if they hold both sides.
        Otherwise they are the rest of one that came in parts.
        """
        in_snapshot, contracts = changes["in_snapshot"], changes["contracts"]
        begins = in_snapshot & ~np.append(self._in_snapshot, in_snapshot[:-1])
        if in_snapshot.any():
            sides = np.zeros((2, book_of[-1] + 1), bool)
            sides[changes["is_bid"][in_snapshot].astype(np.intp), book_of[in_snapshot]] = True
            begins |= in_snapshot & is_first & (sides[0] & sides[1])[book_of]
        rolls = np.diff(contracts, prepend=contracts[0] if self._contract is None else self._contract) != 0
        self._snapshots += int(begins.sum())
        self._in_snapshot = in_snapshot[-1]
        self._contract = contracts[-1]
        return begins | rolls


def _rows(changes: Arrays, span: slice) -> Arrays:
    return {name: array[span] for name, array in changes.items()}


def _joined(pieces: list[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
