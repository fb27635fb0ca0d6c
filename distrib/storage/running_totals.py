"""The few running totals that a learner keeps for people, not for learning."""

from dataclasses import dataclass, field

from distrib.replay.pages import Behaviour

_RETURN_EPISODES = 50  # a moving average with this span weighs episodes about as a window of 100 does


@dataclass
class RunningTotals:
    episodes: int = 0
    episode_return: float | None = None
    seconds: dict[str, float] = field(default_factory=lambda: {"acting": 0, "transfer": 0, "learning": 0})

    def add(self, behaviour: Behaviour) -> None:
        if behaviour.episodes:
            self.episodes += int(behaviour.episodes)
            mean = behaviour.episode_returns / behaviour.episodes
            weight = min(1, behaviour.episodes / min(self.episodes, _RETURN_EPISODES))
            self.episode_return = mean + (1 - weight) * ((self.episode_return or 0) - mean)
