import io
import json
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from distrib.market.readers import ReadOptions

T = 1700000000


def table(*values, names="My Signal", start=0):
    return f"time,bid,ask,{names}\n" + "".join(f"{T + start + row},99,101,{it}\n" for row, it in enumerate(values))


def parquet(signal):
    file = io.BytesIO()
    pq.write_table(pa.table({"time": [T, T + 1], "bid": [99, 99], "ask": [101, 101], "signal": signal}), file)
    return file.getvalue()


@pytest.mark.parametrize("name", ["My Signal", "my signal", "my_signal", "4"])
def test_a_feature_is_found_in_any_case_and_punctuation(load, name):
    assert load(table(1.5, "\N{MINUS SIGN}2e-3"), features=(name,)).books.features.tolist() == [[1.5], [-0.002]]


def test_features_come_in_the_order_given_and_follow_a_slice(load):
    books = load(table("1,2", "3,4", names="x(1),x(2)"), features=("x(2)", "x(1)")).books
    assert books.rows(slice(1, None)).features.tolist() == [[4, 3]]


def test_a_blank_keeps_the_last_value_and_never_takes_the_next(load):
    loaded = load(table("", 1, "", "NaN", 2), features=("My Signal",))
    assert_array_equal(loaded.books.features[:, 0], [np.nan, 1, 1, 1, 2])
    assert loaded.books.tradable().tolist() == [False, True, True, True, True]
    assert "no value in the first 1 rows" in loaded.notes[-1]


def test_a_value_carries_into_the_next_file_in_time(load, write):
    late = write(table(",", "3,", names="y,x", start=5), "a.csv")
    early = write(table("1,2", names="x,y"), "b.csv")
    assert load([late, early], features=("x", "y")).books.features.tolist() == [[1, 2], [1, 2], [1, 3]]


def test_a_value_is_carried_after_rows_are_sorted(load):
    header = "update_id,best_bid_price,best_bid_qty,best_ask_price,best_ask_qty,transaction_time,x\n"
    rows = "".join(f"{update},99,1,101,1,{T + update}000,{x}\n" for update, x in ((1, 1), (3, 3), (2, "")))
    assert load(header + rows, features=("x",)).books.features[:, 0].tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (table("True", "FALSE", names="signal"), [1, 0]),
        (parquet([True, False]), [1, 0]),
        (parquet([7, None]), [7, 7]),
        (f"time;bid;ask;signal\n{T};99;101;0,25\n", [0.25]),
    ],
    ids=["words", "booleans", "null", "decimal comma"],
)
def test_a_feature_may_be_of_any_numeric_kind(load, content, values):
    assert load(content, features=("signal",)).books.features[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("content", "features", "cause"),
    [
        (table(1), ("my signl",), "no column 'my signl' for --feature. Did you mean 'My Signal'?"),
        (table(1, names="x(5)"), ("x(20)",), "no column 'x(20)'"),
        (table("up", "down"), ("4",), "line 2, column 'My Signal': 'up' is text, and --feature needs numbers"),
        (table(1, "1x"), ("4",), "line 3, column 'My Signal': '1x' is not a finite number"),
        (table("", ""), ("4",), "is blank in every row"),
        (table(1), ("4", "my signal"), "column 'My Signal' of quotes.csv twice"),
        (table("1,2", names="x,x"), ("x",), "columns 4 and 5 could each be --feature x"),
        (parquet(pa.array([1, 2], pa.timestamp("ms"))), ("signal",), "holds timestamp[ms], and --feature needs"),
    ],
    ids=["unknown", "other bracket", "text", "mistyped", "blank", "twice", "two of a name", "times"],
)
def test_a_column_that_cannot_be_a_feature_is_named(refusal, content, features, cause):
    assert cause in refusal(content, features=features)


def test_features_are_in_the_fingerprint_only_when_read(load):
    plain = load(table(1, 2)).books
    assert plain.features.shape == (2, 0)
    assert plain.fingerprint() == load(table(1, 3)).books.fingerprint()
    first, second = (replace(plain, features=np.array([[1.0], [last]])) for last in (2, 3))
    assert len({books.fingerprint() for books in (plain, first, second)}) == 3


def test_features_survive_json():
    options = ReadOptions(features=("x", "y"))
    assert ReadOptions(**json.loads(json.dumps(asdict(options)))) == options
