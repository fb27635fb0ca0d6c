"""How actions are chosen: tempered Thompson sampling, sampling the policy head, and greedily."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distrib.errors import DistribError
from distrib.model.argmax import Mask, expected_values, softmax
from distrib.model.network import Floats, Outputs

Actions = NDArray[np.intp]
Head = Literal["q", "policy"]

MASK_FORM = "A mask has one entry for each action: 1 or True if it is legal, and 0 or False if not."


def legal_actions(mask: ArrayLike, actions: int) -> Mask:
    """Checks a mask, and returns it as booleans [rows, actions].

    A state with no legal action, as many terminal states are, allows them all.
    """
    given = np.asarray(mask)
    if given.shape[1:] != (actions,):
        raise DistribError(f"action_mask has shape {given.shape[1:]}, but there are {actions} actions. {MASK_FORM}")
    if given.dtype.kind not in "bu":
        if given.dtype.kind not in "ifO":
            raise DistribError(f"action_mask holds {given.dtype.name} values. {MASK_FORM}")
        given = given.astype(np.float64)
        if (odd := ~((given >= 0) & (given < np.inf))).any():  # such as 0 and -inf, which would be read backwards
            raise DistribError(f"action_mask holds {given[odd][0]:g}. {MASK_FORM}")
    legal = given.astype(bool)
    return legal | ~legal.any(axis=1, keepdims=True)


def legal_under(masks: Iterable[ArrayLike | None], rows: int, actions: int) -> Mask:
    """The actions that all of the masks allow. A mask that is None allows everything."""
    given = [legal_actions(mask, actions) for mask in masks if mask is not None]
    if len(given) > 1:
        return legal_actions(np.logical_and.reduce(given), actions)
    return given[0] if given else np.ones((rows, actions), bool)


def pick(scores: Floats, legal: Mask) -> Actions:
    """The legal action with the highest score. It is legal even when no score is a number."""
    return np.where(legal, np.fmax(scores, np.finfo(np.float32).min), -np.inf).argmax(axis=1)


def greedy(outputs: Outputs, atom_values: Floats, legal: Mask, head: Head) -> Actions:
    if head == "policy":
        return pick(outputs.policy_logits, legal)
    return pick(expected_values(softmax(outputs.value_logits), atom_values), legal)


def thompson(
    value_logits: Floats, atom_values: Floats, legal: Mask, kappa: float, rng: np.random.Generator
) -> tuple[Actions, Actions]:
    """The argmax of Q + κ(z − Q), with z drawn from each action's distribution; and the argmax of Q."""
    mass = softmax(value_logits)
    values = expected_values(mass, atom_values)
    levels = rng.random((*values.shape, 1), np.float32)
    drawn = atom_values[(mass[..., :-1].cumsum(axis=-1) <= levels).sum(axis=-1)]
    return pick(values + kappa * (drawn - values), legal), pick(values, legal)


def log_policy(policy_logits: Floats, legal: Mask) -> Floats:
    """Log-probabilities over the legal actions, and -inf for the others."""
    shifted = np.where(legal, policy_logits, -np.inf)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def sample_policy(policy_logits: Floats, legal: Mask, rng: np.random.Generator) -> tuple[Actions, Floats]:
    """Actions drawn from the policy head, and their log-probabilities."""
    log_probs = log_policy(policy_logits, legal)
    actions = pick(log_probs + rng.gumbel(size=log_probs.shape), legal)
    return actions, log_probs[np.arange(len(actions)), actions]
