import gzip
import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from distrib.market.readers import changes, delimited

T = 1700000000
HEADER = "time,is_snapshot,side,price,amount"
CLEAN = f"""{HEADER}
{T},true,bid,99.5,1
{T},true,bid,98.5,2
{T},true,ask,101.5,3
{T + 1},false,bid,99.5,0
{T + 1},false,ask,100.5,4.25
"""


def table(*rows, header=HEADER):
    return header + "\n" + "".join(f"{T + second},{rest}\n" for second, rest in rows)


def best(books):
    return list(zip(books.bid_prices[:, 0].tolist(), books.ask_prices[:, 0].tolist(), strict=True))


def one_change_at_a_time(rows, levels):
    """The naive twin of the reader: [books, side, price or size, levels]."""
    sides, books, was_snapshot = {"bid": {}, "ask": {}}, {}, False
    for time, is_snapshot, side, price, size in rows:
        if is_snapshot and not was_snapshot:
            sides = {"bid": {}, "ask": {}}
        was_snapshot = is_snapshot
        sides[side][price] = size
        books[time] = [
            [*sorted((it for it in sides[name].items() if it[1]), reverse=name == "bid"), *[(np.nan, 0)] * levels][
                :levels
            ]
            for name in sides
        ]
    return list(books), np.array(list(books.values())).transpose(0, 1, 3, 2)


def random_changes(rng, count, chance_of_a_book, prices):
    rows, time = [], T
    while len(rows) < count:
        snapshot = 30 * (not rows or rng.random() < 0.005)
        for row in range(snapshot + 1):
            time += rng.random() < chance_of_a_book and not 0 < row < snapshot
            size = rng.integers(1, 9) * (rng.random() < 0.6)
            rows.append((int(time), row < snapshot, rng.choice(["bid", "ask"]), rng.integers(-5, prices) / 2, size))
    return rows


@pytest.mark.parametrize("chance_of_a_book", [1, 0.3, 0.005])
@pytest.mark.parametrize(("prices", "levels"), [(3, 10), (40, 1), (40, 10), (600, 25)])
@pytest.mark.parametrize("small_steps", [False, True])
def test_books_equal_those_made_one_change_at_a_time(monkeypatch, load, chance_of_a_book, prices, levels, small_steps):
    if small_steps:
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 700)
        monkeypatch.setattr(changes, "STEP_CELLS", 7 * levels)
    rows = random_changes(np.random.default_rng(prices), 1500, chance_of_a_book, prices)
    books = load(
        HEADER + "\n" + "\n".join(",".join(map(str, row)) for row in rows), levels=levels, one_instrument=True
    ).books
    times, expected = one_change_at_a_time(rows, levels)
    assert (books.times // 10**9).tolist() == times
    found = [[books.bid_prices, books.bid_sizes], [books.ask_prices, books.ask_sizes]]
    assert_array_equal(np.array(found).transpose(2, 0, 1, 3), expected)


def as_parquet(text):
    file = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(pa.BufferReader(text.encode())), file)
    return file.getvalue()


def as_tardis(header):
    rows = (line.split(",", 1) for line in CLEAN.splitlines()[1:])
    return header + "".join(f"deribit,BTC-PERPETUAL,{T - 9}000000,{time}000000,{rest}\n" for time, rest in rows)


SAVED = {
    "clean": CLEAN,
    "tardis": gzip.compress(
        as_tardis("exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount\n").encode()
    ),
    "tardis with no header": as_tardis(""),
    "parquet": as_parquet(CLEAN),
    "capitals": CLEAN.upper(),
    "buy and sell": CLEAN.replace("bid", "Buy").replace("ask", "Sell"),
    "letters and digits": CLEAN.replace("bid", "B").replace("ask", "A").replace("true", "1").replace("false", "0"),
    "other names": CLEAN.replace(HEADER, "Timestamp,Snapshot,Side,Px,Qty"),
    "a spreadsheet's": "Depth of BTC\r\n\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;;;\r\n"),
    "a flag for the side": CLEAN.replace("bid", "1").replace("ask", "0").replace("side", "is_buy"),
    "padded": CLEAN.replace(",", " , "),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_changes_gives_the_same_books(load, way):
    books = load(SAVED[way]).books
    assert books.times.tolist() == [T * 10**9, (T + 1) * 10**9]
    assert best(books) == [(99.5, 101.5), (98.5, 100.5)]
    assert books.ask_sizes.tolist() == [[3] + [0] * 9, [4.25, 3] + [0] * 8]


