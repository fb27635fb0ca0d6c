"""A user's own vector environment, in any of Gymnasium's three ways of starting the next episode."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from distrib.envs import arrays, contract, controls, masks, measures
from distrib.envs.batch import Batch, Step, View, layers_of, leaves
from distrib.episodes import Measures
from distrib.errors import DistribError
from distrib.model.argmax import Mask
from distrib.model.spaces import nested

_FINAL_KEYS = ("final_obs", "final_observation")

NOT_NEXT_STEP = (
    "This vector environment does not say how it resets, and it seems to start a new episode in the step that ends "
    "the last. Set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.SAME_STEP, or NEXT_STEP."
)
NO_LAST_OBSERVATION = (
    "This vector environment resets in the step that truncates an episode, and does not give that "
    "episode's last observation. Put it in info['final_obs'], as Gymnasium's vector environments do."
)


class Vector:
    """If the environment's arrays are on a GPU, this copies them to the host, and its actions to the GPU."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], is_lent: bool = False) -> None:
        """Environments that are lent stay open when this is closed."""
        contract.check_spaces(envs, "single_observation_space", "single_action_space")
        self.envs = envs
        self._is_lent = is_lent
        self._info: Mapping[str, Any] = {}
        self.count = envs.num_envs
        self.layers = layers_of(envs)
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self._actions = controls.described(self.action_space)
        self.mode = _stated_mode(envs)  # None until the environment says, or shows, which it is
        self.fetch_masks = _mask_fetcher(self.layers) if len(self._actions.maskable) else None
        self._ended = np.zeros(self.count, bool)
        self.library: arrays.Library | None = None  # of arrays on a GPU, once a reset has shown any

    def reset(self, seed: int) -> View:
        self._ended = np.zeros(self.count, bool)
        results = contract.reset_results(self.envs.reset(seed=seed))
        self.library = arrays.library_of(results[0])
        return self._view(*self._on_host(results))

    def step(self, actions: Any, wanted: Mask | None = None) -> Step:
        results = self.envs.step(self.library.from_host(actions) if self.library else actions)
        observations, rewards, terminated, truncated, info = self._on_host(contract.step_results(results))
        rewards = self._column(rewards, "reward", np.float64)
        terminated, truncated = self._column(terminated, "terminated", bool), self._column(truncated, "truncated", bool)
        view = self._view(observations, info)
        self._info = view.info
        ended = terminated | truncated
        mode = self.mode_after(info)
        self.check_resets(rewards, ended)
        if mode in (None, AutoresetMode.NEXT_STEP):
            return Step(view, rewards, terminated, truncated)
        if self.mode == AutoresetMode.DISABLED and ended.any():
            last = self._copied(view)
            restart = self._view(*self._on_host(contract.reset_results(self.reset_some(ended))))
            return Step(last, rewards, terminated, truncated, self._with_masks_kept(restart, last, ended))
        if not (ended if wanted is None else ended & wanted).any():
            return Step(view, rewards, terminated, truncated, restart=view)
        return Step(self._last_view(view, ended, truncated & ~terminated), rewards, terminated, truncated, view)

    def mode_after(self, info: Mapping[str, Any]) -> AutoresetMode | None:
        """The mode, now that a step has given this info."""
        if self.mode is None and any(key in info for key in _FINAL_KEYS):
            self.mode = AutoresetMode.SAME_STEP
        return self.mode

    def check_resets(self, rewards: NDArray[Any], ended: Mask) -> None:
        """Checks a step of a vector that is only assumed to reset in the next one, which must neither pay nor end."""
        if self.mode is None:
            if (self._ended & (ended | (rewards != 0))).any():
                raise DistribError(NOT_NEXT_STEP)
            self._ended = ended

    def reset_some(self, which: Mask) -> Any:
        """Gives the environment's own results. The mask is NumPy's, as Gymnasium specifies."""
        return self.envs.reset(options={"reset_mask": which.copy()})

    def measures(self, which: Mask) -> Measures:
        return measures.in_vector_info(self._info, which)

    def close(self) -> None:
        if not self._is_lent:
            self.envs.close()

    def _on_host(self, results: Any) -> Any:
        return arrays.to_host(results) if self.library else results

    def _view(self, observations: Any, info: Mapping[str, Any]) -> View:
        fetched = self._on_host(self.fetch_masks()) if self.fetch_masks else None
        return View(self.count, observations, self._masks(masks.in_info(info)), self._masks(fetched), dict(info))

    def _masks(self, given: Any) -> Any:
        if given is None or not len(self._actions.maskable):
            return None
        if not self._actions.is_discrete:
            return self._actions.flat_mask(given, (self.count,))
        is_ragged = isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object)
        return masks.stacked(given, self._actions) if is_ragged else given

    def _column(self, values: Any, name: str, dtype: type) -> NDArray[Any]:
        column: NDArray[Any] = np.array(values, dtype)
        if column.size != self.count:
            raise DistribError(
                f"The vector environment's {name} has shape {column.shape}. "
                f"Give one number for each of its {self.count} environments."
            )
        return column.reshape(self.count)

    def _leaves(self, observations: Any) -> dict[tuple[str | int, ...], NDArray[Any]]:
        return {path: np.array(reduce(getitem, path, observations)) for path, _ in leaves(self.observation_space)}

    def _copied(self, view: View) -> View:
        in_info, fetched = (None if it is None else np.array(it) for it in (view.info_masks, view.fetched_masks))
        return View(self.count, nested(self._leaves(view.observations)), in_info, fetched)

    def _with_masks_kept(self, restart: View, last: View, ended: Mask) -> View:
        """Keeps the last masks of the environments that were not reset, as a partial reset's info omits them."""
        if last.info_masks is None:
            return restart
        new = True if restart.info_masks is None else restart.info_masks
        kept = np.where(ended[:, None], new, last.info_masks)
        return View(self.count, restart.observations, kept, restart.fetched_masks, restart.info)

    def _last_view(self, view: View, ended: Mask, bootstraps: Mask) -> View:
        """Copies `view`, with the last observation of each ended episode in place of the first of the next."""
        final = last_observations(view.info)
        if final is None and bootstraps.any():
            raise DistribError(NO_LAST_OBSERVATION)
        last = self._leaves(view.observations)
        is_batched = isinstance(final, Mapping | tuple)
        for path, values in last.items() if final is not None else ():
            whole = reduce(getitem, path, final) if is_batched or not path else None
            if isinstance(whole, np.ndarray) and whole.shape == values.shape:  # as from a GPU, where thousands end
                values[ended] = whole[ended]
                continue
            for place in np.flatnonzero(ended).tolist():
                values[place] = reduce(getitem, (*path, place) if is_batched else (place, *path), final)
        final_info = view.info.get("final_info")
        final_masks = self._masks(masks.in_info(final_info)) if isinstance(final_info, Mapping) else None

        def spliced(going_on: Any, at_the_end: Any) -> Any:
            if going_on is None:
                return None
            return np.where(ended[:, None], True if at_the_end is None else at_the_end, going_on)

        return View(self.count, nested(last), spliced(view.info_masks, final_masks), spliced(view.fetched_masks, None))


def has_device_arrays(tried: Batch) -> bool:
    return isinstance(tried, Vector) and tried.library is not None


def last_observations(info: Mapping[str, Any]) -> Any:
    return next((info[key] for key in _FINAL_KEYS if key in info), None)


def _stated_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode | None:
    """The autoreset mode that a vector environment states, or None.

    Some releases of Gymnasium share one `metadata` between all vectors of a class, so the attribute comes first.
    """
    stated = getattr(envs.unwrapped, "autoreset_mode", None) or (envs.metadata or {}).get("autoreset_mode")
    if stated is None or isinstance(stated, AutoresetMode):
        return stated
    spelled = "".join(filter(str.isalpha, str(stated))).lower()
    for mode in AutoresetMode:
        if spelled == mode.value.lower():
            return mode
    raise DistribError(f"Unknown autoreset_mode {stated!r}. Give a member of gymnasium.vector.AutoresetMode.")


def _mask_fetcher(layers: list[Any]) -> masks.Fetch | None:
    for layer in layers:
        if layer.single_action_space != layers[0].single_action_space:
            return None
        if method := masks.method_of(layer):
            return method
    inner = layers[-1]
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", "action_masks")):
        return lambda: list(inner.call("action_masks"))
    return None
