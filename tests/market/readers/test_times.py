import numpy as np
import pytest

from distrib.market.readers import delimited


def ns(*texts):
    return np.array(texts, "datetime64[ns]").astype(np.int64).tolist()


def table(*cells, header="time"):
    return f"{header};bid;ask\n" + "".join(f"{cell};99;101\n" for cell in cells)


@pytest.mark.parametrize(
    "cell",
    [
        "1705329014.125",
        "1705329014,125",
        "1705329014125",
        "1705329014125.0",
        "1.705329014125E+12",
        "1,705,329,014,125",
        "1705329014125000",
        "1705329014125000000",
        "2024-01-15T14:30:14.125Z",
        "2024-01-15 14:30:14,125",
        "2024-01-15T20:00:14.125+05:30",
        "2024-01-15 09:30:14.125 -0500",
        "2024-01-15 14:30:14.125 UTC",
        "15.01.2024 15:30:14.125 GMT+0100",
        "2024.01.15 14:30:14.125",
        "1/15/2024 2:30:14.125 PM",
        "15/01/2024 14:30:14.125",
        "15-Jan-2024 14:30:14.125",
        "Jan 15, 2024 14:30:14.125",
        "20240115-14:30:14.125",
        "20240115 143014125",
        "20240115143014125",
        "2024-01-15D14:30:14.125",
        "2024.01.15D14:30:14.125000000",
    ],
)
def test_every_spelling_gives_the_same_instant(load, cell):
    assert load(table(cell)).books.times.tolist() == ns("2024-01-15T14:30:14.125")


@pytest.mark.parametrize("cell", ["1705329014123456789", "1705329014.123456789", "15.01.2024 14:30:14.123456789"])
def test_no_nanosecond_is_lost(load, cell):
    assert load(table(cell)).books.times.item() == 1705329014123456789


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ("2024-01-02;09:30:00", {}),
        ("20240102;9:30 AM", {}),
        ("02.01.2024;09:30:00", {}),
        ("45293;09:30:00", {}),
        ("20240102.0;09:30:00", {}),
        ("20,240,102;09:30:00", {}),
        ("2024.01.02;0D09:30:00.000000000", {}),
        ("2024-01-02;0 days 09:30:00", {}),
        ("02/01/2024;09:30:00", {"date_order": "dmy"}),
        ("1/2/24;09:30:00", {"date_order": "mdy"}),
        ("20240102;34200000", {"time_unit": "ms"}),
        ("20240102;93000", {"time_unit": "hhmmss"}),
        ("2024-01-01;2024-01-02 09:30:00", {}),
        (";45293.39583333333", {"time_unit": "days"}),
        ("2024-01-02;04:30:00", {"time_zone": "America/New_York"}),
    ],
)
def test_a_date_column_joins_the_time_column(load, cells, options):
    assert load(table(cells, header="Date;Time"), **options).books.times.tolist() == ns("2024-01-02T09:30")


def test_a_later_date_settles_the_order(load):
    assert load(table("02/01/2024 0:00", "13/01/2024 0:00")).books.times.tolist() == ns("2024-01-02", "2024-01-13")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024 09:30:00"], "could be more than one date. Pass --date-order dmy or mdy."),
        (["34200.5"], "'34200.5' is a time of unknown unit. Pass --time-unit"),
        (["1.72316E+12", "1.72316E+12"], "a spreadsheet has rounded"),
        (["2024-02-28 10:00", "2024-02-30 10:00"], "line 3, column 'time': '2024-02-30 10:00' is not a time"),
        (["2024-02-28 10:00", "2024-02-28 25:00"], "line 3, column 'time'"),
        (["1700000000", "1700000001", "17000000020"], "line 4, column 'time'"),
        (["1700000000", ""], "line 3, column 'time': a blank cell is not a time"),
        (["10:00:00", "10:00:02", "10:00:01"], "quotes.csv, line 4: time runs backwards"),
        (["2024-01-02 23:59:59", "2024-01-02 00:00:00"], "line 3: time runs backwards"),
    ],
)
def test_a_doubtful_time_is_never_guessed(refusal, cells, cause):
    assert cause in refusal(table(*cells))


@pytest.mark.parametrize("block_bytes", [24, 1000])
def test_times_of_day_run_on_over_midnight(monkeypatch, load, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    text = table("23:59:58", "23:59:59", "00:00:00", "00:00:01")
    expected = ns("2024-01-31T23:59:58", "2024-01-31T23:59:59", "2024-02-01", "2024-02-01T00:00:01")
    assert load(text, date="2024-01-31").books.times.tolist() == expected
    assert load(text, "es_20240131.csv").books.times.tolist() == expected
    assert "--date" in load(text).notes[0]


CTP = "TradingDay;UpdateTime;UpdateMillisec"


def test_milliseconds_may_have_a_column_of_their_own(load, refusal):
    text = table("20240102;09:30:00;0", "20240102;09:30:00;500", header=CTP)
    assert load(text).books.times.tolist() == ns("2024-01-02T09:30", "2024-01-02T09:30:00.5")
    assert "'5000' is not from 0 to 999" in refusal(text.replace("500", "5000"))
    assert load(table("20240102;09:30:00.5;500", header=CTP)).books.times.tolist() == ns("2024-01-02T09:30:00.5")
    recorded = table("20240102;09:30:00;500;09:30:01", header=f"{CTP};LocalTime")
    assert load(recorded).books.times.tolist() == ns("2024-01-02T09:30:01")


@pytest.mark.parametrize("block_bytes", [40, 1000])
def test_a_night_session_comes_before_its_trading_day(monkeypatch, load, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    cells = "20240108;21:00:00;0", "20240108;01:00:00;0", "20240108;09:00:00;0", "20240109;21:00:00;0"
    expected = ns("2024-01-05T21:00", "2024-01-06T01:00", "2024-01-08T09:00", "2024-01-08T21:00")
    assert load(table(*cells, header=CTP)).books.times.tolist() == expected


def test_another_vendors_night_session_gets_advice_that_works(load, refusal):
    text = table("2024-01-09;18:00:00", "2024-01-09;02:00:00", header="trade_date;time")
    assert "--column date= with --date" in refusal(text)
    books = load(text, columns={"date": ""}, date="2024-01-08").books
    assert books.times.tolist() == ns("2024-01-08T18:00", "2024-01-09T02:00")


@pytest.mark.parametrize("day", ["20240102", "2024-01-02"])
def test_a_day_is_the_time_only_with_one_book_a_day(load, refusal, day):
    text = table(f"{day};09:30:00", f"{day};09:30:01", header="TradingDay;Uhrzeit")
    assert "--column time=NAME. Columns that are not used: Uhrzeit." in refusal(text)
    assert load(text, columns={"time": "Uhrzeit"}).books.times.tolist() == ns("2024-01-02T09:30", "2024-01-02T09:30:01")
    assert load(table(day, day[:-1] + "3", header="TradingDay")).books.times.tolist() == ns("2024-01-02", "2024-01-03")
