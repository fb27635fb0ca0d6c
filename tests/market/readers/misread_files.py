"""Files that release 83256c4, which wrote format 1, read otherwise than the present readers do."""

import zlib

ROWS = 600


def _table(header, row_of):
    """A table whose rows are made from a time, a bid that wanders, and the row's number."""
    lines, bid = [header], 1000
    for row in range(ROWS):
        bid += zlib.crc32(bytes(row)) % 3 - 1
        lines.append(row_of(1700000000 + row, bid, row))
    return "\n".join(lines) + "\n"


_DATABENTO = "ts_recv,instrument_id,flags,bid_px_00,ask_px_00,symbol"
# By name: the file's text, and its read options.
FILES = {
    "clean": (_table("time,bid,ask", lambda time, bid, row: f"{time},{bid},{bid + 1}"), {}),
    "sizes": (
        _table("time,sym,bid,ask,bsize,asize", lambda time, bid, row: f"{time},A,{bid},{bid + 1},{1 + row % 7},4"),
        {},
    ),
    "products": (_table("time,bid,ask,product", lambda time, bid, row: f"{time},{bid},{bid + 1},{'AB'[row % 2]}"), {}),
    "jumps": (
        _table("time,bid,ask", lambda time, bid, row: f"{time},{bid + row % 2 * 99},{bid + 1 + row % 2 * 99}"),
        {},
    ),
    "no symbol": (_table("time,bid,ask", lambda time, bid, row: f"{time},{bid},{bid + 1}"), {"symbol": "X"}),
    "roll": (_table(_DATABENTO, lambda time, bid, row: f"{time},{1 + row // 550},0,{bid},{bid + 1},ES.v.0"), {}),
    "bad books": (_table(_DATABENTO, lambda time, bid, row: f"{time},1,{4 * (row < 5)},{bid},{bid + 1},ESH4"), {}),
    "n/a": (
        _table("time,bid,ask", lambda time, bid, row: f"{time},{bid if row else 'n/a'},{bid + 1}"),
        {"skip_bad_rows": True},
    ),
    "milliseconds": (
        _table(
            "TradingDay,UpdateTime,UpdateMillisec,bid,ask",
            lambda time, bid, row: f"20240102,21:{row // 60:02}:{row % 60:02},500,{bid},{bid + 1}",
        ),
        {"columns": {"time": "UpdateTime"}},
    ),
}
