import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import distrib
from distrib import DistribError
from distrib.envs.arguments import as_text, parse_arguments, value_of
from distrib.envs.environment import find
from distrib.learner import devices
from distrib.run import session
from tests import processes
from tests.api.shop import SHOP, Shop, train
from tests.toys import Counting


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("false", False),
        ("TRUE", True),
        ("None", None),
        ("8x8", "8x8"),
        ("-3", -3),
        ("1e-3", 0.001),
        ("inf", np.inf),
        ("'5'", "5"),
        ("(1, 2)", (1, 2)),
        ('{"a": [true, null]}', {"a": [True, None]}),
        ("data/prices.csv", "data/prices.csv"),
        ("2024-01-05", "2024-01-05"),
        ("2024-11-15", "2024-11-15"),
        ("__import__('os').getpid()", "__import__('os').getpid()"),
    ],
)
def test_an_argument_is_read_as_it_was_meant_and_stored_exactly(text, value):
    assert repr(parse_arguments([f"key = {text}"])["key"]) == repr(value)
    assert repr(value_of(as_text({"key": value})["key"])) == repr(value)


@pytest.mark.parametrize(
    ("words", "message"), [(["size"], "KEY=VALUE"), (["a=1", "a=2"], "twice"), (["price=1,5"], "ambiguous")]
)
def test_an_unclear_argument_is_refused(words, message):
    with pytest.raises(DistribError, match=message):
        parse_arguments(words)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("FrozenLake-v1", {"is_slipery": False}, "no argument 'is_slipery'. Did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"is_slippery": "no"}, "true or false"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "cannot be made with map_name='9x9'"),
        ("CartPole-v1", {"max_episode_steps": 0.5}, "whole number"),
        ("tests.api.shop:make_shop", {"colour": 1}, "cannot be made with colour=1.*unexpected keyword"),
        (Shop(), {"items": 1}, "takes no env_kwargs"),
    ],
)
def test_an_argument_that_the_environment_cannot_take_is_named(env, arguments, message):
    with pytest.raises(DistribError, match=message):
        find(env, arguments=arguments)


def test_arguments_reach_a_native_vector_and_the_time_limit():
    environment = find("CartPole-v1", arguments={"max_episode_steps": 3, "sutton_barto_reward": True})
    batch = environment.make(2)
    batch.reset(0)
    steps = [batch.step(np.zeros(2, int)) for _ in range(3)]
    assert environment.time_limit == 3
    assert steps[-1].truncated.all()
    assert not steps[0].rewards.any()


def test_arguments_on_the_command_line_are_used_again_by_eval_and_resume(tmp_path):
    given = "--env-arg", "price=10", "--env-arg", "corner=(1,2)", "--eval-env-arg", "days=2"
    quick = "--actors", 0, "--steps", 3000, *processes.QUICK
    assert processes.distrib("train", SHOP, *given, *quick, "--out", tmp_path).returncode == 0
    assert json.loads(processes.distrib("eval", tmp_path, "--json").stdout)["mean_return"] == 20
    assert distrib.resume(tmp_path, steps=3500).eval_return == 20
    assert distrib.history(tmp_path).episodes["return"][-100:].max() == 50
    assert distrib.evaluate(tmp_path, env_kwargs={"price": 1}).mean_return == 2


def test_an_argument_that_cannot_be_stored_is_asked_for(tmp_path):
    train(Shop, tmp_path, steps=300, env_kwargs={"corner": np.zeros(2), "days": np.int64(2)})
    with pytest.raises(DistribError, match=r"'corner' .* Give it again"):
        distrib.evaluate(tmp_path)
    assert distrib.evaluate(tmp_path, env_kwargs={"corner": np.ones(2)}).mean_length == 2


@pytest.mark.parametrize("name", ["numpy:savetxt", "tests.processes:subprocess.run", "distrib:export"])
def test_a_run_folder_cannot_give_its_arguments_to_just_any_function(tmp_path, name):
    train("tests.api.shop:make_shop", tmp_path, steps=300, env_kwargs={"items": 2})
    assert distrib.evaluate(tmp_path, episodes=1).episodes == 1
    stored = json.loads((tmp_path / "settings.json").read_text())
    (tmp_path / "settings.json").write_text(json.dumps(stored | {"env": name}))
    with pytest.raises(DistribError, match="cannot be made from its name"):
        distrib.evaluate(tmp_path)


