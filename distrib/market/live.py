"""The simulator's observations, built from books as they arrive, so that a trained policy can trade live."""

import math
import warnings
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distrib.errors import DistribError
from distrib.market.accounts import Accounts
from distrib.market.books import Books
from distrib.market.features import SPANS, Numbers, book_features, order_flow
from distrib.market.splits import Market

Time = int | datetime | np.datetime64

_ONLY_ACCOUNT = np.zeros(1, np.intp)
_EARLIEST = 10**17  # nanoseconds, in 1973. A smaller count is in another unit


class Observer:
    """Follows one instrument and one account. Give it every book, and every fill before the book that follows it."""

    def __init__(self, market: Market) -> None:
        self._market = market
        self._account = Accounts(market.terms, market.timing.episode_steps, 1)
        self._columns = np.full(len(market.features.columns), np.nan)
        self._time = -math.inf  # of the latest book
        self._latest: Books | None = None  # the latest book that could be traded on
        self._flow = 0.0
        self._rows_waited = 0  # since the latest decision
        self._decided: deque[tuple[Books, float]] = deque(maxlen=SPANS[-1] + 1)  # with the flow at each
        self._most_levels = 0

    @property
    def must_close(self) -> bool:
        """Whether the latest decision is its episode's last, where the simulator goes flat whatever the policy says."""
        return bool(self._account.steps_left[0] == 1)

    def observe(
        self,
        time: Time,
        bids: ArrayLike,
        asks: ArrayLike,
        features: Mapping[str, float | None] | None = None,
        *,
        halted: bool = False,
    ) -> NDArray[np.float32] | None:
        """Takes the next book. Returns the policy's observation, or None if the simulator would not decide here.

        `time` is in nanoseconds since 1970, or a datetime. Each side is (price, size) pairs from the best outwards, or
        just the best price for a run with no sizes. `features` has each --feature column; None keeps its last value.
        """
        book = self._book(_nanoseconds(time), bids, asks, features or {}, halted)
        if not book.tradable()[0]:
            return None
        if self._latest is not None:
            self._flow += order_flow(Books.joined([self._latest, book]), np.arange(2))[1]
            if book.times[0] - self._latest.times[0] > self._market.timing.gap:
                self._decided.clear()
        self._latest = book
        self._rows_waited += 1
        return self._decide(book) if self._is_due(book.times[0]) else None

    def fill(self, quantity: float, price: float) -> None:
        """Takes a fill at its average price. The quantity is as the book counts sizes, and negative for a sale."""
        try:
            quantities, values = np.array([float(quantity)]), np.array([float(quantity) * float(price)])
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if not np.isfinite(values[0]):
            raise DistribError(f"A fill needs a finite quantity and price, not {quantity!r} and {price!r}.")
        self._account.fill(_ONLY_ACCOUNT, quantities, values, self._account.position + quantities)

    def _is_due(self, time: int) -> bool:
        if not self._decided:
            return True
        timing, waited = self._market.timing, time - self._decided[-1][0].times[0]
        is_time = waited >= timing.interval if timing.interval else self._rows_waited >= timing.every
        return bool(is_time and waited > timing.latency)

    def _decide(self, book: Books) -> NDArray[np.float32]:
        account, mids = self._account, book.mids()
        account.mark(mids, np.ones(1, bool))
        if not self._decided or account.steps_left[0] <= 0:
            self._begin_episode(mids)
        self._rows_waited = 0
        self._decided.append((book, self._flow))
        books, flows = zip(*self._decided, strict=True)
        firsts = np.zeros(len(books), np.intp)
        features = book_features(Books.joined(books), np.array(flows), firsts, self._market.features)
        observations = account.observations(mids, np.array([[values[-1] for values in features.values()]]))
        account.age()
        if len(books) == SPANS[-1] and self._most_levels < self._market.features.levels:
            warnings.warn(
                f"This run was trained on {self._market.features.levels} levels, and no book has had more than "
                f"{self._most_levels}, so its observations are unlike those of training.",
                stacklevel=3,
            )
        return observations[0]

    def _begin_episode(self, mids: Numbers) -> None:
        """A position that is still open, as it never is in the simulator, counts as just taken at the mid."""
        account = self._account
        held = account.position[0]
        account.clear(slice(None))
        if held:
            account.position[:] = held
            account.entry_price[:] = mids
            account.cash[:] = -held * mids * account.terms.multiplier

    def _book(
        self, time: int, bids: ArrayLike, asks: ArrayLike, features: Mapping[str, float | None], halted: bool
    ) -> Books:
        """Checks what was given, and only then takes note of it."""
        chosen = self._market.features
        if time < self._time:
            raise DistribError(f"This book is {(self._time - time) / 1e9:g} s older than the one before it.")
        bid_prices, bid_sizes = _side("bids", bids, chosen.levels)
        ask_prices, ask_sizes = _side("asks", asks, chosen.levels)
        columns = _column_values(features, chosen.columns)
        self._time = time
        self._columns = np.where(np.isnan(columns), self._columns, columns)
        self._most_levels = max(self._most_levels, int(np.count_nonzero([bid_sizes, ask_sizes], axis=1).max()))
        row = (time, bid_prices, ask_prices, bid_sizes, ask_sizes, bool(halted), self._columns)
        return Books(*(np.array([value]) for value in row))


