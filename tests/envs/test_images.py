import subprocess
import sys
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from distrib import DistribError
from distrib.envs.environment import find
from distrib.envs.images import image_in
from distrib.model.convolution import FOR_GRIDS, FOR_PICTURES
from distrib.replay.pages import PageFormat, StackBroken
from tests.local_run import LocalRun, evaluated
from tests.processes import environment
from tests.toys import Spot, changing_stack, spot_and_numbers


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 1, (10, 10, 4), bool), (4, 10, 10)),
        (Box(0, 1, (10, 10, 10), bool), (10, 10, 10)),
        (Box(0, 1, (8, 8, 111), np.float32), (111, 8, 8)),
        (Box(0, 1, (17, 9, 9), np.float32), (17, 9, 9)),
        (Box(0, 255, (210, 160, 3), np.uint8), (3, 210, 160)),
        (Box(0, 255, (3, 210, 160), np.uint8), (3, 210, 160)),
        (Box(0, 255, (4, 84, 84), np.uint8), (4, 84, 84)),
        (Box(0, 255, (4, 64, 48, 3), np.uint8), (12, 64, 48)),
        (Box(0, 255, (64, 48), np.uint8), (1, 64, 48)),
        (MultiBinary([7, 8]), (1, 7, 8)),
        (Box(-1, 1, (30, 12), np.float32), None),
        (Box(0, 1, (6, 7, 2), bool), None),
        (Box(0, 255, (128,), np.uint8), None),
    ],
)
def test_planes_height_and_width_follow_from_the_shape(space, expected):
    image = image_in(space)
    assert (image and (image.planes, image.height, image.width)) == expected


def stacked_last():
    env = FrameStackObservation(Spot((8, 9)), 3)
    return TransformObservation(env, lambda frames: np.moveaxis(frames, 0, 2), Box(0, 255, (8, 9, 3), np.uint8))


class Recorded(gym.Wrapper):
    def __init__(self, env, seen):
        super().__init__(env)
        self._seen = seen

    def reset(self, **options):
        results = self.env.reset(**options)
        self._seen.append(results[0])
        return results

    def step(self, action):
        results = self.env.step(action)
        self._seen.append(results[0])
        return results


@pytest.mark.parametrize(
    ("make", "stack", "zero_padded"),
    [
        (lambda: Spot(dtype=bool), 1, False),
        (lambda: Spot(dtype=np.float32), 1, False),
        (spot_and_numbers, 1, False),
        (lambda: FrameStackObservation(Spot(), 4), 4, False),
        (lambda: FrameStackObservation(Spot(), 4, padding_type="zero"), 4, True),
        (stacked_last, 3, False),
    ],
)
def test_pages_hold_each_frame_once_and_give_back_every_observation(make, stack, zero_padded):
    seen = []
    run = LocalRun(lambda: Recorded(make(), seen), actors=1, envs_per_actor=1, rollout_steps=16)
    actor, spaces, page_format = run.actors[0].instance, run.plan.actor.spaces, run.plan.actor.page_format
    assert (page_format.stack, page_format.zero_padded) == (stack, zero_padded)
    del seen[:-1]
    pages = actor.rollout(run.schedule.latest.snapshot, 3).pages
    assert pages["frames"][0].size == (16 + stack) * spaces.image.pixels // stack
    assert pages["frames"].dtype == (np.float32 if spaces.parts[0].dtype == "float32" else np.uint8)
    assert pages["terminated"].sum() >= 3
    assert (pages["valid"][:, 1:] == ~pages["terminated"][:, :-1]).all()
    page, step = np.mgrid[:3, :17]
    expected = np.concatenate([spaces.encode(observation, ()) for observation in seen])[16 * page + step]
    np.testing.assert_array_equal(page_format.observations(pages, page, step), expected)


def test_an_image_that_breaks_its_stack_is_never_stored_as_another():
    page_format = PageFormat(4, 0, "uint8", 2, frame_pixels=1, stack=2)
    pages, page = page_format.blank(1), np.array([0])
    for step, frames in enumerate([(1, 1), (1, 2)]):
        page_format.put_observations(pages, page, page + step, np.uint8([frames]), page + step)
    with pytest.raises(StackBroken):
        page_format.put_observations(pages, page, page + 2, np.uint8([(9, 3)]), page + 2)


def test_a_stack_whose_rule_changes_after_step_12_loses_no_row():
    run = LocalRun(partial(changing_stack, 12), actors=1, envs_per_actor=2)
    pages = run.actors[0].instance.rollout(run.schedule.latest.snapshot, 16).pages
    assert run.plan.actor.page_format.stack == 1
    assert (pages["valid"][:, 1:] == ~pages["terminated"][:, :-1]).all()


def test_pages_of_stacked_frames_become_pages_of_whole_images():
    run = LocalRun(lambda: FrameStackObservation(Spot(), 4, padding_type="zero"), actors=1)
    pages, stacked = run.actors[0].instance.rollout(run.schedule.latest.snapshot, 2).pages, run.plan.actor.page_format
    whole, (page, step) = PageFormat.of(run.plan.actor.spaces.unstacked(), 16), np.mgrid[: len(pages), :17]
    converted = whole.from_other(stacked, pages)
    np.testing.assert_array_equal(whole.observations(converted, page, step), stacked.observations(pages, page, step))
    for field in ("serial", "actions", "rewards", "valid", "terminated", "errors", "by_policy"):
        np.testing.assert_array_equal(converted[field], pages[field])


@pytest.mark.parametrize(("make", "sizes"), [(Spot, FOR_GRIDS), (lambda: Spot((36, 36, 1)), FOR_PICTURES)])
def test_an_agent_learns_where_the_spot_is(make, sizes):
    run = LocalRun(make, steps=2500, gamma=0, n_step=1, actors=1).advance()
    assert run.plan.actor.network.convolutions.sizes == sizes
    result = evaluated(make, run.policy, 40)
    assert result.mean_return > 0.95 * result.mean_length


def test_atari_gets_the_customary_preprocessing():
    environment = find("ALE/Pong-v5")
    image, batch = environment.spaces.image, environment.make(1)
    assert (image.planes, image.height, image.width, image.stack) == (4, 84, 84, 4)
    assert not len(environment.spaces.first_scales())
    emulator = batch.layers[-1].ale
    batch.reset(0)
    before = emulator.getEpisodeFrameNumber()
    batch.step(np.array([0]))
    assert emulator.getEpisodeFrameNumber() == before + 4
    assert emulator.getFloat("repeat_action_probability") == 0.25


@pytest.mark.parametrize("name", ["Pong-v4", "ALE/Backgammon-v5"])
def test_every_kind_of_atari_id_is_found_in_a_new_process(name):
    script = f"from distrib.envs.environment import find; print(find({name!r}).spaces.image.pixels)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment()) == f"{4 * 84 * 84}\n"


def test_the_time_limit_of_an_atari_id_counts_steps(monkeypatch):
    find("ALE/Pong-v5")
    monkeypatch.setitem(gym.registry, "Short-v0", replace(gym.spec("ALE/Pong-v5"), id="Short-v0", max_episode_steps=40))
    batch = find("Short-v0").make(1)
    batch.reset(0)
    assert [batch.step(np.array([0])).truncated[0] for _ in range(40)] == [False] * 39 + [True]


def test_atari_without_its_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(DistribError, match="atari extra"):
        find("ALE/Pong-v5")
