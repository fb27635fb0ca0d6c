"""What a policy believes of the return after each action, at observations that the run has met."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.image import imsave
from numpy.typing import NDArray

from distrib.model.argmax import Mask
from distrib.model.memory import as_seen
from distrib.model.network import Floats
from distrib.model.policy import Policy
from distrib.monitoring.report import charts
from distrib.monitoring.report.page import number

_MOST_ACTIONS = 4  # in one chart
_MOST_INPUTS = 8  # the most inputs that a caption spells out
_VISIBLE_MASS = 0.002


@dataclass(frozen=True)
class Sample:
    policy: Policy
    inputs: Floats  # [rows, inputs]
    legal: Mask  # [rows, actions]


@dataclass(frozen=True)
class Belief:
    """Each action's distribution of returns at one observation, or each choice's in one dimension of the action.

    Returns are discounted, and in the environment's own units.
    """

    title: str
    image: NDArray[Any] | None  # [planes, height, width], of the newest frame
    observation: Floats  # the inputs that are not pixels
    returns: Floats  # [actions, atoms]
    actions: Floats  # the legal ones, best first, as the environment is given them
    mass: Floats  # [actions, atoms]
    dimension: str  # its name

    @property
    def caption(self) -> str:
        shown = ", ".join(f"{value:.3g}" for value in self.observation[:_MOST_INPUTS])
        more = ", …" if len(self.observation) > _MOST_INPUTS else ""
        best = f" The best {_MOST_ACTIONS} of {len(self.actions)} legal actions are shown."
        which = f" The choices are those of {self.dimension}." * (self.dimension != "action")
        return (f"Inputs: {shown}{more}." if shown else "") + which + best * (len(self.actions) > _MOST_ACTIONS)

    def picture(self) -> str:
        """The image as a data URL.

        One plane is grey and three are colours. With any other number, a pixel has the colour of its brightest plane.
        """
        assert self.image is not None
        planes = np.nan_to_num(self.image.astype(np.float32), posinf=0, neginf=0)
        planes = (planes - planes.min()) / (np.ptp(planes) or 1)
        if len(planes) in (1, 3):
            colours = np.moveaxis(np.broadcast_to(planes, (3, *planes.shape[1:])), 0, 2)
        else:
            colours = colormaps["tab10"](planes.argmax(axis=0) % 10)[..., :3] * planes.max(axis=0)[..., None]
        file = io.BytesIO()
        imsave(file, np.ascontiguousarray(colours), format="png", metadata={"Software": ""})
        return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

    def chart(self) -> Markup:
        def draw(axes: Axes) -> None:
            shown = self.mass[:_MOST_ACTIONS]
            visible = np.flatnonzero(shown.max(axis=0) >= min(_VISIBLE_MASS, shown.max()))
            span = slice(max(visible[0] - 2, 0), visible[-1] + 3)
            by_action = np.argsort(self.actions[: len(shown)])  # an action keeps its colour between charts
            for place, colour in zip(by_action, charts.COLOURS, strict=False):
                level, mass, returns = self.actions[place], shown[place], self.returns[place]
                action = f"{level:.0f}" if level.is_integer() else f"{level:.3g}"
                mean = float(mass @ returns)
                label = f"action {action}: {number(mean)}" if len(shown) < 4 else f"{action}: {number(mean)}"
                axes.step(returns[span], mass[span], where="mid", color=colour, label=label)
                axes.fill_between(returns[span], mass[span], step="mid", color=colour, alpha=0.15)
                axes.axvline(mean, color=colour, linestyle=":", linewidth=1)
            axes.set(xlabel="discounted return", ylabel="probability", ylim=(0, None))

        return charts.chart(draw, self.title, width=charts.HALF, height=2.7)


@np.errstate(all="ignore")
def beliefs(sample: Sample) -> list[Belief]:
    """The policy's beliefs at a typical observation, and at the one where the choice matters most.

    Of an action with several dimensions, each shows the one that matters most there. The list is empty if the sample
    has no row with a legal action and finite values.
    """
    network, spaces = sample.policy._network, sample.policy._spaces
    space, image = spaces.action_space, as_seen(spaces).image
    returns, mass = sample.policy._beliefs(sample.inputs, sample.legal)
    values = (returns * mass).sum(axis=-1)
    legal = sample.legal @ space.members.T if space.joint else sample.legal
    best = np.maximum.reduceat(np.where(legal, values, -np.inf), space.dimensions.firsts, axis=1)
    stakes = best - np.minimum.reduceat(np.where(legal, values, np.inf), space.dimensions.firsts, axis=1)
    rows = np.flatnonzero(np.isfinite(stakes).all(axis=1))
    if not len(rows):
        return []
    chosen = {
        rows[stakes[rows].max(axis=1).argmax()]: "Where the choice matters most",
        rows[best[rows].mean(axis=1).argsort()[len(rows) // 2]]: "A typical observation",
    }
    found = []
    for row, title in reversed(chosen.items()):
        dimension = stakes[row].argmax()
        own = np.flatnonzero(legal[row] & (space.dimensions.dimension_of == dimension))
        ranked = own[np.argsort(-values[row, own], kind="stable")]
        pixels, others = np.split(sample.inputs[row], [network.pixels])
        frame = pixels.reshape(image.stack, -1, image.height, image.width)[-1] if image else None
        shown = returns[row, ranked], space.levels[ranked], mass[row, ranked]
        found.append(Belief(title, frame, others, *shown, space.names[dimension]))
    return found
