import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distrib.market import inspection
from distrib.market.readers import ReadOptions

NAME = "AAPL_2012-06-21_34200000_57600000_{}_2.csv"
MIDNIGHT = 1340236800 * 10**9
BOOK = "5859400,200,5853300,18,9999999999,0,-9999999999,0"


@pytest.fixture
def pair(write):
    def pair(messages, books):
        texts = {"message": messages, "orderbook": books}
        return [write("\n".join(rows) + "\n", NAME.format(half)) for half, rows in texts.items()]

    return pair


def message(second, kind=1, price=5853300):
    return f"{second},{kind},7,18,{price},1"


def test_either_file_both_or_their_folder_gives_the_same_books(load, pair, tmp_path):
    paths = pair([message("34200.004241176")], [BOOK])
    for named in ([paths[0]], [paths[1]], paths, [tmp_path]):
        loaded = load(named)
        assert loaded.files == tuple(paths)
        assert loaded.books.times.tolist() == [MIDNIGHT + 34200_004241176]
        assert_array_equal(loaded.books.ask_prices, [[585.94, np.nan]])
        assert_array_equal(loaded.books.bid_prices, [[585.33, np.nan]])
        assert loaded.books.bid_sizes.tolist() == [[18, 0]]


def test_one_file_of_a_pair_may_be_compressed(load, write):
    write(gzip.compress(BOOK.encode()), NAME.format("orderbook") + ".gz")
    assert load(message(34200), NAME.format("message")).books.ask_sizes.tolist() == [[200, 0]]


@pytest.mark.parametrize(
    ("markers", "halted"),
    [([None, -1, None, 0, None, 1, None], [0, 1, 1, 1, 1, 0, 0]), ([None, 0, 1, None], [1, 1, 0, 0])],
)
def test_a_halt_lasts_until_trading_resumes(load, pair, markers, halted):
    messages = [message(34200) if marker is None else message(34200, 7, marker) for marker in markers]
    assert load(pair(messages, [BOOK] * len(markers))).books.halted.tolist() == halted


def test_a_bad_row_in_either_file_is_skipped_in_both(load, pair, refusal):
    messages = [message(0), message("1x"), "", message(2), message(3), message(4)]
    books = [BOOK.replace(",200,", f",{size},") for size in (10, 11, 12, "1,3", 14)]
    paths = pair(messages, books)
    assert "message_2.csv, line 2, column 1: '1x' is not a time" in refusal(paths)
    loaded = load(paths, skip_bad_rows=True)
    assert ((loaded.books.times - MIDNIGHT) // 10**9).tolist() == [0, 2, 4]
    assert loaded.books.ask_sizes[:, 0].tolist() == [10, 12, 14]
    assert loaded.skipped_rows == 2


def test_half_a_pair_names_the_other_half(refusal):
    assert f"{NAME.format('message')} is not beside it" in refusal(BOOK, NAME.format("orderbook"))


def test_files_of_different_lengths_are_no_pair(pair, refusal):
    assert f"has 1 rows but {NAME.format('orderbook')} has 2" in refusal(pair([message(1)], [BOOK, BOOK]))


def test_facts_count_what_reading_would_refuse(pair, refusal):
    paths = pair([message(34201), message(34200, 3)], [BOOK, BOOK])
    assert "message_2.csv, line 2: time runs backwards" in refusal(paths)
    facts = inspection.facts(paths[1], ReadOptions())
    assert (facts["time_steps_back"], facts["rows_with_empty_levels"]) == (1, 2)
    assert (facts["first_time"], facts["message_types"]) == ("2012-06-21T09:30:01Z", {"1": 1, "3": 1})


def test_an_empty_pair_is_left_out_but_half_of_one_is_refused(load, refusal, write):
    day = [write("", f"X_2024-01-02_1_2_{half}_1.csv") for half in ("message", "orderbook")]
    assert "Left out, having no rows" in load([*day, write("time,bid,ask\n1700000000,99,101")]).notes[0]
    day[0].write_text("34200,1,1,1,1000000,1\n")
    assert "Only one of" in refusal(day)
