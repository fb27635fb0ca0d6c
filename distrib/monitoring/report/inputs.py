"""Each input's scale, and which inputs never moved or have left the range that their scale was fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from distrib.model.memory import as_seen
from distrib.model.scales import AS_IS, Numbers, Scales
from distrib.model.spaces import Spaces

LEFT_ITS_RANGE = 10  # an input has left its range once that is over this many times as wide as at first
_MOST_ROWS, _MOST_NAMED = 200, 20


@dataclass(frozen=True)
class Input:
    name: str
    centre: float
    spread: float
    low: float
    high: float
    remark: str


@dataclass(frozen=True)
class Inputs:
    rows: list[Input]  # of the scaled inputs; of very many, those with a remark come first
    more: int
    constant: str  # names, in a sentence
    left_range: str
    as_is: list[str]  # parts that are not scaled


def inputs(spaces: Spaces, scales: Scales, seen: tuple[Numbers, Numbers], first: tuple[Numbers, Numbers]) -> Inputs:
    """Describes each input's scale and range, for the report.

    `seen` and `first` are the least and the greatest values: so far, and when the scales were fitted. Memory's traces
    are left out, since a user can do nothing about them.
    """
    names, origins = map(np.array, zip(*_entries(as_seen(spaces)), strict=True))
    lows, highs = (bound.astype(np.float64) for bound in seen)
    is_scaled = scales.spreads != AS_IS
    if spaces.memory:
        is_scaled[-as_seen(spaces).parts[-1].width :] = False
    is_constant = is_scaled & (lows == highs)
    has_left = is_scaled & (highs - lows > LEFT_ITS_RANGE * (first[1].astype(np.float64) - first[0]))
    remarks = np.select([is_constant, has_left], ["constant", "left its range"], "")
    shown = np.flatnonzero(is_scaled)
    shown = np.sort(shown[np.argsort(remarks[shown] == "", kind="stable")[:_MOST_ROWS]])
    columns = names, scales.centres + origins, scales.spreads, lows + origins, highs + origins, remarks
    return Inputs(
        rows=[Input(*row) for row in zip(*(column[shown].tolist() for column in columns), strict=True)],
        more=int(is_scaled.sum()) - len(shown),
        constant=_listed(names[is_constant]),
        left_range=_listed(names[has_left]),
        as_is=[part.name for part in spaces.parts if not part.scaled],
    )


def _entries(spaces: Spaces) -> Iterator[tuple[str, float]]:
    """The name of each entry of `Scales`, and what was subtracted from its values before they were stored."""
    for place, part in enumerate(spaces.parts):
        if spaces.image and place == 0:
            yield from ((f"{part.name}, plane {plane}", 0.0) for plane in range(spaces.image.planes))
        elif part.kind == "categories":
            yield from [(part.name, 0.0)] * part.width
        else:
            names = map(part.element_name, np.ndindex(part.shape))
            yield from zip(names, part.centres or (0.0,) * part.width, strict=True)


def _listed(names: NDArray[np.str_]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(islice(names, _MOST_NAMED)) + more
