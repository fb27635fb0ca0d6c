import numpy as np
import onnxruntime
import pytest

from distrib import Policy, isv, load_policy
from distrib.isv import at
from distrib.market.play import play
from distrib.market.synth import synthetic_books
from distrib.model.export import export_onnx
from distrib.model.gates import allowed_actions
from distrib.model.network import Outputs
from distrib.model.policy import save_policy
from distrib.model.snapshot import Snapshot
from tests.builders import make_isv, make_shapes, make_state
from tests.local_run import LocalRun
from tests.market.made_up import market_of
from tests.marks import soak


def allowed(position, long=0.45, short=0.45, rise=0.45, fall=0.45, **slots):
    """The targets that pass, when the heads give these probabilities."""
    pi = [short / 5] * 5 + [1 - long - short] + [long / 5] * 5
    forecast = [fall / 2] * 2 + [(1 - rise - fall) / 3] * 3 + [rise / 2] * 2
    values = make_isv(**{"update_step": 1000, "gate_threshold": 0.4, "gate_long": 0.4, "gate_short": 0.4, **slots})
    mask = allowed_actions(
        Outputs(None, np.log([forecast]), np.log([pi]), (), None, ()),
        np.float32([[position]]),
        np.ones((1, 11), bool),
        values,
    )
    return (np.flatnonzero(mask) - 5).tolist()


def span(low, high):
    return list(range(low, high + 1))


def test_each_gate_shuts_its_own_side():
    assert allowed(0) == span(-5, 5)
    assert allowed(0, long=0.35) == allowed(0, rise=0.35) == allowed(0, gate_long=0.5) == span(-5, 0)
    assert allowed(0, short=0.35) == allowed(0, fall=0.35) == allowed(0, gate_short=0.5) == span(0, 5)
    assert allowed(0, gate_threshold=0.5) == [0]


@pytest.mark.parametrize(("position", "targets"), [(3, span(0, 3)), (-2, span(-2, 0)), (2.4, span(0, 2))])
def test_shut_gates_never_block_holding_or_reducing(position, targets):
    assert allowed(position, gate_threshold=0.9) == targets


def test_gates_are_open_during_warm_up():
    assert allowed(0, gate_threshold=0.9, update_step=999) == span(-5, 5)


def test_pages_hold_the_action_taken_the_gates_mask_and_the_label_but_the_legal_mask_stays_whole():
    gates = {"gate_threshold": 0.45, "gate_long": 0.25, "gate_short": 0.25}
    settings, _, environment, _ = market_of(synthetic_books(5000, 1, 0), steps=3000, gate_warmup=0, **gates)
    run = LocalRun(environment, **settings).advance()
    assert {name: run.report.snapshot.isv[getattr(at, name)] for name in gates} == pytest.approx(gates)
    pages = np.concatenate(list(run.schedule.store.read(run.schedule.store.live)))
    going_on = pages["valid"] & ~pages["terminated"]
    assert pages["legal"].all()
    assert 0.1 < pages["gated"].mean() < 0.9
    assert not np.take_along_axis(pages["gated"], pages["actions"][..., None], axis=2).any()
    np.testing.assert_array_equal(pages["observations"][:, 1:, 0][going_on], pages["actions"][going_on] - 5)
    assert set(np.unique(pages["labels"])) >= {1, 4, 7}
    assert 0 < run.report.snapshot.isv[at.forecast_loss] < np.log(7)


@pytest.mark.parametrize("head", ["q", "policy"])
def test_a_saved_and_an_exported_policy_carry_their_scales_and_gates(tmp_path, head):
    _, market, environment, tape = market_of(synthetic_books(5000, 1, 0))
    shapes = make_shapes(inputs=environment.spaces.width, actions=11, bins=7)
    state = make_state(shapes, update_step=5000, gate_threshold=0.4, gate_long=0.25, gate_short=0.25)
    original = Policy(
        environment.spaces, shapes.network, Snapshot(state.weights, state.isv, environment.spaces.first_scales()), head
    )
    save_policy(original, tmp_path / "policy.safetensors")
    policy, seen, rng = load_policy(tmp_path), [], np.random.default_rng(0)
    play(
        tape,
        market.terms,
        256,
        lambda observations, _: (seen.extend(observations), rng.integers(-5, 6, len(observations)))[1],
    )
    actions = [policy(observation) for observation in seen]
    assert actions == [original(observation) for observation in seen]
    session = onnxruntime.InferenceSession(export_onnx(policy, tmp_path / "policy.onnx"))
    assert session.run(["action"], {"observation": np.array(seen)})[0].tolist() == actions
    state.isv[at.gate_warmup] = 10_000
    assert 0.05 < np.mean(np.array(actions) != [original(observation) for observation in seen]) < 0.95


@pytest.mark.slow
@pytest.mark.parametrize("start", [0.95, soak(0.05)], ids=["too high", "too low"])
def test_the_controller_brings_the_trade_rate_into_its_band_and_settles(start):
    settings, _, environment, _ = market_of(synthetic_books(30_000, 1, 0))
    settings |= {f"{gate}_start": start for gate in ("gate_threshold", "gate_long", "gate_short")}
    settings |= {"hidden": (64, 64), "batch": 64, "replay_ratio": 2, "learning_rate": 3e-4}  # slow to stop overtrading
    run = LocalRun(environment, **settings, gate_warmup=300, envs_per_actor=32, actors=2)
    trace = [isv.named(run.advance(steps).report.snapshot.isv) for steps in range(2000, 100_001, 2000)]
    rates, gates = (np.array([values[name] for values in trace]) for name in ("trade_rate", "gate_threshold"))
    in_band = (rates >= 0.2 * 0.02) & (rates <= 5 * 0.02)
    assert not in_band[8:20].all()
    assert in_band[-12:].all(), rates
    assert 0.05 < gates[-12:].min() <= gates[-12:].max() < min(0.95, 1.1 * gates[-12:].min()), gates
