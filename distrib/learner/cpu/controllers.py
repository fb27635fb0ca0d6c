"""The controllers. Each law reads signals from the ISV and writes its own knobs there."""

import math

import numpy as np

from distrib.isv import Isv, at, present
from distrib.learner.backend import Counters, Totals
from distrib.learner.cpu.kurtosis import Values, kurtosis, welford
from distrib.learner.cpu.signals import measure_behaviour, measure_search, measure_update
from distrib.model.network import Floats
from distrib.replay.pages import BEHAVIOUR_STEPS, Behaviour

# A proportional law takes this as a knob's minimum over its maximum when the minimum is 0, which has no logarithm.
WIDEST_RANGE = 1e-6
RAREST_NOVELTY = 1e-6


def control(stored: Isv, counters: Counters, totals: Totals, td_errors: Floats, behaviour: Behaviour) -> None:
    """Measures, then runs every law that is not frozen."""
    isv: Values = stored.tolist()
    counters.skipped_drawn_rows += int(totals.skipped_rows)
    isv[at.update_step] = counters.updates
    if kurtosis(isv, td_errors):
        counters.kurtosis_readings += 1
        welford(isv, counters.kurtosis_readings)
    measure_update(isv, totals)
    measure_behaviour(isv, behaviour)
    measure_search(isv)
    for frozen, law in (
        (at.gamma_frozen, gamma),
        (at.n_step_frozen, n_step),
        (at.novelty_frozen, novelty),
        (at.tau_frozen, tau),
        (at.ppo_clip_frozen, ppo_clip),
        (at.entropy_frozen, entropy),
        (at.rollout_steps_frozen, rollout_steps),
        (at.per_alpha_frozen, per_alpha),
        (at.reward_scale_frozen, reward_scale),
        (at.ppo_ratio_clamp_frozen, ppo_ratio_clamp),
        (at.q_distill_lambda_frozen, q_distill_lambda),
        (at.support_frozen, support),
    ):
        if not isv[frozen]:
            law(isv)

    # These act on the actors, and see their effect only after the lag. So they step with experience,
    # not with updates, and the chunks in flight can together move them only so far.
    most = isv[at.lag_step_limit] ** (1 / isv[at.chunks_in_flight])
    if behaviour.thompson_actions > 0 and not isv[at.kappa_frozen]:
        kappa(isv, behaviour.steps / BEHAVIOUR_STEPS, most)
    if behaviour.steps > 0 and not isv[at.random_share_frozen]:
        random_share(isv, behaviour.steps / BEHAVIOUR_STEPS, most)
    if behaviour.market_steps > 0:
        rate = behaviour.closed_trades / behaviour.market_steps
        gate_threshold(isv, rate, behaviour.market_steps / BEHAVIOUR_STEPS, most)
    stored[:] = isv


def gamma(isv: Values) -> None:
    """The horizon follows the episodes' length, up to the usual one.

    If the episodes that earn most look worst once they are discounted, the agent is learning the wrong thing. The
    horizon then spans several episodes, for good: once the agent has mended its ways, that sign is gone.
    """
    if not present(length := isv[at.episode_length]):
        return
    if isv[at.foresight] < isv[at.foresight_least]:
        isv[at.is_far_sighted] = 1
    goal = length * isv[at.horizon_far] if isv[at.is_far_sighted] else min(length, isv[at.horizon_usual])
    horizon = _toward(1 / (1 - isv[at.gamma]), goal, isv[at.gamma_rate])
    isv[at.gamma] = _clamp(1 - 1 / horizon, isv[at.gamma_min], isv[at.gamma_max])


def n_step(isv: Values) -> None:
    """A value fades a little with each bootstrap, so a long horizon needs long returns.

    A short one does not, and is then spared the bias that exploring moves put into them. But where an episode has
    only a reward or two, nothing else holds the values between them in order, and a greedy policy walks in circles.
    Not so if those few are mostly costs: a long return would blame a safe move for the crash that a held random action
    makes of it, and the agent would learn to keep still. So it then spans no more steps than an episode has rewards.
    """
    steps = isv[at.n_step_share] / (1 - isv[at.gamma])
    if present(rewards := isv[at.rewards_per_episode]):
        is_losing = isv[at.episode_return_mean] < 0
        steps = min(steps, rewards) if is_losing else max(steps, isv[at.n_step_sparse] / max(rewards, 1))
    isv[at.n_step] = _clamp(steps, isv[at.n_step_min], isv[at.n_step_max])


