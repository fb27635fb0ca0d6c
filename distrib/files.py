"""Writing files so that a crash leaves the old one or the new one, and reading our own formats."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distrib.errors import DistribError

FORMAT = 2  # of run folders, checkpoints and policies


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk, or any other refusal of the file system, into a plain message."""
    try:
        yield
    except OSError as error:
        raise DistribError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_durably(path: Path, data: bytes) -> None:
    with writing(path), path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Makes the names in a folder as durable as `write_durably` makes a file's bytes."""
    with writing(path):
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except PermissionError:  # Windows cannot open a folder, and needs no such step
            return
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        write_durably(partial, data)
        with writing(path):
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json_file(content))


def json_file(content: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False).encode() + b"\n"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return versioned(json.loads(path.read_text(encoding="utf-8-sig")), path)
    except OSError as error:
        raise DistribError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise DistribError(f"{path} is damaged: {error}.") from None


class NewerFormat(DistribError):
    """A file of a later format is not damaged: a later release can read it, so it must be left as it is."""


def versioned(content: Any, path: Path) -> dict[str, Any]:
    """`content` without its format number, once that is known to be one that this release reads."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise DistribError(f"{path} was not written by distrib.")
    if content["format"] > FORMAT:
        raise NewerFormat(
            f"{path} has format {content['format']}, and this release reads up to {FORMAT}. Upgrade distrib."
        )
    return {key: value for key, value in content.items() if key != "format"}
