"""The market's kernels against the NumPy simulator and actor."""

from dataclasses import replace

import numpy as np
import pytest

from distrib import DistribError, Settings
from distrib.actors.actor import Actor, ActorSpec
from distrib.actors.tally import Tally
from distrib.isv import at
from distrib.learner.cpu.hashing import random_bits
from distrib.learner.cuda import transfers
from distrib.market.device import source
from distrib.market.device.rollouts import DeviceRollouts
from distrib.market.environment import market_environment
from distrib.market.readers import ReadOptions, read_books
from distrib.market.settings import MarketSettings, Terms
from distrib.market.simulator import Simulator
from distrib.market.splits import market_for
from distrib.market.synth import synthetic_books
from distrib.model.acting import log_policy
from distrib.model.argmax import expected_values, softmax, support
from distrib.model.gates import allowed_actions
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import PageFormat, raw
from distrib.run.networks import network_for
from tests.builders import make_shapes, make_state
from tests.market.made_up import tape_of
from tests.market.samples import SAMPLES, needs_samples

ENVS = 37
GATES = {"update_step": 5000, "gate_threshold": 0.4, "gate_long": 0.25, "gate_short": 0.25}
THIN = Terms(lot_size=70, multiplier=2, fee_bps=1, fee_per_lot=0.1)  # five units are more than a book holds


