"""The value, forecast, PPO and distillation losses, as their gradients at the logits."""

from dataclasses import dataclass

import numpy as np

from distrib.isv import Isv, at
from distrib.learner.backend import Totals
from distrib.learner.cpu.forward import Passes
from distrib.learner.cpu.priorities import Indices
from distrib.learner.cpu.projection import project
from distrib.learner.cpu.sample import Batch
from distrib.model.acting import log_policy
from distrib.model.argmax import Mask, best_legal, expected_values, softmax
from distrib.model.gaps import gap_penalties
from distrib.model.network import Floats

LARGEST_LOG_RATIO = 20.0
LOWEST_TEMPERATURE = 1e-12
_TINY = 1e-30


@dataclass(frozen=True)
class Loss:
    deltas: Floats  # [batch, outputs]: the loss's gradient at the logits
    errors: Floats  # of the prioritized rows: KL(target, online), or NaN if the row was not used
    td_errors: Floats  # likewise, signed
    used: Mask
    totals: Totals


def loss(batch: Batch, passes: Passes, atom_values: Floats, isv: Isv) -> Loss:
    each, split = np.arange(len(batch.rows)), len(batch.importance)
    legal, next_legal = batch.legal

    # Double DQN: the online network picks the next action, and the target network gives its atoms.
    best = best_legal(passes.next_values, next_legal)
    next_mass = softmax(passes.target_logits[each, best])
    returns = batch.returns - gap_penalties(passes.values, legal, isv)[each, batch.actions]
    goal = project(next_mass, returns, batch.discounts, isv[at.v_min], isv[at.v_max])
    goal_value = goal.mass @ atom_values

    logits = passes.now.value_logits[each, batch.actions]
    log_mass = logits - logits.max(axis=1, keepdims=True)
    log_mass -= np.log(np.einsum("ij->i", np.exp(log_mass)))[:, None]
    errors = np.einsum("ij,ij->i", goal.mass, np.log(goal.mass + _TINY) - log_mass).clip(0)
    log_pi = np.where(legal, log_policy(passes.now.policy_logits, legal), 0)
    pi, values = np.exp(log_pi) * legal, np.where(legal, passes.values, 0)
    advantages = goal_value - np.einsum("ij,ij->i", pi, values)
    used = batch.valid & goal.valid & (best >= 0) & np.isfinite(errors + advantages)

    value_deltas = np.zeros_like(passes.mass)
    weighted = batch.importance[:, None] * (passes.mass[each, batch.actions] - goal.mass)[:split]
    value_deltas[each[:split], batch.actions[:split]] = weighted

    log_teacher = np.where(legal, log_policy(values / _temperature(values, legal, batch.valid, isv), legal), 0)
    teacher = np.exp(log_teacher) * legal
    policy_deltas = isv[at.q_distill_lambda] / max(1, int(batch.valid.sum())) * (pi - teacher)

    fresh = split + np.flatnonzero(used[split:])
    ppo = _ppo(batch, fresh, log_pi[fresh], pi[fresh], advantages[fresh], isv)
    policy_deltas[fresh] += ppo.deltas / max(1, int(batch.valid[split:].sum()))

    forecast_deltas, forecast_loss = np.zeros_like(passes.now.forecast_logits), 0.0
    labelled = np.flatnonzero(used[:split] & (batch.labels[:split] > 0) & bool(forecast_deltas.size))
    if len(labelled):
        forecast, weights = softmax(passes.now.forecast_logits[labelled]), batch.importance[labelled]
        truth = np.arange(len(labelled)), batch.labels[labelled] - 1
        forecast_loss = float(-weights @ np.log(forecast[truth] + _TINY))
        forecast[truth] -= 1
        forecast_deltas[labelled] = isv[at.forecast_weight] * weights[:, None] * forecast

    deltas = np.concatenate([value_deltas.reshape(len(each), -1), forecast_deltas, policy_deltas], axis=1)
    deltas[~used] = 0

    taken_values = passes.values[each, batch.actions]
    td_errors = goal_value - taken_values
    gaps = np.abs(passes.next_values[each, best] - expected_values(next_mass, atom_values))
    prioritized, choices = np.flatnonzero(used[:split]), legal[fresh].sum(axis=1)
    totals = Totals(
        skipped_rows=int(np.count_nonzero(batch.valid & ~used)),
        prioritized_rows=len(prioritized),
        value_loss=float(batch.importance[prioritized] @ errors[prioritized]),
        td_error=float(np.abs(td_errors[prioritized]).sum()),
        target_gap=float(gaps[prioritized].sum()),
        clipped_mass=float(goal.clipped_mass[prioritized].sum()),
        largest_error=float(errors[prioritized].max(initial=0)),
        labelled_weight=float(batch.importance[labelled].sum()),
        forecast_loss=forecast_loss,
        fresh_rows=len(fresh),
        ppo_loss=float(ppo.losses.sum()),
        advantage_square=float(advantages[fresh] @ advantages[fresh]),
        policy_kl=float((np.expm1(ppo.log_ratios) - ppo.log_ratios).sum()),
        outside_clip=int(np.count_nonzero(np.abs(np.expm1(ppo.log_ratios)) > isv[at.ppo_clip])),
        log_ratio_square=float(ppo.log_ratios @ ppo.log_ratios),
        choice_rows=int(np.count_nonzero(choices > 1)),
        policy_entropy=float((ppo.entropies / np.log(np.maximum(choices, 2))).sum()),
        used_rows=int(np.count_nonzero(used)),
        distill_kl=float((teacher * (log_teacher - log_pi))[used].sum()),
        mean_q=float(taken_values[used].sum()),
    )
    errors, td_errors = np.where(used, [errors, td_errors], np.nan)[:, :split]
    return Loss(deltas, errors, td_errors, used, totals)


