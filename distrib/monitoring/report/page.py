"""Filling a template that extends frame.html, and writing it as one file."""

import math
from datetime import timedelta
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from distrib.errors import DistribError
from distrib.files import write_atomically, writing

_BEGINNING = b"<!DOCTYPE html>"


def write_page(path: Path, package: str, template: str, /, **content: Any) -> None:
    """Renders `template`, a file of `package`, to `path`. All content is escaped, except what `charts` has drawn."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name, "") for name in (package, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, precise=precise, duration=duration)
    page = templates.get_template(template).render(content)
    with writing(path):
        if path.is_dir():
            raise DistribError(f"{path} is a folder. Give the name of a file to write.")
        if path.is_file() and path.suffix.lower() not in (".html", ".htm") and not _may_be_replaced(path):
            raise DistribError(f"{path} is there already, and is no page. Give a name that ends in .html.")
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="replace"))  # a folder's name need not be valid Unicode


def _may_be_replaced(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_BEGINNING)) in (b"", _BEGINNING)


def number(value: float | None) -> str:
    """Formats a number with four significant digits, or all those before the point."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def precise(value: float) -> str:
    """Formats a number with enough digits to show how it varies around a large value."""
    if not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:,.6g}"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "–"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
