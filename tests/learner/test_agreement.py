"""Each kernel against its NumPy twin, from the same state and the same pool."""

from dataclasses import replace

import numpy as np
import pytest

from distrib import isv
from distrib.learner.cpu.adam import adam
from distrib.learner.cpu.backward import backward
from distrib.learner.cpu.forward import forward
from distrib.learner.cpu.gradients import gradients
from distrib.learner.cpu.loss import loss
from distrib.learner.cpu.update import CpuBackend
from distrib.learner.cuda.layout import FANOUT
from distrib.learner.cuda.update import STAGES, CudaBackend
from distrib.model.argmax import support
from distrib.replay.pages import Behaviour, raw
from tests.builders import IMAGES, filled, make_shapes, make_state, random_pages, relative_error
from tests.learner.peek import buffer, tree_levels, untiled, update_and_peek

SIZES = {
    "small": {},
    "default": {"inputs": 4, "hidden": (128, 128), "actions": 2, "atoms": 51, "batch": 128},
    "yardstick": {
        "inputs": 64,
        "hidden": (256, 256),
        "actions": 11,
        "atoms": 21,
        "batch": 256,
        "pool_pages": 4200,
    },
    "batch_1": {"inputs": 3, "hidden": (50,), "actions": 2, "atoms": 2, "batch": 1, "steps": 5},
    "batch_1000": {
        "inputs": 3,
        "hidden": (72, 40),
        "actions": 40,
        "atoms": 101,
        "batch": 1000,
        "pool_pages": 300,
    },
    "bytes": {
        "inputs": 333,
        "hidden": (300, 33, 96),
        "actions": 6,
        "batch": 37,
        "dtype": "uint8",
        "steps": 7,
    },
    "many_inputs": {"inputs": 700, "hidden": (90, 32), "batch": 40},
    "batch_4096": {"inputs": 20, "hidden": (64, 64), "actions": 4, "batch": 4096, "pool_pages": 600},
    "market": {"inputs": 35, "hidden": (64, 64), "actions": 11, "atoms": 21, "batch": 64, "bins": 7},
    "widest": {"inputs": 3, "hidden": (1024, 64), "actions": 1, "atoms": 256, "batch": 20},
    "one_number": {"counts": (21,), "ordered": (True,), "batch": 19},
    "categories": {"counts": (2, 40, 1, 5), "batch": 23},
    "mixed": {"counts": (7, 3, 33, 2, 11) * 4, "ordered": (True, False, True, False, True) * 4, "atoms": 51},
}
N_STEPS = {"batch_1": 1, "bytes": 9}


def twins(device, shapes, state, pages):
    pair = CpuBackend(shapes, state, 7, fanout=FANOUT), CudaBackend(shapes, state, 7, device)
    for backend in pair:
        filled(backend, shapes, pages)
    return pair


