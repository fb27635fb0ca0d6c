from dataclasses import fields, replace

import numpy as np
import pytest

from distrib.market.accounts import ACCOUNT_FEATURES
from distrib.market.books import Books
from distrib.market.environment import MarketEnv
from distrib.market.features import FeatureSet
from distrib.market.play import buy_and_hold, play
from distrib.market.readers import ReadOptions, read_books
from distrib.market.settings import Terms
from distrib.market.simulator import Simulator, walk
from distrib.market.splits import folds
from distrib.market.tape import make_tape
from tests.market.made_up import SECOND, TIMING, books_of, rough_books, scripted, tape_of
from tests.market.samples import FACTS, SAMPLES, needs_samples


def fills_of(ledger):
    """(second, quantity, price) of each."""
    fills = ledger.fills
    return list(
        zip(
            ledger.tape.book_times[fills.books] / SECOND,
            fills.quantities,
            fills.values / fills.quantities,
            strict=True,
        )
    )


@pytest.mark.parametrize(
    ("terms", "profit"),
    [
        (Terms(), -2),
        (Terms(fee_per_lot=0.25), -2.5),
        (Terms(fee_bps=10), -2.2),
        (Terms(lot_size=3, multiplier=50, fee_per_lot=1, fee_bps=10), -300 - 2 - 30),
    ],
)
@pytest.mark.parametrize("side", [1, -1])
def test_a_round_trip_of_one_lot_on_a_99_101_book_loses_2_plus_fees(terms, profit, side):
    ledger = play(tape_of(books_of([99] * 6)), terms, 64, scripted(side, side, 0))
    assert ledger.profits.sum() == pytest.approx(profit)
    assert ledger.fills.closed_trade.tolist() == [False, True]


def test_an_order_walks_the_levels_and_may_fill_in_part_but_an_episode_ends_flat():
    ledger = play(tape_of(books_of([99] * 5, sizes=(1, 2))), Terms(), 3, scripted(5, 5, 5, 0))
    assert fills_of(ledger) == [(1, 3, 305 / 3), (2, 2, 101.5), (3, -5, 98.2)]
    assert (ledger.fills.beyond_book.tolist(), ledger.depth_costs.tolist(), ledger.spread_costs.tolist()) == (
        [0, 0, 2],
        [2, 1, 4],
        [3, 2, 5],
    )


def test_with_no_sizes_the_top_level_is_deep_enough():
    ledger = play(tape_of(books_of([99] * 4, sizes=(np.inf,))), Terms(lot_size=1e6), 64, scripted(5, 0))
    assert fills_of(ledger) == [(1, 5e6, 101), (2, -5e6, 99)]


@needs_samples
@pytest.mark.parametrize("name", ["btcusd-perp-20240808.depth25.parquet", "test_data.mbp-10.v3.dbn.zst"])
def test_the_walks_of_the_real_samples(name):
    expected = FACTS[name]["walk_the_book"]
    books = read_books([SAMPLES / name], ReadOptions()).books.rows([expected["row"]] * 2)
    tape = tape_of(replace(books, times=np.array([0, SECOND])))
    quantity, value, _ = walk(tape, tape.fill_books, np.float64([expected["buy"]]), np.array([False]))
    assert (quantity[0], value[0]) == (expected["buy"], pytest.approx(expected["cost"], rel=1e-13))


def test_an_order_meets_the_first_tradable_book_strictly_after_its_latency():
    books = books_of(
        [99, 89, 79, 69, 59, 49, 39, 29, 19, 9],
        times=[0, 0, 0.005, 0.010, 0.011, 0.012, 0.013, 0.014, 0.015, 1],
    )
    books.ask_prices[4], books.ask_prices[5], books.halted[6], books.bid_prices[7] = (
        58,
        49,
        True,
        np.nan,
    )  # crossed, locked, ...
    ledger = play(tape_of(books), Terms(), 64, scripted(1))
    assert fills_of(ledger)[0] == (0.015, 1, 21)
    assert (ledger.tape.times / SECOND).tolist() == [
        0,
        0.015,
    ]  # no decision is made while an order may be pending


@pytest.mark.parametrize(("timing", "seconds"), [({"every": 3}, [0, 3, 6]), ({"interval": 3 * SECOND + 1}, [0, 4, 8])])
def test_decisions_come_every_so_many_rows_or_seconds(timing, seconds):
    assert (tape_of(books_of([99] * 10), **timing).times / SECOND).tolist() == seconds


def test_a_delay_moves_the_fills_of_the_same_orders_and_still_ends_flat():
    books = books_of([99, 98, 97, 96, 95, 49, 49], times=[0, 1, 2, 3, 4, 9000, 9001])
    tape = make_tape(books, TIMING, Terms(), FeatureSet(1), delay=2 * SECOND)
    assert fills_of(play(tape, Terms(), 3, scripted(1, 1, 1, 0))) == [(3, 1, 98), (9000, -1, 49)]


def test_a_gap_is_not_foreseen():
    tape = tape_of(books_of([99, 99, 99, 49, 49, 49], times=[0, 1, 2, 9000, 9001, 9002]))
    ledger = play(tape, Terms(), 64, scripted(2, 2, 0, 0))  # the order to leave, at 2 s, finds no book before the gap
    assert fills_of(ledger) == fills_of(buy_and_hold(tape, Terms(max_units=2)))[:2] == [(1, 2, 101), (9000, -2, 49)]
    assert ledger.profits.tolist() == [-2, 0, -102, 0, 0]
    assert tape.features[3, tape.feature_names.index("return_4")] == 0


