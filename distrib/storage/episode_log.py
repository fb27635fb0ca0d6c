"""The log of a run's training episodes. Each line holds the columns of those that came in one report."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from distrib.episodes import MOST_MEASURES, Episodes
from distrib.storage.lines import append_line, read_lines

KEPT_WHOLE = 1_000_000  # episodes
_FIRST_STRIDE = 10  # it doubles whenever the count of episodes does, so that each doubling adds 100,000 rows


def thinned(episodes: Episodes, earlier: int) -> Episodes:
    """Those of some episodes that the log keeps, if so many came before them."""
    if earlier + len(episodes) <= KEPT_WHOLE:
        return episodes
    numbers = earlier + np.arange(len(episodes))
    doublings = np.log2(np.maximum(numbers // KEPT_WHOLE, 1)).astype(np.int64)
    return episodes[(numbers < KEPT_WHOLE) | (numbers % (_FIRST_STRIDE << doublings) == 0)]


class EpisodeLog:
    def __init__(self, path: Path) -> None:
        self.steps = 0  # every episode that ended by then is written
        self.is_over_the_limit = False  # whether a measure has been left out
        self._path = path
        self._keys: dict[str, None] = {}

    def go_on_from(self, steps: int, keys: list[str]) -> None:
        """Marks that a learner starts here, with these measures. Whatever was logged beyond it is void."""
        self.steps = steps
        self._keys = dict.fromkeys(keys)
        if self._path.exists():
            append_line(self._path, {"back_to": steps})

    def add(self, episodes: Episodes) -> None:
        if not len(episodes):
            return
        keys = self._keys | dict.fromkeys(episodes.measures)
        self.is_over_the_limit |= len(keys) > MOST_MEASURES
        self._keys = dict.fromkeys(islice(keys, MOST_MEASURES))
        measures = {
            key: np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
            for key, values in episodes.measures.items()
            if key in self._keys
        }
        columns = {"steps": episodes.steps, "return": episodes.returns, "length": episodes.lengths}
        append_line(self._path, {**{name: it.tolist() for name, it in columns.items()}, "measures": measures})
        self.steps = int(episodes.steps[-1])


def read_episodes(path: Path) -> Episodes:
    """The logged episodes along the path that led to the run's present weights."""
    parts: list[Episodes] = []
    for line in read_lines(path):
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # a line that has been edited
            if "back_to" in line:
                episodes = Episodes.joined(parts)
                parts = [episodes[episodes.steps <= line["back_to"]]]
                continue
            measures = {key: np.array(values, np.float64) for key, values in line["measures"].items()}
            steps, lengths = (np.array(line[name], np.int64) for name in ("steps", "length"))
            returns = np.array(line["return"], np.float64)
            if all(column.shape == (len(steps),) for column in (steps, lengths, returns, *measures.values())):
                parts.append(Episodes(steps, returns, lengths, measures))
    return Episodes.joined(parts)
