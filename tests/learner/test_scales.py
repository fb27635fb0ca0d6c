"""Fitting the inputs' scales, and applying them on each back end."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

from benchmarks.learning import units
from distrib.envs.describe import describe
from distrib.learner.cpu.update import CpuBackend
from distrib.learner.cuda.layout import FANOUT
from distrib.learner.cuda.update import CudaBackend
from distrib.learner.scaler import FURTHEST, Scaler
from distrib.model.export import export_onnx
from distrib.model.scales import AS_IS, CONSTANT, Scales
from distrib.replay.pages import PageFormat
from tests import toys
from tests.builders import IMAGES, any_scales, filled, make_shapes, make_state, random_pages, relative_error
from tests.learner.peek import update_and_peek
from tests.local_run import LocalRun, evaluated
from tests.marks import soak

RNG = np.random.default_rng(0)


def unknown(entries, planes=0):
    return Scales(np.zeros(entries, np.float32), np.full(entries, CONSTANT, np.float32), planes)


def scaler_for(space, stack=1):
    spaces = describe(space, gym.spaces.Discrete(2))
    spaces = replace(spaces, image=spaces.image and replace(spaces.image, stack=stack))
    page_format = PageFormat.of(spaces, 16)
    return Scaler(page_format, spaces.first_scales(), None, spaces), page_format


def watched(draw, chunks=40, bound=np.inf):
    """The centre and the spread after each chunk of one number, which `draw(chunk, shape)` gives."""
    (scaler, page_format), found = scaler_for(gym.spaces.Box(-bound, bound, (1,))), []
    for chunk in range(chunks):
        pages = page_format.blank(16)
        pages["observations"] = draw(chunk, pages["observations"].shape)
        scaler.watch(pages)
        found.append(scaler.scales.pairs(1)[0])
    return np.transpose(found)


@pytest.mark.parametrize(("centre", "deviation"), [(0, 1), (50_000, 10), (-1e-3, 1e-6), (1e12, 1e9)])
def test_a_number_in_any_units_gets_a_scale_that_then_holds_still(centre, deviation):
    centres, spreads = watched(lambda _, shape: RNG.normal(centre, deviation, shape))
    assert np.abs(centres - centre).max() < 0.3 * deviation
    assert spreads / deviation == pytest.approx(2.7, rel=0.3)
    assert len(set(zip(centres[7:], spreads[7:], strict=True))) == 1


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-9, 9, (0, 1)), (0.5, 1, (0, 1)), (24, 26, (25, 1)), (-0.01, 0.01, (0, 0.01)), (-300, 300, (0, 300))],
)
def test_a_number_with_modest_bounds_keeps_its_units_if_it_uses_them(low, high, expected):
    centres, spreads = watched(lambda _, shape: RNG.uniform(low, high, shape), bound=30)
    assert (centres[-1], spreads[-1]) == pytest.approx(expected, abs=0.07 * expected[1])


@pytest.mark.parametrize("rest", [0, 1])
def test_a_rare_flag_is_not_blown_up_and_its_usual_value_stays_the_centre(rest):
    def draw(chunk, shape):
        flags = np.full(shape, rest)
        flags[0, -1] = (rest + (chunk % 5 == 4)) % 2  # in a page's last observation, which is never sampled
        return flags

    centres, spreads = watched(draw)
    assert (set(centres), spreads[0], spreads[-1]) == ({rest}, CONSTANT, 1)


@pytest.mark.parametrize("outlier", [1e9, np.inf, np.nan])
def test_outliers_do_not_flatten_a_number(outlier):
    centres, spreads = watched(lambda _, shape: np.where(RNG.random(shape) < 0.03, outlier, RNG.normal(size=shape)))
    assert (centres[-1], spreads[-1]) == pytest.approx((0, 2.8), abs=0.4)


@pytest.mark.parametrize("rest", [0, 1000])
def test_a_number_that_starts_to_move_late_is_fitted_then(rest):
    centres, spreads = watched(lambda chunk, shape: RNG.uniform(999.9, 1000.1, shape) if chunk > 10 else rest)
    assert (centres[10], spreads[10]) == (rest, CONSTANT)
    assert (centres[-1], spreads[-1]) == pytest.approx((1000, 0.1), abs=0.01)


def test_a_spread_widens_only_as_far_as_it_must():
    _, spreads = watched(lambda chunk, shape: RNG.uniform(-1, 1, shape) * (1, 5, 1e6)[chunk // 16], chunks=48)
    assert spreads[31] == spreads[15] == pytest.approx(1, rel=0.05)
    assert spreads[-1] == pytest.approx(0.9e6 / FURTHEST, rel=0.05)


def test_each_plane_of_an_image_is_scaled_to_what_it_uses():
    scaler, page_format = scaler_for(gym.spaces.Box(0, 255, (6, 7, 7), np.uint8), stack=2)
    pages = page_format.blank(16)
    planes = np.stack([RNG.integers(low, high, (16, 18, 49)) for low, high in ((0, 11), (120, 123), (7, 8))], axis=2)
    planes[3, 4, 1, 5] = 221
    pages["frames"] = planes.reshape(16, 18, -1)
    scaler.watch(pages)
    expected = [(5, 3), (121, 100 / FURTHEST), (7, CONSTANT)] * 2
    np.testing.assert_allclose(scaler.scales.pairs(6), expected, atol=1)


@pytest.mark.parametrize("size", ["numbers", "wide", "grid_and_numbers", "odd_picture"])
def test_the_kernels_scale_as_numpy_does_before_they_round(device, size):
    shapes = make_shapes(**{"numbers": {}, "wide": {"inputs": 131}, **IMAGES}[size])
    network, pages = shapes.network, random_pages(shapes.page_format, shapes.pool_pages)
    scales = any_scales(unknown(network.scale_entries, network.planes))
    scales.spreads[-2:], scales.centres[-2] = (AS_IS, CONSTANT), 0
    if pages["observations"].dtype == np.float32:  # FP16 has steps of 32 here
        pages["observations"][..., 0] = 50_000 + 10 * pages["observations"][..., 0]
        scales.centres[network.planes], scales.spreads[network.planes] = 50_000, 10
    state = make_state(shapes)
    reference, kernels = CpuBackend(shapes, state, 7, fanout=FANOUT), CudaBackend(shapes, state, 7, device)
    for backend in (reference, kernels):
        backend.rescale(scales)
        filled(backend, shapes, pages)
    got, expected = update_and_peek(kernels), update_and_peek(reference)
    inputs = [network.forward(network.parameters(state.weights), rows).torso_input for rows in expected.observations]
    assert relative_error(got.observations, inputs) < 2e-3
    np.testing.assert_allclose(
        got.observations[..., network.features :], np.array(inputs)[..., network.features :], rtol=1e-3, atol=1e-4
    )
    assert kernels.read().result().snapshot.scales is scales is kernels.state().scales


def test_the_units_of_an_unbounded_input_make_no_difference_to_the_weights():
    def in_other_units():  # powers of two, so that nothing is rounded
        factors = np.float32([2**-10, 2**13, 1, 2**5])
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda it: it * factors, None)

    runs = [
        LocalRun(make, steps=3000, replay_ratio=1).advance()
        for make in (lambda: gym.make("CartPole-v1"), in_other_units)
    ]
    assert runs[0].report.snapshot.weights_sha256 == runs[1].report.snapshot.weights_sha256


@pytest.mark.parametrize(
    ("make", "steps"),
    [soak(units.BesideLargeNoise, 16_000), (lambda: units.LateInput(steps=500), 8000)],
    ids=["noise", "late"],
)
def test_a_task_is_learned_from_awkward_inputs(make, steps):
    policy = LocalRun(make, steps=steps, gamma=0, n_step=1).advance().policy
    assert evaluated(make, policy, 50, seed=10**6).mean_return > 0.93 * units.QUESTIONS


def test_a_number_too_wide_for_a_float32_keeps_its_digits_in_training_and_in_onnx(tmp_path):
    class Clock(units.Quiz):
        observation_space = gym.spaces.Box(0, np.inf, (1,), np.float64)

        def question(self, progress):
            seconds = self.np_random.uniform(-5, 5)
            return np.array([1.7e9 + seconds]), int(seconds > 0)

    policy = LocalRun(Clock, steps=3000, gamma=0, n_step=1).advance().policy
    session = onnxruntime.InferenceSession(export_onnx(policy, tmp_path / "policy.onnx"))
    moments = 1.7e9 + np.array([[-4], [-1], [1], [4]])
    assert [policy(moment) for moment in moments] == [0, 0, 1, 1]
    assert session.run(["action"], {"observation": moments})[0].tolist() == [0, 0, 1, 1]


def test_a_new_learner_goes_on_with_the_scales_and_ranges_of_its_record():
    record = LocalRun(toys.Counting).advance(3000).learner.record()
    later = LocalRun(toys.Counting, record, seed=1).advance(6000).learner.record()
    np.testing.assert_array_equal(later.state.scales.pairs(2), record.state.scales.pairs(2))
    np.testing.assert_array_equal(later.ranges.first_highs, record.ranges.first_highs)
