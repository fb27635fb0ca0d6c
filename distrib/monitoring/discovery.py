"""Telling Prometheus where the learner is, through a file of its file-based service discovery."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from distrib.files import write_atomically, writing


class Advertisement:
    def __init__(self, folder: Path | None, run: Path) -> None:
        folder = folder.expanduser() if folder else Path(tempfile.gettempdir(), "distrib-targets")
        self.path = folder / f"{hashlib.sha256(bytes(run)).hexdigest()[:16]}.json"

    def point_to(self, address: str) -> None:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, json.dumps([{"targets": [address]}]).encode())

    def withdraw(self) -> None:
        with suppress(OSError):
            self.path.unlink()
