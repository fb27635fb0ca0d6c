"""Traders with the agent's turnover and none of its timing: what luck alone would have earned."""

from itertools import pairwise

import numpy as np

from distrib.market.features import Numbers
from distrib.market.play import Ledger, episode_starts

_FEWEST, _MOST = 40, 200
_DECISIONS = 4_000_000  # that all draws together play, which bounds their time on a long span


def draws_for(decisions: int) -> int:
    return min(max(_DECISIONS // decisions, _FEWEST), _MOST)


def random_targets(ledger: Ledger, episode_steps: int, draws: int, rng: np.random.Generator) -> Numbers:
    """[draws, decisions]: the agent's own positions in lots, with each episode's in reverse, and with a random sign.

    The times for which it held each are shuffled, and so are its waits between trades.
    """
    units = ledger.positions / ledger.terms.lot_size
    targets = np.zeros((draws, len(units)))
    for start, stop in pairwise([*episode_starts(ledger.tape, episode_steps), len(units)]):
        held = units[start : stop - 1][::-1]  # the last step is flat
        firsts = np.flatnonzero(np.diff(held, prepend=np.inf))
        positions = held[firsts]
        lengths = np.tile(np.diff(firsts, append=len(held)), (draws, 1))
        for kind in (positions == 0, positions != 0):
            lengths[:, kind] = rng.permuted(lengths[:, kind], axis=1)
        signed = rng.choice([-1, 1], (draws, 1)) * positions
        targets[:, start : stop - 1] = signed.ravel().repeat(lengths.ravel()).reshape(draws, len(held))
    return targets
