import gzip

import pytest

T = 1700000000
QUOTE = f'{{"time": {T}, "bid": 99, "ask": 101}}'
FILES = {
    "JSON Lines": (f"{QUOTE}\n{QUOTE}\n", "JSON or JSON Lines"),
    "JSON Lines, packed": (gzip.compress(QUOTE.encode()), "JSON or JSON Lines"),
    "a recorder's log": (f"{T} {QUOTE}\n", "JSON or JSON Lines"),
    "JSON": (f"[\n  {QUOTE},\n  {QUOTE}\n]", "JSON or JSON Lines"),
    "JSON rows": (f"[[{T},99,101]]", "JSON or JSON Lines"),
    "a failed download": ("<?xml version='1.0'?>\n<Error>No such key</Error>", "XML or a web page"),
    "bars": ("Date,Open,High,Low,Close,Volume\n2024-01-02,10,12,9,11,500\n", "bars"),
    "bars of each side": (f"time,BidOpen,BidHigh,BidLow,BidClose,AskClose\n{T},10,12,9,11,12\n", "bars"),
    "bars by letters": (f"t,o,h,l,c,v\n{T},10,12,9,11,500\n", "bars"),
    "bars with no header": ("20240102 170000;1.1;1.3;1.0;1.2;0\n", "what look like bars"),
    "a side by name": (f"time,side,price\n{T},bid,99\n{T},ask,101\n", "one side of the quote in each row"),
    "a side by type": (f"time,type,price,size\n{T},BID,99,1\n{T},ASK,101,1\n", "one side of the quote in each row"),
    "a side with a size": (f"time,side,price,size\n{T},B,99,1\n", "trades, or one side of the quote in each row"),
    "a side left blank": ("time,bid,ask\n" + f"{T},99,\n{T},,101\n" * 2, "one side of the quote in each row"),
    "trades": (f"time,price,qty\n{T},99,1\n", "trades"),
    "orders": (f"time,order_id,side,price,size,snapshot\n{T},7,B,99,1,1\n", "single orders"),
}


@pytest.mark.parametrize("file", FILES)
def test_other_market_data_is_named_with_what_is_read(refusal, file):
    content, kind = FILES[file]
    message = refusal(content)
    assert message.startswith(f"quotes.csv holds {kind}")
    assert "a time, a bid and an ask in each row" in message
    assert "--column bid=" not in message


def test_bars_beside_quotes_and_a_title_in_brackets_are_read(load):
    assert len(load(f"[2024 export]\ntime,open,high,low,close,bid,ask\n{T},10,12,9,11,10,11\n").books) == 1


def test_quotes_that_mostly_lack_a_side_are_pointed_out(load):
    assert "Most rows have only one side" in load(f"time,bid,ask\n{T},99,101\n{T},98,\n{T},,102\n").notes[0]
