"""Pictures of a policy at play, and a GIF or an MP4 of them."""

import io
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from distrib.envs.batch import Batch
from distrib.envs.drawing import PICTURES, picture_of
from distrib.envs.environment import Environment
from distrib.envs.generators import GlobalGenerators
from distrib.envs.stepper import Stepper
from distrib.errors import DistribError
from distrib.files import write_atomically, writing
from distrib.model.policy import Policy

_DEFAULT_RATE = 30  # pictures a second
_SHORTEST_GIF_PICTURE = 20  # milliseconds; browsers slow anything shorter down to 100
_MOST_GIF_PICTURES = 600
_SMALLEST_SIDE = 160  # pixels; a smaller picture is enlarged by a whole factor
_CANNOT_RENDER = (
    "{} cannot render, so there is no video. "
    f"It needs '{PICTURES}' in its metadata['render_modes'], and a render() that then returns a picture."
)


@dataclass
class Film:
    """One episode, which is played as its pictures are asked for. The figures are those of the steps so far."""

    environment: Environment
    policy: Policy
    seed: int
    max_steps: int
    seconds: float = math.inf  # after which it is cut short
    rate: float = _DEFAULT_RATE  # steps a second, as the environment would be watched
    steps: int = 0
    total_reward: float = 0
    is_whole: bool = False

    def __iter__(self) -> Iterator[Image.Image]:
        if self.environment.make_drawn is None:
            raise DistribError(_CANNOT_RENDER.format(self.environment.name))
        deadline, spaces = time.monotonic() + self.seconds, self.environment.spaces
        with GlobalGenerators(self.seed).installed(), closing(self.environment.make_drawn()) as batch:
            self.rate = (getattr(batch.layers[0], "metadata", None) or {}).get("render_fps") or _DEFAULT_RATE
            stepper = Stepper(batch, spaces, self.seed)
            yield (first := self._picture(batch))
            while not self.is_whole and self.steps < self.max_steps and time.monotonic() < deadline:
                step = stepper.step(self.policy._choose(stepper.now.inputs, stepper.now.legal))
                self.steps += 1
                self.total_reward += float(np.nan_to_num(step.rewards[0], posinf=0, neginf=0))
                self.is_whole = bool(step.ended[0])
                if not (self.is_whole and step.restart):  # which would show the next episode
                    yield self._picture(batch).resize(first.size)

    def _picture(self, batch: Batch) -> Image.Image:
        name = self.environment.name
        try:
            pixels: NDArray[np.generic] = np.asarray(picture_of(batch))
        except gym.error.DependencyNotInstalled as error:
            raise DistribError(f"{name} needs another package to render: {error}") from None
        except NotImplementedError:
            raise DistribError(_CANNOT_RENDER.format(name)) from None
        except Exception as error:
            raise DistribError(f"{name} failed to render: {type(error).__name__}: {error}") from error
        if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.dtype.kind not in "buif":
            raise DistribError(_CANNOT_RENDER.format(name))
        if pixels.dtype != np.uint8:
            levels = np.nan_to_num(pixels.astype(np.float32))
            is_unit = pixels.dtype.kind in "bf" and levels.max() <= 1
            pixels = (levels * (255 if is_unit else 1)).clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
        factor = math.ceil(_SMALLEST_SIDE / max(picture.size))
        return picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise DistribError(f"The video's file must end in .gif or .mp4, and {path} is no such file.")
    if path.suffix.lower() == ".mp4":
        try:
            import imageio_ffmpeg  # noqa: F401
        except ImportError:
            raise DistribError(
                "An MP4 needs imageio-ffmpeg. Install distrib's 'video' extra, or write a .gif."
            ) from None


def write_video(film: Film, path: Path) -> None:
    data = as_gif(film) if path.suffix.lower() == ".gif" else _as_mp4(film)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)


def as_gif(film: Film, most_pictures: int = _MOST_GIF_PICTURES, longest_side: int | None = None) -> bytes:
    """The whole episode at its own speed. Of a long one, every second, fourth or eighth picture is kept, and so on."""
    kept: list[Image.Image] = []
    stride = 1
    for number, picture in enumerate(film):
        stride = max(stride, math.ceil(_SHORTEST_GIF_PICTURE * film.rate / 1000))
        if number % stride == 0 or film.is_whole:
            if len(kept) == most_pictures:
                kept, stride = kept[::2], 2 * stride
            if longest_side:
                picture.thumbnail((longest_side, longest_side))
            kept.append(picture.quantize(method=Image.Quantize.FASTOCTREE))
    file = io.BytesIO()
    kept[0].save(file, "GIF", save_all=True, append_images=kept[1:], duration=1000 * stride / film.rate, loop=0)
    return file.getvalue()


def _as_mp4(film: Film) -> bytes:
    import imageio_ffmpeg

    pictures = iter(film)
    first = next(pictures)
    with TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with closing(
            imageio_ffmpeg.write_frames(
                str(file), first.size, fps=film.rate, macro_block_size=2, ffmpeg_log_level="error"
            )
        ) as encoder:
            encoder.send(None)
            for picture in chain([first], pictures):
                encoder.send(picture.tobytes())
        return file.read_bytes()
