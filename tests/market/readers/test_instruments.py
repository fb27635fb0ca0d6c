from dataclasses import replace

import numpy as np
import pytest

from distrib.market import inspection
from distrib.market.readers import ReadOptions, jumps
from tests.market.made_up import books_of

T = 1700000000


def table(header, *cells, step=1):
    return f"time,bid,ask,{header}\n" + "".join(f"{T + step * row},99,101,{it}\n" for row, it in enumerate(cells))


@pytest.mark.parametrize("name", ["product", "Product ID", "instrument_name", "ISIN", "SecurityID", "code", "stock"])
def test_common_names_tell_instruments_apart(load, refusal, name):
    assert "several instruments: A, B" in refusal(table(name, *"ABA"))
    assert len(load(table(name, *"ABA"), symbol="a").books) == 2


def test_a_suffix_is_part_of_the_symbol(load, refusal):
    text = table("SYM_ROOT,SYM_SUFFIX", "BRK,A", "BRK,B", "BRK,", "BRK,B")
    assert "several instruments: BRK, BRK.A, BRK.B" in refusal(text)
    assert [len(load(text, symbol=symbol).books) for symbol in ("BRK", "brk.b")] == [1, 2]
    assert "Rows for BRK.A, BRK.B are left out." in load(text, symbol="BRK").notes[0]


def test_venues_are_merged_only_if_asked(load, refusal):
    text = table("sym,ex", "IBM,N", "IBM,P")
    assert "IBM@N, IBM@P. Choose one with --symbol. If each row is the best quote of all venues" in refusal(text)
    assert len(load(text, columns={"venue": ""}).books) == 2


@pytest.mark.parametrize("header", ["kind", "venue"])
def test_a_symbol_that_nothing_in_the_file_can_match_is_refused(load, refusal, header):
    assert "quotes.csv states no symbol, so --symbol X cannot choose" in refusal(table(header, "X"), symbol="X")
    assert len(load(table(header, "X"), symbol="").books) == 1


@pytest.mark.parametrize("name", ["instrument_id", "contract", "expiry", "raw_symbol"])
def test_one_symbol_may_roll_but_not_hold_two_contracts_at_once(load, refusal, name):
    header = f"symbol,{name}"
    loaded = load(table(header, "ES.v.0,1", "ES.v.0,", "ES.v.0,1", "ES.v.0,2"))
    assert loaded.books.rolls().tolist() == [3]
    assert "No position is held through" in loaded.notes[-1]
    back_and_forth = "ES,1", "ES,2", "ES,1"
    assert load(table(header, *back_and_forth, step=86400)).books.rolls().tolist() == [1, 2]
    assert "several instruments under ES: 1, 2" in refusal(table(header, *back_and_forth))
    assert len(load(table(header, *back_and_forth), symbol="1").books) == 2


def test_a_roll_between_two_files_is_seen(load, write):
    days = [f"time,bid,ask,symbol,instrument_id\n{T + day},99,101,ES.v.0,{id}\n" for day, id in enumerate("112")]
    assert load([write(text, f"{day}.csv") for day, text in enumerate(days)]).books.rolls().tolist() == [2]


def test_symbols_that_follow_each_other_are_one_future_only_if_asked(load, refusal):
    text = table("ticker", "ESH4", "ESM4")
    assert "--column contract=NAME" in refusal(text)
    assert load(text, columns={"contract": "ticker"}).books.rolls().tolist() == [1]


def test_a_continuous_future_that_hides_its_rolls_is_pointed_out(load):
    assert "looks like a continuous future" in load(table("symbol", "ES.v.0")).notes[0]


def walks(rng, which, starts, step=1):
    """The bids of random walks, each row from the walk that `which` names. The spread is 2."""
    paths = np.array(starts) + step * rng.standard_normal((len(which), len(starts))).cumsum(axis=0).round()
    return paths[np.arange(len(which)), which]


ROWS = np.arange(6000)
MIXTURES = {
    "in turn": lambda rng: walks(rng, ROWS % 2, [1000, 1100]),
    "from one price": lambda rng: walks(rng, rng.integers(2, size=6000), [1000, 1000]),
    "in blocks": lambda rng: walks(rng, ROWS // 300 % 2, [1000, 2000]),
    "thirty": lambda rng: walks(rng, rng.integers(30, size=6000), 1000 + 100 * np.arange(30)),
    "one is rare, and the other jumps too": lambda rng: walks(rng, (ROWS % 500 == 9) * 1, [10**4, 10**5], step=20),
    "in a part of the file": lambda rng: walks(rng, ROWS % 2 * (ROWS > 5700), [1000, 1500]),
}


@pytest.mark.parametrize("mixture", MIXTURES)
def test_a_mixture_of_instruments_shows_in_the_mid(mixture):
    assert all(jumps.there_and_back(books_of(MIXTURES[mixture](np.random.default_rng(seed)))) for seed in range(10))


@pytest.mark.parametrize("step", [1, 4, 30, 1000])
@pytest.mark.parametrize("rows", [40, 6000])
def test_one_instrument_is_never_taken_for_a_mixture(step, rows):
    rng = np.random.default_rng(step)
    for _ in range(100):
        bids = (step * rng.standard_t(3, rows)).cumsum().round()
        bids[rng.integers(rows, size=2)] *= 10  # a few bad quotes
        assert not jumps.there_and_back(books_of(bids))


def test_a_side_that_flickers_and_rolls_are_not_jumps():
    books = books_of(np.full(200, 100))
    assert not jumps.there_and_back(replace(books, bid_prices=books.bid_prices - 50 * (ROWS[:200, None] % 2)))
    assert not jumps.there_and_back(replace(books_of(100 + 62 * (ROWS % 2)), contracts=(ROWS % 2).astype(np.uint32)))


def test_a_mixture_is_refused_whatever_its_column_is_called(load, refusal, write):
    bids = MIXTURES["in turn"](np.random.default_rng(0))[:200]
    text = "time,bid,ask,Papier\n" + "".join(f"{T + row},{bid},{bid + 2},{row % 2}\n" for row, bid in enumerate(bids))
    message = refusal(text)
    assert "quotes.csv: The mid keeps jumping" in message
    assert "probably several instruments" in message
    assert "--column symbol=NAME (not used now: Papier)" in message
    assert "probably several instruments" in inspection.facts(write(text), ReadOptions())["notes"][-1]
    assert len(load(text, columns={"symbol": "Papier"}, symbol="1").books) == 100
    assert len(load(text, one_instrument=True).books) == 200
