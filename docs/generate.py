"""Rewrites the tables of the docs that come from the code.

python -m docs.generate
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from distrib import isv
from distrib.market.settings import MarketSettings
from distrib.settings import ISV_FIELDS, Settings


def _table(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(heading)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (names, ["---"] * len(names), *rows))


def _settings(fields: Mapping[str, FieldInfo], without: Iterable[str]) -> str:
    rows = [
        (f"`{name}`", _default(field), _limits(field), field.description)
        for name, field in fields.items()
        if name not in without
    ]
    return _table(("setting", "default", "range", "meaning"), rows)


def _default(field: FieldInfo) -> str:
    """Nothing, if it depends on other things. The description then says how."""
    return "" if field.default is None or field.default_factory else f"`{field.default}`"


def _limits(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
    limits = [
        (sign, getattr(rule, name)) for rule in field.metadata for name, sign in signs.items() if hasattr(rule, name)
    ]
    return ", ".join(f"{sign} {limit:g}" for sign, limit in limits)


def pages() -> dict[Path, str]:
    slots = [
        (slot.index, f"`{slot.name}`", slot.role, f"{slot.default:g}", slot.allowed or "", slot.help)
        for slot in isv.SLOTS
    ]
    tables = {
        "controllers.md": _table(("slot", "name", "role", "default", "may be set to", "meaning"), slots),
        "settings.md": _settings(Settings.model_fields, without=ISV_FIELDS),
        "market.md": _settings(MarketSettings.model_fields, without=Settings.model_fields),
    }
    marked = re.compile(r"(?s)(?<=<!-- generated -->\n).*?(?=<!-- end -->)")
    paths = {Path(__file__).with_name(name): table for name, table in tables.items()}
    return {path: table.join(marked.split(path.read_text(encoding="utf-8"))) for path, table in paths.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