def novelty(isv: Values) -> None:
    """The rarer novelty is, the more it is worth, so that its sum over a horizon stays below the target.

    Once something has paid, that sum must lie well below the payment, or the agent would rather not end its episodes.
    Where nearly all is new, a bonus would point nowhere, and there is none. It fades, so a run ends on true returns.
    """
    if not present(mean := isv[at.mean_novelty]):
        return
    horizon = 1 / (1 - isv[at.gamma])
    steps = min(horizon, isv[at.episode_length]) if isv[at.episode_length] > 0 else horizon
    target = min(isv[at.novelty_target], isv[at.novelty_target_paid] if isv[at.return_high] > 0 else math.inf)
    goal = target / steps * (1 / max(mean, RAREST_NOVELTY) - 1 / isv[at.mean_novelty_most])
    faded = _clamp(goal, 0, isv[at.novelty_max]) * isv[at.search_left]
    isv[at.novelty] = max(faded, isv[at.novelty_min])


def tau(isv: Values) -> None:
    _proportional(isv, (at.tau, at.tau_min, at.tau_max), at.target_lag, at.tau_target, rises=True)


def ppo_clip(isv: Values) -> None:
    knob = at.ppo_clip, at.ppo_clip_min, at.ppo_clip_max
    _proportional(isv, knob, at.policy_kl, at.ppo_clip_target, rises=False)


def entropy(isv: Values) -> None:
    knob = at.entropy, at.entropy_min, at.entropy_max
    _proportional(isv, knob, at.policy_entropy, at.entropy_target, rises=False)


def rollout_steps(isv: Values) -> None:
    knob = at.rollout_steps, at.rollout_steps_min, at.rollout_steps_max
    _proportional(isv, knob, at.outside_clip, at.rollout_steps_target, rises=False)


def q_distill_lambda(isv: Values) -> None:
    knob = at.q_distill_lambda, at.q_distill_lambda_min, at.q_distill_lambda_max
    _proportional(isv, knob, at.distill_kl, at.q_distill_lambda_target, rises=True)


def kappa(isv: Values, steps: float, most: float) -> None:
    factor = _power_up_to(isv[at.band_step], steps, most)
    _band(isv, (at.kappa, at.kappa_min, at.kappa_max), at.non_greedy, at.kappa_target, 1 / factor)


def random_share(isv: Values, steps: float, most: float) -> None:
    """Raises the share of random actions while returns vary too little, and lowers it while they vary enough.

    While every episode earns the same, there is nothing to learn from, and values cannot guide the search. The share
    has two floors. A novelty bonus only leads to the edge of what is known, where chance must try the rest. And where
    nothing has paid yet, returns vary only by their costs, and the agent would learn to keep still.
    """
    knob = at.random_share, at.random_share_min, at.random_share_max
    factor = _power_up_to(isv[at.band_step], steps, most)
    _band(isv, knob, at.return_variety, at.random_share_target, 1 / factor)
    least = isv[at.random_share_novelty] * min(isv[at.novelty], isv[at.mean_novelty])
    if isv[at.return_high] <= 0:
        least = max(least, isv[at.random_share_unpaid] * isv[at.search_left])
    isv[at.random_share] = max(isv[at.random_share], min(least, isv[at.random_share_max]))


def per_alpha(isv: Values) -> None:
    """Heavier tails of the TD errors lift α. It rises at once, and falls after three updates ask for that."""
    reading = isv[at.td_kurtosis] if math.isfinite(isv[at.td_kurtosis]) else 0
    low, high = isv[at.per_alpha_min], isv[at.per_alpha_max]
    gaussian = isv[at.per_alpha_gaussian]
    goal = _clamp(0.4 + 0.2 * max(0, reading - gaussian) / isv[at.per_alpha_lift], low, high)
    before = isv[at.per_alpha]
    count = isv[at.kurtosis_readings]
    if before == 0:
        isv[at.per_alpha] = goal
        isv[at.per_alpha_descents] = 0
        return
    sigma = math.sqrt(max(0, isv[at.kurtosis_deviations]) / (count - 1)) if count > 1 else 0
    # Without the cap, one early spike would raise the noise floor, and so hold α, for ever.
    if reading <= 0 or reading < max(isv[at.per_alpha_noise_floor], min(2 * sigma, gaussian / 2)):
        return
    weight = min(1, max(isv[at.per_alpha_step], isv[at.per_alpha_blend_floor]))
    after = float(np.float32(_clamp((1 - weight) * before + weight * goal, low, high)))
    isv[at.per_alpha_descents] = min(isv[at.per_alpha_descents] + 1, 3) if after < before else 0
    if after >= before or isv[at.per_alpha_descents] == 3:
        isv[at.per_alpha] = after


