"""Bodies in JSON and XML, both in the shape of Eureka's JSON: `@` marks attributes, `$` text."""

import json
import re
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

JSON = "application/json"
XML = "application/xml"

Document = dict[str, Any]

_REPEATED = {("applications", "application"), ("application", "instance")}


def parse(text: str, media_type: str) -> Document:
    """XML names stay escaped, since most clients show them so."""
    if media_type == XML:
        root = ElementTree.fromstring(text)
        return {root.tag: _from_element(root)}
    assert media_type == JSON, f"a body of type {media_type!r}: {text}"
    document: Document = json.loads(text)
    return document


def render(document: Document, media_type: str) -> str:
    if media_type == XML:
        return "".join(_to_element(name, value) for name, value in document.items())
    return json.dumps(document, ensure_ascii=False)


def escape_in_name(character: str) -> str:
    """How Eureka spells a character that may not appear in an element's name."""
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"_.{unit}" for unit in units)


def _from_element(element: ElementTree.Element) -> Document | str:
    fields: Document = {f"@{name}": value for name, value in element.attrib.items()}
    if len(element) == 0:
        text = element.text or ""
        return {**fields, "$": text} if fields else text
    for child in element:
        if (element.tag, child.tag) in _REPEATED:
            fields.setdefault(child.tag, []).append(_from_element(child))
        else:
            assert child.tag not in fields, f"<{element.tag}> repeats <{child.tag}>"
            fields[child.tag] = _from_element(child)
    return fields


def _to_element(name: str, value: object) -> str:
    if value is None:
        return ""
    attributes = content = ""
    for key, item in (value if isinstance(value, dict) else {"$": value}).items():
        if key == "$":
            content += escape(_to_text(item), {"\r": "&#xd;"})
        elif key.startswith("@"):
            attributes += f" {key[1:]}={quoteattr(_to_text(item))}"
        else:
            content += _to_element(key, item)
    doubled = name.replace("_", "__").replace("$", "_-")
    tag = re.sub(r"^[^A-Za-z_]|[^A-Za-z0-9_.-]", lambda match: escape_in_name(match[0]), doubled)
    return f"<{tag}{attributes}>{content}</{tag}>"


def _to_text(scalar: object) -> str:
    return scalar if isinstance(scalar, str) else json.dumps(scalar)
