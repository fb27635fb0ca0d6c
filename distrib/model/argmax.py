"""From logits to expected values, and to the greedy legal action."""

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.model.network import Floats

Mask = NDArray[np.bool_]

_LOWEST_EXPONENT = -50  # keeps probabilities clear of subnormal numbers, which many CPUs are slow on


def support(isv: Isv, atoms: int) -> NDArray[np.float32]:
    low, high = isv[at.v_min], isv[at.v_max]
    return low + np.arange(atoms, dtype=np.float32) * ((high - low) / np.float32(atoms - 1))


def softmax(logits: Floats) -> Floats:
    """The softmax over the last axis. All NaN where a logit is NaN or +inf, or every logit is -inf."""
    mass = logits - logits.max(axis=-1, keepdims=True)
    np.maximum(mass, _LOWEST_EXPONENT, out=mass)
    np.exp(mass, out=mass)
    mass /= np.einsum("...i->...", mass)[..., None]
    return mass


def expected_values(mass: Floats, atom_values: Floats) -> Floats:
    """The mean of each distribution, [..., atoms] -> [...].

    It avoids a BLAS product, whose rounding would differ between equal rows.
    """
    return np.einsum("...i,i->...", mass, atom_values)


def best_legal(scores: Floats, legal: Mask) -> NDArray[np.intp]:
    """For each row of [rows, actions], the index of the first largest legal and finite score, or -1 if none is."""
    usable = legal & np.isfinite(scores)
    best = np.where(usable, scores, -np.inf).argmax(axis=1)
    return np.where(usable[np.arange(len(best)), best], best, -1)