def test_evaluations_are_played_on_the_evaluation_environment(tmp_path):
    summary = train(SHOP, tmp_path, eval_env=lambda: Shop(price=100))
    assert summary.eval_return == 500
    assert distrib.history(summary).episodes["return"].max() == 5
    with pytest.raises(DistribError, match="eval_env="):
        distrib.resume(summary, steps=3500)
    assert distrib.resume(summary, steps=3500, eval_env=lambda: Shop(price=100)).eval_return == 500


def test_an_evaluation_environment_with_other_spaces_is_refused(tmp_path):
    with pytest.raises(DistribError, match=r"other spaces.*4 actions against.*3 actions"):
        train(SHOP, tmp_path / "run", eval_env=Shop(items=4))
    assert not (tmp_path / "run").exists()


def test_an_instance_is_trained_in_place_evaluated_at_the_end_and_left_open(tmp_path):
    shop = Shop()
    summary = train(shop, tmp_path, actors=None)
    assert summary.eval_return == 5
    assert shop.steps > 3000
    assert not shop.is_closed
    assert distrib.history(summary).evaluations["steps"].tolist() == [3000]
    assert distrib.resume(summary, env=shop, steps=3200).eval_return == 5
    assert distrib.evaluate(summary, shop, 3).returns.tolist() == [5, 5, 5]
    assert set(distrib.history(summary).episodes["length"]) == {5}


def test_an_instance_with_an_evaluation_environment_can_stop_at_a_target(tmp_path):
    summary = train(Shop(), tmp_path, eval_env=Shop(), stop_at=5, steps=20_000)
    assert (summary.outcome, summary.steps < 20_000) == ("reached_target", True)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_an_instance_of_a_vector_environment_is_trained_as_it_is(tmp_path, mode):
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode=mode)
    assert train(envs, tmp_path, steps=600).eval_episodes >= 20
    assert not envs.closed


@pytest.mark.parametrize("changes", [{"actors": 2}, {"envs_per_actor": 4}, {"stop_at": 1}, {"eval_every": 100}])
def test_what_an_instance_cannot_do_is_refused(tmp_path, changes):
    with pytest.raises(DistribError, match=next(iter(changes))):
        train(Shop(), tmp_path, **changes)


def test_a_warm_start_begins_with_the_policy_and_an_empty_replay(tmp_path):
    first = train(SHOP, tmp_path / "first", env_kwargs={"price": 1000})
    for number, source in enumerate((first, first.run / "policy.safetensors")):
        out = tmp_path / str(number)
        warm = train(SHOP, out, env_kwargs={"price": 1000}, init_from=source, hidden=None, steps=200, seed=1)
        assert (warm.updates, warm.eval_return, warm.weights_sha256) == (0, 5000, first.weights_sha256)
        assert distrib.history(warm).metrics["replay_rows"][-1] < 600
        assert distrib.history(warm).evaluations["steps"][0] == 0
        assert np.array_equal(
            distrib.load_policy(out).distribution(0).returns, distrib.load_policy(first.run).distribution(0).returns
        )
    assert distrib.resume(warm, steps=1500).eval_return == 5000


def test_a_warm_start_keeps_the_scales_of_the_inputs(tmp_path):
    first = train(Counting, tmp_path / "first")
    warm = train(Counting, tmp_path / "warm", init_from=first, steps=1000)
    before, after = (distrib.load_policy(it.run / "final-policy.safetensors")._snapshot.scales for it in (first, warm))
    assert np.array_equal(before.centres, after.centres)
    assert distrib.report(warm).exists()


@pytest.mark.parametrize(
    ("changes", "message"), [({"env_kwargs": {"items": 4}}, "other spaces"), ({"hidden": (8,)}, r"hidden=\(32, 32\)")]
)
def test_a_warm_start_that_does_not_fit_is_refused(tmp_path, changes, message):
    first = train(SHOP, tmp_path / "first", steps=100)
    with pytest.raises(DistribError, match=message):
        train(SHOP, tmp_path / "warm", init_from=first, **changes)
    assert not (tmp_path / "warm").exists()


@pytest.mark.parametrize(
    ("has_jax", "changes", "is_early"),
    [
        (True, {"actors": 0}, True),
        (False, {"actors": 0}, False),
        (True, {"actors": 0, "device": "cpu"}, False),
        (True, {"actors": 2}, False),
    ],
)
def test_cupy_is_imported_early_only_where_jax_compiles_in_the_learners_process(
    monkeypatch, has_jax, changes, is_early
):
    imported = []
    monkeypatch.setattr(session, "sys", SimpleNamespace(modules={"jax": None} if has_jax else {}))
    monkeypatch.setattr(devices, "in_background", lambda _, name: imported.append(name))
    session.prepare_for(Counting, distrib.Settings(**changes))
    assert imported == ["distrib.learner.cuda.device"] * is_early
