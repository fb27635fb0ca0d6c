"""Drawing a batch from the pool, and summing its n-step returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.learner.backend import Shapes
from distrib.learner.cpu.hashing import random_bits
from distrib.learner.cpu.insert import Pool
from distrib.learner.cpu.priorities import Indices
from distrib.model.argmax import Mask
from distrib.model.network import Floats
from distrib.model.scales import Scales


@dataclass(frozen=True)
class Batch:
    """The rows of one update: the prioritized ones, then the fresh ones."""

    rows: Indices  # in the pool
    valid: Mask
    importance: Floats  # of the prioritized rows; they sum to 1
    observations: NDArray[Any]  # [2, batch, inputs], scaled: before the action, and where the return bootstraps
    legal: Mask  # [2, batch, actions]
    gated: Mask  # [batch, actions]
    labels: NDArray[np.uint8]
    actions: NDArray[np.int32]  # [batch, *action's shape]: columns of the head
    log_probs: Floats
    returns: Floats  # scaled
    discounts: Floats


def draw_rows(pool: Pool, shapes: Shapes, seed: int, step: int) -> Indices:
    bits = random_bits(seed, step, shapes.batch)
    split = shapes.prioritized_rows
    uniforms = (bits[: len(pool.priorities.levels), :split] >> np.uint64(40)).astype(np.float32) / np.float32(2**24)
    filled = np.uint64(pool.filled_fresh_pages * shapes.page_format.steps)
    fresh = (bits[0, split:] >> np.uint64(32)) * filled >> np.uint64(32)
    return np.concatenate([pool.priorities.draw(uniforms), shapes.pool_rows + fresh.astype(np.intp)])


def gather(pool: Pool, shapes: Shapes, rows: Indices, isv: Isv, scales: Scales) -> Batch:
    """Reads the rows into a batch, and sums their returns with the present γ, n, reward scale and novelty.

    A return stops at an episode's or a page's end.
    """
    pages = pool.pages
    steps = shapes.page_format.steps
    page, first = np.divmod(rows, steps)
    n_step = int(isv[at.n_step] + np.float32(0.5))
    ahead = first[:, None] + np.arange(n_step)
    window = page[:, None], np.minimum(ahead, steps - 1)
    terminated = pages["terminated"][window]
    counts = pages["valid"][window] & (ahead < steps)
    counts[:, 1:] &= ~terminated[:, :-1]
    counts = np.logical_and.accumulate(counts, axis=1)
    valid = counts[:, 0]
    taken = counts.sum(axis=1)
    powers = isv[at.gamma] ** np.arange(n_step + 1, dtype=np.float32)
    returns = np.where(counts, pages["rewards"][window], 0) @ powers[:-1] * isv[at.reward_scale]
    if isv[at.novelty] > 0:
        returns += (counts * pool.visits.novelties(*window)) @ powers[:-1] * isv[at.novelty]
    discounts = powers[taken] * ~(counts & terminated).any(axis=1)

    ends = page, np.stack([first, first + taken])
    observations = scales.apply(shapes.page_format.observations(pages, *ends))
    legal = pages["legal"][ends]
    log_probs = pages["log_probs"][page, first]
    observations[:, ~valid], legal[:, ~valid], log_probs[~valid] = 0, True, 0

    split = shapes.prioritized_rows
    importance = np.where(valid[:split], pool.priorities.levels[0][rows[:split]] ** -isv[at.per_beta], 0)
    importance /= importance.sum() or 1
    gated, labels = np.zeros_like(legal[0]), np.zeros(len(rows), np.uint8)
    actions = pages["actions"][page, first]
    if shapes.page_format.action_shape:  # a row that is not valid may hold zeros
        actions[~valid] = shapes.network.choices.firsts
    if shapes.page_format.trading:
        gated, labels = pages["gated"][page, first] & valid[:, None], pages["labels"][page, first]
    return Batch(rows, valid, importance, observations, legal, gated, labels, actions, log_probs, returns, discounts)
