"""One instrument's rows, from a file that may hold many."""

import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Batch, NoRows

_ROLES = ("symbol", "suffix", "instrument_id", "venue", "contract")
_SOONEST_RETURN = 3600 * 10**9  # a series can roll back to a contract on another day, but not within the hour


def absent(path: Path, wanted: str | None, present: Iterable[str]) -> NoRows:
    return NoRows(
        f"{path} has no rows for --symbol {wanted}, only for {listed(present)}.",
        f"Left out, having no rows for {wanted}.",
    )


def from_name(path: Path, pattern: re.Pattern[str], wanted: str | None) -> str | None:
    """The symbol that a vendor puts in its files' names. Checked first, it saves reading the wrong files."""
    if not (found := pattern.fullmatch(path.name)):
        return None
    if wanted and wanted.strip().upper() != found[1].upper():
        raise absent(path, wanted, [found[1]])
    return found[1].upper()


def listed(symbols: Iterable[str]) -> str:
    names = sorted(repr(name[:30])[1:-1] or "(blank)" for name in symbols)
    return ", ".join(names[:8]) + " and more" * (len(names) > 8)


class Selector:
    """Keeps the rows of one instrument. Two venues' books of one symbol are two instruments, written SYMBOL@VENUE.

    A symbol may stand for one contract after another, as that of a continuous future does.
    """

    def __init__(self, columns: Mapping[str, int], options: ReadOptions) -> None:
        self.columns = {role: columns[role] for role in _ROLES if role in columns}
        self.wanted = options.symbol.strip().upper() if options.symbol else None
        self.seen: set[str] = set()
        self.chosen: set[tuple[str, str]] = set()
        self.other_rows = 0
        self._follows_contracts = not options.by_first_rules
        self._contracts: dict[int, str] = {}  # by code
        self._last_code = 0

    @property
    def symbol(self) -> str | None:
        return next((symbol for symbol, _ in self.chosen if symbol), None)

    @property
    def can_choose(self) -> bool:
        return bool(self.columns.keys() & {"symbol", "instrument_id", "contract"})

    def select(self, batch: Batch) -> NDArray[np.uint32]:
        """Drops other instruments' rows from the batch. Gives a code for the contract of each row that stays."""
        labels, rows = self._labels(batch)
        keep = np.zeros(len(labels), bool)
        codes = np.zeros(len(labels), np.uint32)
        for index, (name, suffix, number, venue, contract) in enumerate(labels):
            symbol = (f"{name}.{suffix}" if suffix else name) or number
            names = [it for it in (symbol, number, contract) if it]
            keep[index] = self.wanted in (None, f"@{venue}", *names, *(f"{it}@{venue}" for it in names))
            keep[index] |= not self.can_choose and "@" not in (self.wanted or "")
            if names or venue:
                self.seen.add(symbol or contract)
            if keep[index] and (symbol or venue):
                self.chosen.add((symbol, venue))
            if keep[index] and (contract := contract or number) and self._follows_contracts:
                codes[index] = code = zlib.crc32(contract.encode())
                self._contracts[code] = contract
        self._check_one_chosen(batch.table.path)
        self.other_rows += int((~keep[rows]).sum())
        batch.keep(keep[rows])
        return self._without_blanks(codes[rows[keep[rows]]])

    def check_contracts(self, path: Path, times: NDArray[np.int64], codes: NDArray[np.uint32]) -> None:
        """Refuses contracts that are quoted side by side, and not one after another."""
        left_at: dict[int, int] = {}
        for row in np.flatnonzero(np.diff(codes)) + 1:
            left_at[codes.item(row - 1)] = times.item(row - 1)
            if (left := left_at.get(codes.item(row))) is not None and abs(times.item(row) - left) < _SOONEST_RETURN:
                raise DistribError(
                    f"{path} holds several instruments{f' under {self.symbol}' * bool(self.symbol)}: "
                    f"{listed(self._contracts.values())}. Choose one with --symbol."
                )

    def _labels(self, batch: Batch) -> tuple[list[tuple[str, ...]], NDArray[np.intp]]:
        """The distinct combinations of the roles' cells, in upper case, and each row's place among them."""
        labels: list[tuple[str, ...]] = [()]
        rows = np.zeros(len(batch), np.intp)
        for role in _ROLES:
            words, places = batch.labels(self.columns[role]) if role in self.columns else (None, 0)
            texts = [""] if words is None else [word.upper() for word in words.to_pylist()]
            pairs = np.arange(len(labels))
            if len(texts) > 1:
                pairs, rows = np.unique(rows * len(texts) + places, return_inverse=True)
            labels = [(*labels[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()]
        return labels, rows

    def _check_one_chosen(self, path: Path) -> None:
        if len(self.chosen) < 2:
            return
        names = {symbol for symbol, _ in self.chosen}
        otherwise = "If they follow each other as one continuous future, name their column with --column contract=NAME."
        if len(names) == 1:
            names = set(map("@".join, self.chosen))
            otherwise = "If each row is the best quote of all venues, pass --column venue="
        raise DistribError(f"{path} holds several instruments: {listed(names)}. Choose one with --symbol. {otherwise}")

    def _without_blanks(self, codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Gives a row that names no contract, and so has the code 0, the code of the row before."""
        codes = np.insert(codes, 0, self._last_code)
        if self._contracts:
            codes = codes[np.maximum.accumulate(np.where(codes, np.arange(len(codes)), 0))]
        self._last_code = codes.item(-1)
        return codes[1:]
