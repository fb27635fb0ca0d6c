"""Pages as the tensors of a file: one for each field, but of an image's frames only what changes.

A frame is mostly like the one before it. So `frames.changed` has a bit for each word of each frame, which says whether
it differs from the page's previous frame, and `frames.changes` has those words. Frames that this would not shrink are
stored whole, as `frames`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.replay.pages import PageFormat, Pages

Tensors = dict[str, NDArray[Any]]

_CHANGED, _CHANGES = "frames.changed", "frames.changes"


def tensors_of(pages: Pages) -> Tensors:
    tensors = {field: pages[field] for field in pages.dtype.names or ()}
    if "frames" in tensors:
        words = _words(pages)
        changed = np.ones(words.shape, bool)
        np.not_equal(words[:, 1:], words[:, :-1], out=changed[:, 1:])
        if np.count_nonzero(changed) * words.itemsize + changed.size / 8 < words.nbytes:
            del tensors["frames"]
            tensors |= {_CHANGED: np.packbits(changed), _CHANGES: words[changed]}
    return tensors


def pages_from(tensors: Tensors, page_format: PageFormat) -> Pages:
    pages = page_format.blank(len(tensors["serial"]))
    for field in tensors.keys() - {_CHANGED, _CHANGES}:
        pages[field] = tensors[field]
    if _CHANGED in tensors:
        words = _words(pages)
        changed = np.unpackbits(tensors[_CHANGED], count=words.size).view(bool).reshape(words.shape)
        words[changed] = tensors[_CHANGES]
        for frame in range(1, words.shape[1]):
            np.copyto(words[:, frame], words[:, frame - 1], where=~changed[:, frame])
    return pages


def _words(pages: Pages) -> NDArray[np.unsignedinteger[Any]]:
    """Views the frames as [pages, frames, words], in the widest words that divide a frame."""
    frames = pages["frames"]
    return frames.view(f"<u{math.gcd(frames.shape[-1] * frames.itemsize, 8)}")
