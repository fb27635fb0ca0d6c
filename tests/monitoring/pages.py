"""Reading a page as a browser would."""

import base64
import io
from html.parser import HTMLParser

from PIL import Image

AWKWARD = """<script>alert("it's") $\\frac{ & $ {{ 7 }}"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._words = [], []
        self.feed(html)
        self.text = " ".join(self._words)
        self.charts = [attributes["aria-label"] for tag, attributes in self.elements if tag == "svg"]
        self.tags = {tag for tag, _ in self.elements}

    @classmethod
    def at(cls, path):
        return cls(path.read_text(encoding="utf-8"))

    def film(self):
        """The GIF of the agent playing, if there is one."""
        for tag, attributes in self.elements:
            if tag == "img" and attributes["alt"] == "The agent playing":
                return Image.open(io.BytesIO(base64.b64decode(attributes["src"].partition(",")[2])))
        return None

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._words += data.split()
