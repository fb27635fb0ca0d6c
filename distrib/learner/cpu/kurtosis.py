"""The streaming kurtosis of the TD errors, and the variance of its readings."""

import numpy as np

from distrib.isv import at
from distrib.model.network import Floats

Values = list[float]  # the ISV as Python floats, which the scalar laws are several times faster on

_LARGEST = float(np.finfo(np.float32).max)


def kurtosis(isv: Values, samples: Floats) -> bool:
    """Adds a batch of TD errors to the running kurtosis, and says whether that gave a reading.

    Samples are pooled, because the means of batches look Gaussian whatever the samples are. The floor
    under the variance is relative, because a fixed one would hide small errors.
    """
    samples = samples[np.isfinite(samples)].astype(np.float64)
    if not len(samples):
        return False
    weight = 1 if isv[at.td_mean] == 0 and isv[at.td_m2] == 0 else 0.05
    mean = (1 - weight) * isv[at.td_mean] + weight * float(samples.sum()) / len(samples)
    squares = (samples - mean) ** 2
    second = (1 - weight) * isv[at.td_m2] + weight * float(squares.sum()) / len(samples)
    fourth = (1 - weight) * isv[at.td_m4] + weight * float(squares @ squares) / len(samples)
    if not max(abs(mean), second, fourth) <= _LARGEST:
        return False
    isv[at.td_mean], isv[at.td_m2], isv[at.td_m4] = mean, second, fourth
    isv[at.td_kurtosis] = min(fourth / second / second, 1e4) if second > 1e-18 + 1e-10 * mean**2 else 0
    return True


def welford(isv: Values, readings: int) -> None:
    """Adds the present kurtosis to the mean and the squared deviations of `readings` readings."""
    distance = isv[at.td_kurtosis] - isv[at.kurtosis_mean]
    isv[at.kurtosis_readings] = readings
    isv[at.kurtosis_mean] += distance / readings
    isv[at.kurtosis_deviations] += distance * (isv[at.td_kurtosis] - isv[at.kurtosis_mean])
