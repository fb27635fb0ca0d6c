"""The GPU actor with environments that have threads of their own."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from distrib.actors.gpu.actor import GpuActor
from distrib.replay.pages import joined
from tests.actors.gpu_rig import Rig, stacked


class Deferred:
    """A batch that passes for one with threads, and notes what is asked of it."""

    def __init__(self, batch, log):
        vars(self).update({name: getattr(batch, name) for name in ("reset", "measures", "close")})
        vars(self).update({name: getattr(batch, name) for name in ("count", "layers")})
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self._batch, self._log = batch, log

    def send(self, actions):
        self._log.append(("send", self))
        self._sent = actions

    def step(self, actions, wanted=None):
        self._log.append(("wait", self))
        np.testing.assert_array_equal(actions, self._sent)
        return self._batch.step(actions)


def test_of_two_groups_one_steps_while_the_other_is_acted_for(device):
    rig, log = Rig(device, stacked), []
    environment = replace(rig.environment, make_threaded=lambda count: Deferred(rig.environment.make(count), log))
    spec = replace(rig.spec, envs=10)
    with closing(GpuActor(environment, device, spec, 0, np.random.SeedSequence(0))) as actor:
        chunks = [actor.rollout(rig.snapshot(), 2).on_host() for _ in range(2)]
    one, other = log[0][1], log[1][1]
    assert log == [
        ("send", one),
        ("send", other),
        *[("wait", one), ("send", one), ("wait", other), ("send", other)] * 16,
    ]

    pages = joined(*(chunk.pages for chunk in chunks))
    np.testing.assert_array_equal(pages["by_policy"], np.tile(spec.by_policy(0), 4))
    np.testing.assert_array_equal(pages["frames"][10:, 3], pages["frames"][:-10, -1])
    assert not np.array_equal(pages["frames"][:5, 3], pages["frames"][5:10, 3])
    for chunk in chunks:
        assert chunk.behaviour.steps == chunk.pages["valid"].sum()
        assert chunk.behaviour.episodes == len(chunk.episodes) == chunk.pages["terminated"].sum()
        assert (np.diff([0, *chunk.episodes.steps, chunk.behaviour.steps]) >= 0).all()
