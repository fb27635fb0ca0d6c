"""The counts of visits and their bonus, and the laws of the horizon and of a return's length."""

from collections import Counter

import numpy as np
import pytest

from distrib import isv
from distrib.actors.tally import Tally
from distrib.isv import at
from distrib.learner.backend import Totals
from distrib.replay.pages import Behaviour
from tests.builders import IMAGES, filled, make_isv, make_shapes, make_state, random_pages
from tests.learner.laws import TD_ERRORS, laws_of
from tests.learner.peek import update_and_peek

NO_ERRORS = np.full(TD_ERRORS, np.nan, np.float32)


@pytest.fixture
def after(device_or_none):
    laws = laws_of(device_or_none)

    def run(*behaviours, **slots):
        values = make_isv(**slots)
        for behaviour in behaviours or [Behaviour()]:
            laws.control(values, Totals(), NO_ERRORS, behaviour)
        return isv.named(values)

    return run


def pages_of_few_sights(shapes, count, seed):
    """Pages whose observations are drawn from six, some rare; and which of them each row leads to."""
    pages, rng = random_pages(shapes.page_format, count, seed), np.random.default_rng(seed)
    sights = random_pages(shapes.page_format, 6)
    which = rng.choice(6, (count, shapes.page_format.steps), p=[0.8, 0.1, 0.05, 0.03, 0.01, 0.01])
    for field in {"observations", "frames"} & set(pages.dtype.names):
        pages[field][:, -which.shape[1] :] = sights[field][which, 0]
    return pages, which


@pytest.mark.parametrize(
    "size", [{"batch": 64}, IMAGES["grid"], IMAGES["grid_and_numbers"], IMAGES["odd_picture"]], ids=range(4)
)
def test_a_row_earns_a_bonus_by_the_visits_that_the_pool_still_holds(make_backend, size):
    shapes = make_shapes(**{**size, "pool_pages": 50})
    (gone, _), (pages, which) = (pages_of_few_sights(shapes, 50, seed) for seed in (1, 2))
    pages["rewards"], pages["errors"] = 0, np.where(which > 0, 100, 0.01)
    backend = make_backend(shapes, make_state(shapes, novelty=0.5, n_step=1, reward_scale=7))
    filled(backend, shapes, gone).insert(pages, np.arange(50), 50)

    visits = Counter(which[pages["valid"]])
    novelty = np.maximum(1 - np.log2(np.vectorize(visits.get)(which, 1)) / 9, 0)
    assert backend.state().isv[at.mean_novelty] == pytest.approx(novelty[pages["valid"]].mean(), abs=1e-4)
    batch = update_and_peek(backend)
    drawn = batch.rows[: shapes.prioritized_rows]
    np.testing.assert_allclose(batch.returns[: len(drawn)], 0.5 * novelty.ravel()[drawn], atol=1e-6)


def test_the_bonus_is_discounted_along_a_return_and_fresh_rows_earn_it_too(make_backend):
    shapes = make_shapes(batch=64, pool_pages=4000)
    pages = random_pages(shapes.page_format, 4)
    pages["rewards"], pages["valid"], pages["terminated"] = 0, True, False
    backend = make_backend(shapes, make_state(shapes, novelty=0.25, gamma=0.5))
    filled(backend, shapes, pages)
    batch = update_and_peek(backend)
    np.testing.assert_allclose(batch.returns, 0.5 * (1 - batch.discounts), rtol=1e-6)


def test_observations_that_never_repeat_earn_no_bonus_even_in_a_full_pool(make_backend):
    shapes = make_shapes(batch=64)
    backend = make_backend(shapes, make_state(shapes))
    filled(backend, shapes, random_pages(shapes.page_format, shapes.pool_pages))
    backend.update(1, Behaviour())
    assert backend.state().isv[at.mean_novelty] > 0.9
    assert backend.state().isv[at.novelty] == 0


@pytest.mark.parametrize(
    ("slots", "novelty"),
    [
        ({"mean_novelty": 0.1}, 0.5 / 100 * 8),
        ({"mean_novelty": 0.1, "episode_length": 20}, 0.5 / 20 * 8),
        ({"mean_novelty": 0.1, "return_high": 0.001}, 0.05 / 100 * 8),
        ({"mean_novelty": 0.1, "return_high": 0.001, "novelty_target": 0.01}, 0.01 / 100 * 8),
        ({"mean_novelty": 0.5}, 0),
        ({"mean_novelty": 0}, 0.3),
        ({"mean_novelty": 0, "planned_updates": 1000, "update_step": 349}, 0.3),
        ({"mean_novelty": 0, "planned_updates": 1000, "update_step": 24, "update_offset": 500}, 0.15),
        ({"mean_novelty": 0, "planned_updates": 1000, "update_step": 699}, 0),
        ({"mean_novelty": 0.9, "novelty_min": 0.01}, 0.01),
        ({"mean_novelty": 0, "novelty": 0.02, "novelty_frozen": 1}, 0.02),
        ({"novelty": 0.02}, 0.02),
    ],
)
def test_the_bonus_grows_as_novelty_gets_rare_and_fades_before_the_run_ends(after, slots, novelty):
    assert after(**slots)["novelty"] == pytest.approx(novelty, abs=1e-6)


@pytest.mark.parametrize(
    ("novelty", "mean_novelty", "share"), [(0.1, 0.3, 0.2), (0.3, 0.02, 0.04), (0.001, 0.3, 0.01), (0.3, 0.3, 0.4)]
)
def test_more_actions_are_random_while_much_novelty_is_left_and_pays_well(after, novelty, mean_novelty, share):
    paid = Behaviour(steps=16, return_high=1)
    values = after(paid, random_share=0.01, novelty=novelty, novelty_frozen=1, mean_novelty=mean_novelty)
    assert values["random_share"] == pytest.approx(share)


