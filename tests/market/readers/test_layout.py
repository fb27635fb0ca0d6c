import pytest

from distrib.market import inspection
from distrib.market.readers import ReadOptions

T = 1700000000


@pytest.mark.parametrize(
    ("price", "size", "first"),
    [
        ("{side}s[{n}].price", "{side}s[{n}].amount", 0),
        ("{side}_px_{n:02}", "{side}_sz_{n:02}", 0),
        ("{side}_price_{n}", "{side}_size_{n}", 1),
        ("{Side}Price{n}", "{Side}Volume{n}", 1),
        ("{side}{n}", "{side}_vol{n}", 1),
        ("L{n}-{Side}Price", "L{n}-{Side}Size", 1),
        ("{side}_{n}_price", "{side}_{n}_qty", 0),
        ("price_{side}_{n}", "size_{side}_{n}", 1),
        ("{s}p{n}", "{s}q{n}", 1),
    ],
)
def test_fifty_levels_are_found_in_any_spelling_and_order(load, price, size, first):
    cells = {"Timestamp": T}
    for level in range(50):
        for side, value in (("bid", 99 - level), ("ask", 101 + level)):
            words = {"side": side, "Side": side.title(), "s": side[0], "n": level + first}
            cells |= {price.format(**words): value, size.format(**words): value + 1000}
    names = sorted(cells)
    books = load(",".join(names) + "\n" + ",".join(str(cells[name]) for name in names)).books
    assert books.bid_prices[0].tolist() == list(range(99, 49, -1))
    assert books.ask_sizes[0].tolist() == list(range(1101, 1151))


@pytest.mark.parametrize(
    "header",
    [
        "Gmt time,Ask,Bid,AskVolume,BidVolume",
        "Time (UTC),Offer,Bid,Offer Size,Bid Size",
        "ts,best_ask,best_bid,ask_qty,bid_qty",
        "time_ms,askPrice,bidPrice,asksize,bidsize",
        "time,ask,bid,asize,bsize",
        "recv_time,APrice1,BPrice1,AVol1,BVol1",
    ],
)
def test_one_level_is_found_by_name(load, header):
    books = load(f"{header}\n{T},101,99,7,5\n").books
    assert (books.bid_prices.item(), books.bid_sizes.item(), books.ask_sizes.item()) == (99, 5, 7)


@pytest.mark.parametrize(
    "row",
    [
        "20240102 170014123,1.1,1.2,0",
        "EUR/USD,20240102 17:00:14.123,1.1,1.2",
        "2024.01.02,17:00:14.123,1.1,1.2",
    ],
)
def test_common_layouts_need_no_header(load, row):
    loaded = load(row)
    assert (loaded.books.times.item(), loaded.books.ask_prices.item()) == (1704214814123000000, 1.2)
    assert "no header" in loaded.notes[0]


def test_other_files_with_no_header_need_positions(load, refusal):
    assert "--column time=1" in refusal(f"{T},101,99,7,5")
    columns = {"time": "1", "ask": "2", "bid": "3", "ask_size": "4", "bid_size": "5"}
    books = load(f"{T},101,99,7,5", columns=columns).books
    assert (books.bid_prices.item(), books.bid_sizes.item()) == (99, 5)


def test_flags_name_columns_and_win_over_spellings(load):
    books = load(f"When,Kauf,bid,ask\n{T},99,101,0", columns={"time": "when", "bid": "Kauf", "ask": "bid"}).books
    assert (books.bid_prices.item(), books.ask_prices.item()) == (99, 101)


def test_an_unnamed_index_of_times_is_the_time(load):
    assert load(",bid,ask\n1970-01-01 00:00:01,99,101").books.times.item() == 10**9


def test_the_time_of_receipt_is_preferred(load):
    assert load(f"timestamp,local_timestamp,bid,ask\n{T},{T + 1},99,101").books.times.item() == (T + 1) * 10**9


@pytest.mark.parametrize(
    ("header", "columns", "cause"),
    [
        ("time,bid,last,x", {}, "has no ask column. Name it with --column ask=NAME"),
        ("n,bid,ask,x", {}, "has no time column"),
        ("time,bid,ask,bid_size", {}, "has no ask_size column"),
        ("time,bid1,ask1,bid2", {}, "has no ask_2 column"),
        ("time,bid,ask,bid_price", {}, "'bid' (column 2) and 'bid_price' (column 4) could each be bid"),
        ("time,bid,ask,Kauf", {"bid": "Kaufs"}, "Did you mean 'Kauf'?"),
        ("time,bid,ask,x", {"mid": "x"}, "--column has no role 'mid'"),
        ("ts_recv,ts_event,order_id,price", {}, "has the schema 'mbo'"),
    ],
)
def test_a_missing_or_doubtful_column_is_named(refusal, header, columns, cause):
    assert cause in refusal(f"{header}\n{T},99,101,1", columns=columns)


def test_swapped_sides_are_pointed_out(load):
    assert "Most bids are above their asks" in load(f"time,bid,ask\n{T},101,99").notes[0]


def test_every_column_that_is_not_used_is_listed(load, write):
    text = f",time,bid,ask,Menge,Signal,ts_event,\n0,{T},99,101,5,1,{T},\n"
    assert load(text, features=("signal",)).notes[-1].endswith("Columns that are not used: column 1, time, Menge.")
    assert inspection.facts(write(text), ReadOptions())["unused_columns"] == ["column 1", "time", "Menge", "Signal"]


def test_deeper_levels_can_be_left_out(load):
    text = f"time,bid1,ask1,bq1,aq1,bid2,ask2,bq2,aq2\n{T},99,101,1,1,98,102,1,1"
    assert [load(text, levels=levels).books.levels for levels in (1, 5)] == [1, 2]


@pytest.mark.parametrize("blank", ["NA", "n/a", "N/A", "#N/A", "<NA>", "\\N", "-"])
def test_every_word_for_no_value_is_an_empty_level(load, blank):
    assert load(f"time,bid,ask\n{T},99,101\n{T},{blank},101").books.tradable().tolist() == [True, False]
