"""The centre and the spread of each input, which let the network take observations in any units.

The replay keeps raw observations, and scales are applied on the way into the network. So a scale can change
during a run, and the rows that are already stored follow it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

AS_IS = 0.0  # the spread of an input that is not scaled, such as a category
CONSTANT = np.inf  # the spread of one that has never moved. The network has learned nothing of it, and sees 0
SCALED_LIMIT = 20.0  # on a scaled number; an outlier beyond it would drown every other input

Numbers = NDArray[np.float32]


def _empty() -> Numbers:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Scales:
    """An entry for each plane of the image, and then one for each other input. With no entries, nothing is scaled.

    A pixel becomes (x − centre) / spread. Any other number becomes the asinh of that, which is linear within a
    spread of the centre and logarithmic beyond, so that an input stays of use far outside its first range.
    """

    centres: Numbers = field(default_factory=_empty)
    spreads: Numbers = field(default_factory=_empty)
    planes: int = 0

    def __len__(self) -> int:
        return len(self.centres)

    @np.errstate(all="ignore")
    def apply(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """[..., width], as `Spaces` encodes it -> what the network takes."""
        if not len(self):
            return inputs
        pixels = inputs.shape[-1] - (len(self) - self.planes)
        centres, divisors, is_scaled = self.operands
        numbers = (inputs[..., pixels:] - centres[self.planes :]) / divisors[self.planes :]
        np.arcsinh(numbers, out=numbers, where=is_scaled[self.planes :])
        np.clip(numbers, -SCALED_LIMIT, SCALED_LIMIT, out=numbers, where=is_scaled[self.planes :])
        if not pixels:
            return numbers
        planes = inputs[..., :pixels].reshape(*inputs.shape[:-1], self.planes, -1)
        planes = (planes - centres[: self.planes, None]) / divisors[: self.planes, None]
        return np.concatenate([planes.reshape(*inputs.shape[:-1], pixels), numbers], axis=-1)

    @cached_property
    def operands(self) -> tuple[Numbers, Numbers, NDArray[np.bool_]]:
        """What to subtract from each entry, what to divide it by, and whether it is scaled at all."""
        is_scaled = self.spreads != AS_IS
        return self.centres, np.where(is_scaled, self.spreads, 1), is_scaled

    def pairs(self, entries: int) -> Numbers:
        """[entries, 2]: each centre beside its spread, as the kernels read them."""
        return np.stack([self.centres, self.spreads], axis=1) if len(self) else np.zeros((entries, 2), np.float32)

    def tensors(self) -> dict[str, Numbers]:
        """For a safetensors file."""
        return {"scales.centres": self.centres, "scales.spreads": self.spreads} if len(self) else {}

    @staticmethod
    def from_tensors(tensors: dict[str, Any], planes: int) -> "Scales":
        if "scales.centres" not in tensors:
            return UNSCALED
        return Scales(tensors["scales.centres"], tensors["scales.spreads"], planes)


UNSCALED = Scales()
