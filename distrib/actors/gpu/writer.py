"""Cutting each environment's steps into pages on the device. The host only counts the rows."""

import numpy as np
from numpy.typing import NDArray

from distrib.actors.gpu import source
from distrib.actors.gpu.program import Program
from distrib.errors import DistribError
from distrib.learner.cuda.device_pages import PageBuffer
from distrib.learner.cuda.layout import THREADS
from distrib.learner.cuda.transfers import Paired
from distrib.model.argmax import Mask
from distrib.replay.pages import StackBroken


class DeviceWriter:
    """The twin of `PageWriter`. It reads `sights` and `outcomes`, which its owner fills.

    The first half of `sights` is where a step led, and the second is what the environments show after any restart.
    """

    def __init__(self, program: Program, by_policy: Mask, players: np.uint64) -> None:
        self._program = program
        self._by_policy = by_policy
        self._players = players
        self._envs = envs = program.spec.envs
        blank = program.spec.page_format.blank(source.OPEN_PAGES * envs)
        blank["by_policy"] = np.tile(by_policy, source.OPEN_PAGES)
        self.pages = program.upload(blank)
        self.sights = Paired(program.device, source.sight(program.shapes), 2 * envs)
        self.outcomes = Paired(program.device, source.OUTCOME, envs)
        self.troubles = Paired(program.device, source.TROUBLES, 1)
        self._threads = 32 if program.spec.network.inputs < THREADS else THREADS
        self._listed = Paired(program.device, np.int32, 2 * envs)
        self._rows, self._steps = np.zeros((2, envs), np.int64)  # rows ever written; steps in the open page
        self._full, self._full_steps = np.zeros((2, 0), np.int64)  # each full page's place, and its steps

    def record(self, moment: int) -> None:
        """Launches the writing of a row, or of the first observations. `count` must follow each row."""
        sights = self.sights.address + np.uint64(self.sights.host.nbytes // 2 * (moment == source.RESTART))
        arguments = sights, self.outcomes.address, self._players, self.pages, self.troubles.address
        self._program.launch("record", self._envs, self._threads, np.int32(moment), *arguments)

    def count(self, valid: Mask | bool, only: Mask | bool = True) -> None:
        """Notes a row that `record` has written for these environments."""
        page_steps = self._program.spec.page_format.steps
        self._rows += only
        self._steps += valid
        if len(envs := np.flatnonzero((self._rows % page_steps == 0) & only)):
            in_ring = (self._rows[envs] // page_steps - 1) % source.OPEN_PAGES
            self._full = np.concatenate([self._full, in_ring * self._envs + envs])
            self._full_steps = np.concatenate([self._full_steps, self._steps[envs]])
            self._steps[envs] = 0

    def hand_over(self, chunk: PageBuffer) -> int:
        """Moves the full pages into the chunk, as far as it has room, and gives their steps.

        No row may be written while full pages are left, and the device must be waited for before the next call.
        """
        if not (count := min(len(self._full), chunk.room)):
            return 0
        listed, steps = self._full[:count], int(self._full_steps[:count].sum())
        self._full, self._full_steps = self._full[count:], self._full_steps[count:]
        self._listed.host[:count] = listed
        self._listed.send(count)
        place = np.uint64(chunk.extend(self._by_policy[listed % self._envs]))
        self._program.launch("gather", count, THREADS, self.pages, self._listed.address, place)
        return steps

    def check(self) -> None:
        """Raises what the kernels have found wrong with the observations."""
        troubles: NDArray[np.void] = self.troubles.fetched()
        if troubles["outside_space"][0]:
            raise DistribError("An observation is outside the environment's observation space.")
        if troubles["stack_broken"][0]:
            raise StackBroken("The environment's images are no longer a stack of frames.")
