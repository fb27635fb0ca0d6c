"""The agent at play, as a moving picture in a page."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distrib.monitoring.report.page import write_page


@dataclass(frozen=True)
class Clip:
    gif: bytes
    steps: int
    total_reward: float
    is_whole: bool  # whether it runs to the episode's end

    @property
    def url(self) -> str:
        return "data:image/gif;base64," + base64.b64encode(self.gif).decode()


def write_page_with_clip(path: Path, template: str, film: Callable[[], Clip | str], /, **content: Any) -> None:
    """Writes the page before filming and again after it, since a renderer can hang or take the process down."""
    write_page(path, __package__, template, clip="Filming had not ended when this page was written.", **content)
    write_page(path, __package__, template, clip=film(), **content)
