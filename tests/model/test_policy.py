import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

from distrib import DistribError, load_policy
from distrib.model.argmax import softmax, support
from distrib.model.export import export_onnx
from distrib.model.gaps import gap_penalties, gaps_to_best
from distrib.model.policy import save_policy
from distrib.monitoring.report.distributions import Sample, beliefs
from tests import toys
from tests.local_run import LocalRun
from tests.model.stages import leaf, untrained
from tests.processes import environment

ENVS = {
    "Box": lambda: gym.make("Acrobot-v1"),
    "Tuple": lambda: gym.make("Blackjack-v1"),
    "Dict": toys.Nested,
    "masked": toys.strict_taxi,
    "int32": lambda: gym.wrappers.TransformObservation(
        gym.make("Taxi-v4").unwrapped, np.int32, gym.spaces.Discrete(500, dtype=np.int32)
    ),
    "narrow": lambda: gym.make("MountainCar-v0"),
    "grid": lambda: toys.Spot(dtype=bool),
    "float grid": lambda: toys.Spot(dtype=np.float32),
    "frames": lambda: gym.wrappers.FrameStackObservation(toys.Spot((47, 58, 2)), 2),
    "picture and numbers": toys.spot_and_numbers,
}


@pytest.mark.parametrize("head", ["q", "policy"])
@pytest.mark.parametrize("kind", ENVS)
def test_a_saved_and_an_exported_policy_act_as_the_original(tmp_path, kind, head):
    original, env = untrained(ENVS[kind], head), ENVS[kind]()
    save_policy(original, tmp_path / "policy.safetensors")
    policy = load_policy(tmp_path)
    starts = [env.reset(seed=seed) for seed in range(200)]
    observations, masks = [start[0] for start in starts], [start[1].get("action_mask") for start in starts]
    if kind == "Box":
        observations = list(np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32))
    if kind == "masked":
        masks[0] = masks[0] * 0
    actions = [policy(*arguments) for arguments in zip(observations, masks, strict=True)]
    assert actions == [original.act(*arguments) for arguments in zip(observations, masks, strict=True)]
    assert len(set(actions)) > 1 or policy._spaces.image or kind == "narrow"
    assert all(env.action_space.contains(action) for action in actions)

    path = export_onnx(policy, tmp_path / "policy.onnx")
    onnx.checker.check_model(path, full_check=True)
    feed = {
        part.name: np.array([leaf(each, part.path) for each in observations], part.dtype)
        for part in policy._spaces.parts
    }
    assert all(feed[part.name].dtype == leaf(env.observation_space, part.path).dtype for part in policy._spaces.parts)
    if policy._spaces.masked:
        feed["action_mask"] = np.array(masks, bool)
        assert all(mask[action] for mask, action in zip(masks[1:], actions[1:], strict=True))
    exported, values = onnxruntime.InferenceSession(path).run(None, feed)
    assert exported.tolist() == actions
    network, snapshot = policy._network, policy._snapshot
    inputs = np.concatenate([policy._spaces.encode(each, ()) for each in observations])
    mass = softmax(policy._outputs(inputs).value_logits)
    assert values.std(axis=0).min() > 1e-3
    learned, legal = mass @ support(snapshot.isv, network.atoms), feed.get("action_mask", np.ones_like(values, bool))
    penalties = gap_penalties(gaps_to_best(learned, legal | ~legal.any(axis=1, keepdims=True)), snapshot.isv)
    np.testing.assert_allclose(values, learned + penalties, atol=1e-4)


def test_loading_and_acting_import_neither_ray_nor_cupy(tmp_path):
    save_policy(untrained(ENVS["Box"]), tmp_path / "policy.safetensors")
    script = "import sys, distrib; distrib.load_policy(sys.argv[1])([0] * 6); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, env=environment()).split()
    assert "distrib.model.policy" in modules
    assert not {"ray", "cupy", "gymnasium"} & set(modules)


def test_a_wrong_observation_is_named():
    with pytest.raises(DistribError, match=r"observation has shape \(5,\), not \(6,\)"):
        untrained(ENVS["Box"]).act([0] * 5)
    with pytest.raises(DistribError, match=r"observation\.0 is outside"):
        untrained(ENVS["Tuple"]).act((99, 1, 0))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, None])
def test_an_observation_that_is_not_finite_gets_no_action(value):
    with pytest.raises(DistribError, match=r"observation\[2\] is (nan|inf|1e\+300), so there is no action"):
        untrained(ENVS["Box"]).act([0, 0, value, 0, 0, 0])


@pytest.mark.parametrize("method", ["act", "act_batch", "values", "distribution"])
def test_a_policy_that_was_trained_with_masks_warns_its_caller_when_it_is_given_none(method):
    with pytest.warns(UserWarning, match="trained with action masks") as given:
        getattr(untrained(ENVS["masked"]), method)([0] if method == "act_batch" else 0)
    assert [warning.filename for warning in given] == [__file__]


def test_a_changed_byte_anywhere_in_a_policy_file_is_refused(tmp_path):
    save_policy(original := untrained(ENVS["Box"]), path := tmp_path / "policy.safetensors")
    sound = path.read_bytes()
    header_end, gamma = 8 + int.from_bytes(sound[:8], "little"), sound.index(b'gamma\\": 0.99') + 12
    for place in (gamma, header_end, *np.random.default_rng(0).integers(header_end, len(sound), 20), len(sound) - 1):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        with pytest.raises(DistribError, match="checksum does not match"):
            load_policy(path)
    original._snapshot.weights[5] = np.nan
    save_policy(original, path)
    with pytest.raises(DistribError, match="weights are not finite"):
        load_policy(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no policy yet"),
        (b"", "not a readable policy"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "not written by distrib"),
        (safetensors.numpy.save({}, {"distrib": '{"format": 99}'}), "format 99.*Upgrade"),
        (safetensors.numpy.save({}, {"distrib": '{"format": 1}'}), "not a readable policy"),
    ],
)
def test_a_file_that_is_no_policy_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "policy.safetensors").write_bytes(content)
    with pytest.raises(DistribError, match=message):
        load_policy(tmp_path)


def test_exported_and_reported_values_are_true_returns_though_learning_widens_their_gaps(tmp_path):
    def paid_the_action():
        return gym.wrappers.TransformObservation(toys.Counting(), np.zeros_like, None)

    settings = {"gamma": 0, "random_share": 0.5, "learning_rate": 0.003, "gap_warmup": 100, "gap_limit": 0.1}
    policy = LocalRun(paid_the_action, steps=8000, **settings).advance().policy
    seen = np.zeros((1, 2), np.float32)
    session = onnxruntime.InferenceSession(export_onnx(policy, tmp_path / "policy.onnx"))
    assert session.run(["q_values"], {"observation": seen})[0][0] == pytest.approx([-1, 0, 1], abs=0.05)
    (belief,) = beliefs(Sample(policy, seen, np.ones((1, 3), bool)))
    assert (belief.mass * belief.returns).sum(axis=1) == pytest.approx([1, 0, -1], abs=0.05)
    assert (belief.mass * belief.returns[0]).sum(axis=1)[1] < -0.3