def _nanoseconds(time: Any) -> int:
    if isinstance(time, datetime):
        if hasattr(time, "to_datetime64"):  # pandas's, which has nanoseconds
            time = time.to_datetime64()
        else:
            time = np.datetime64(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)
    if isinstance(time, np.datetime64) and not np.isnat(time):
        return int(time.astype("datetime64[ns]").astype(np.int64))
    if isinstance(time, int | np.integer) and _EARLIEST <= time < 2**63:
        return int(time)
    raise DistribError(f"A book's time is a whole number of nanoseconds since 1970, or a datetime, not {time!r}.")


def _side(name: str, given: ArrayLike, levels: int) -> tuple[Numbers, Numbers]:
    """One side's prices and sizes, cut or filled up to the run's levels, as `Books` holds them."""
    try:
        pairs = np.array(given, np.float64)
    except (TypeError, ValueError):
        pairs = np.zeros(1)
    if pairs.ndim == 0 and not levels:
        pairs = np.array([[pairs, np.inf]])
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise DistribError(f"Give the {name} as (price, size) pairs, from the best outwards.")
    prices, sizes = pairs.reshape(-1, 2)[: max(levels, 1)].T
    if not levels:
        sizes = np.full(len(prices), np.inf)
    count = int(np.argmax(np.append(np.isnan(prices) | (sizes == 0), True)))
    prices, sizes = prices[:count], sizes[:count]
    if np.isinf(prices).any() or (levels and not (np.isfinite(sizes) & (sizes > 0)).all()):
        raise DistribError(f"The {name} have a price or a size that is not finite, or a negative size.")
    if ((np.diff(prices) > 0) if name == "bids" else (np.diff(prices) < 0)).any():
        raise DistribError(f"The {name} must go from the best price outwards, and these are {prices.tolist()}.")
    empty = max(levels, 1) - count
    return np.append(prices, np.full(empty, np.nan)), np.append(sizes, np.zeros(empty))


def _column_values(features: Mapping[str, float | None], names: tuple[str, ...]) -> Numbers:
    if not isinstance(features, Mapping) or set(features) != set(names):
        raise DistribError(f"'features' must be a dict of just this run's columns, {list(names)}, not {features!r}.")
    try:
        values = np.array([np.nan if features[name] is None else features[name] for name in names], np.float64)
    except (TypeError, ValueError):
        values = np.array([np.inf])
    if values.shape != (len(names),) or np.isinf(values).any():
        raise DistribError(f"Each feature is a finite number or None, and these are {dict(features)!r}.")
    return values
