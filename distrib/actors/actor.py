"""An actor: a vector of environments, stepped with batched inference and cut into pages."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distrib.actors.tally import Tally
from distrib.actors.wandering import Wandering
from distrib.actors.writer import PageWriter
from distrib.envs.environment import Environment
from distrib.envs.generators import GlobalGenerators
from distrib.envs.stepper import Sight, Stepper
from distrib.isv import at
from distrib.model.acting import pick, sample_policy, settle, settled_share, thompson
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
        self._wandering = Wandering(spec.network.choices.each(spec.rungs(index)))
        self._gate = environment.gate()
        self._ended = np.zeros(spec.envs, bool)  # whose episodes ended in the latest step
        env_seed = int(self._rng.integers(2**31 - spec.envs))
        self._generators = GlobalGenerators(env_seed)
        with self._generators.installed(), ExitStack() as opened:
            self._envs = opened.enter_context(closing(environment.make(spec.envs)))
            self._stepper = Stepper(self._envs, spec.spaces, env_seed)
            opened.pop_all()
        # A market's info is for its gate, and holds no measure of the user's.
        self._tally = Tally(spec.envs) if spec.spaces.trading else Tally(spec.envs, self._envs.measures)
        self._writer = PageWriter(spec.page_format, self._by_policy, self._stepper.now.inputs, self._stepper.now.legal)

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
        stepper = self._stepper
        before, valid = stepper.now, ~stepper.resetting
        row = {"valid": valid, **self._choose(before, valid, parameters, snapshot)}
        step = stepper.step(row["actions"])
        self._ended = step.ended
        self._tally.step(valid, step.rewards, step.terminated, self._ended, snapshot.isv[at.gamma])
        row |= {"rewards": step.rewards, "terminated": step.terminated, **self._gate.row(before.view, step.view, valid)}
        self._writer.add(row, stepper.led_to.inputs, stepper.led_to.legal)
        if stepper.now is not stepper.led_to:  # next episodes have begun, so the row between the two is written now
            between = {name: np.zeros_like(values) for name, values in row.items()}
            self._writer.add(between, stepper.now.inputs, stepper.now.legal, only=self._ended)

    @np.errstate(all="ignore")  # the learner counts and skips what is not finite
    def _choose(self, sight: Sight, valid: Mask, parameters: Parameters, snapshot: Snapshot) -> dict[str, Any]:
        """The actions, and the log-probabilities of those that the policy head drew. Each dimension explores alone."""
        network, isv, rng = self._spec.network, snapshot.isv, self._rng
        choices = network.choices
        outputs = network.forward(parameters, snapshot.scales.apply(sight.inputs))
        allowed = choices.split(self._gate.allowed(outputs, sight.inputs, sight.legal, isv))
        scores, values = thompson(outputs.value_logits, support(isv, network.atoms), isv[at.kappa], rng)
        drawn, best = pick(choices.split(scores), allowed), pick(choices.split(values), allowed)
        self._tally.choices(choices.each(valid & ~self._by_policy) & (allowed.sum(axis=1) > 1), drawn != best)
        settled = settled_share(isv)
        sampled = sample_policy(outputs.policy_logits, allowed, best, settled, rng) if network.has_policy_head else None
        exploring = self._wandering.over(drawn, allowed, choices.each(self._ended), isv, rng)
        actions = choices.columns(settle(exploring, best, settled, rng))
        if sampled is None:
            return {"actions": actions}
        return {
            "actions": np.where(self._by_policy, sampled[0], actions),
            "log_probs": np.where(self._by_policy, sampled[1], 0),
        }
