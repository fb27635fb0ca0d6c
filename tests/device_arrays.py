"""Vector environments whose arrays are on a GPU, or pass for that under the emulator."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from distrib.envs import arrays
from distrib.learner import devices
from tests.toys import Counting


class Pretended:
    """A host array that says that it is on a GPU, and counts the copies that are taken of it."""

    device = None
    copies = 0

    def __init__(self, array, device=None):
        self.array = np.array(array)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __array__(self, dtype=None, copy=None):
        Pretended.copies += 1
        return self.array.copy()

    def __array_namespace__(self):
        return SimpleNamespace(
            __name__="pretended", asarray=Pretended, from_dlpack=lambda other: Pretended(np.from_dlpack(other))
        )


def converters(library):
    """Functions that put an array on the device, and that take one of this library's off it."""
    if library == "pretended":
        return Pretended, lambda it: it.array
    module = pytest.importorskip(library)
    if library == "torch":
        return lambda it: module.tensor(it, device="cuda"), lambda it: it.cpu().numpy()
    if library == "cupy":
        return module.asarray, lambda it: it.get()
    return module.numpy.asarray, lambda it: np.asarray(it.block_until_ready())


class OnDevice(gym.vector.VectorWrapper):
    """Gives a vector's results in a library's arrays, and takes actions only in those."""

    def __init__(self, envs, library):
        super().__init__(envs)
        self._put, self._get = converters(library)

    def reset(self, **options):
        observations, info = self.env.reset(**options)
        return arrays.mapped(self._put, (observations, _mask_in(info)))

    def step(self, actions):
        *results, info = self.env.step(arrays.mapped(self._get, actions))
        last = _mask_in(info)
        if "final_obs" in info:
            shown, space = iterate(self.observation_space, results[0]), self.single_observation_space
            each = [now if final is None else final for now, final in zip(shown, info["final_obs"], strict=True)]
            last["final_obs"] = concatenate(space, each, create_empty_array(space, self.num_envs))
            last["final_info"] = _mask_in(info["final_info"])
        return arrays.mapped(self._put, (*results, last))


def _mask_in(info):
    return {"action_mask": info["action_mask"]} if "action_mask" in info else {}


def on_device(make, mode, library):
    return lambda num_envs: OnDevice(gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode), library)


def counting(num_envs):
    library = "pretended" if devices.cuda_device().name.startswith("an emulated") else "cupy"
    return on_device(Counting, gym.vector.AutoresetMode.SAME_STEP, library)(num_envs)