def _temperature(values: Floats, legal: Mask, valid: Mask, isv: Isv) -> float:
    """A share of the batch's mean gap between the best action and the others, so it has Q's units."""
    others = legal.sum(axis=1) - 1
    best = np.where(legal, values, -np.inf).max(axis=1, keepdims=True)
    gaps = ((best - values) * legal).sum(axis=1) / others
    gaps = gaps[valid & np.isfinite(gaps)]
    return max(float(isv[at.distill_temperature] * gaps.sum() / max(1, len(gaps))), LOWEST_TEMPERATURE)


@dataclass(frozen=True)
class _Ppo:
    deltas: Floats  # [rows, actions]
    losses: Floats
    log_ratios: Floats
    entropies: Floats


def _ppo(batch: Batch, rows: Indices, log_pi: Floats, pi: Floats, advantages: Floats, isv: Isv) -> _Ppo:
    """Each row's loss is −min(r·A, clip(r)·A) − entropy bonus, with r capped and A over its running RMS.

    r compares what the actor sampled, which is π over the actions that the gates left it.
    """
    each, actions, allowed = (
        np.arange(len(rows)),
        batch.actions[rows],
        batch.legal[0, rows] & ~batch.gated[rows],
    )
    log_gated = log_policy(log_pi, allowed)
    square, clip, cap = isv[at.advantage_square], isv[at.ppo_clip], isv[at.ppo_ratio_clamp]
    advantages = advantages * (square**-0.5 if square > 0 else 0)
    log_ratios = (log_gated[each, actions] - batch.log_probs[rows]).clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    ratios = np.minimum(np.exp(log_ratios), cap)
    plain, clipped = ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages
    slopes = plain * ((plain <= clipped) & (ratios < cap))
    entropies = -np.einsum("ij,ij->i", pi, log_pi)
    deltas = np.exp(log_gated) * slopes[:, None] + isv[at.entropy] * pi * (log_pi + entropies[:, None])
    deltas[each, actions] -= slopes
    return _Ppo(deltas, -np.minimum(plain, clipped), log_ratios, entropies)
