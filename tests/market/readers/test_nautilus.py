import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from distrib.market.readers import parquet

T = 1577898000000000065
QUOTES = {
    "bid_price": ["112.12", "-0.35"],
    "ask_price": ["112.172", "61659.7"],
    "bid_size": ["10000000000", "0.001"],  # in 8 bytes, beyond the signed range
    "ask_size": ["1", "2.5"],
}


def catalog_file(width, kind=None, instrument="EUR/USD.SIM", stray=0, **raw):
    """Quotes as NautilusTrader stores them. With `kind`, as a data frame saves them again, without the metadata."""
    scale = 10 ** (9 if width == 8 else 16)
    integers = {name: [int(Decimal(it) * scale) + stray for it in values] for name, values in QUOTES.items()} | raw
    columns = {
        name: pa.array(
            [it.to_bytes(width, "little", signed="price" in name) for it in values], kind or pa.binary(width)
        )
        for name, values in integers.items()
    }
    columns |= {"ts_event": pa.array([T - 5, T - 9], pa.uint64()), "ts_init": pa.array([T, T + 1], pa.uint64())}
    return stored(columns, None if kind else instrument)


def stored(columns, instrument):
    metadata = {"instrument_id": instrument, "price_precision": "5", "size_precision": "3"} if instrument else None
    file = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), file)
    return file.getvalue()


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("form", [{}, {"stray": -3}, {"kind": pa.binary()}, {"kind": pa.large_binary()}], ids=str)
@pytest.mark.parametrize("batch_cells", [6, 1000])
def test_fixed_point_gives_the_nearest_floats_at_the_time_of_receipt(monkeypatch, load, width, form, batch_cells):
    monkeypatch.setattr(parquet, "BATCH_CELLS", batch_cells)
    books = load(catalog_file(width, **form)).books
    assert books.times.tolist() == [T, T + 1]
    for name, values in QUOTES.items():
        assert getattr(books, f"{name}s")[:, 0].tolist() == list(map(float, values))


@pytest.mark.parametrize("width", [8, 16])
def test_the_largest_integer_is_no_price(load, width):
    books = load(catalog_file(width, ask_price=[2 ** (8 * width - 1) - 1] * 2)).books
    assert_array_equal(books.ask_prices, [[np.nan]] * 2)


def test_plain_integers_are_fixed_point_if_the_metadata_says_so(load):
    columns = {"bid": [1_100_000_000], "ask": [1_200_000_000], "bid_size": [10**9], "ask_size": [10**9], "ts_init": [T]}
    for options in ({}, {"price_scale": 1e9}):
        books = load(stored(columns, "EUR/USD.SIM"), **options).books
        assert (books.bid_prices.item(), books.ask_sizes.item()) == (1.1, 1)
    assert load(stored(columns, None)).books.bid_prices.item() == 1_100_000_000


def test_the_metadata_names_the_instrument(load, refusal, write):
    paths = [write(catalog_file(8, instrument=name), f"{name}.parquet") for name in ("A.SIM", "B.SIM")]
    assert "hold different instruments: A.SIM, B.SIM" in refusal(paths)
    assert load(paths, symbol="b.sim").files == (paths[1],)
