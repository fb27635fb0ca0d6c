"""Trains on a gymnax environment, whose arrays stay on the GPU. It needs `pip install "jax[cuda13]" gymnax`.

    python examples/gymnax_games.py [NAME [STEPS]]

Without a GPU, JAX's arrays are on the host, and this is a vector environment like any other.
"""

import sys

import gymnasium as gym
import gymnax
import jax
from gymnax.environments.spaces import gymnax_space_to_gym_space

import distrib

STEPS_FOR_EACH_GAME = 3200


class Gymnax(gym.vector.VectorEnv):
    """Each step is one compiled call, which takes and gives JAX's arrays."""

    def __init__(self, num_envs, name="Breakout-MinAtar"):
        env, params = gymnax.make(name)
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.single_action_space = gymnax_space_to_gym_space(env.action_space(params))
        space = gymnax_space_to_gym_space(env.observation_space(params))
        if name.endswith("MinAtar"):  # its floats are all 0 or 1, and booleans take a quarter of the replay
            space = gym.spaces.Box(0, 1, space.shape, bool)
        self.single_observation_space = space

        def reset(key):
            key, own = jax.random.split(key)
            observation, state = env.reset(own, params)
            return (key, state), observation.astype(space.dtype)

        def step(carried, action):
            key, own = jax.random.split(carried[0])
            observation, state, reward, terminated, truncated, info = env.step(own, carried[1], action, params)
            last = {"final_obs": info["final_observation"].astype(space.dtype)}
            state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, carried[1])
            return (key, state), (observation.astype(space.dtype), reward, terminated, truncated, last)

        def reset_all(seed):
            carried, observations = jax.vmap(reset)(jax.random.split(jax.random.PRNGKey(seed), num_envs))
            return jax.tree.map(lambda it: it.astype(it.dtype), carried), observations  # no weak types: one compile

        self._reset, self._step = jax.jit(reset_all), jax.jit(jax.vmap(step))

    def reset(self, *, seed=None, options=None):
        self._carried, observations = self._reset(jax.device_put((seed or 0) % 2**31, jax.devices()[0]))
        return observations, {}

    def step(self, actions):
        self._carried, results = self._step(self._carried, actions)
        return results


def main(name="Breakout-MinAtar", steps="10M"):
    settings = distrib.Settings(steps=steps, eval_episodes=50, save_replay=False)
    # Given the class, distrib would choose the sizes, and JAX would compile for each. An instance is compiled once.
    games = Gymnax(min(max(settings.steps // STEPS_FOR_EACH_GAME, 16), 4096), name)
    summary = distrib.train(games, settings)
    print(f"{name}: {summary.eval_return:.1f} after {summary.steps:,} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
