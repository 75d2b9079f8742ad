"""Builds HTML and SVG as a tree, so that no text can be taken for markup."""

from __future__ import annotations

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """An attribute's underscores become hyphens, and a last one is dropped: `class_`."""
    element = Element(name)
    for key, value in attributes.items():
        spelt = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), spelt)
    element.text = "".join(part for part in content if isinstance(part, str))
    element.extend(part for part in content if not isinstance(part, str))
    return element
