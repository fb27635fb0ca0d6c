import numpy as np
import pytest

from distrib.replay.pages import PageFormat
from distrib.storage.page_tensors import pages_from, tensors_of
from tests.builders import random_pages


@pytest.mark.parametrize(("pixels", "dtype"), [(800, "uint8"), (805, "uint8"), (802, "uint8"), (801, "float32")])
@pytest.mark.parametrize(("changing", "most_room"), [(0, 0.2), (0.01, 0.3), (1, 1)])
def test_frames_come_back_exactly_and_take_less_room_the_less_they_change(pixels, dtype, changing, most_room):
    page_format, rng = PageFormat(16, 3, "float32", 2, pixels, dtype, stack=4), np.random.default_rng(0)
    pages = random_pages(page_format, 5)
    frames = pages["frames"]
    frames[:] = rng.integers(256, size=frames.shape)
    for frame in range(1, frames.shape[1]):
        np.copyto(frames[:, frame], frames[:, frame - 1], where=rng.random((5, pixels)) >= changing)
    tensors = tensors_of(pages)
    np.testing.assert_array_equal(pages_from(tensors, page_format), pages)
    assert sum(it.nbytes for name, it in tensors.items() if name.startswith("frames")) <= most_room * frames.nbytes
