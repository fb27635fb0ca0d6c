"""Calls that someone who comes from another library makes."""

import pytest

import distrib
from distrib import DistribError
from tests.api.shop import SHOP, Shop, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(SHOP, tmp_path_factory.mktemp("shop"), steps=100)


async def waiting(progress):
    return False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": 10_000}, "steps=50_000"),
        ({"settings": "MlpPolicy"}, "a distrib.Settings or the name of a .toml file"),
        ({"settings": "absent.toml"}, "Cannot read absent.toml"),
        ({"settings": Shop()}, "not a value of type Shop"),
        ({"total_timesteps": 5}, "Its counterpart here is 'steps'"),
        ({"callbacks": [print]}, "Did you mean 'callback'"),
        ({"callback": [print]}, "function of one argument"),
        ({"callback": lambda own, others: True}, "missing a required argument: 'others'"),
        ({"callback": waiting}, "would not run it"),
        ({"eval_env_kwargs": "days=3"}, "are a dict"),
    ],
)
def test_a_mistaken_call_is_refused_before_the_run_begins(tmp_path, arguments, message):
    with pytest.raises(DistribError, match=message):
        distrib.train(SHOP, out=tmp_path / "run", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (distrib.evaluate, {"env_kwargs": "days=3"}, "are a dict"),
        (distrib.evaluate, {"video": True}, "name of a file"),
        (distrib.evaluate, {"seed": None}, "whole number"),
        (distrib.resume, {"env_kwargs": ["days"]}, "are a dict"),
        (distrib.resume, {"env_kwarg": {}}, "Did you mean 'env_kwargs'"),
        (distrib.export, {"path": None}, "name of a file"),
        (distrib.report, {"out": 1}, "name of a file"),
    ],
)
def test_a_mistaken_call_on_a_run_gets_a_message(run, function, arguments, message):
    with pytest.raises(DistribError, match=message):
        function(run, **arguments)


def test_a_folder_of_seeds_has_no_one_policy(tmp_path):
    with pytest.raises(DistribError, match=r"Give one of them, such as .*seed-0"):
        distrib.load_policy(train(SHOP, tmp_path, steps=100, seeds=2))


def test_a_report_replaces_only_a_page(run, tmp_path):
    with pytest.raises(DistribError, match="is no page"):
        distrib.report(run, out=run.run / "policy.safetensors")
    assert distrib.load_policy(run).act(0) in range(3)
    assert distrib.report(run, out=tmp_path / "page") == distrib.report(run, out=tmp_path / "page")


def test_a_model_goes_to_a_folder_that_is_not_there_yet(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert distrib.export(run, "~/models/shop.onnx") == tmp_path / "models" / "shop.onnx"
    assert (tmp_path / "models" / "shop.onnx").stat().st_size > 0


def test_a_history_that_is_shown_by_itself_gives_its_sizes(run):
    history = distrib.history(run)
    assert repr(history).startswith(f"History(episodes: {len(history.episodes['steps'])} rows of 5 columns, ")
