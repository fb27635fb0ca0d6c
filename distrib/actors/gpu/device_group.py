"""A vector environment whose arrays are on the device. Only its rewards and its episodes' ends reach the host."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AutoresetMode

from distrib.actors.gpu import source
from distrib.actors.gpu.chooser import Weights
from distrib.actors.gpu.exchange import Exchange, array_of
from distrib.actors.gpu.group import Group
from distrib.actors.gpu.program import Program
from distrib.actors.tally import Tally
from distrib.envs import arrays, contract, masks
from distrib.envs.vectors import NO_LAST_OBSERVATION, Vector, last_observations
from distrib.errors import DistribError
from distrib.model.spaces import Spaces


def can_stay_on_device(spaces: Spaces) -> bool:
    """Traces, and the masks of an action with several dimensions, are worked out on the host."""
    return not spaces.memory and (spaces.action_space.is_discrete or not (spaces.masked or spaces.mask_path))


class DeviceGroup(Group):
    def __init__(
        self, program: Program, weights: Weights, index: int, seed: int, vector: Vector, env_seed: int
    ) -> None:
        super().__init__(program, weights, index, seed, Tally(vector.count))
        self._vector = vector
        observations, info = contract.reset_results(vector.envs.reset(seed=env_seed))
        library = arrays.library_of(observations)
        if library is None:
            raise DistribError("The environment's arrays were on a GPU when it was tried out, and now they are not.")
        self._exchange = Exchange(program, self.writer, library)
        self._read(observations, info)
        self.writer.record(source.FIRST)

    def step(self) -> None:
        vector, exchange, writer = self._vector, self._exchange, self.writer
        self._choose()
        results = vector.envs.step(exchange.actions(self._chooser.columns.address))
        observations, rewards, terminated, truncated, info = contract.step_results(results)
        mode = vector.mode_after(info)
        last = last_observations(info) if mode == AutoresetMode.SAME_STEP else None
        exchange.read_outcomes(rewards, terminated, truncated)
        self._read(observations, info, last, restarted=mode == AutoresetMode.SAME_STEP)
        writer.record(source.STEP)
        if mode == AutoresetMode.SAME_STEP:
            writer.record(source.RESTART)
        outcomes = writer.outcomes.fetched()
        exchange.give_back()

        rewards, terminated, ended = (outcomes[name].copy() for name in ("reward", "terminated", "ended"))
        vector.check_resets(rewards, ended)
        if mode == AutoresetMode.SAME_STEP and last is None and (ended & ~terminated).any():
            raise DistribError(NO_LAST_OBSERVATION)
        if mode == AutoresetMode.DISABLED and ended.any():
            self._read(*contract.reset_results(vector.reset_some(ended)))
            writer.record(source.RESTART)
        self._count(rewards, terminated, ended, mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED))

    def _read(self, observations: Any, info: Mapping[str, Any], last: Any = None, restarted: bool = False) -> None:
        """If ended episodes have `restarted`, `last` and the final info are what those showed before."""
        spaces = self._program.spec.spaces
        self._exchange.read_observations(observations, last)
        both = observations, observations if last is None else last
        pairs = [(array_of(part, both[0]), array_of(part, both[1])) for part in spaces.mask_parts]
        if spaces.masked:
            final = info.get("final_info")
            pairs.append((masks.in_info(info), masks.in_info(final) if isinstance(final, Mapping) else None))
            if self._vector.fetch_masks:
                pairs.append((self._vector.fetch_masks(), None))
        self._exchange.read_masks(pairs, restarted)
