import numpy as np
import pytest

from distrib.envs import arrays
from distrib.learner import devices


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "bfloat16", "float32"])
def test_jaxs_arrays_reach_the_host_through_cupy_as_they_would_without_it(dtype):
    jax = pytest.importorskip("jax")
    devices.cuda_device()
    rng = np.random.default_rng(0)
    shapes = (), (0, 3), (5,), (300, 10, 10, 6), (300, 10, 10, 6)
    given = tuple(jax.numpy.asarray(rng.integers(3, size=shape).astype(jax.numpy.dtype(dtype))) for shape in shapes)
    for copy, array in zip(arrays.to_host(given), given, strict=True):
        assert copy.flags.writeable or dtype == "bfloat16" or not copy.size  # JAX's own copies are read-only
        np.testing.assert_array_equal(copy, np.asarray(array), strict=True)
