"""How fast a counter rises, when it rises in jumps."""

from collections import deque
from itertools import pairwise

_LEAST_SECONDS = 3
_LEAST_JUMPS = 8


class Rate:
    """Measures from one jump to another, since a fixed window holds none or one of a slow run's chunks."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque()  # when each count was first seen

    def per_second(self, now: float, count: int) -> float:
        """Notes the count. The rate is 0 until it first jumps, and while the next jump is long overdue."""
        marks = self._marks
        if not marks or count != marks[-1][1]:
            marks.append((now, count))
            while len(marks) > _LEAST_JUMPS + 1 and now - marks[1][0] > _LEAST_SECONDS:
                marks.popleft()
        (first_time, first_count), (last_time, _) = marks[0], marks[-1]
        longest_gap = max((later - earlier for (earlier, _), (later, _) in pairwise(marks)), default=0)
        if not longest_gap or now - last_time > max(_LEAST_SECONDS, 2 * longest_gap):
            return 0.0
        return (count - first_count) / (last_time - first_time)
