import pytest

from distrib.market import overfitting
from distrib.market.comparisons import imbalance_rule
from distrib.market.features import FeatureSet
from distrib.market.settings import Terms
from distrib.market.splits import Market
from distrib.market.synth import synthetic_books
from tests.market.made_up import TIMING, tape_of


@pytest.mark.parametrize(
    ("passes", "edges", "is_warned"), [(10, (1, 0), True), (2, (1, 0), False), (10, (1, 1), False), (10, (0, 0), False)]
)
def test_it_takes_both_many_passes_and_a_validation_that_falls_behind(monkeypatch, passes, edges, is_warned):
    training, validation = (tape_of(synthetic_books(4001, edge, seed)) for seed, edge in enumerate(edges))
    monkeypatch.setattr(overfitting, "agent", lambda _: imbalance_rule(training, 5, 0.4))
    market = Market(TIMING, Terms(), FeatureSet(5), 0)
    warning = overfitting.overfitting_warning(None, passes * 4000, market, training, validation)
    assert ("10 passes over the same 4,000 decisions" in warning) if is_warned else warning is None
