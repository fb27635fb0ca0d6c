"""The whole update in NumPy, from top to bottom."""

import copy
from dataclasses import replace

import numpy as np

from distrib.isv import at
from distrib.learner.backend import Errors, Placement, Reading, Shapes, State
from distrib.learner.cpu.adam import adam
from distrib.learner.cpu.backward import backward
from distrib.learner.cpu.controllers import control
from distrib.learner.cpu.convolutions import convolution_gradients
from distrib.learner.cpu.forward import forward
from distrib.learner.cpu.gradients import gradients
from distrib.learner.cpu.insert import Pool, insert
from distrib.learner.cpu.loss import Loss, loss
from distrib.learner.cpu.priorities import refresh_slice
from distrib.learner.cpu.sample import Batch, draw_rows, gather
from distrib.model.argmax import support
from distrib.model.network import Floats, Network, Parameters
from distrib.model.scales import Scales
from distrib.model.snapshot import Snapshot
from distrib.pending import Done
from distrib.replay.pages import Behaviour, Pages, joined

FANOUT = 32  # narrower than on the GPU, where a warp scans a node's children at once


class CpuBackend:
    device = "cpu"
    _state: State

    def __init__(self, shapes: Shapes, state: State, seed: int, fanout: int = FANOUT) -> None:
        self.updates_at_once = min(max(200_000_000 // shapes.work, 1), 32)
        self.pool = Pool(shapes, fanout)
        self.gradient = np.zeros(shapes.network.size, np.float32)
        self._shapes = shapes
        self._seed = seed
        self._gradient_parts = shapes.network.parameters(self.gradient)
        self.restore(state)

    def update(self, count: int, behaviour: Behaviour) -> None:
        for _ in range(count):
            self.update_once(behaviour)
            behaviour = Behaviour()

    @np.errstate(all="ignore")  # numbers that are not finite are found and counted instead
    def update_once(self, behaviour: Behaviour) -> tuple[Batch, Loss]:
        shapes, state, pool, isv = self._shapes, self._state, self.pool, self._state.isv
        state.counters.updates += 1
        batch = gather(pool, shapes, draw_rows(pool, shapes, self._seed, state.counters.updates), isv, state.scales)
        result = differentiate(shapes.network, self._online, self._target, batch, isv, self._gradient_parts)
        adam(state, self.gradient, self._online)

        priorities = pool.priorities
        rows = batch.rows[: shapes.prioritized_rows]
        used = result.used[: len(rows)]
        priorities.errors[rows[used]] = result.errors[used]
        filled_rows = pool.filled_pages * shapes.page_format.steps
        in_turn = refresh_slice(state.counters.updates, shapes.pool_rows, filled_rows, priorities.fanout)
        priorities.rebuild(
            np.concatenate([rows // priorities.fanout, in_turn]), isv[at.per_alpha], isv[at.priority_floor]
        )

        control(isv, state.counters, result.totals, result.td_errors, behaviour)
        return batch, result

    def insert(self, pages: Pages, placement: Placement) -> None:
        self._state.counters.skipped_new_rows += insert(self.pool, pages, placement, self._state.isv)

    def rescale(self, scales: Scales) -> None:
        self._state = replace(self._state, scales=scales)

    def read(self) -> Done[Reading]:
        state = self._state
        return Done(Reading(Snapshot(state.weights.copy(), state.isv.copy(), state.scales), copy.copy(state.counters)))

    def errors(self, first_slot: int, count: int) -> Done[Errors]:
        return Done(self.pool.errors.take(first_slot + np.arange(count), axis=0, mode="wrap"))

    def pages(self, first_slot: int, count: int) -> Pages:
        pages = joined(self.pool.pages[first_slot : first_slot + count])
        pages["errors"] = self.pool.errors[first_slot : first_slot + count]
        return pages

    def state(self) -> State:
        return copy.deepcopy(self._state)

    def restore(self, state: State) -> None:
        self._state = copy.deepcopy(state)
        self._online = self._shapes.network.parameters(self._state.weights)
        self._target = self._shapes.network.parameters(self._state.target)


def differentiate(
    network: Network, online: Parameters, target: Parameters, batch: Batch, isv: Floats, out: Parameters
) -> Loss:
    """Writes the gradient of the batch's loss into `out`."""
    atom_values = support(isv, network.atoms)
    passes = forward(network, online, target, batch.observations, atom_values)
    result = loss(network, batch, passes, atom_values, isv)
    now, traces = passes.now, passes.now.traces
    if result.totals.skipped_rows:  # a weight of zero is not enough, as 0 × NaN is NaN
        kept = [saved for trace in traces for saved in (trace.normalised, trace.inverse_spread, trace.output)]
        for saved in (*kept, now.torso_input, *now.convolution_inputs):
            saved[~result.used] = 0
    rows = len(batch.importance)  # fresh rows train the policy head alone
    deltas = backward(online, traces, result.deltas[:rows, : network.trunk_outputs])
    gradients(out, now.torso_input, traces, deltas, result.deltas)
    if network.convolutions:
        features = network.features
        above = deltas[0].before_norm @ online.torso[0].weight[:features].T
        above *= now.torso_input[:rows, :features] > 0
        convolution_gradients(network.convolutions, online.filters, now.convolution_inputs, above, out.filters)
    return result
