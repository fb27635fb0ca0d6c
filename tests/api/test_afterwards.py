import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import distrib
from distrib import DistribError
from tests import processes
from tests.api.shop import Shop, train
from tests.toys import Nested, strict_taxi


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(lambda: Shop(days=1, price=1000), tmp_path_factory.mktemp("shop"), steps=12_000)


def test_a_run_from_a_lambda_is_evaluated_exported_and_reported(run, tmp_path):
    with pytest.raises(DistribError, match="env= in Python"):
        distrib.evaluate(run)
    for source in (run, run.run, str(run.run / "policy.safetensors"), distrib.load_policy(run.run)):
        evaluation = distrib.evaluate(source, lambda: Shop(days=3), episodes=7)
        assert (evaluation.returns.tolist(), evaluation.standard_error) == ([3] * 7, 0)
        assert evaluation.measures == {"is_success": 1, "till/sold": 3}
    session = onnxruntime.InferenceSession(distrib.export(run, tmp_path / "shop.onnx"))
    (values,) = session.run(["q_values"], {"observation": np.array([2])})
    assert values[0] == pytest.approx(distrib.load_policy(run.run).values(2), abs=0.01)
    assert distrib.report(run) == run.run / "report.html"


def test_values_and_distributions_are_in_reward_units(run):
    policy = distrib.load_policy(run.run)
    returns, probabilities = policy.distribution(1)
    assert policy.values(1) == pytest.approx([0, 1000, 0], abs=60)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert probabilities @ returns == pytest.approx(policy.values(1), abs=1)
    assert probabilities[1, np.abs(returns - 1000) < 200].sum() > 0.9


@pytest.mark.parametrize("make", [Nested, strict_taxi])
def test_a_batch_gets_the_actions_that_its_rows_would(make, tmp_path):
    policy = distrib.load_policy(train(make, tmp_path, steps=600, eval_episodes=0).run)
    batch, info = gym.vector.SyncVectorEnv([make] * 6).reset(seed=0)
    singles, masks = [make().reset(seed=seed)[0] for seed in range(6)], info.get("action_mask")
    expected = [policy.act(it, None if masks is None else masks[row]) for row, it in enumerate(singles)]
    assert policy.act_batch(batch, masks).tolist() == policy.act_batch(singles, masks).tolist() == expected
    assert len(policy.act_batch([])) == 0
    with pytest.raises(DistribError):
        policy.act_batch(singles[0])


def test_a_video_shows_the_whole_episode(run, tmp_path):
    shop = Shop()
    distrib.evaluate(run, shop, 1, video=tmp_path / "new" / "shop.GIF")
    with Image.open(tmp_path / "new" / "shop.GIF") as gif:
        assert (gif.n_frames, gif.info["duration"], gif.size) == (6, 100, (165, 105))
    assert shop.render_mode is None
    done = processes.distrib("eval", run.run, "--env", "tests.api.shop:Shop", "--video", tmp_path / "shop.mp4")
    _, *pictures = imageio_ffmpeg.read_frames(tmp_path / "shop.mp4")
    assert "Mean is_success 1" in done.stdout
    assert [np.frombuffer(it, np.uint8).mean() for it in pictures] == pytest.approx(range(0, 240, 40), abs=3)


def test_a_long_episode_is_thinned_and_keeps_its_length(run, tmp_path):
    class Flicker(Shop):
        def render(self):
            return self.np_random.random((4, 4))

    distrib.evaluate(run, lambda: Flicker(days=1500), 1, video=tmp_path / "long.gif")
    with Image.open(tmp_path / "long.gif") as gif:
        assert gif.n_frames <= 600
        assert gif.n_frames * gif.info["duration"] == pytest.approx(150_000, rel=0.01)


class Blind(Shop):
    metadata = gym.Env.metadata


class Blank(Shop):
    def render(self):
        return None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": Blind, "video": "a.gif"}, "cannot render"),
        ({"env": Blank, "video": "a.mp4"}, "cannot render"),
        ({"env": Shop, "video": "a.avi"}, r"\.gif or \.mp4"),
        ({"env": Shop, "episodes": 0}, "whole number from 1"),
        ({"env": "CartPole-v1"}, "not those that this run was trained on"),
    ],
)
def test_a_bad_request_gets_a_message_and_writes_nothing(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DistribError, match=message):
        distrib.evaluate(run, **arguments)
    assert not list(tmp_path.iterdir())


def test_the_version_is_printed():
    assert processes.distrib("--version").stdout.startswith("distrib 0.")
