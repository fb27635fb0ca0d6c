import gzip
import io
import threading
import zipfile

import pyarrow as pa
import pytest

from distrib.errors import DistribError
from distrib.market.readers import delimited

CLEAN = "time,bid,ask\n1700000000,99.25,101.5\n1700000001,99.5,101.75\n"
HEADER, FIRST, SECOND = CLEAN.splitlines()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for suffix, text in members.items():
            archive.writestr(f"quotes.{suffix}", text)
    return buffer.getvalue()


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'time,bid,ask\n1700000000,"99,25","101,5"\n1700000001,"99,5","101,75"\n',
    "title": 'Bid, ask and "more\nExported 2024-01-02\n\n' + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "empty rows": f"{HEADER}\n\n{FIRST}\n  \n,,\n{SECOND}\n,,\n\n",
    "header repeated": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "index column": f",{HEADER}\n0,{FIRST}\n1,{SECOND}\n",
    "rows end in a separator": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "header ends in a separator": f"{HEADER},\n{FIRST}\n{SECOND}\n",
    "no header": f"{FIRST}\n{SECOND}\n",
    "no header after a byte-order mark": f"\ufeff{FIRST}\n{SECOND}\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip with a report": zipped(csv=CLEAN, txt="No gaps."),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_books(load, way):
    loaded = load(SAVED[way])
    assert loaded.books.times.tolist() == [1700000000 * 10**9, 1700000001 * 10**9]
    assert loaded.books.bid_prices.tolist() == [[99.25], [99.5]]
    assert loaded.books.ask_prices.tolist() == [[101.5], [101.75]]
    assert loaded.skipped_rows == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (HEADER, "has a header but no rows"),
        ("hello\n", "is not a table"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "Cannot read"),
        (zipped(xml="", rels=""), "archive or workbook of 2 files"),
        (CLEAN + "1700000002,99\n", "line 4 should have 3 cells, but has 2"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(refusal, content, cause):
    message = refusal(content)
    assert "quotes.csv" in message
    assert cause in message


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_numbers_hold_across_blocks_titles_and_empty_lines(monkeypatch, load, refusal, line_end):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
    lines = ["Quotes", "", HEADER, *(f"{1700000000 + row},99,101" for row in range(50))]
    lines[10], lines[20], lines[40], lines[45] = "", "  ", "1700000037,9x9,101", "1700000042"
    text = line_end.join(lines)
    assert refusal(text) == (
        "quotes.csv, line 41, column 'bid': '9x9' is not a number. Mend it, or pass --skip-bad-rows."
    )
    loaded = load(text, skip_bad_rows=True)
    assert (len(loaded.books), loaded.skipped_rows) == (46, 2)


@pytest.mark.parametrize("row", ['1700000002,"99,101,a', '1700000002,99,101,"a'])
def test_an_unclosed_quote_cannot_swallow_rows_unseen(refusal, row):
    text = f"{HEADER},note\n{FIRST},a\n{row}\n1700000003,99,101,a\n1700000004,99,101,a\n"
    assert "line 3 opens a quote" in refusal(text, skip_bad_rows=True)


def test_a_file_of_only_bad_rows_shows_the_first(refusal):
    assert "line 2, column 'bid': 'x' is not a number" in refusal(f"{HEADER}\n1700000000,x,1", skip_bad_rows=True)


def test_a_refused_file_leaves_no_thread_behind(monkeypatch, load):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
    before = set(threading.enumerate())
    with pytest.raises(DistribError) as kept:  # its traceback keeps the reader's generators from being closed
        load(f"{HEADER}\nx,y,z\n" + f"{FIRST}\n" * 100)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive(), kept.value
