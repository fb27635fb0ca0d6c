"""Choosing the network for an environment's spaces."""

from dataclasses import replace

from distrib.errors import DistribError
from distrib.model.convolution import FOR_GRIDS, FOR_PICTURES, Convolutions
from distrib.model.gates import FORECAST_BINS
from distrib.model.memory import as_seen
from distrib.model.network import Network
from distrib.model.spaces import Spaces
from distrib.settings import Settings

_MOST_WEIGHTS = 2**28
# The default widths of the MLP, by the convolutions that come before it.
_HIDDEN: dict[object, tuple[int, ...]] = {None: (128, 128), FOR_GRIDS: (128,), FOR_PICTURES: (512,)}


def network_for(spaces: Spaces, settings: Settings) -> Network:
    spaces, actions = as_seen(spaces), spaces.action_space
    convolutions = None
    if image := spaces.image:
        brightest = 1 if spaces.parts[0].scaled else image.brightest
        convolutions = Convolutions.suiting(image.planes, image.height, image.width, brightest)
    hidden = settings.hidden or _HIDDEN[convolutions.sizes if convolutions else None]
    network = Network(
        spaces.width, hidden, spaces.actions, settings.atoms, FORECAST_BINS * spaces.trading, convolutions
    )
    if not actions.is_discrete:
        ordered = (False,) if actions.joint else tuple(actions.ordered.tolist())
        network = replace(network, counts=actions.head.counts, ordered=ordered)
    if network.size > _MOST_WEIGHTS:
        raise DistribError(f"The network would have {network.size:,} weights, and the limit is {_MOST_WEIGHTS:,}.")
    return network
