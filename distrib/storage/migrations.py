"""Bringing what an earlier format stored up to the present one, as it is read. Nothing on disk is rewritten.

Most additions need nothing here: a field that is missing takes a default that means what the earlier format did.
"""

from typing import Any

from distrib.replay.pages import PageFormat

_ONLY_IN_A_MARKET = ("gated", "labels")


def page_format_in(manifest: dict[str, Any]) -> PageFormat:
    """Format 1 did not say whether pages are a market's, but only a market has a forecast head."""
    return PageFormat(**{"trading": manifest["network"]["forecast_bins"] > 0, **manifest["page_format"]})


def page_fields(stored: dict[str, Any], page_format: PageFormat) -> dict[str, Any]:
    """In format 1 every page had a market's fields, which outside a market held zeros."""
    return {name: it for name, it in stored.items() if page_format.trading or name not in _ONLY_IN_A_MARKET}
