"""Logs with one JSON object on each line, which a crash may cut short at any byte."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from distrib.files import FORMAT, writing


def append_line(path: Path, content: dict[str, Any]) -> None:
    with writing(path), path.open("a+b") as file:
        if file.tell() and (file.seek(-1, os.SEEK_END), file.read(1))[1] != b"\n":
            file.write(b"\n")  # a crash cut the last line
        file.write(json.dumps({"format": FORMAT, "time": round(time.time(), 3), **content}).encode() + b"\n")


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The lines of a log, less any that a crash cut short."""
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    if isinstance(content := json.loads(line), dict):
                        yield content
