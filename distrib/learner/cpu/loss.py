"""The value, forecast, PPO and distillation losses, as their gradients at the logits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.learner.backend import Totals
from distrib.learner.cpu.forward import Passes
from distrib.learner.cpu.priorities import Indices
from distrib.learner.cpu.projection import project
from distrib.learner.cpu.sample import Batch
from distrib.model.acting import log_policy
from distrib.model.argmax import Mask, best_legal, expected_values, softmax
from distrib.model.choices import Choices
from distrib.model.gaps import gap_penalties, gaps_to_best
from distrib.model.network import Floats, Network

LARGEST_LOG_RATIO = 20.0
LOWEST_TEMPERATURE = 1e-12
_TINY = 1e-30


@dataclass(frozen=True)
class Loss:
    deltas: Floats  # [batch, outputs]: the loss's gradient at the logits
    errors: Floats  # of the prioritized rows: KL(target, online), or NaN if the row was not used
    td_errors: Floats  # of the prioritized rows: target value less online value, or NaN if the row was not used
    used: Mask
    totals: Totals


@dataclass(frozen=True)
class _Target:
    mass: Floats  # [batch × dimensions, atoms]
    value: Floats  # [batch]
    clipped_mass: Floats
    network_gaps: Floats  # between the online and the target network's values of the next action
    valid: Mask


@dataclass(frozen=True)
class _Policy:
    """The policy head over the legal actions, [batch, actions]. Both fields are 0 at an illegal action."""

    log_pi: Floats
    pi: Floats


Sums = dict[str, float]  # some of the fields of `Totals`


def loss(network: Network, batch: Batch, passes: Passes, atom_values: Floats, isv: Isv) -> Loss:
    """All the losses of a batch, whose first rows are the prioritized ones, and the rest fresh.

    With several dimensions, a row's value, error and target are the means of theirs.
    """
    choices, rows, split = network.choices, len(batch.rows), len(batch.importance)
    taken = choices.each(np.arange(rows)), batch.actions.ravel()
    target = _target(choices, batch, passes, atom_values, isv)
    errors = choices.mean(_divergences(target.mass, passes.now.value_logits[taken]))
    taken_values = choices.mean(passes.values[taken])
    advantages = td_errors = target.value - taken_values
    if network.has_policy_head:
        policy = _over_legal(passes.now.policy_logits, batch.legal[0])
        values = np.where(batch.legal[0], passes.values, 0)
        advantages = target.value - np.einsum("ij,ij->i", policy.pi, values)
    used = batch.valid & target.valid & np.isfinite(errors + advantages)

    value_deltas = value_loss(network, batch, passes.mass, target, isv)
    forecast_deltas, sums = forecast_loss(batch, passes.now.forecast_logits, used, isv)
    deltas = [value_deltas.reshape(rows, -1), forecast_deltas]
    if network.has_policy_head:
        policy_deltas, distillation_sums = distillation_loss(batch, policy, values, used, isv)
        fresh = split + np.flatnonzero(used[split:])
        ppo_deltas, ppo_sums = ppo_loss(batch, fresh, policy, advantages[fresh], isv)
        policy_deltas[fresh] += ppo_deltas
        deltas.append(policy_deltas)
        sums |= distillation_sums | ppo_sums

    all_deltas = np.concatenate(deltas, axis=1)
    all_deltas[~used] = 0
    trained = np.flatnonzero(used[:split])
    totals = Totals(
        skipped_rows=int(np.count_nonzero(batch.valid & ~used)),
        used_rows=int(np.count_nonzero(used)),
        mean_q=float(taken_values[used].sum()),
        prioritized_rows=len(trained),
        value_loss=float(batch.importance[trained] @ errors[trained]),
        td_error=float(np.abs(td_errors[trained]).sum()),
        target_gap=float(target.network_gaps[trained].sum()),
        clipped_mass=float(target.clipped_mass[trained].sum()),
        largest_error=float(errors[trained].max(initial=0)),
        **sums,
    )
    errors, td_errors = np.where(used, [errors, td_errors], np.nan)[:, :split]
    return Loss(all_deltas, errors, td_errors, used, totals)


def value_loss(network: Network, batch: Batch, mass: Floats, target: _Target, isv: Isv) -> Floats:
    """The gradient of Σ w · mean over d of KL(target_d ‖ Z_d(s, a_d)) over the prioritized rows, of importance w.

    With one dimension d, that is C51's loss (Bellemare et al., 2017). In a Box's, the KL is a mean over the bins near
    a_d, with the weights of `blur`. mass [batch, columns, atoms] is Z, and the result has its shape.
    """
    choices, split = network.choices, len(batch.importance)
    targets = target.mass[: split * len(choices)]
    weights = batch.importance / len(choices)
    deltas = np.zeros_like(mass)
    if any(network.ordered):
        shares = weights[:, None] * blur(network, batch.actions[:split], isv)
        row, column = np.nonzero(shares)
        targets = targets[row * len(choices) + choices.dimension_of[column]]
        deltas[row, column] = shares[row, column, None] * (mass[row, column] - targets)
    else:
        taken = choices.each(np.arange(split)), batch.actions[:split].ravel()
        deltas[taken] = choices.each(weights)[:, None] * (mass[taken] - targets)
    return deltas


def blur(network: Network, actions: NDArray[np.int32], isv: Isv) -> Floats:
    """How much of each dimension's target each of its columns gets, [rows, columns]: a triangle around the action.

    Neighbours in a Box are worth about the same, so early on they learn from each other, which makes a fine grid learn
    faster. The triangle narrows to the one bin as the run ends.
    """
    choices = network.choices
    planned = isv[at.planned_updates]
    left = max(1 - (isv[at.update_step] + isv[at.update_offset]) / planned, 0) if planned > 0 else 1
    steps = np.where(network.ordered, np.array(choices.counts) - 1, 0).astype(np.float32)
    reach = (1 + isv[at.action_blur] * np.float32(left) * steps)[choices.dimension_of]
    distances = np.abs(np.arange(choices.size) - actions.reshape(len(actions), -1)[:, choices.dimension_of])
    return np.maximum(1 - distances.astype(np.float32) / reach, 0) / reach


def forecast_loss(batch: Batch, logits: Floats, used: Mask, isv: Isv) -> tuple[Floats, Sums]:
    """The gradient of forecast_weight · Σ w · −log p(label) over the prioritized rows that have a label.

    logits [batch, bins] are those of p. A network with no forecast head has no bins.
    """
    split = len(batch.importance)
    deltas = np.zeros_like(logits)
    rows = np.flatnonzero(used[:split] & (batch.labels[:split] > 0) & bool(logits.size))
    if not len(rows):
        return deltas, {}
    forecast = softmax(logits[rows])
    weights = batch.importance[rows]
    truth = np.arange(len(rows)), batch.labels[rows] - 1
    cross_entropy = float(-weights @ np.log(forecast[truth] + _TINY))
    forecast[truth] -= 1
    deltas[rows] = isv[at.forecast_weight] * weights[:, None] * forecast
    return deltas, {"labelled_weight": float(weights.sum()), "forecast_loss": cross_entropy}


def distillation_loss(batch: Batch, policy: _Policy, values: Floats, used: Mask, isv: Isv) -> tuple[Floats, Sums]:
    """The gradient of λ · mean KL(softmax(Q / T) ‖ π) over all rows, with Q held fixed (Rusu et al., 2016).

    values [batch, actions] are Q, and the result has that shape.
    """
    legal = batch.legal[0]
    teacher = _over_legal(values / _temperature(values, legal, batch.valid, isv), legal)
    deltas = isv[at.q_distill_lambda] / max(1, int(batch.valid.sum())) * (policy.pi - teacher.pi)
    return deltas, {"distill_kl": float((teacher.pi * (teacher.log_pi - policy.log_pi))[used].sum())}


def ppo_loss(batch: Batch, rows: Indices, policy: _Policy, advantages: Floats, isv: Isv) -> tuple[Floats, Sums]:
    """The gradient of mean(−min(r·A, clip(r)·A) − entropy · H(π)) over the fresh rows (Schulman et al., 2017).

    A is the advantage over its running RMS. r is π(a) over the probability with which the actor took a, and is capped.
    The actor chose among the actions that its gates left, so r's π is over those too. The result is [rows, actions].
    """
    each = np.arange(len(rows))
    actions = batch.actions[rows]
    legal = batch.legal[0, rows]
    log_pi, pi = policy.log_pi[rows], policy.pi[rows]
    log_gated = log_policy(log_pi, legal & ~batch.gated[rows])
    square = isv[at.advantage_square]
    clip = isv[at.ppo_clip]
    cap = isv[at.ppo_ratio_clamp]
    normalised = advantages * (square**-0.5 if square > 0 else 0)
    log_ratios = (log_gated[each, actions] - batch.log_probs[rows]).clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    ratios = np.minimum(np.exp(log_ratios), cap)
    plain, clipped = ratios * normalised, ratios.clip(1 - clip, 1 + clip) * normalised
    slopes = plain * ((plain <= clipped) & (ratios < cap))
    entropies = -np.einsum("ij,ij->i", pi, log_pi)
    deltas = np.exp(log_gated) * slopes[:, None] + isv[at.entropy] * pi * (log_pi + entropies[:, None])
    deltas[each, actions] -= slopes

    choices = legal.sum(axis=1)
    return deltas / max(1, int(batch.valid[len(batch.importance) :].sum())), {
        "fresh_rows": len(rows),
        "ppo_loss": float(-np.minimum(plain, clipped).sum()),
        "advantage_square": float(advantages @ advantages),
        "policy_kl": float((np.expm1(log_ratios) - log_ratios).sum()),
        "outside_clip": int(np.count_nonzero(np.abs(np.expm1(log_ratios)) > clip)),
        "log_ratio_square": float(log_ratios @ log_ratios),
        "choice_rows": int(np.count_nonzero(choices > 1)),
        "policy_entropy": float((entropies / np.log(np.maximum(choices, 2))).sum()),
    }


def _target(choices: Choices, batch: Batch, passes: Passes, atom_values: Floats, isv: Isv) -> _Target:
    """Double DQN: the online network picks the next action, and the target network gives its distribution.

    That is the mean of those of the action's columns. For each dimension it is moved by the n-step return and by
    `_shifts`, and projected onto the atoms.
    """
    each = choices.each(np.arange(len(batch.rows)))
    places = best_legal(choices.split(passes.next_values), choices.split(batch.legal[1]))
    best = each, choices.columns(places).ravel()
    next_mass = choices.mean(softmax(passes.target_logits[best]))
    returns = choices.each(batch.returns) + _shifts(choices, batch, passes.values, isv)
    discounts = choices.each(batch.discounts)
    moved = project(choices.each(next_mass), returns, discounts, isv[at.v_min], isv[at.v_max])
    gaps = np.abs(choices.mean(passes.next_values[best]) - expected_values(next_mass, atom_values))
    valid = np.logical_and.reduce((moved.valid & (places >= 0)).reshape(len(batch.rows), -1), axis=1)
    return _Target(moved.mass, choices.mean(moved.mass @ atom_values), choices.mean(moved.clipped_mass), gaps, valid)


def _shifts(choices: Choices, batch: Batch, values: Floats, isv: Isv) -> Floats:
    """What is added to each dimension's target, [batch × dimensions].

    It loses the gap penalty of the column that was taken. And it gains what the other dimensions' choices cost beside
    their best, so that a column learns its value when the rest of the action is right. Without that, a column that was
    last tried while the rest was poor would look poor for ever.
    """
    taken = choices.each(np.arange(len(batch.rows))), batch.actions.ravel()
    gaps = choices.merge(gaps_to_best(choices.split(values), choices.split(batch.legal[0])))[taken]
    penalties = gap_penalties(gaps, isv)
    if len(choices) == 1:
        return -penalties
    regrets = (gaps - penalties).reshape(-1, len(choices))
    return (regrets.sum(axis=1, keepdims=True) - regrets).ravel() - penalties


def _divergences(target_mass: Floats, logits: Floats) -> Floats:
    """KL(target ‖ softmax(logits)) of each row."""
    log_mass = logits - logits.max(axis=1, keepdims=True)
    log_mass -= np.log(np.einsum("ij->i", np.exp(log_mass)))[:, None]
    return np.einsum("ij,ij->i", target_mass, np.log(target_mass + _TINY) - log_mass).clip(0)


def _over_legal(logits: Floats, legal: Mask) -> _Policy:
    log_pi = np.where(legal, log_policy(logits, legal), 0)
    return _Policy(log_pi, np.exp(log_pi) * legal)


def _temperature(values: Floats, legal: Mask, valid: Mask, isv: Isv) -> float:
    """Distillation's T: a share of the batch's mean gap between the best action and the others, in Q's own units."""
    others = legal.sum(axis=1) - 1
    best = np.where(legal, values, -np.inf).max(axis=1, keepdims=True)
    gaps = ((best - values) * legal).sum(axis=1) / others
    gaps = gaps[valid & np.isfinite(gaps)]
    return max(float(isv[at.distill_temperature] * gaps.sum() / max(1, len(gaps))), LOWEST_TEMPERATURE)
