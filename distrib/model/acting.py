"""How actions are chosen: tempered Thompson sampling, sampling the policy head, and greedily."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.model.argmax import Mask, expected_values, softmax
from distrib.model.choices import Choices
from distrib.model.network import Floats, Outputs

Actions = NDArray[np.intp]
Head = Literal["q", "policy"]


def pick(scores: Floats, legal: Mask) -> Actions:
    """The legal action with the highest score. It is legal even when no score is a number."""
    return np.where(legal, np.fmax(scores, np.finfo(np.float32).min), -np.inf).argmax(axis=1)


def best_columns(scores: Floats, legal: Mask, choices: Choices) -> Actions:
    """The action that has the legal column with the highest score in each dimension."""
    return choices.columns(pick(choices.split(scores), choices.split(legal)))


def greedy(outputs: Outputs, atom_values: Floats, legal: Mask, head: Head, choices: Choices) -> Actions:
    if head == "policy":
        return pick(outputs.policy_logits, legal)
    return best_columns(expected_values(softmax(outputs.value_logits), atom_values), legal, choices)


def thompson(
    value_logits: Floats, atom_values: Floats, kappa: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The scores Q + κ(z − Q), with z drawn from each column's distribution; and Q."""
    mass = softmax(value_logits)
    values = expected_values(mass, atom_values)
    levels = rng.random((*values.shape, 1), np.float32)
    drawn = atom_values[(mass[..., :-1].cumsum(axis=-1) <= levels).sum(axis=-1)]
    return values + kappa * (drawn - values), values


def log_policy(policy_logits: Floats, legal: Mask) -> Floats:
    """Log-probabilities over the legal actions, and -inf for the others."""
    shifted = np.where(legal, policy_logits, -np.inf)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def sample_policy(
    policy_logits: Floats, legal: Mask, best: Actions, settled: float, rng: np.random.Generator
) -> tuple[Actions, Floats]:
    """Actions from the policy head, or the `best` ones with a chance of `settled`; and their log-probabilities."""
    log_probs = log_policy(policy_logits, legal)
    actions = settle(pick(log_probs + rng.gumbel(size=log_probs.shape), legal), best, settled, rng)
    by_the_head = np.exp(log_probs[np.arange(len(actions)), actions])
    return actions, np.log((1 - settled) * by_the_head + settled * (actions == best))


def settled_share(isv: Isv) -> float:
    """The share of steps that do not explore. It rises as the search ends, so that a run ends on its own policy."""
    return float(isv[at.settling] * (1 - isv[at.search_left]))


def settle(actions: Actions, best: Actions, settled: float, rng: np.random.Generator) -> Actions:
    return np.where(rng.random(len(actions)) < settled, best, actions) if settled else actions
