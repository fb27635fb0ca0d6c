"""From an update's totals, and the actors' sums, to the signals that the controllers read."""

import math

from distrib.isv import at, present
from distrib.learner.backend import Totals
from distrib.learner.cpu.kurtosis import Values
from distrib.replay.pages import BEHAVIOUR_STEPS, Behaviour

_LARGEST = 3e38  # a little under the largest float32
# A correlation needs so many episodes, and returns that differ by more than float32's rounding of their squares.
FEWEST_EPISODES, LEAST_VARIETY = 16, 0.01


def measure_update(isv: Values, totals: Totals) -> None:
    def average(slot: int, total: float, rows: float) -> None:
        if rows > 0:
            isv[slot] = _blended(isv[slot], total / rows, isv[at.signal_rate])

    average(at.value_loss, totals.value_loss, min(totals.prioritized_rows, 1))
    average(at.new_row_error, totals.largest_error, min(totals.prioritized_rows, 1))
    average(at.td_error, totals.td_error, totals.prioritized_rows)
    average(at.target_gap, totals.target_gap, totals.prioritized_rows)
    average(at.clipped_mass, totals.clipped_mass, totals.prioritized_rows)
    average(at.forecast_loss, totals.forecast_loss, totals.labelled_weight)
    average(at.advantage_square, totals.advantage_square, totals.fresh_rows)
    average(at.policy_kl, totals.policy_kl, totals.fresh_rows)
    average(at.outside_clip, totals.outside_clip, totals.fresh_rows)
    average(at.policy_entropy, totals.policy_entropy, totals.choice_rows)
    average(at.distill_kl, totals.distill_kl, totals.used_rows)
    if isv[at.td_error] > 0:
        isv[at.target_lag] = min(isv[at.target_gap] / isv[at.td_error], _LARGEST)
    if totals.fresh_rows > 0:
        square = math.copysign(isv[at.log_ratio_rms] ** 2, isv[at.log_ratio_rms])
        square = _blended(square, totals.log_ratio_square / totals.fresh_rows, isv[at.signal_rate])
        isv[at.log_ratio_rms] = math.copysign(math.sqrt(abs(square)), square)
        if abs(totals.ppo_loss) <= _LARGEST:
            isv[at.ppo_loss] = totals.ppo_loss / totals.fresh_rows
    if totals.used_rows > 0:
        isv[at.mean_q] = totals.mean_q / totals.used_rows


def measure_behaviour(isv: Values, behaviour: Behaviour) -> None:
    if behaviour.episodes > 0:
        _measure_episodes(isv, behaviour)
    if behaviour.thompson_actions > 0:
        isv[at.non_greedy] = behaviour.non_greedy_actions / behaviour.thompson_actions
    if behaviour.market_steps > 0:
        isv[at.gated_share] = behaviour.gated_steps / behaviour.market_steps
    if behaviour.steps > 0:
        decay = isv[at.return_decay] ** (behaviour.steps / BEHAVIOUR_STEPS)
        isv[at.return_high] = max(isv[at.return_high] * decay, min(behaviour.return_high, _LARGEST))
        isv[at.return_low] = min(isv[at.return_low] * decay, max(behaviour.return_low, -_LARGEST))
        isv[at.return_peak] = max(isv[at.return_high], -isv[at.return_low])


def measure_search(isv: Values) -> None:
    planned = isv[at.planned_updates] * isv[at.search_until]
    spent = (isv[at.update_step] + isv[at.update_offset]) / planned if planned > 0 else 0
    isv[at.search_left] = max(0, min(2 - 2 * spent, 1))


def _measure_episodes(isv: Values, behaviour: Behaviour) -> None:
    """Moving averages over episodes. The first few count alike, so that no one of them outweighs the rest."""
    count = behaviour.episodes
    isv[at.episodes_seen] += count
    weight = max(1 - (1 - isv[at.episode_length_rate]) ** count, count / isv[at.episodes_seen])
    isv[at.episode_length] = _blended(isv[at.episode_length], behaviour.episode_steps / count, weight)
    isv[at.rewards_per_episode] = _blended(isv[at.rewards_per_episode], behaviour.episode_rewards / count, weight)
    if not behaviour.episode_squares + behaviour.early_squares + behaviour.steady_squares <= _LARGEST:
        return
    weight = weight if present(isv[at.episode_return_square]) else 1

    def average(slot: int, total: float) -> float:
        isv[slot] += weight * (total / count - isv[slot])
        return isv[slot]

    mean = average(at.episode_return_mean, behaviour.episode_returns)
    square = isv[at.episode_return_square] = _blended(
        isv[at.episode_return_square], behaviour.episode_squares / count, weight
    )
    variety = isv[at.return_variety] = _variety(mean, square)

    def correlation(other_mean: float, other_square: float, product: float) -> float:
        other_variety = _variety(other_mean, other_square)
        is_telling = min(variety, other_variety) > LEAST_VARIETY and isv[at.episodes_seen] >= FEWEST_EPISODES
        spreads = variety * math.sqrt(square) * other_variety * math.sqrt(max(other_square, 0))
        return max(-1, min((product - mean * other_mean) / spreads, 1)) if is_telling else 0

    early = correlation(
        average(at.early_return_mean, behaviour.early_returns),
        average(at.early_return_square, behaviour.early_squares),
        average(at.early_return_product, behaviour.early_products),
    )
    steady = correlation(
        average(at.steady_return_mean, behaviour.steady_returns),
        average(at.steady_return_square, behaviour.steady_squares),
        average(at.steady_return_product, behaviour.steady_products),
    )
    isv[at.foresight] = max(early, steady)  # each alone gives false alarms: on walkers, and on games to a fixed score


def _variety(mean: float, square: float) -> float:
    """The standard deviation over the root mean square."""
    return math.sqrt(max(1 - mean * mean / square, 0)) if square > 0 else 0


def _blended(average: float, observed: float, weight: float) -> float:
    """A moving average that starts at its first observation, and ignores one that is not finite."""
    if not abs(observed) <= _LARGEST:
        return average
    observed = max(observed, 0)  # a divergence can round to just below zero
    return average + weight * (observed - average) if present(average) else observed
