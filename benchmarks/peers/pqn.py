"""PQN (Gallici et al., 2024) on one of gymnax's MinAtar games, with its published settings, all in one `jit`.

    python benchmarks/peers/pqn.py GAME [STEPS [SEED]]

It prints one line of JSON. A test's return is the mean of the first episodes of 128 greedy environments.
"""

import json
import sys
import time

import gymnax
import jax
import jax.numpy as jnp
import optax

ENVS, ROLLOUT, EPOCHS, MINIBATCHES = 128, 32, 2, 32
GAMMA, LAMBDA, RATE, LARGEST_NORM = 0.99, 0.65, 5e-4, 10
LAST_EPSILON, EXPLORING_SHARE = 0.05, 0.1
FILTERS, HIDDEN = 16, 128
TESTS, TEST_ENVS = 20, 128


def initial_weights(key, observation_shape, actions):
    height, width, planes = observation_shape
    shapes = (3, 3, planes, FILTERS), ((height - 2) * (width - 2) * FILTERS, HIDDEN), (HIDDEN, actions)
    makers = jax.nn.initializers.he_normal(), jax.nn.initializers.he_normal(), jax.nn.initializers.lecun_normal()
    layers = [
        {"weight": make(own, shape), "bias": jnp.zeros(shape[-1])}
        for make, own, shape in zip(makers, jax.random.split(key, 3), shapes, strict=True)
    ]
    for layer in layers[:2]:
        layer |= {"gain": jnp.ones_like(layer["bias"]), "shift": jnp.zeros_like(layer["bias"])}
    return layers


def q_values(weights, observations):
    def activated(sums, layer):
        return jax.nn.relu(jax.nn.standardize(sums + layer["bias"], epsilon=1e-6) * layer["gain"] + layer["shift"])

    convolution, hidden, head = weights
    sums = jax.lax.conv_general_dilated(
        observations / 255, convolution["weight"], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    features = activated(sums, convolution).reshape(len(observations), -1)
    return activated(features @ hidden["weight"], hidden) @ head["weight"] + head["bias"]


def lambda_returns(rewards, ended, next_values):
    """Peng's Q(λ), from the last step back. All are [steps, envs]."""

    def earlier(later, step):
        reward, is_over, next_value = step
        target = reward + GAMMA * (1 - is_over) * ((1 - LAMBDA) * next_value + LAMBDA * later)
        return target, target

    return jax.lax.scan(earlier, next_values[-1], (rewards, ended, next_values), reverse=True)[1]


def trainer(game, steps):
    env, params = gymnax.make(game)
    rounds_between_tests = max(1, steps // (ENVS * ROLLOUT * TESTS))
    rounds = rounds_between_tests * TESTS
    epsilon = optax.linear_schedule(1, LAST_EPSILON, max(1, int(EXPLORING_SHARE * rounds)))
    rate = optax.linear_schedule(RATE, 0, rounds * EPOCHS * MINIBATCHES)
    optimiser = optax.chain(optax.clip_by_global_norm(LARGEST_NORM), optax.radam(rate))

    def reset(key, count):
        return jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)

    def step(key, states, actions):
        keys = jax.random.split(key, len(actions))
        observations, states, rewards, over, cut, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, states, actions, params)
        return (observations, states), rewards, over | cut

    def test(weights, key):
        def play(carried, key):
            (observations, states), returns, playing = carried
            envs, rewards, ended = step(key, states, q_values(weights, observations).argmax(axis=1))
            return (envs, returns + rewards * playing, playing & ~ended), None

        first, rest = jax.random.split(key)
        start = reset(first, TEST_ENVS), jnp.zeros(TEST_ENVS), jnp.ones(TEST_ENVS, bool)
        return jax.lax.scan(play, start, jax.random.split(rest, params.max_steps_in_episode))[0][1].mean()

    def learn(learner, minibatch):
        def loss(weights):
            observations, actions, targets = minibatch
            taken = jnp.take_along_axis(q_values(weights, observations), actions[:, None], axis=1)[:, 0]
            return 0.5 * jnp.square(taken - targets).mean()

        weights, moments = learner
        changes, moments = optimiser.update(jax.grad(loss)(weights), moments)
        return (optax.apply_updates(weights, changes), moments), None

    def one_round(carried, number_and_key):
        learner, envs = carried
        number, key = number_and_key

        def act(envs, key):
            for_choice, for_action, for_step = jax.random.split(key, 3)
            values = q_values(learner[0], envs[0])
            is_random = jax.random.uniform(for_choice, (ENVS,)) < epsilon(number)
            actions = jnp.where(
                is_random, jax.random.randint(for_action, (ENVS,), 0, env.num_actions), values.argmax(1)
            )
            later, rewards, ended = step(for_step, envs[1], actions)
            return later, (envs[0], actions, rewards, ended, values.max(axis=1))

        def epoch(learner, key):
            order = jax.random.permutation(key, ENVS * ROLLOUT).reshape(MINIBATCHES, -1)
            return jax.lax.scan(learn, learner, [it.reshape(-1, *it.shape[2:])[order] for it in rows])[0], None

        for_acting, for_epochs = jax.random.split(key)
        envs, (observations, actions, rewards, ended, values) = jax.lax.scan(
            act, envs, jax.random.split(for_acting, ROLLOUT)
        )
        next_values = jnp.concatenate([values[1:], q_values(learner[0], envs[0]).max(axis=1)[None]])
        rows = observations, actions, lambda_returns(rewards, ended, next_values)
        return (jax.lax.scan(epoch, learner, jax.random.split(for_epochs, EPOCHS))[0], envs), None

    def until_a_test(carried, numbers_and_key):
        numbers, key = numbers_and_key
        for_rounds, for_test = jax.random.split(key)
        carried, _ = jax.lax.scan(one_round, carried, (numbers, jax.random.split(for_rounds, len(numbers))))
        return carried, test(carried[0][0], for_test)

    def train(seed):
        for_weights, for_envs, rest = jax.random.split(jax.random.key(seed), 3)
        weights = initial_weights(for_weights, env.observation_space(params).shape, env.num_actions)
        start = (weights, optimiser.init(weights)), reset(for_envs, ENVS)
        numbers = jnp.arange(rounds).reshape(TESTS, -1)
        return jax.lax.scan(until_a_test, start, (numbers, jax.random.split(rest, TESTS)))[1]

    return train, rounds * ENVS * ROLLOUT


def main(game, steps="10000000", seed="0"):
    train, steps = trainer(game, int(steps))
    started = time.perf_counter()
    compiled = jax.jit(train).lower(int(seed)).compile()
    ready = time.perf_counter()
    tests = [round(it, 2) for it in compiled(int(seed)).tolist()]
    seconds = {"compile_s": round(ready - started, 1), "train_s": round(time.perf_counter() - ready, 1)}
    print(json.dumps({"game": game, "steps": steps, "return": tests[-1], "tests": tests, **seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
