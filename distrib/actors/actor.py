"""An actor: a vector of environments, stepped with batched inference and cut into pages."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from distrib.actors.tally import Tally
from distrib.actors.wandering import Wandering
from distrib.actors.writer import PageWriter
from distrib.envs.batch import View
from distrib.envs.environment import Environment
from distrib.envs.generators import GlobalGenerators
from distrib.isv import at
from distrib.model.acting import sample_policy, thompson
from distrib.model.argmax import Mask, support
from distrib.model.network import Floats, Network, Parameters
from distrib.model.snapshot import Snapshot
from distrib.model.spaces import Spaces
from distrib.replay.pages import Chunk, PageFormat
from distrib.threads import one_thread


@dataclass(frozen=True)
class ActorSpec:
    spaces: Spaces
    network: Network
    page_format: PageFormat
    envs: int
    actors: int = 1
    policy_share: float = 0.25  # the share of the run's environments that act by the policy head

    def by_policy(self, index: int) -> Mask:
        """Marks this actor's environments that act by the policy head. Those are spread evenly over the run's."""
        return np.diff(np.floor((index * self.envs + np.arange(self.envs + 1)) * self.policy_share)) > 0

    def rungs(self, index: int) -> Floats:
        return (index * self.envs + np.arange(self.envs)) / max(self.actors * self.envs - 1, 1)


class Actor:
    def __init__(self, environment: Environment, spec: ActorSpec, index: int, seed: np.random.SeedSequence) -> None:
        self._spec = spec
        self._rng = np.random.default_rng(seed)
        self._by_policy = spec.by_policy(index)
        self._wandering = Wandering(spec.rungs(index))
        self._gate = environment.gate()
        self._ended = np.zeros(spec.envs, bool)  # whose episodes ended in the latest step
        self._resetting = self._ended  # the next step only resets these
        env_seed = int(self._rng.integers(2**31 - spec.envs))
        self._generators = GlobalGenerators(env_seed)
        with self._generators.installed(), ExitStack() as opened:
            self._envs = opened.enter_context(closing(environment.make(spec.envs)))
            self._see(self._envs.reset(env_seed))
            opened.pop_all()
        # A market's info is for its gate, and holds no measure of the user's.
        self._tally = Tally(spec.envs) if spec.spaces.trading else Tally(spec.envs, self._envs.measures)
        self._writer = PageWriter(spec.page_format, self._by_policy, self._observations, self._legal)

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> Chunk:
        parameters = self._spec.network.parameters(snapshot.weights)
        count = pages_per_env * self._spec.envs
        with self._generators.installed(), one_thread():
            while self._writer.full_pages < count:
                self._step(parameters, snapshot)
        pages = self._writer.take(count)
        steps = int(np.count_nonzero(pages["valid"]))
        behaviour = replace(self._tally.take(), steps=steps, **self._gate.take_sums())
        return Chunk(pages, behaviour, self._tally.take_episodes(steps))

    def close(self) -> None:
        self._envs.close()

    def _step(self, parameters: Parameters, snapshot: Snapshot) -> None:
        """Steps every environment, and adds that row to their pages."""
        network, spaces, isv, rng = self._spec.network, self._spec.spaces, snapshot.isv, self._rng
        valid = ~self._resetting
        inputs = self._observations
        with np.errstate(all="ignore"):  # the learner counts and skips what is not finite
            outputs = network.forward(parameters, snapshot.scales.apply(inputs))
            allowed = self._gate.allowed(outputs, inputs, self._legal, isv)
            drawn, best = thompson(outputs.value_logits, support(isv, network.atoms), allowed, isv[at.kappa], rng)
            sampled, log_probs = sample_policy(outputs.policy_logits, allowed, rng)
        actions = np.where(self._by_policy, sampled, self._wandering.over(drawn, allowed, self._ended, isv, rng))
        row = {"actions": actions, "valid": valid, "log_probs": np.where(self._by_policy, log_probs, 0)}

        step = self._envs.step(actions + spaces.first_action)
        self._ended = step.ended
        self._tally.choices(valid & ~self._by_policy & (allowed.sum(axis=1) > 1), drawn != best)
        self._tally.step(valid, step.rewards, step.terminated, self._ended, isv[at.gamma])
        row |= {"rewards": step.rewards, "terminated": step.terminated, **self._gate.row(self._view, step.view, valid)}
        self._see(step.view)
        self._writer.add(row, self._observations, self._legal)
        if step.restart is None:
            self._resetting = self._ended
        elif self._ended.any():  # their next episodes have begun, so the row between the two is written now
            self._see(step.restart)
            between = {name: np.zeros_like(values) for name, values in row.items()}
            self._writer.add(between, self._observations, self._legal, only=self._ended)

    def _see(self, view: View) -> None:
        spaces = self._spec.spaces
        self._observations = view.encoded(spaces)
        self._legal = view.legal(spaces)
        self._view = view