def test_the_unit_state_and_the_trade_context():
    simulator = Simulator(tape_of(books_of([99, 99, 103, 95, 97, 97, 97])), Terms(fee_per_lot=1), 10, 1)
    simulator.begin(slice(None), 0)
    seen, closed = [], []
    for target in (1, 3, 3, -2):
        closed.append(simulator.step(np.float64([target]), np.array([True]))[2][0])
        seen.append(dict(zip(ACCOUNT_FEATURES, simulator.observe()[0].tolist(), strict=False)))
    assert closed == [0, 0, 0, 1]  # by changing sign
    entry = (101 + 2 * 105) / 3
    assert list(seen[2].values()) == pytest.approx([3, 96 - entry, -26, 3, np.log(3), -23, 1, -23, np.log(2), 0.7])
    assert list(seen[3].values()) == pytest.approx([-2, 1, -30, 8, 0, -2, 0, -2, 0, 0.6])


def test_labels_bin_the_coming_move_by_the_cost_and_never_reach_past_the_span_or_a_gap():
    bids = [100, 100, 90, 88, 85, 85.5, 86.5, 88.5, 91, 99, 99, 99, 99]
    tape = tape_of(books_of(bids, times=[*range(10), 900, 901, 902]), horizon=1)
    assert tape.labels.tolist() == [4, 1, 3, 2, 4, 5, 5, 6, 7, 0, 4, 0]
    assert tape_of(books_of(bids), Terms(fee_per_lot=1), horizon=1).labels[7] == 5


@pytest.mark.parametrize("seed", range(4))
def test_rewards_sum_to_the_change_in_equity_and_to_the_ledgers_total_and_to_its_parts(seed):
    terms = Terms(lot_size=0.7, multiplier=5, fee_bps=0.3, fee_per_lot=0.01)
    tape = tape_of(rough_books(3000, seed), terms)
    targets = np.random.default_rng(seed).integers(-5, 6, len(tape)).astype(float)
    ledger = play(tape, terms, 50, lambda observations, decisions: targets[decisions])
    assert ledger.fills.beyond_book.any()
    assert not np.isin(ledger.positions / 0.7, targets).all()

    simulator, rewards, cash = Simulator(tape, terms, 50, 1), [], 0
    simulator.begin(slice(None), 0)
    for decision in range(len(tape)):
        reward, ended, _ = simulator.step(targets[[decision]], np.array([True]))
        rewards.append(reward[0])
        if ended[0]:
            assert simulator.position[0] == 0
            cash += simulator.cash[0]
            simulator.begin(slice(None), min(decision + 1, len(tape) - 1))
    np.testing.assert_allclose(rewards, ledger.profits, atol=1e-9)
    parts = ledger.price_move - ledger.spread_costs.sum() - ledger.depth_costs.sum() - ledger.fees.sum()
    assert [sum(rewards), ledger.cash_flows.sum(), parts] == pytest.approx([cash] * 3)
    assert min(ledger.spread_costs.min(), ledger.depth_costs.min() + 1e-9) > 0


@pytest.mark.parametrize("timing", [{}, {"every": 7}, {"interval": SECOND // 3, "latency": 0}])
@pytest.mark.parametrize("seed", range(3))
def test_changing_later_rows_changes_no_observation_action_or_fill_before_them(seed, timing):
    books, other, cut = rough_books(3000, seed), rough_books(2600, seed + 100), 1500 + 37 * seed
    now = books.times[cut - 1]
    other = replace(other, times=other.times - other.times[cut] + now + 1)
    spliced = Books(
        *(np.concatenate([getattr(books, f.name)[:cut], getattr(other, f.name)[cut:]]) for f in fields(Books))
    )

    def history(books):
        tape, seen = tape_of(books, **timing), {}

        def trader(observations, decisions):  # every input sways it
            actions = observations.view(np.uint32).sum(axis=1) % 11 - 5.0
            seen.update(
                {
                    d: (o.tobytes(), a)
                    for d, o, a in zip(decisions, observations, actions, strict=True)
                    if tape.times[d] <= now
                }
            )
            return actions

        fills = fills_of(play(tape, Terms(), 64, trader))
        return seen, [fill for fill in fills if fill[0] <= now / SECOND], fills

    first, second = history(books), history(spliced)
    assert len(first[1]) > 100
    assert first[:2] == second[:2]
    assert first[2] != second[2]


def test_the_environment_resets_on_the_next_step_and_every_end_is_terminal_and_flat():
    env, rng = MarketEnv(tape_of(rough_books(3000, 0)), Terms(), 20, 8), np.random.default_rng(0)
    env.reset(seed=0)
    totals, ended, ends = np.zeros(8), np.zeros(8, bool), 0
    for _ in range(200):
        observations, rewards, terminated, truncated, _ = env.step(rng.integers(-5, 6, 8))
        assert env.observation_space.contains(observations)
        assert not (rewards[ended].any() or observations[ended | terminated, 0].any() or truncated.any())
        totals, ended, ends = (totals + rewards) * ~ended, terminated, ends + terminated.sum()
        np.testing.assert_allclose(totals[ended], env.simulator.cash[ended], atol=1e-9)
    assert ends > 70


@pytest.mark.parametrize("count", [1, 2, 5])
def test_folds_walk_forward_in_order_and_their_test_spans_tile_the_end(count):
    made = folds(100_003, count)
    for fold in made:
        lengths = np.array([span.stop - span.start for span in vars(fold).values()])
        assert (fold.training.stop, fold.validation.stop) == (fold.validation.start, fold.test.start)
        assert lengths / lengths.sum() == pytest.approx([0.7, 0.15, 0.15], abs=1e-4)
    assert made[0].training.start == 0
    assert [fold.test.stop for fold in made] == [*(fold.test.start for fold in made[1:]), 100_003]
