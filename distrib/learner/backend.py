"""The interface that both back ends meet, and the plain data that crosses it."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv
from distrib.model.network import Network
from distrib.model.scales import UNSCALED, Scales
from distrib.model.snapshot import Snapshot
from distrib.pending import Pending
from distrib.replay.pages import Behaviour, PageFormat, Pages

Slots = NDArray[np.int32]
Errors = NDArray[np.float32]


@dataclass(frozen=True)
class Shapes:
    """Everything about an update that is fixed for a run. The CUDA back end compiles these in."""

    network: Network
    page_format: PageFormat
    batch: int
    pool_pages: int
    fresh_pages: int  # a ring of the newest pages that acted by the policy head, kept after the pool's

    @property
    def fresh_rows(self) -> int:
        """The batch's last rows, drawn uniformly from the fresh ring."""
        return self.batch // 4 if self.fresh_pages else 0

    @property
    def prioritized_rows(self) -> int:
        return self.batch - self.fresh_rows

    @property
    def work(self) -> int:
        """Roughly how many multiplications one forward pass of a batch takes."""
        return self.batch * self.network.work

    @property
    def pool_rows(self) -> int:
        return self.pool_pages * self.page_format.steps


@dataclass
class Counters:
    """Counts that must stay exact, where a float32 would stop at 2^24."""

    updates: int = 0
    kurtosis_readings: int = 0
    skipped_new_rows: int = 0  # arrived with a number that is not finite
    skipped_drawn_rows: int = 0  # gave such a number in an update
    skipped_updates: int = 0  # had a gradient that is not finite
    skipped_in_a_row: int = 0


@dataclass(frozen=True)
class State:
    """All that a back end has learned. With the pool, it decides every later update."""

    weights: NDArray[np.float32]
    target: NDArray[np.float32]
    first_moment: NDArray[np.float32]
    second_moment: NDArray[np.float32]
    isv: Isv
    counters: Counters = field(default_factory=Counters)
    scales: Scales = UNSCALED

    @staticmethod
    def initial(weights: NDArray[np.float32], isv: Isv, scales: Scales = UNSCALED) -> "State":
        return State(weights, weights.copy(), np.zeros_like(weights), np.zeros_like(weights), isv, scales=scales)

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.weights, self.isv, self.scales)


@dataclass(frozen=True)
class Reading:
    snapshot: Snapshot
    counters: Counters


@dataclass(frozen=True)
class Placement:
    """Where some pages go. No two share a slot."""

    slots: Slots  # in the pool
    fresh_slots: Slots  # -1 for a page that stays out of the fresh ring
    new_pages: int  # how many pages, from the first, have never been in the pool
    filled_pages: int  # pool slots in use, afterwards
    filled_fresh_pages: int


class Backend(Protocol):
    """Holds the pool and runs updates. Work is done in the order asked, but a call may return before it is."""

    device: str
    updates_at_once: int  # about a tenth of a second's worth

    def insert(self, pages: Pages, placement: Placement) -> None: ...

    def update(self, count: int, behaviour: Behaviour) -> None:
        """Runs `count` ≥ 1 updates. The controllers of the first take in `behaviour`."""

    def rescale(self, scales: Scales) -> None:
        """Sets the input scales for the updates and the snapshots that follow."""

    def read(self) -> Pending[Reading]: ...

    def errors(self, first_slot: int, count: int) -> Pending[Errors]:
        """[count, steps]: the raw errors of consecutive pool slots, wrapping around."""

    def pages(self, first_slot: int, count: int) -> Pages:
        """The pages in consecutive pool slots, with their present errors."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


@dataclass(frozen=True)
class Totals:
    """What one update measured: sums over the rows of the kind named first in each group."""

    skipped_rows: float = 0

    prioritized_rows: float = 0
    value_loss: float = 0
    td_error: float = 0
    target_gap: float = 0
    clipped_mass: float = 0
    largest_error: float = 0  # a maximum, not a sum

    labelled_weight: float = 0  # the importance of the prioritized rows that have a label
    forecast_loss: float = 0

    fresh_rows: float = 0
    ppo_loss: float = 0
    advantage_square: float = 0
    policy_kl: float = 0
    outside_clip: float = 0
    log_ratio_square: float = 0

    choice_rows: float = 0  # fresh, and with more than one legal action
    policy_entropy: float = 0

    used_rows: float = 0
    distill_kl: float = 0
    mean_q: float = 0
