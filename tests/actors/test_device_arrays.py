"""The GPU actor with environments whose arrays are on the device."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from distrib import DistribError
from tests.actors.gpu_rig import Mixed, Rig, assert_writes_what_the_numpy_actor_would, stacked
from tests.device_arrays import Pretended, on_device
from tests.toys import Counting

ON_A_GPU = [pytest.param("gpu", library, marks=pytest.mark.gpu) for library in ("cupy", "torch", "jax")]
pytestmark = pytest.mark.parametrize(("device", "library"), [("emulated", "pretended"), *ON_A_GPU], indirect=["device"])


class TwiceMasked(Counting):
    """Has a mask in its observation and another in its info. Either can be empty, and they can disagree."""

    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(3), "count": Counting.observation_space})

    def reset(self, **options):
        return self._masked(super().reset(**options)[0])

    def step(self, action):
        count, *results, _ = super().step(action)
        observation, info = self._masked(count)
        return observation, *results, info

    def _masked(self, count):
        own, other = self.np_random.integers(2, size=(2, 3), dtype=np.int8)
        return {"action_mask": own, "count": count}, {"action_mask": other}


@pytest.mark.parametrize(
    ("make", "mode"),
    [*((Mixed, it) for it in AutoresetMode), *((it, AutoresetMode.SAME_STEP) for it in (stacked, TwiceMasked))],
)
def test_arrays_on_the_device_give_the_same_pages(device, library, make, mode):
    rig = Rig(device, on_device(make, mode, library))
    assert rig.environment.stepping == "device"
    assert_writes_what_the_numpy_actor_would(rig)
    copies = Pretended.copies
    rig.rollout(rig.snapshot(), 1)
    assert Pretended.copies == copies


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it: it | {"dice": it["dice"] + 3}, "outside the environment's observation space"),
        (lambda it: it | {"grid": it["grid"][:, :6]}, r"observation.grid has shape \(5, 6, 8, 2\), and not"),
        (lambda it: {key: it[key] for key in it if key != "flags"}, "observation.flags is missing"),
    ],
)
def test_a_wrong_observation_on_the_device_is_refused(device, library, spoil, message):
    rig = Rig(device, on_device(Mixed, AutoresetMode.NEXT_STEP, library))
    inner = rig.actor._groups[0]._vector.envs.env
    inner.step = lambda actions, step=inner.step: (spoil((results := step(actions))[0]), *results[1:])
    with pytest.raises(DistribError, match=message):
        rig.rollout(rig.snapshot(), 1)
