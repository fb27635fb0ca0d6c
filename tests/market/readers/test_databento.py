import io
from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from distrib.market import inspection
from distrib.market.readers import ReadOptions

T = 1703541600181198464
LAST_DAY = date(2023, 12, 26)


def record(instrument=1, bid=4799_250_000_000, time=T, action=dbn.Action.ADD, publisher=1, flags=0):
    levels = [dbn.BidAskPair(bid, 4800_100_000_000, 3, 4, 1, 1)] + [dbn.BidAskPair()] * 9
    return dbn.MBP10Msg(publisher, instrument, time - 5, bid, 1, action, dbn.Side.BID, 0, time, flags, levels=levels)


def encoded(records, version=3, schema=dbn.Schema.MBP_10):
    mappings = [
        SimpleNamespace(
            raw_symbol=symbol,
            intervals=[SimpleNamespace(start_date=date(2023, 12, 25), end_date=LAST_DAY, symbol=number)],
        )
        for symbol, number in (("ESH4", "1"), ("ESM4", "2"))
    ]
    stypes = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID
    metadata = dbn.Metadata("GLBX.MDP3", T, *stypes, schema, mappings=mappings, version=version)
    return bytes(metadata) + b"".join(map(bytes, records))


def as_csv(records, pretty):
    file = io.BytesIO()
    transcoder = dbn.Transcoder(file, dbn.Encoding.CSV, dbn.Compression.NONE, pretty_px=pretty, pretty_ts=pretty)
    transcoder.write(encoded(records))
    transcoder.flush()
    return file.getvalue()


FORMS = {
    "version 1": lambda records: encoded(records, 1),
    "version 2": lambda records: encoded(records, 2),
    "version 3, zstd": lambda records: pa.compress(encoded(records), "zstd", asbytes=True),
    "raw CSV": lambda records: as_csv(records, False),
    "pretty CSV": lambda records: as_csv(records, True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_encoding_gives_the_same_books(load, form):
    records = [record(action=dbn.Action.CLEAR), record(bid=dbn.UNDEF_PRICE), record(time=T + 1)]
    books = load(FORMS[form](records)).books
    assert books.times.tolist() == [T, T, T + 1]
    assert_array_equal(books.bid_prices[:, 0], [np.nan, np.nan, 4799.25])
    assert_array_equal(books.ask_prices[:, 0], [np.nan, 4800.1, 4800.1])
    assert books.ask_sizes[2].tolist() == [4] + [0] * 9


@pytest.mark.parametrize("form", FORMS)
def test_several_instruments_need_a_symbol(load, refusal, form):
    content = FORMS[form]([record(1), record(2, bid=4700 * 10**9), record(1)])
    assert "several instruments: ESH4, ESM4. Choose one with --symbol" in refusal(content)
    assert load(content, symbol="esm4").books.bid_prices[:, 0].tolist() == [4700]
    assert len(load(content, symbol="1").books) == 2
    assert "no rows for --symbol NQ, only for ESH4, ESM4" in refusal(content, symbol="NQ")


def test_two_venues_are_two_books(load, refusal):
    content = encoded([record(publisher=1), record(publisher=2)])
    assert "ESH4@1, ESH4@2" in refusal(content)
    assert len(load(content, symbol="ESH4@2").books) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            encoded([], schema=dbn.Schema.MBO),
            "the schema 'mbo'. Books are read from the schemas mbp-1 and mbp-10",
        ),
        (encoded([record(), record()])[:-9], "is cut short, in row 2"),
        (encoded([record()], schema=dbn.Schema.MBP_1), "row 1 is not mbp-1"),
        (encoded([])[:50], "metadata that cannot be read"),
        (encoded([]), "has no rows"),
    ],
    ids=["schema", "cut short", "other records", "metadata", "no rows"],
)
def test_a_file_without_whole_books_is_refused(refusal, content, cause):
    assert cause in refusal(content, "es.dbn")


def test_a_table_that_only_borrows_the_names_keeps_its_prices(load):
    assert load(f"ts_event,bid_px_00,ask_px_00\n{T},38000,38005").books.bid_prices.item() == 38000


@pytest.mark.parametrize("form", FORMS)
def test_books_flagged_as_maybe_bad_are_counted_and_not_traded_on(load, write, form):
    content = FORMS[form]([record(flags=bits) for bits in (dbn.F_LAST, dbn.F_LAST | dbn.F_MAYBE_BAD_BOOK, 8)])
    loaded = load(content)
    assert loaded.books.tradable().tolist() == [True, False, True]
    assert "1 rows are flagged F_MAYBE_BAD_BOOK" in loaded.notes[0]
    assert inspection.facts(write(content), ReadOptions())["maybe_bad_book_rows"] == 1


def test_a_continuous_future_rolls_where_its_instrument_changes(load):
    days = [date(2023, 12, day) for day in (25, 26, 27)]
    intervals = [SimpleNamespace(start_date=days[day], end_date=days[day + 1], symbol=str(day + 1)) for day in (0, 1)]
    mapping = SimpleNamespace(raw_symbol="ES.v.0", intervals=intervals)
    stypes = dbn.SType.CONTINUOUS, dbn.SType.INSTRUMENT_ID
    metadata = dbn.Metadata("GLBX.MDP3", T, *stypes, dbn.Schema.MBP_10, mappings=[mapping])
    records = record(1), record(1), record(2, time=T + 7200 * 10**9)
    assert load(bytes(metadata) + b"".join(map(bytes, records))).books.rolls().tolist() == [2]


def test_a_day_of_metadata_alone_is_left_out(load, write):
    loaded = load([write(encoded([]), "a.dbn"), write(encoded([record()]), "b.dbn")])
    assert "a.dbn: Left out, having no rows." in loaded.notes[-1]