def test_changes_before_the_first_snapshot_are_left_out(load):
    loaded = load(table((0, "false,bid,100,1"), (1, "true,bid,99,1"), (1, "true,ask,101,1")))
    assert best(loaded.books) == [(99, 101)]
    assert "1 changes before the first snapshot" in loaded.notes[0]


def test_a_snapshot_replaces_the_one_before_unless_it_is_the_rest_of_it(load):
    rows = (0, "true,bid,99,1"), (1, "true,ask,101,1"), (2, "true,bid,97,1"), (2, "true,ask,103,1")
    assert best(load(table(*rows)).books)[1:] == [(99, 101), (97, 103)]


def test_without_a_snapshot_the_book_starts_empty_only_if_asked(load, refusal):
    rows = (0, "false,bid,99,1"), (0, "false,ask,101,1")
    assert "has no snapshot" in refusal(table(*rows))
    assert "start from an empty book with --column snapshot=" in refusal(table(*rows, header="time,x,side,price,size"))
    assert best(load(table(*rows), columns={"snapshot": ""}).books) == [(99, 101)]


def test_a_column_of_an_unknown_name_is_asked_for(load, refusal):
    text = CLEAN.replace("amount", "Menge")
    assert "has no size column. Name it with --column size=NAME" in refusal(text)
    assert len(load(text, columns={"size": "Menge"}).books) == 2


def test_binances_update_type_is_read_as_the_flag_once_it_is_named(load):
    rows = (0, "set,b,97,1"), (1, "snap,b,99,1"), (1, "snap,a,101,1"), (2, "set,a,100,1")
    text = table(*rows, header="timestamp,update_type,side,price,qty")
    assert best(load(text, columns={"snapshot": "update_type"}).books) == [(99, 101), (99, 100)]


def test_a_level_that_an_action_deletes_is_gone(load):
    rows = (0, "1,bid,99,1,new"), (0, "1,bid,98,1,new"), (0, "1,ask,101,1,new"), (1, "0,bid,99,1,delete")
    assert best(load(table(*rows, header=f"{HEADER},action")).books) == [(99, 101), (98, 101)]


def test_each_instrument_has_a_book_of_its_own(load, refusal):
    rows = [
        (0, f"true,{side},{price},1,{name}")
        for side, price, name in [("bid", 99, "A"), ("ask", 8, "B"), ("ask", 101, "A")]
    ]
    text = table(*rows, header=f"{HEADER},symbol")
    assert "several instruments: A, B" in refusal(text)
    assert best(load(text, symbol="a").books) == [(99, 101)]


def test_a_new_contract_keeps_none_of_the_old_ones_levels(load):
    rows = (0, "1,bid,99,1,H"), (0, "1,ask,101,1,H"), (1, "0,bid,161,1,M"), (1, "0,ask,163,1,M")
    books = load(table(*rows, header=f"{HEADER},expiry")).books
    assert (best(books), books.rolls().tolist()) == ([(99, 101), (161, 163)], [1])


def test_a_book_takes_the_last_feature_among_its_changes(load):
    rows = (0, "1,bid,99,1,5"), (0, "1,ask,101,1,6"), (0, "1,ask,102,1,"), (1, "0,bid,99,2,"), (2, "0,bid,99,3,7")
    assert load(table(*rows, header=f"{HEADER},x"), features=("x",)).books.features[:, 0].tolist() == [6, 6, 7]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((2, "false,1,99,1"), "line 7, column 'side': '1' is neither bid nor ask"),
        ((2, "maybe,bid,99,1"), "line 7, column 'is_snapshot': 'maybe' is neither true nor false"),
        ((2, "false,bid,,1"), "line 7, column 'price': a blank cell is not a price"),
        ((2, "false,bid,99,-1"), "line 7, column 'amount': '-1' is not a level's new size"),
        ((0, "false,bid,99,1"), "line 7: time runs backwards"),
    ],
)
def test_a_bad_change_is_named(refusal, row, cause):
    assert cause in refusal(CLEAN + table(row, header="").lstrip())


def test_skipped_changes_and_crossed_books_are_pointed_out(load):
    notes = load(CLEAN + f"{T + 2},false,ask,100.5,x\n{T + 2},false,bid,101,1\n", skip_bad_rows=True).notes
    assert "A skipped change leaves its level wrong" in notes[0]
    assert "1 of 3 books are crossed" in notes[1]


def test_memory_does_not_grow_with_the_changes(monkeypatch, load, write):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 1 << 12)

    def peak(books):
        path = write(table(*((row // 1000, f"{row < 9},bid,{row % 50},1") for row in range(1000 * books))))
        tracemalloc.start()
        try:
            assert len(load([path]).books) == books
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) - peak(20) < 2 * 180_000  # under two bytes for each further change
