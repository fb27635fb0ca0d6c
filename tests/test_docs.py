import re

from docs.generate import pages
from tests.processes import ROOT


def test_the_generated_tables_are_up_to_date():
    """If not, run: python -m docs.generate"""
    for path, text in pages().items():
        assert "<!-- generated -->\n|" in text
        assert path.read_text(encoding="utf-8") == text


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
