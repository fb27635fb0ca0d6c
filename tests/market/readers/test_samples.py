"""Real vendors' files, which are not ours to ship."""

import json

import pytest

from distrib.errors import DistribError
from distrib.market import inspection
from distrib.market.readers import ReadOptions, read_books
from tests.market.samples import FACTS, SAMPLES, needs_samples

pytestmark = needs_samples


@pytest.mark.parametrize("name", [name for name, facts in FACTS.items() if not facts.get("must_refuse")])
def test_a_sample_gives_its_known_facts(name):
    expected = {key: value for key, value in FACTS[name].items() if key != "walk_the_book"}
    found = json.loads(json.dumps(inspection.facts(SAMPLES / name, ReadOptions())))
    assert {key: found[key] for key in expected} == expected
    assert len(read_books([SAMPLES / name], ReadOptions()).books) == expected["rows"]


def test_order_events_are_refused_by_the_name_of_their_schema():
    with pytest.raises(DistribError, match=r"mbo\.v3\.dbn has the schema 'mbo'.*mbp-1 and mbp-10"):
        read_books([SAMPLES / "test_data.mbo.v3.dbn"], ReadOptions())


def test_real_level_changes_give_the_known_books():
    rebuilt = read_books([SAMPLES / "btcusdt-20240808.changes.csv.gz"], ReadOptions()).books
    assert (len(rebuilt), rebuilt.bid_prices[-1, 0], rebuilt.ask_prices[-1, 0]) == (6548, 61659.7, 61659.8)
    assert rebuilt.tradable().all()


def test_tardis_own_snapshot_is_one_book():
    books = read_books([SAMPLES / "deribit_incremental_book_L2_BTC-PERPETUAL.csv"], ReadOptions()).books
    assert (books.times.item(), books.ask_prices[0, 1], books.ask_sizes[0, 1]) == (1585699200355684000, 6422, 1190)


def test_nautilus_quotes_are_the_same_in_8_and_16_bytes():
    narrow, wide = (
        read_books([SAMPLES / f"nautilus-quotes-{bits}.parquet"], ReadOptions()).books for bits in (64, 128)
    )
    assert (len(narrow), narrow.bid_prices[0, 0], narrow.ask_prices[0, 0]) == (9500, 112.12, 112.172)
    assert narrow.fingerprint() == wide.fingerprint()
