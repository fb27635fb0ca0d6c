"""Reading what a back end's last update left behind, in one form for both."""

from types import SimpleNamespace

import numpy as np

from distrib.learner.cpu.update import CpuBackend
from distrib.learner.cuda import records, transfers
from distrib.replay.pages import Behaviour


def buffer(backend, address, dtype, count):
    return transfers.read(backend._device, int(address), dtype, count)


def untiled(halves, columns):
    """The matrix that product.cuh stores as tiles."""
    return halves.reshape(-1, columns // 32, 8, 32).swapaxes(1, 2).reshape(-1, columns).astype(np.float32)


def update_and_peek(backend):
    """Runs one update, and gives its batch and its gradient."""
    if isinstance(backend, CpuBackend):
        batch, _ = backend.update_once(Behaviour())
        return SimpleNamespace(**vars(batch), gradient=backend.gradient.copy())
    backend.update(1, Behaviour())
    return SimpleNamespace(
        **vars(drawn_batch(backend)),
        gradient=buffer(backend, backend.stages.gradient, np.float32, backend._shapes.network.size),
    )


def drawn_batch(backend):
    shapes = backend._shapes
    choices = shapes.network.choices
    rows = buffer(backend, backend.stages.batch, records.row(choices.size, len(choices)), shapes.batch)
    importance = rows["importance"][: shapes.prioritized_rows]
    return SimpleNamespace(
        rows=rows["row"],
        valid=rows["valid"],
        actions=rows["actions"].reshape(-1, *choices.shape),
        gated=rows["gated"],
        labels=rows["label"],
        log_probs=rows["log_prob"],
        legal=rows["legal"].swapaxes(0, 1),
        returns=rows["scaled_return"],
        discounts=rows["discount"],
        importance=importance / (importance.sum() or 1),
        observations=_observations(backend),
    )


def tree_levels(backend):
    if isinstance(backend, CpuBackend):
        return backend.pool.priorities.levels
    stages = backend.stages
    return np.split(buffer(backend, stages.tree, np.float32, sum(stages.level_sizes)), stages.level_starts[1:])


def _observations(backend):
    shapes, layout = backend._shapes, backend.stages.layout
    inputs = untiled(
        buffer(backend, backend.stages.inputs, np.float16, layout.inputs.size), int(layout.layers[0]["inner"])
    )[: 2 * layout.rows]
    inputs *= buffer(backend, backend.stages.input_scales, np.float32, 2 * layout.rows)[:, None]
    return inputs.reshape(2, layout.rows, -1)[:, : shapes.batch, : shapes.network.torso_inputs]
