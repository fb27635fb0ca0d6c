"""Progress in a notebook: a bar that is drawn again in its place. It needs no widgets."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

_BAR = Markup(
    '<div><progress value="{}" max="{}" style="width: 100%"></progress>'
    '<div style="white-space: pre-wrap"><strong>{}</strong></div>{}</div>'
)
_DETAIL = Markup('<div style="white-space: pre-wrap; opacity: 0.65; font-size: smaller">{}</div>')


def is_in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class NotebookBar:
    def __init__(self, total_steps: int) -> None:
        self._total = total_steps
        self._handle: Any = None

    def show(self, steps: int, headline: str, details: Sequence[str]) -> None:
        html = _BAR.format(steps, self._total, headline, Markup().join(map(_DETAIL.format, details)))
        # A dollar sign in a user's key would otherwise start a formula.
        content = {"text/html": str(html).replace("$", "<span>$</span>"), "text/plain": headline}
        if self._handle is None:
            self._handle = importlib.import_module("IPython.display").display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
