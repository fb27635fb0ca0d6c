import numpy as np
import pytest

from distrib.actors.actor import Actor, ActorSpec
from distrib.envs.environment import find
from distrib.model.acting import log_policy
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import raw
from distrib.run.seeds import Stream, seeds
from tests import toys
from tests.builders import make_isv, make_shapes, make_state


def make_actor(env, index=0, count=8, **slots):
    environment = find(env)
    spaces = environment.spaces
    shapes = make_shapes(inputs=spaces.width, actions=spaces.actions, dtype=spaces.dtype)
    spec = ActorSpec(spaces, shapes.network, shapes.page_format, count)
    return Actor(environment, spec, index, seeds(0, Stream.ACTORS, index)), Snapshot(
        make_state(shapes).weights, make_isv(**slots)
    )


def test_no_stored_transition_joins_two_episodes_and_none_is_lost():
    actor, snapshot = make_actor(toys.Counting)
    chunks = [actor.rollout(snapshot, 3) for _ in range(3)]
    pages = np.concatenate([chunk.pages for chunk in chunks])
    before, after, valid = pages["observations"][:, :-1], pages["observations"][:, 1:], pages["valid"]
    np.testing.assert_array_equal(valid, (after - before == [0, 1]).all(axis=2))
    assert (after[~valid][:, 1] == 0).all()
    assert 0 < pages["terminated"].sum() < (~valid).sum()  # time limits end episodes too, without terminating
    np.testing.assert_array_equal(pages["observations"][8:, 0], pages["observations"][:-8, -1])
    assert sum(chunk.behaviour.steps for chunk in chunks) == valid.sum()


def test_the_environment_gets_actions_from_its_own_start():
    actor, snapshot = make_actor(toys.Counting, random_share=1)
    pages = actor.rollout(snapshot, 2).pages
    assert set(pages["rewards"][pages["valid"]]) == {-1, 0, 1}
    np.testing.assert_array_equal(pages["rewards"][pages["valid"]], pages["actions"][pages["valid"]] - 1)


def test_the_running_return_lives_through_a_time_limit():
    actor, snapshot = make_actor(toys.constant_with_time_limit, gamma=0.9)
    behaviour = actor.rollout(snapshot, 6).behaviour
    assert behaviour.return_high == pytest.approx(10, rel=1e-3)
    assert behaviour.episode_squares == 8 * 16 * 5**2
    assert (behaviour.episodes, behaviour.episode_steps, behaviour.episode_returns) == (
        8 * 16,
        8 * 80,
        8 * 80,
    )


def test_the_running_return_resets_on_termination():
    actor, snapshot = make_actor(toys.Nested)
    assert actor.rollout(snapshot, 4).behaviour.return_high == 1


def test_no_illegal_action_is_taken_by_any_way_of_acting():
    actor, snapshot = make_actor(toys.strict_taxi, random_share=0.3)
    pages = actor.rollout(snapshot, 8).pages
    assert not pages["legal"].all()
    assert np.take_along_axis(pages["legal"][:, :-1], pages["actions"][..., None], axis=2).all()


def test_a_quarter_of_the_environments_sample_the_policy_head_and_record_its_log_probability():
    chunks = []
    for index in range(4):
        actor, snapshot = make_actor("CartPole-v1", index, count=3)
        chunks.append(actor.rollout(snapshot, 1))
    pages = np.concatenate([chunk.pages for chunk in chunks])
    assert pages["by_policy"].sum() == 3
    network, page = actor._spec.network, pages[pages["by_policy"]][0]
    logits = network.forward(network.parameters(snapshot.weights), page["observations"][:-1]).policy_logits
    np.testing.assert_allclose(page["log_probs"], log_policy(logits, True)[np.arange(16), page["actions"]], atol=1e-5)


def test_kappa_sets_how_often_thompson_sampling_leaves_the_greedy_action():
    shares = []
    for kappa in (0, 0.1, 1):
        actor, snapshot = make_actor("CartPole-v1", kappa=kappa)
        behaviour = actor.rollout(snapshot, 8).behaviour
        shares.append(behaviour.non_greedy_actions / behaviour.thompson_actions)
    assert 0 == shares[0] < shares[1] < shares[2] - 0.1


def test_four_actors_of_one_seed_give_four_streams_and_the_same_four_again():
    def streams():
        actors = [make_actor("CartPole-v1", index) for index in range(4)]
        return [raw(actor.rollout(snapshot, 2).pages).tobytes() for actor, snapshot in actors]

    assert len(set(streams())) == 4
    assert streams() == streams()
