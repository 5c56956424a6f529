"""Reads and edits an XMP packet, in any of the RDF/XML forms that ISO 16684-1 allows. Other content is left as it is.

A name such as "dc:subject" uses the prefixes of `NAMESPACES`, whatever prefixes the packet declares.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Self

from lxml import etree

from app.people.errors import InvalidXmpError

type Element = etree._Element
type Fields = Mapping[str, str | Fields]

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "fivesight": "urn:fivesight:xmp:1.0/",
}

_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()
_PACKET_START = re.compile(rb"<x:xmpmeta[\s>]")
_PACKET_END = b"</x:xmpmeta>"
_MAX_EMBEDDED_PACKET_COUNT = 8
_ARRAY_TYPES = ("rdf:Bag", "rdf:Seq", "rdf:Alt")


class Packet:
    """The packet `data`, or an empty one. Raises `InvalidXmpError` if `data` is not XMP."""

    def __init__(self, data: bytes = _EMPTY_PACKET) -> None:
        try:
            self._tree = etree.fromstring(data, etree.XMLParser(resolve_entities=False)).getroottree()
        except etree.XMLSyntaxError as error:
            raise InvalidXmpError(f"The sidecar is not valid XML ({error}).") from None
        rdf = next(self._tree.iter(_qualify_name("rdf:RDF")), None)
        if rdf is None:
            raise InvalidXmpError("The sidecar is not XMP: it has no rdf:RDF element.")
        self._rdf = rdf

    @classmethod
    def iter_embedded(cls, file: bytes) -> Iterator[Self]:
        """Yield the valid packets in the image file `file`. Packets are designed to be found without parsing it."""
        end_offset = 0
        for _ in range(_MAX_EMBEDDED_PACKET_COUNT):
            start = _PACKET_START.search(file, end_offset)
            end_offset = file.find(_PACKET_END, start.end()) if start else -1
            if start is None or end_offset < 0:
                return
            try:
                yield cls(file[start.start() : end_offset + len(_PACKET_END)])
            except InvalidXmpError:  # such as a JPEG's extended XMP, which segment headers interrupt
                continue

    def serialize(self) -> bytes:
        """Return the packet as UTF-8."""
        return etree.tostring(self._tree, encoding="utf-8", xml_declaration=False) + b"\n"

    def find_property(self, name: str) -> Element | None:
        """Return the top-level array or structure `name`."""
        return self._rdf.find(f"rdf:Description/{name}", NAMESPACES)

    def ensure_property(self, name: str) -> Element:
        """Return the top-level array or structure `name`, which is added as an empty element if it is missing."""
        element = self.find_property(name)
        if element is None:
            description = self._ensure_description()
            element = _append_element(description, name)
            # Some programs write a single keyword as a simple value.
            element.text = description.attrib.pop(_qualify_name(name), "") or None  # type: ignore[assignment]
        return element

    def copy_property(self, name: str, source: Packet) -> None:
        """Copy the top-level array or structure `name` from `source`, if only that has it."""
        element = source.find_property(name)
        if element is not None and self.find_property(name) is None:
            self._ensure_description().append(copy.deepcopy(element))

    def _ensure_description(self) -> Element:
        description = self._rdf.find("rdf:Description", NAMESPACES)
        if description is None:
            description = _append_element(self._rdf, "rdf:Description")
            description.set(_qualify_name("rdf:about"), "")
        return description


def find_field(structure: Element | None, name: str) -> Element | None:
    """Return the array or structure that is the field `name` of `structure`."""
    return None if structure is None else _get_field_parent(structure).find(name, NAMESPACES)


def read_text(structure: Element | None, name: str) -> str:
    """Return the simple field `name` of `structure`, stripped, or "" if either is missing."""
    if structure is None:
        return ""
    parent = _get_field_parent(structure)
    return (parent.get(_qualify_name(name)) or parent.findtext(name, "", NAMESPACES) or "").strip()


def add_fields(structure: Element, fields: Fields) -> None:
    """Add `fields` to `structure`. A value is text, or the fields of a nested structure."""
    parent = _get_field_parent(structure)
    if parent is structure:
        structure.set(_qualify_name("rdf:parseType"), "Resource")
    for name, value in fields.items():
        element = _append_element(parent, name)
        if isinstance(value, str):
            element.text = value
        elif value:
            add_fields(element, value)


def list_items(array: Element | None) -> list[Element]:
    """Return the items of `array`, or none if it is None."""
    return [] if array is None else array.findall("*/rdf:li", NAMESPACES)


def append_item(array: Element, array_type: str = "rdf:Bag") -> Element:
    """Append an empty item to `array`, and return it. If `array` is not an array yet, it becomes an `array_type`."""
    container = next(array.iterchildren(*map(_qualify_name, _ARRAY_TYPES)), None)
    if container is None:
        container = _append_element(array, array_type)
        if array.text and array.text.strip():
            _append_element(container, "rdf:li").text = array.text
        array.text = None
    return _append_element(container, "rdf:li")


def remove_element(element: Element) -> None:
    """Remove the property or item `element` from its packet."""
    parent = element.getparent()
    assert parent is not None
    parent.remove(element)


def _get_field_parent(structure: Element) -> Element:
    description = structure.find("rdf:Description", NAMESPACES)
    return structure if description is None else description


def _append_element(parent: Element, name: str) -> Element:
    prefix = name.partition(":")[0]
    return etree.SubElement(parent, _qualify_name(name), nsmap={prefix: NAMESPACES[prefix]})


def _qualify_name(name: str) -> str:
    prefix, _, local_name = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"