def tape_with_gaps():
    books = synthetic_books(3000, 1, 0)
    return tape_of(replace(books, times=books.times + np.arange(3000) // 200 * 10**12), THIN)


class Rig:
    def __init__(self, device, tape=None, terms=THIN, episode_steps=50, envs=ENVS, seed=0, format_1=False, **settings):
        self.device, self.tape, self.terms, self.episode_steps = device, tape or tape_with_gaps(), terms, episode_steps
        self.environment = market_environment("test", self.tape, self.tape, terms, episode_steps)
        spaces = self.environment.spaces
        if format_1:  # whose pages hold scaled observations
            part = replace(spaces.parts[0], centres=spaces.own_scales[0], spreads=spaces.own_scales[1], scaled=False)
            spaces = replace(spaces, parts=(part,), own_scales=())
        self.network = network_for(spaces, Settings(**{"hidden": (32, 32), "atoms": 11, **settings}))
        self.spec = ActorSpec(spaces, self.network, PageFormat.of(spaces, 16), envs)
        self.rollouts = DeviceRollouts(
            self.tape, terms, episode_steps, device, self.spec, 0, np.random.SeedSequence(seed)
        )

    def snapshot(self, **slots):
        state = make_state(replace(make_shapes(), network=self.network), **slots)
        return Snapshot(state.weights, state.isv, self.spec.spaces.first_scales())

    def rollout(self, snapshot, pages_per_env):
        return self.rollouts.rollout(snapshot, pages_per_env).on_host()

    def accounts(self):
        return transfers.read(self.device, int(self.rollouts.accounts), source.ACCOUNT, self.spec.envs)


def by_step(pages, field, envs):
    """[steps, envs, ...]"""
    values = pages[field][:, :16].reshape(-1, envs, 16, *pages[field].shape[2:])
    return values.swapaxes(1, 2).reshape(-1, envs, *values.shape[3:])


def play_both(rig, rounds, pages_per_env, tick):
    """Gives both the same random targets, and compares every step. Returns how many orders filled in part."""
    rollouts, envs, spaces, rng = rig.rollouts, rig.spec.envs, rig.spec.spaces, np.random.default_rng(0)
    twin, start = Simulator(rig.tape, rig.terms, rig.episode_steps, envs), rig.accounts()
    twin.decision[:], twin.steps_left[:] = start["decision"], start["steps_left"]
    resetting, clock, partial, (earned, twin_earned) = np.zeros(envs, bool), 0, 0, np.zeros(2)
    tally = Tally(envs)
    rollouts.load(snapshot := rig.snapshot())
    rollouts.graph(pages_per_env)
    for _ in range(rounds):
        script = rig.spec.page_format.blank(pages_per_env * envs)
        script["actions"] = rng.integers(spaces.actions, size=(len(script), 8)).repeat(2, axis=1)
        transfers.write(rig.device, rollouts.pages.address, script)
        rollouts.enqueue(pages_per_env, choosing=False)
        chunk, rows, closed = rollouts.chunk().on_host(), [], 0
        for actions in by_step(script, "actions", envs):
            seen = twin.observe(), rig.tape.labels[twin.decision], ~resetting
            rewards, ended, closes = twin.step(actions - float(spaces.actions // 2), ~resetting)
            tally.step(~resetting, rewards, ended, ended, snapshot.isv[at.gamma])
            twin_earned, closed = twin_earned + twin.equity[ended].sum(), closed + closes.sum()
            partial += np.count_nonzero(twin.position % rig.terms.lot_size)
            if resetting.any():
                bits = random_bits(int(rollouts.chooser.seed), clock, envs * (spaces.actions + 1))[2].reshape(envs, -1)[
                    :, -1
                ]
                twin.begin(resetting, ((bits >> 32) * len(rig.tape) >> 32).astype(np.intp)[resetting])
            rows.append((*seen, rewards, ended))
            resetting, clock = ended, clock + 1
        observations, labels, valid, rewards, ended = map(np.array, zip(*rows, strict=True))
        pages, encoded = chunk.pages, spaces.encode_batch(np.concatenate(observations), labels.size)
        for field, expected in (("labels", labels), ("valid", valid), ("terminated", ended)):
            np.testing.assert_array_equal(by_step(pages, field, envs), expected, field)
        got = by_step(pages, "observations", envs).reshape(encoded.shape)
        np.testing.assert_array_equal(got[:, 0], encoded[:, 0])  # the position, and so every fill's quantity
        np.testing.assert_allclose(got, encoded, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(by_step(pages, "rewards", envs), rewards, rtol=1e-6, atol=1e-4 * tick)
        np.testing.assert_array_equal(pages["observations"][envs:, 0], pages["observations"][:-envs, -1])
        np.testing.assert_allclose(
            pages["observations"][-envs:, -1], spaces.encode_batch(twin.observe(), envs), atol=1e-4
        )
        behaviour = chunk.behaviour
        assert (behaviour.steps, behaviour.episodes, behaviour.closed_trades) == (valid.sum(), ended.sum(), closed)
        earned += behaviour.episode_returns
        for name, expected in vars(tally.take()).items():
            if name.startswith(("episode", "early", "return")):
                assert getattr(behaviour, name) == pytest.approx(expected, rel=1e-4, abs=1e-3 * tick), name
        episodes = tally.take_episodes(int(behaviour.steps))
        np.testing.assert_array_equal(
            [chunk.episodes.steps, chunk.episodes.lengths], [episodes.steps, episodes.lengths]
        )
        np.testing.assert_allclose(chunk.episodes.returns, episodes.returns, rtol=1e-5, atol=1e-3 * tick)
    gap = abs(earned - twin_earned) + np.abs(rig.accounts()["equity"] - twin.equity).sum()
    assert gap < 0.01 * tick * rig.terms.lot_size * rig.terms.multiplier
    assert twin_earned != 0
    return partial


@pytest.mark.parametrize("format_1", [False, True])
def test_the_same_actions_give_the_same_fills_observations_and_equity(device, format_1):
    assert play_both(Rig(device, format_1=format_1), rounds=3, pages_per_env=3, tick=0.01) > 10


def test_they_also_agree_on_a_training_span_with_a_users_column_and_its_mirror_image(device):
    books = replace(synthetic_books(3000, 1, 0), features=np.random.default_rng(0).normal(50, 3, (3000, 1)))
    market = market_for(books, MarketSettings(every=3, mirror=True, fee_bps=1, lot_size=70), ["mine"])
    tape = market.for_learning(market.tape(books, "books", held_out=False))
    assert (tape.marks != tape.next_mids).any()
    assert play_both(Rig(device, tape, market.terms), rounds=3, pages_per_env=3, tick=0.01) > 10


@needs_samples
@pytest.mark.parametrize(
    ("name", "given", "tick"),
    [
        ("esh4-20231225.mbp-10.csv.gz", {"fee_per_lot": 1.5, "multiplier": 50, "lot_size": 20}, 0.25),
        ("btcusd-perp-20240808.depth25.parquet", {"fee_bps": 2, "multiplier": 0.0016, "lot_size": 500}, 0.1),
    ],
)
def test_it_matches_the_simulator_on_the_real_series(device, name, given, tick):
    """On a GPU, each account takes over 100,000 steps."""
    books = read_books([SAMPLES / name], ReadOptions()).books
    market, rounds = market_for(books, MarketSettings(**given)), 1 if device.name.startswith("an emulated") else 100
    rig = Rig(device, market.tape(books, name, held_out=False), market.terms, episode_steps=256, envs=2)
    play_both(rig, rounds, pages_per_env=64, tick=tick)


@pytest.mark.parametrize("size", [{}, {"terms": replace(THIN, max_units=20), "atoms": 51, "envs": 5}], ids=["5", "20"])
def test_gates_greedy_actions_and_log_probabilities_are_those_of_numpy(device, size):
    rig = Rig(device, **size)
    snapshot = rig.snapshot(**GATES, kappa=0, random_share=0)
    pages, network = rig.rollout(snapshot, 2).pages, rig.network
    inputs, actions = pages["observations"][:, :16].reshape(-1, network.inputs), pages["actions"].ravel()
    outputs, each = (
        network.forward(network.parameters(snapshot.weights), snapshot.scales.apply(inputs)),
        np.arange(len(inputs)),
    )
    allowed, by_policy = ~pages["gated"].reshape(len(inputs), -1), pages["by_policy"].repeat(16)
    assert 0.05 < allowed.mean() < 0.95
    assert allowed[each, actions].all()

    # FP16 operands can move a probability across a threshold, so each is tried a little to either side.
    strict, lenient = snapshot.isv.copy(), snapshot.isv.copy()
    for values, shift in ((strict, 0.003), (lenient, -0.003)):
        values[[at.gate_threshold, at.gate_long, at.gate_short]] += shift
    assert (allowed_actions(outputs, inputs, np.ones_like(allowed), strict) <= allowed).all()
    assert (allowed_actions(outputs, inputs, np.ones_like(allowed), lenient) >= allowed).all()

    values = np.where(allowed, expected_values(softmax(outputs.value_logits), support(snapshot.isv, network.atoms)), -9)
    assert (values.max(axis=1) - values[each, actions])[~by_policy].max() < 0.003
    log_probs = log_policy(outputs.policy_logits, allowed)[each, actions] * by_policy
    np.testing.assert_allclose(pages["log_probs"].ravel(), log_probs, atol=0.01)
    np.testing.assert_array_equal(pages["by_policy"], np.tile(rig.spec.by_policy(0), 2))


def test_action_frequencies_and_the_sums_match_a_cpu_actor(device):
    rig = Rig(device)
    snapshot = rig.snapshot(**GATES, kappa=0.3, random_share=0.3, random_hold=5)
    cpu = Actor(rig.environment, replace(rig.spec, envs=1000), 0, np.random.SeedSequence(1))
    got = rig.rollout(snapshot, 24 if device.name.startswith("an emulated") else 96)
    expected = cpu.rollout(snapshot, 24)

    def shares(chunk):
        pages, sums = chunk.pages, chunk.behaviour
        kinds = [pages["actions"][pages["by_policy"] == kind] for kind in (False, True)]
        counts = [np.bincount(actions.ravel(), minlength=11) / actions.size for actions in kinds]
        held = np.mean(kinds[0][:, 1:] == kinds[0][:, :-1])
        per_step = np.array([sums.thompson_actions, sums.non_greedy_actions, sums.closed_trades, sums.gated_steps])
        return np.concatenate([*counts, [held], per_step / sums.steps])

    np.testing.assert_allclose(shares(got), shares(expected), atol=0.03)
    assert got.behaviour.episode_steps / got.behaviour.episodes == pytest.approx(
        expected.behaviour.episode_steps / expected.behaviour.episodes, rel=0.1
    )
    assert 0.3 < got.behaviour.return_low / expected.behaviour.return_low < 1.5


def test_the_seed_decides_the_pages_and_new_thresholds_need_no_new_graph(device):
    first, again, other = (Rig(device, seed=seed) for seed in (1, 1, 2))
    pages = [raw(rig.rollout(rig.snapshot(), 1).pages).tobytes() for rig in (first, again, other)]
    assert pages[0] == pages[1] != pages[2]
    graph = first.rollouts.graph(1)
    assert not first.rollout(first.snapshot(), 1).pages["gated"].any()
    assert first.rollout(first.snapshot(**GATES), 1).pages["gated"].any()
    assert first.rollouts.graph(1) is graph


def test_books_that_do_not_fit_are_refused_with_what_to_do(device, monkeypatch):
    monkeypatch.setattr(device, "free_bytes", lambda: 100_000)
    with pytest.raises(DistribError, match=r"The books take .* GB, and the GPU has .* gpu_actors=false"):
        Rig(device)
