import dataclasses
import gzip
import json

import pytest

from distrib.errors import DistribError
from distrib.market import inspection
from distrib.market.readers import ReadOptions, limits

T = 1700000000


def day(*seconds, header="time,bid,ask", rest="99,101"):
    return header + "\n" + "".join(f"{T + second},{rest}\n" for second in seconds)


def seconds(loaded):
    return (loaded.books.times // 10**9 - T).tolist()


def test_files_are_joined_in_the_order_of_time(load, write, tmp_path):
    late, early = write(day(5, 6), "days/a.csv"), write(day(1, 5), "days/b.csv")
    for name in ("README.txt", "metadata.json", "symbology.csv", "._a.csv"):
        write("not data", f"days/{name}")
    loaded = load([late, tmp_path / "days"])
    assert (seconds(loaded), loaded.files) == ([1, 5, 5, 6], (early, late))


def test_overlapping_files_are_both_named(refusal, write):
    assert "a.csv and b.csv overlap" in refusal([write(day(1, 5), "a.csv"), write(day(4, 6), "b.csv")])


def test_deeper_files_are_cut_to_the_shallowest(load, refusal, write):
    header = "time,bid1,ask1,bid_size1,ask_size1"
    shallow = write(day(1, header=header, rest="99,101,1,2"), "a.csv")
    deep = write(day(2, header=f"{header},bid2,ask2,bid_size2,ask_size2", rest="99,101,3,4,98,102,5,6"), "b.csv")
    loaded = load([deep, shallow])
    assert loaded.books.ask_sizes.tolist() == [[2], [4]]
    assert "a.csv has a depth of 1" in loaded.notes[0]
    sizeless = write(day(3), "c.csv")
    assert "Only one of b.csv and c.csv has sizes" in refusal([deep, sizeless])
    assert seconds(load([deep, sizeless], columns={"bid_size": ""})) == [2, 3]


def test_a_symbol_chooses_among_files(load, refusal, write):
    header = "time,bid,ask,ticker"
    paths = [write(day(n, header=header, rest=f"99,101,{name}"), f"{name}.csv") for n, name in enumerate("AB")]
    assert "A.csv and B.csv hold different instruments" in refusal(paths)
    loaded = load(paths, symbol="B")
    assert (seconds(loaded), loaded.files) == ([1], (paths[1],))
    assert "A.csv: Left out" in loaded.notes[0]


@pytest.mark.parametrize(
    "header",
    ["", "update_id,best_bid_price,best_bid_qty,best_ask_price,best_ask_qty,transaction_time,event_time\n"],
)
def test_book_ticker_rows_are_stably_sorted_by_update_id(load, header):
    rows = [(9, 93, 2), (7, 91, 0), (8, 92, 1), (9, 94, 2)]
    text = "".join(f"{update},{bid},0.5,101,2.5,{T + time}000,{T + 9}000\n" for update, bid, time in rows)
    loaded = load(header + text)
    assert loaded.books.bid_prices[:, 0].tolist() == [91, 92, 93, 94]
    assert (seconds(loaded), loaded.books.ask_sizes[0, 0]) == ([0, 1, 2, 2], 2.5)


def test_a_missing_file_or_bare_folder_is_named(refusal, tmp_path):
    assert refusal([tmp_path / "a.csv"]) == "Cannot read a.csv: No such file or directory."
    (tmp_path / "days").mkdir()
    assert refusal([tmp_path / "days"]) == "days has no CSV, Parquet or DBN files."


def test_a_huge_file_is_refused_unread(refusal, write):
    path = write(day(1))
    with path.open("ab") as file:
        file.truncate(65 * 10**9)  # sparse
    assert "quotes.csv is 65 GB, and the limit is 64 GB" in refusal([path])


def test_the_limit_counts_all_files_together(monkeypatch, refusal, write):
    monkeypatch.setattr(limits, "LARGEST", 200)
    paths = [write(day(1, 2, 3), "a.csv"), write(day(4, 5, 6), "b.csv")]
    assert "b.csv is too much data: 6 books" in refusal(paths)


def test_options_survive_json():
    options = ReadOptions(symbol="ES", columns={"bid": "3"}, date="2024-01-02", price_scale=100)
    assert ReadOptions(**json.loads(json.dumps(dataclasses.asdict(options)))) == options


@pytest.mark.parametrize("name", ["date", "date_order", "time_unit", "time_zone", "decimal"])
def test_a_bad_option_names_its_flag(name):
    with pytest.raises(DistribError, match=f"--{name.replace('_', '-')} is .* not 'x'"):
        ReadOptions(**{name: "x"})


@pytest.mark.parametrize("content", [b"", gzip.compress(b""), day(), b"PK\x05\x06" + bytes(18)], ids=range(4))
def test_an_empty_day_is_left_out_with_a_note(load, refusal, write, tmp_path, content):
    full, empty = write(day(1), "days/b.csv"), write(content, "days/a.csv.gz")
    loaded = load([tmp_path / "days"])
    assert (loaded.files, loaded.notes) == ((full,), (f"{empty}: Left out, having no rows.",))
    assert {path: it["rows"] for path, it in inspection.survey([tmp_path / "days"], ReadOptions())} == {
        full: 1,
        empty: 0,
    }
    assert refusal([empty]).startswith("days/a.csv.gz ")


def test_a_day_that_is_cut_short_is_not_taken_for_an_empty_one(refusal, write):
    assert "Cannot read a.gz" in refusal([write(gzip.compress(day(1).encode())[:12], "a.gz"), write(day(2), "b.csv")])