@pytest.mark.parametrize(("high", "updates", "share"), [(0, 0, 0.2), (0, 524, 0.1), (0, 699, 0.01), (1e-6, 0, 0.01)])
def test_many_actions_stay_random_until_something_pays_or_the_search_ends(after, high, updates, share):
    costs = Behaviour(steps=16, return_high=high, return_low=-5)
    values = after(costs, random_share=0.01, planned_updates=1000, update_step=updates)
    assert values["random_share"] == pytest.approx(share)


@pytest.mark.parametrize(
    ("slots", "n_step"),
    [({"gamma": 0.99}, 3), ({"gamma": 0.9}, 1), ({"gamma": 0.9995}, 16), ({"gamma": 0.9, "n_step_frozen": 1}, 3)],
)
def test_a_return_spans_a_share_of_the_horizon(after, slots, n_step):
    assert after(**slots)["n_step"] == pytest.approx(n_step, rel=1e-4)


def played(first_rewards, last_rewards, length=300):
    """The sums of episodes that pay only at their first and last steps."""
    count = len(first_rewards)
    tally, everyone = Tally(count), np.ones(count, bool)
    for step in range(length):
        ends = everyone & (step == length - 1)
        rewards = np.asarray(first_rewards) * (step == 0) + np.asarray(last_rewards) * ends
        tally.step(everyone, rewards.astype(float), ends, ends, 0.99)
    return tally.take()


@pytest.mark.parametrize(
    ("first", "last", "rewards", "n_step"), [(0, 0, 0, 8), (0, 1, 1, 8), (-1, 3, 2, 4), (0, -1, 1, 1), (-3, 1, 2, 2)]
)
def test_returns_are_long_where_an_episode_has_few_rewards_and_short_if_those_are_costs(
    after, first, last, rewards, n_step
):
    values = after(played([first] * 4, [last] * 4), n_step_sparse=8)
    assert (values["rewards_per_episode"], values["n_step"]) == (rewards, n_step)


@pytest.mark.parametrize("returns", [80, -80])
def test_many_rewards_leave_the_length_of_a_return_to_the_horizon(after, returns):
    values = after(
        Behaviour(
            steps=600, episodes=2, episode_steps=600, episode_rewards=40, episode_returns=returns, episode_squares=3200
        )
    )
    assert values["n_step"] == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize(
    ("first", "last", "foresight", "horizon"),
    [
        ([0, -1] * 8, [0, 3] * 8, -1, 1200),
        ([1e-6, 0] * 8, [0, 2e-6] * 8, -1, 1200),
        ([0, -1] * 8, [0, 0.5] * 8, 1, 100),
        ([0, -1] * 7, [0, 3] * 7, 0, 100),
        ([1000, 1000.01] * 8, [1, 0] * 8, 0, 100),
    ],
    ids=["an investment", "a small prize or a larger one later", "a bad investment", "too few episodes", "rounding"],
)
def test_the_horizon_lengthens_only_if_discounting_hides_the_best_episodes(after, first, last, foresight, horizon):
    values = after(played(first, last), gamma_rate=1, gamma=1 - 1 / (horizon * 0.9))
    assert values["foresight"] == pytest.approx(foresight, abs=1e-3)
    assert 1 / (1 - values["gamma"]) == pytest.approx(horizon, rel=1e-3)


def test_a_short_rich_episode_beside_a_long_poor_one_is_no_sign_of_a_late_payment(after):
    """Half of the walkers lunge, for 3 a step, and fall after 100 steps. The rest stand for 1,000, for 1 a step."""
    tally, lunges = Tally(16), np.arange(16) < 8
    lengths = np.where(lunges, 100, 1000)
    for step in range(1000):
        tally.step(step < lengths, np.where(lunges, 3.0, 1.0), step == lengths - 1, step == lengths - 1, 0.99)
    values = after(tally.take())
    assert (values["foresight"], values["is_far_sighted"]) == (pytest.approx(1, abs=1e-3), 0)


@pytest.mark.parametrize("sign", [-1, 1], ids=["losing", "winning"])
def test_a_game_that_lasts_longer_the_closer_it_is_shows_no_late_payment(after, sign):
    """A point every 60 steps, until one side has 21. In half of the games the other side makes three on the way."""
    tally, is_close = Tally(16), np.arange(16) < 8
    lengths = 60 * np.where(is_close, 24, 21)
    for step in range(lengths.max()):
        point, steps_into_it = divmod(step, 60)
        rewards = (steps_into_it == 59) * np.where(is_close & (point in (10, 11, 12)), -sign, sign)
        tally.step(step < lengths, rewards.astype(float), step == lengths - 1, step == lengths - 1, 0.99)
    values = after(tally.take())
    assert (values["foresight"], values["is_far_sighted"]) == (0, 0)


def test_the_horizon_stays_long_once_every_episode_invests(after):
    values = after(played([0, -1] * 8, [0, 3] * 8), *[played([-1] * 200, [3] * 200)] * 4, gamma_rate=1)
    assert values["foresight"] == 0
    assert 1 / (1 - values["gamma"]) == pytest.approx(1200, rel=1e-3)


def test_a_greatest_gamma_that_a_user_gives_is_reached_without_that_sign(after):
    values = isv.named(isv.changed(isv.defaults(), {"gamma_max": 0.995, "gamma_rate": 1}))
    assert after(*[played([0], [1])] * 2, **values)["gamma"] == pytest.approx(0.995)
