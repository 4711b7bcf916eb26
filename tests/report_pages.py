"""Reading a report as a browser would."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    """``text`` is what the page shows, and ``pictures`` has the texts in each plot by its title."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.sections, self.links, self.pictures = set(), [], [], {}
        self._pieces = []
        self.feed(html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        self.tags.add(tag)
        self.links += [given[name] for name in ("src", "href") if name in given]
        if tag == "section":
            self.sections.append(given["id"])
        if tag == "td":
            self._pieces.append(" ")
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(given["src"].partition(",")[2]))
            assert svg.find(".//{*}script") is None
            self.pictures[given["alt"]] = [node.text for node in svg.iterfind(".//{*}text")]

    def handle_data(self, data):
        self._pieces.append(data)
