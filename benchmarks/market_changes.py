"""Times the rebuilding of ten-level books from level changes in Tardis's layout, and measures its peak memory.

python -m benchmarks.market_changes [--changes N] [FILE...]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.market_load import load_in_fresh_process
from distrib.market import inspection
from distrib.market.readers import ReadOptions

SNAPSHOT_LEVELS = 1000
GROUP_ROWS = 1_000_000
MOVE_CHANCE = 0.02  # that a change is half of a move of the price
TICKS_IN_ONE = 10


def changes(rng: np.random.Generator, bid: int, rows: int) -> tuple[dict[str, np.ndarray], int]:
    """Changes that never cross the book, most of them near the best prices; and the best bid after them, in ticks."""
    pairs = rows // 2
    moves = rng.choice([-1, 1], pairs) * (rng.random(pairs) < MOVE_CHANCE)
    bids = (bid + moves.cumsum())[:, None]
    is_bid = rng.random((pairs, 2)) < 0.5
    depths = np.minimum(rng.pareto(0.7, (pairs, 2)) * 5, SNAPSHOT_LEVELS).astype(int)
    ticks = np.where(is_bid, bids - depths, bids + 1 + depths)
    sizes = rng.integers(1, 9000, (pairs, 2)) / 1000 * (rng.random((pairs, 2)) < 0.75)
    # A move takes the best level from one side, and gives its price to the other.
    moved = moves != 0
    is_bid[moved] = np.stack([moves < 0, moves > 0], axis=1)[moved]
    ticks[moved] = (bids + (moves < 0)[:, None])[moved]
    sizes[moved] = 0, 1
    return {"is_bid": is_bid.ravel(), "ticks": ticks.ravel(), "sizes": sizes.ravel()}, int(bids[-1, 0])


def as_table(rows: dict[str, np.ndarray], books: np.ndarray) -> pa.Table:
    times = 1_700_000_000 * 10**6 + 1003 * books
    return pa.table(
        {
            "exchange": pa.repeat("binance-futures", len(books)),
            "symbol": pa.repeat("BTCUSDT", len(books)),
            "timestamp": times - 2000,
            "local_timestamp": times,
            "is_snapshot": books == 0,
            "side": pa.array(["ask", "bid"]).take(rows["is_bid"].astype(np.int8)),
            "price": rows["ticks"] / TICKS_IN_ONE,
            "amount": rows["sizes"],
        }
    )


def write(path: Path, rows: int, in_a_book: int) -> None:
    rng, bid = np.random.default_rng(0), 600_000
    ticks = bid + 1 + np.arange(-SNAPSHOT_LEVELS, SNAPSHOT_LEVELS)
    snapshot = as_table({"is_bid": ticks <= bid, "ticks": ticks, "sizes": np.ones(len(ticks))}, 0 * ticks)
    with pa.output_stream(path) as stream:
        if path.suffix == ".parquet":
            writer = pyarrow.parquet.ParquetWriter(stream, snapshot.schema)
        else:
            unquoted = pyarrow.csv.WriteOptions(quoting_style="none")
            writer = pyarrow.csv.CSVWriter(stream, snapshot.schema, write_options=unquoted)
        with writer:
            writer.write_table(snapshot)
            for start in range(0, rows, GROUP_ROWS):
                group, bid = changes(rng, bid, min(GROUP_ROWS, rows - start))
                writer.write_table(as_table(group, 1 + (start + np.arange(len(group["ticks"]))) // in_a_book))


def report(name: str, path: Path, rows: int) -> None:
    measured = load_in_fresh_process(path)
    rate = round(rows / measured["seconds"] / 1e6, 2)
    print(json.dumps({"file": name, "changes": rows, "million_changes_a_second": rate, **measured}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="files of your own, instead of made-up ones")
    parser.add_argument("--changes", type=int, default=2_000_000)
    arguments = parser.parse_args()
    for path in arguments.files:
        report(path.name, path, inspection.facts(path, ReadOptions())["changes"])
    if arguments.files:
        return
    count = arguments.changes
    cases = [(suffix, count, in_a_book) for suffix in ("parquet", "csv", "csv.gz") for in_a_book in (50, 5, 1)]
    for suffix, rows, in_a_book in [*cases, ("csv", 10 * count, 500)]:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / f"changes.{suffix}", rows, in_a_book)
            report(f"{suffix}, {in_a_book} a book", path, rows)


if __name__ == "__main__":
    main()
