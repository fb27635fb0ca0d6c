"""Small networks, pages and learners for the tests."""

from dataclasses import replace

import numpy as np

from distrib import isv
from distrib.learner.backend import Shapes, State
from distrib.learner.learner import Learner, Pace
from distrib.model.choices import Choices
from distrib.model.convolution import Convolutions
from distrib.model.network import Network
from distrib.model.scales import AS_IS
from distrib.replay.pages import PageFormat

IMAGES = {
    "grid": {"image": (7, 10, 10), "inputs": 0, "dtype": "uint8", "hidden": (128, 128), "batch": 24},
    "grid_and_numbers": {"image": (2, 7, 9), "frames": ("float32", 1), "inputs": 3, "batch": 21, "steps": 5},
    "atari": {"image": (4, 84, 84), "frames": ("uint8", 4), "inputs": 0, "hidden": (64,), "batch": 4, "pool_pages": 9},
    "odd_picture": {"image": (6, 47, 58), "frames": ("uint8", 2, True), "inputs": 9, "dtype": "uint8", "batch": 19},
}


def make_shapes(
    inputs=5,
    hidden=(32, 32),
    actions=3,
    atoms=11,
    batch=16,
    pool_pages=40,
    steps=16,
    dtype="float32",
    bins=0,
    image=None,
    frames=(),
    counts=(),
    ordered=(),
):
    """Each distinct choice, apart from the pool's size, costs a compilation.

    `image` is (planes, height, width), beside the other `inputs`. `frames` is its dtype, stack and zero padding.
    `counts` are the choices in each dimension of an action, and `ordered` says which dimensions are a Box's.
    """
    actions = sum(counts) or actions
    convolutions = image and Convolutions.suiting(*image, 255)
    pixels = convolutions.pixels if image else 0
    network = Network(
        pixels + inputs, hidden, actions, atoms, bins, convolutions, counts, ordered or (False,) * len(counts)
    )
    page_format = PageFormat(
        steps,
        inputs,
        dtype,
        actions,
        pixels // (frames[1] if frames else 1),
        *frames,
        trading=bins > 0,
        dimensions=len(network.choices),
    )
    return Shapes(network, page_format, batch, pool_pages, fresh_pages=4)


def make_isv(**slots):
    return isv.from_named(slots)


def make_state(shapes, seed=0, **slots):
    """As if part of the way through training: the heads prefer some outputs, and the target lags."""
    rng = np.random.default_rng(seed)
    network = shapes.network
    weights = network.initial_weights(rng)
    network.parameters(weights).head_weight[:] *= 20
    weights += rng.normal(0, 0.03, network.size).astype(np.float32)
    state = State.initial(weights, make_isv(**{"per_alpha": 0.6, "advantage_square": 0.05, "gap_warmup": 1, **slots}))
    state.target[:] += rng.normal(0, 0.02, network.size).astype(np.float32)
    return state


def any_scales(first, seed=0):
    """Random ones in place of those that a run would fit."""
    rng, fitted = np.random.default_rng(seed), first.spreads != AS_IS
    centres, spreads = np.float32([rng.normal(0, 0.3, len(first)), rng.lognormal(0, 0.5, len(first))]) * fitted
    return replace(first, centres=centres, spreads=spreads)


def random_pages(page_format, count, seed=0, bins=0, counts=()):
    rng = np.random.default_rng(seed)
    pages = page_format.blank(count)
    rows = pages["rewards"].shape
    if page_format.observation_dtype == "uint8":
        pages["observations"] = rng.integers(0, 256, pages["observations"].shape)
    else:
        pages["observations"] = rng.normal(size=pages["observations"].shape)
    if page_format.frame_pixels:
        shape, in_bytes = pages["frames"].shape, page_format.frame_dtype == "uint8"
        pages["frames"] = (
            rng.integers(0, 256, shape) * (rng.random(shape) < 0.3) if in_bytes else rng.normal(size=shape)
        )
        pages["ages"] = rng.integers(page_format.stack, size=pages["ages"].shape)
    choices = Choices(counts or (page_format.actions,))
    columns = choices.firsts + rng.integers(counts or page_format.actions, size=(*rows, len(choices)))
    pages["actions"] = columns.reshape(pages["actions"].shape)
    pages["legal"] = rng.random(pages["legal"].shape) < 0.8
    pages["legal"][:, -1, choices.firsts] = True
    np.put_along_axis(pages["legal"][:, :-1], columns, True, axis=2)
    pages["rewards"] = rng.normal(0, 0.2, rows)
    pages["log_probs"] = -np.log(page_format.actions) + rng.normal(0, 0.3, rows)
    pages["terminated"] = rng.random(rows) < 0.08
    pages["valid"] = rng.random(rows) < 0.95
    pages["valid"][:, 1:] &= ~pages["terminated"][:, :-1]
    pages["errors"] = rng.lognormal(size=rows)
    pages["by_policy"] = np.arange(count) % 2 == 0
    if bins:
        pages["labels"] = rng.integers(bins + 1, size=rows)
        pages["gated"] = pages["legal"][:, :-1] & (rng.random(pages["gated"].shape) < 0.3)
        np.put_along_axis(pages["gated"], pages["actions"][..., None], False, axis=2)
    return pages


def filled(backend, shapes, pages):
    """A learner over the backend, with the pages in its pool."""
    learner = Learner(backend, shapes, Pace(replay_ratio=shapes.batch, learning_starts=0))
    learner.insert(pages, np.arange(len(pages)), len(pages))
    return learner


def relative_error(got, expected):
    return np.linalg.norm(np.float64(got) - expected) / max(np.linalg.norm(np.float64(expected)), 1e-30)
