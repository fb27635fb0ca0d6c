"""Tidying up after a driver, however it ends: it may be killed, and Ray ends it at once if its raylet dies.

So this file also runs as a small process of its own, which reads orders until its input closes. It then ends the
processes of a private Ray, whose agents would otherwise linger for minutes, and removes their folder. For a run that
did not see its own end, it writes the summary and a last message. Started before Ray is, it misses nothing.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_LONGEST_FOLDER = 38  # bytes. Ray adds up to 65 for a socket, whose path may have 103 on macOS
_SWEEP_SECONDS = 10


class Cleanup:
    def __init__(self, with_folder: bool) -> None:
        self.folder = _unused_folder() if with_folder else None
        self._lock = threading.Lock()
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, start_new_session=True
        )
        if self.folder:
            self._order(folder=str(self.folder))
            self.folder.mkdir(mode=0o700, parents=True)

    def if_driver_dies(self, run: Path, files: dict[Path, bytes | None], message: str) -> None:
        """Replaces the earlier orders for this run. With no files and no message, there are none."""
        texts = {str(path): None if content is None else content.decode() for path, content in files.items()}
        self._order(run=str(run), files=texts, message=message)

    def keep_logs(self) -> Path | None:
        self._order(keeps_logs=True)
        return self.folder

    def finish(self) -> None:
        self._order(is_last=True)  # a process that the user has forked may be holding the pipe open
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.communicate(timeout=2 * _SWEEP_SECONDS)

    def _order(self, **order: Any) -> None:
        with self._lock, suppress(OSError):
            print(json.dumps(order), file=self._process.stdin, flush=True)


def _unused_folder() -> Path:
    """Under the temporary folder, unless its path is too long for Ray's sockets, as a batch system's often is."""
    name = f"ray-{secrets.token_hex(4)}"
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), name).absolute()
    return Path("/tmp", name) if os.name == "posix" and len(os.fsencode(folder)) > _LONGEST_FOLDER else folder


def _serve() -> None:
    orders: dict[str, Any] = {}
    runs = {}
    for line in sys.stdin:
        with suppress(ValueError):  # the driver died while it wrote this line
            orders |= (order := json.loads(line))
            if "run" in order:
                runs[order["run"]] = order
        if "is_last" in orders:
            break
    for order in runs.values():
        _speak_for(order["files"], order["message"])
    if folder := orders.get("folder"):
        _end_processes_of(folder)
        if "keeps_logs" not in orders:
            shutil.rmtree(folder, ignore_errors=True)


def _speak_for(files: dict[str, str | None], message: str) -> None:
    for name, text in files.items():
        path = Path(name)
        with suppress(OSError):
            if text is None:
                path.unlink()
            elif not path.exists():
                (partial := path.with_name(f".{path.name}.last")).write_text(text, encoding="utf-8")
                partial.replace(path)
    if message:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def _end_processes_of(folder: str) -> None:
    """Ray gives each of its processes a path in the folder as an option. One that renames itself logs there."""
    import psutil

    def is_ray_s(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            if process.create_time() < born - _SWEEP_SECONDS or process.status() == psutil.STATUS_ZOMBIE:
                return False
            if any(word.startswith("--") and f"={folder}" in word for word in process.cmdline()):
                return True
            is_renamed = process.name().startswith("ray::")
            return any(it.path.startswith(folder) and (is_renamed or it.fd in (1, 2)) for it in process.open_files())
        return False

    born, deadline, clean_passes = psutil.Process().create_time(), time.monotonic() + _SWEEP_SECONDS, 0
    while clean_passes < 2 and time.monotonic() < deadline:  # two, in case one was between its options and its log
        doomed = list(filter(is_ray_s, psutil.process_iter()))
        for process in list(doomed):
            with suppress(psutil.Error):
                doomed += process.children(recursive=True)
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        clean_passes = 0 if doomed else clean_passes + 1
        time.sleep(0.02)


if __name__ == "__main__":
    _serve()
