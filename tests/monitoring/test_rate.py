import numpy as np
import pytest

from distrib.monitoring.rate import Rate


def readings(count_at, seconds):
    """The rate as the learner would see it, by looking twice a second."""
    rate = Rate()
    return {now: rate.per_second(now, count_at(now)) for now in np.arange(0, seconds, 0.5).tolist()}


@pytest.mark.parametrize("gap", [0.01, 0.5, 2, 15, 120])
def test_the_rate_is_the_true_one_however_far_apart_the_chunks_are(gap):
    seen = readings(lambda now: 7_000_000 + round(3000 * gap) * int(now / gap), 600)
    assert all(rate == pytest.approx(3000, rel=0.01) for now, rate in seen.items() if now >= max(gap, 3))
    assert not any(rate for now, rate in seen.items() if now < gap)


def test_chunks_that_come_in_bursts_give_their_mean():
    seen = readings(lambda now: 5000 * (4 * int(now / 20) + min(int(now % 20), 4)), 300)
    assert all(rate == pytest.approx(1000) for now, rate in seen.items() if now > 60)


def test_the_rate_follows_a_change_of_pace():
    seen = readings(lambda now: int(1000 * now + 4000 * max(now - 100, 0)), 110)
    assert (seen[100], seen[105]) == (1000, 5000)


@pytest.mark.parametrize(("gap", "noticed_after"), [(0.5, 3.5), (15, 30.5)])
def test_a_run_that_stands_still_has_no_rate(gap, noticed_after):
    seen = readings(lambda now: 100 * int(min(now, 150) / gap), 300)
    assert seen[150 + noticed_after - 0.5] == pytest.approx(100 / gap)
    assert not any(rate for now, rate in seen.items() if now >= 150 + noticed_after)