@pytest.mark.parametrize("size", SIZES)
def test_every_stage_of_an_update_agrees(device, size):
    shapes = make_shapes(**SIZES[size])
    network, state = shapes.network, make_state(shapes, reward_scale=0.9, n_step=N_STEPS.get(size, 3))
    reference, kernels = twins(
        device,
        shapes,
        state,
        random_pages(shapes.page_format, shapes.pool_pages - 3, bins=network.forecast_bins, counts=network.counts),
    )
    stages, layout, everything = kernels.stages, kernels.stages.layout, (0, shapes.pool_pages)

    # insert
    np.testing.assert_array_equal(raw(kernels.pages(*everything)), raw(reference.pages(*everything)))
    for got, expected in zip(tree_levels(kernels), tree_levels(reference), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5)

    # sample
    got, expected = update_and_peek(kernels), update_and_peek(reference)
    for name in ("rows", "valid", "actions", "legal", "gated", "labels", "log_probs"):
        np.testing.assert_array_equal(getattr(got, name), getattr(expected, name), name)
    for name in ("returns", "discounts", "importance"):
        np.testing.assert_allclose(getattr(got, name), getattr(expected, name), rtol=1e-4, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(got.observations, expected.observations, rtol=5e-4, atol=1e-7)

    # forward
    online, target = network.parameters(state.weights), network.parameters(state.target)
    passes = forward(network, online, target, expected.observations, support(state.isv, network.atoms))
    logits = buffer(kernels, stages.logits, np.float32, 3 * layout.rows * layout.output_columns)
    now, _, after = logits.reshape(3, layout.rows, -1)[:, : shapes.batch]
    values = buffer(kernels, stages.values, np.float32, 2 * layout.rows * network.actions).reshape(2, layout.rows, -1)
    assert relative_error(now[:, : network.value_outputs], passes.now.value_logits.reshape(shapes.batch, -1)) < 2e-3
    assert relative_error(now[:, network.trunk_outputs : network.outputs], passes.now.policy_logits) < 5e-3
    assert relative_error(after[:, : network.value_outputs], passes.target_logits.reshape(shapes.batch, -1)) < 2e-3
    np.testing.assert_allclose(values[:, : shapes.batch], [passes.values, passes.next_values], atol=2e-3)

    # loss
    halves = buffer(kernels, stages.saved["halves"][0], np.float16, layout.halves.size)

    def saved(start, columns, width):
        return untiled(halves[start : start + layout.rows * columns], columns)[: shapes.batch, :width]

    with np.errstate(all="ignore"):
        result = loss(network, expected, passes, support(state.isv, network.atoms), state.isv)
    got_deltas = saved(layout.layers[-1]["before_norm"], layout.output_columns, network.outputs) / layout.loss_scale
    assert relative_error(got_deltas, result.deltas) < 0.01

    # backward and gradients. A ReLU within rounding of zero may open on one side only, so both use the kernels' gates.
    traces = []
    for trace, above in zip(passes.now.traces, layout.layers[1:], strict=True):
        traces.append(replace(trace, output=saved(above["input"], above["inner"], trace.output.shape[1])))
        np.testing.assert_allclose(traces[-1].output, trace.output, atol=0.01)
    gradient, deltas = (
        np.zeros_like(got.gradient),
        backward(online, traces, got_deltas[:, : network.trunk_outputs]),
    )
    gradients(network.parameters(gradient), passes.now.torso_input, traces, deltas, got_deltas)
    for name, tensor in network.tensors(gradient).items():
        assert relative_error(network.tensors(got.gradient)[name], tensor) < 0.003, name

    # priorities
    assert relative_error(kernels.errors(*everything).result(), reference.errors(*everything).result()) < 0.01
    for got_level, expected_level in zip(tree_levels(kernels), tree_levels(reference), strict=True):
        assert relative_error(got_level, expected_level) < 0.01

    # controllers
    got_state, expected_state = kernels.state(), reference.state()
    assert got_state.counters == expected_state.counters
    assert isv.named(got_state.isv) == pytest.approx(isv.named(expected_state.isv), rel=0.02, abs=1e-4)

    # adam: its first step is the gradient's sign, which one flipped ReLU turns for a few weights. So all but those
    # must take the reference's step, and every weight the step that the kernels' own gradient asks for.
    assert np.mean(np.abs(got_state.weights - expected_state.weights) > state.isv[isv.at.learning_rate] / 2) < 0.02
    state.counters.updates = 1
    adam(state, got.gradient, online)
    for name in ("weights", "target", "first_moment", "second_moment"):
        np.testing.assert_allclose(getattr(got_state, name), getattr(state, name), rtol=1e-4, atol=2e-7, err_msg=name)
    packed = buffer(kernels, stages.online["weights"][0], np.float16, layout.weights.size)
    inner = int(layout.layers[-1]["inner"])
    fragments = packed[layout.layers[-1]["weights"] :].reshape(-1, inner // 32, 2, 8, 4, 2, 2, 2)  # as weight_fragment
    head = fragments.transpose(0, 3, 6, 1, 4, 2, 5, 7).reshape(-1, inner).astype(np.float32)
    np.testing.assert_allclose(
        head[: network.outputs, : network.hidden[-1]].T, online.head_weight, rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize("size", SIZES)
def test_gradients_agree_to_one_percent_of_their_norm(device, size):
    """The median of three states, as one ReLU that rounding flips on a heavy row can alone cost 2%."""
    if device.name.startswith("an emulated") and size in ("batch_1000", "batch_4096", "yardstick"):
        pytest.skip("slow to emulate, and compared stage by stage above")
    shapes, errors = make_shapes(**SIZES[size]), []
    for seed in range(3):
        pair = twins(
            device,
            shapes,
            make_state(shapes, seed),
            random_pages(shapes.page_format, shapes.pool_pages, seed, counts=shapes.network.counts),
        )
        expected, got = (update_and_peek(backend).gradient for backend in pair)
        errors.append(relative_error(got, expected))
    assert np.median(errors) < 0.01, errors


def test_the_back_ends_stay_together_over_many_updates(device):
    shapes = make_shapes(batch=64)
    state = make_state(shapes)
    reference, kernels = twins(device, shapes, state, random_pages(shapes.page_format, shapes.pool_pages))
    behaviour = Behaviour(500, 4, 600, 3, 2.5, -0.5, 300, 10)
    for backend in (reference, kernels):
        backend.update(40, behaviour)
    got, expected = kernels.state(), reference.state()
    assert got.counters == expected.counters
    # Rounding soon changes a drawn row, so these are two samples of the same process.
    moved = got.weights - state.weights, expected.weights - state.weights
    assert np.corrcoef(*moved)[0, 1] > 0.8
    for knob in (
        "gamma",
        "tau",
        "kappa",
        "reward_scale",
        "ppo_clip",
        "entropy",
        "q_distill_lambda",
        "return_peak",
    ):
        assert isv.named(got.isv)[knob] == pytest.approx(isv.named(expected.isv)[knob], rel=0.05), knob


@pytest.mark.parametrize("support_ends", [(-9, -8), (8, 9)], ids=["negative", "positive"])
def test_values_that_are_all_far_from_zero_agree(device, support_ends):
    """Lanes beyond the last action must not count as actions that are worth 0."""
    shapes = make_shapes(batch=64)
    state, pages = (
        make_state(shapes, v_min=support_ends[0], v_max=support_ends[1]),
        random_pages(shapes.page_format, 40),
    )
    pages["rewards"] *= 0.1
    reference, kernels = twins(device, shapes, state, pages)
    assert relative_error(update_and_peek(kernels).gradient, update_and_peek(reference).gradient) < 0.02


@pytest.mark.parametrize("scale", [1e-2, 1e3, 1e9])
def test_observations_of_any_size_agree(device, scale):
    shapes = make_shapes(batch=64)
    pages = random_pages(shapes.page_format, shapes.pool_pages)
    pages["observations"] *= scale
    reference, kernels = twins(device, shapes, make_state(shapes), pages)
    got, expected = (shapes.network.tensors(update_and_peek(backend).gradient) for backend in (kernels, reference))
    for name in ("torso.0.weight", "torso.1.weight", "head.weight"):
        assert relative_error(got[name], expected[name]) < 0.02, name


FOUR_LEVELS_OF_TREE = {"inputs": 1, "batch": 16, "steps": 256, "pool_pages": 66_000}


@pytest.mark.parametrize("size", [{"batch": 64}, IMAGES["grid_and_numbers"], FOUR_LEVELS_OF_TREE])
@pytest.mark.parametrize("overlaps", [False, True])
def test_a_graph_of_many_updates_equals_its_stages_one_by_one(device, size, overlaps):
    """The graph's kernels run side by side, and this fails if one does not wait for what it needs."""
    if overlaps and not device.can_overlap:
        pytest.skip("overlapping launches need Hopper or later")
    device.can_overlap = overlaps
    shapes = make_shapes(**size)
    backends = [CudaBackend(shapes, make_state(shapes), 7, device) for _ in range(2)]
    for backend in backends:
        filled(backend, shapes, random_pages(shapes.page_format, min(shapes.pool_pages, 600)))
    count = 23 if device.name.startswith("an emulated") else 1023
    backends[0].update(count, Behaviour())
    stages = backends[1].stages
    for _ in range(count):
        for stage in STAGES:
            getattr(stages, stage)()
    graph, serial = (backend.state() for backend in backends)
    assert graph.counters.updates == count
    np.testing.assert_array_equal(graph.weights, serial.weights)
    np.testing.assert_array_equal(graph.isv, serial.isv)