def reward_scale(isv: Values) -> None:
    if 0 < isv[at.return_peak] < math.inf:
        low, high = isv[at.reward_scale_min], isv[at.reward_scale_max]
        goal = _clamp(1 / (isv[at.reward_scale_headroom] * isv[at.return_peak]), low, high)
        is_first = isv[at.reward_scale_goal] == 0
        moved = goal if is_first else _toward(isv[at.reward_scale], goal, isv[at.reward_scale_rate])
        isv[at.reward_scale], isv[at.reward_scale_goal] = _clamp(moved, low, high), goal


def support(isv: Values) -> None:
    """Widens the support to cover the returns, and never narrows it.

    While the reward scale lags behind a first large reward, the scale's goal keeps the support from widening.
    """
    scale = isv[at.reward_scale]
    if not isv[at.reward_scale_frozen] and isv[at.reward_scale_goal] > 0:
        scale = min(scale, isv[at.reward_scale_goal])
    low, high = isv[at.return_low] * scale, isv[at.return_high] * scale
    if high - low < 1e18:
        isv[at.v_min], isv[at.v_max] = min(isv[at.v_min], low), max(isv[at.v_max], high)


def ppo_ratio_clamp(isv: Values) -> None:
    if present(isv[at.log_ratio_rms]):
        goal = math.exp(min(isv[at.ppo_ratio_clamp_sigmas] * isv[at.log_ratio_rms], 20))
        moved = _toward(isv[at.ppo_ratio_clamp], goal, isv[at.ppo_ratio_clamp_rate])
        isv[at.ppo_ratio_clamp] = _clamp(moved, isv[at.ppo_ratio_clamp_min], isv[at.ppo_ratio_clamp_max])


def gate_threshold(isv: Values, rate: float, steps: float, most: float) -> None:
    """Takes `steps` steps of the gates' law at once, on a rate of closed trades, by a factor of at most `most`."""
    if int(isv[at.update_step]) < int(isv[at.gate_warmup]):
        return
    smoothed = isv[at.trade_rate]
    target = isv[at.gate_target]
    smoothed = isv[at.trade_rate] = rate if smoothed == 0 else rate + 0.99**steps * (smoothed - rate)
    if isv[at.gate_threshold_frozen]:
        return
    tighten = _power_up_to(1 / isv[at.gate_adjust], steps, most)
    factor = 1 / tighten if smoothed < 0.2 * target else tighten if smoothed > 5 * target else 1
    for gate, low, high in (
        (at.gate_threshold, at.gate_threshold_min, at.gate_threshold_max),
        (at.gate_long, at.gate_return_min, at.gate_return_max),
        (at.gate_short, at.gate_return_min, at.gate_return_max),
    ):
        isv[gate] = _clamp(isv[gate] * factor, isv[low], isv[high])


def _band(isv: Values, knob: tuple[int, int, int], signal: int, target: int, factor_if_above: float) -> None:
    value, low, high = knob
    if present(isv[signal]):
        if isv[signal] > isv[target] * isv[at.band_width]:
            isv[value] *= factor_if_above
        elif isv[signal] < isv[target] / isv[at.band_width]:
            isv[value] /= factor_if_above
        isv[value] = _clamp(isv[value], isv[low], isv[high])


def _proportional(isv: Values, knob: tuple[int, int, int], signal: int, target: int, rises: bool) -> None:
    """Moves a knob toward a point between its bounds that its signal sets.

    This suits a knob with little hold on its signal, which a band law would wind from one bound to the other.
    """
    value, low, high = knob
    if present(isv[signal]):
        below = 1 / (1 + (isv[signal] / isv[target]) ** 2)
        goal = isv[high] * (isv[low] / isv[high] if isv[low] > 0 else WIDEST_RANGE) ** (below if rises else 1 - below)
        isv[value] = _clamp(_toward(isv[value], goal, isv[at.band_step] - 1), isv[low], isv[high])


def _toward(value: float, goal: float, rate: float) -> float:
    return _clamp(goal, value / (1 + rate), value * (1 + rate))


def _power_up_to(base: float, exponent: float, most: float) -> float:
    return math.exp(min(exponent * math.log(base), math.log(most)))


def _clamp(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))
