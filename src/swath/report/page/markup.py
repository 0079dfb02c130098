"""This module builds the page as a tree, so that whatever text goes into it stays text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """Build an element. Underscores in attributes become hyphens, but for a last one: `class_`."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]], kind: str = "") -> Element:
    head = tag("thead", tag("tr", *(tag("th", each) for each in headings)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_=f"wide {kind}".strip())


def canvas(label: str, width: int, height: int, parts: Sequence[Element]) -> Element:
    """Build a drawing that shrinks with the window."""
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    return tag("svg", *parts, **size, role="img", aria_label=label)


def note(text: str) -> Element:
    return tag("p", text, class_="note")
