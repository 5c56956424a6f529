"""Writes a photo's named faces into its XMP packet, as regions and as keywords.

The packet lists what was added in `fivesight:Added`, so that a later export can remove exactly that, and nothing that
a user or another program wrote.
"""

import json
from collections.abc import Sequence

from app.people.xmp.packet import Element, Packet, append_item, list_items, remove_element
from app.people.xmp.regions import (
    REGIONS_PROPERTY,
    Area,
    append_region,
    convert_box_to_area,
    format_area,
    list_named_regions,
    match_regions,
)
from app.runtime.prediction import Box
from app.vision.decode import Picture

_ADDED_PROPERTY = "fivesight:Added"
# Each property's array type, and the separator of its keyword hierarchy, if it has one.
_KEYWORD_PROPERTIES = {
    "dc:subject": ("rdf:Bag", None),
    "Iptc4xmpExt:PersonInImage": ("rdf:Bag", None),
    "lr:hierarchicalSubject": ("rdf:Bag", "|"),
    "digiKam:TagsList": ("rdf:Seq", "/"),
}
_PARENT_KEYWORD = "People"


def has_exported_names(packet: Packet) -> bool:
    """Return whether an export has added anything to `packet`."""
    return bool(list_items(packet.find_property(_ADDED_PROPERTY)))


def write_names(
    packet: Packet, faces: Sequence[tuple[str, Box]], image: Picture, embedded_packets: Sequence[Packet]
) -> list[tuple[str, str]]:
    """Make `faces`, the pairs of a name and a box in `image`, the only ones that an export has added to `packet`.

    A face that another program has named keeps that name. Return the pair of our name and its name where they differ.
    A sidecar's property hides the photo's own, so one that is added starts as a copy from `embedded_packets`.
    """
    _remove_added_values(packet)
    for embedded_packet in embedded_packets if faces else ():
        for property_name in (REGIONS_PROPERTY, *_KEYWORD_PROPERTIES):
            packet.copy_property(property_name, embedded_packet)
    regions = list_named_regions(packet)
    matches = match_regions(regions, [box for _, box in faces], image, packet)
    existing_names = {face_index: regions[region_index].name for region_index, face_index in matches.items()}
    conflicts = []
    for index, (name, box) in enumerate(faces):
        if existing_names.get(index, name) != name:
            conflicts.append((name, existing_names[index]))
            continue
        if index not in existing_names:
            area = convert_box_to_area(box, image)
            append_region(packet, name, area, image)
            _record_addition(packet, _describe_region(name, area))
        _add_keywords(packet, name)
    return conflicts


def _add_keywords(packet: Packet, name: str) -> None:
    for property_name, (array_type, separator) in _KEYWORD_PROPERTIES.items():
        keyword = separator.join([_PARENT_KEYWORD, name.replace(separator, " ")]) if separator else name
        array = packet.ensure_property(property_name)
        existing_keywords = [(element.text or "").strip() for element in (array, *list_items(array))]
        leaves = [existing.split(separator)[-1] for existing in existing_keywords] if separator else []
        if keyword not in existing_keywords and name not in leaves:
            append_item(array, array_type).text = keyword
            _record_addition(packet, _describe_keyword(property_name, keyword))


def _remove_added_values(packet: Packet) -> None:
    records = packet.find_property(_ADDED_PROPERTY)
    if records is None:
        return
    descriptions = {item.text for item in list_items(records)}
    remove_element(records)
    for region in list_named_regions(packet):
        if _describe_region(region.name, region.area) in descriptions:
            _remove_item(packet, REGIONS_PROPERTY, region.element)
    for property_name in _KEYWORD_PROPERTIES:
        for item in list_items(packet.find_property(property_name)):
            if _describe_keyword(property_name, item.text or "") in descriptions:
                _remove_item(packet, property_name, item)


def _remove_item(packet: Packet, property_name: str, item: Element) -> None:
    """Remove `item`, or the whole property if it is the last item there."""
    array = item.getparent()
    assert array is not None
    remove_element(item if len(array) > 1 else packet.ensure_property(property_name))


def _record_addition(packet: Packet, description: str) -> None:
    append_item(packet.ensure_property(_ADDED_PROPERTY)).text = description


def _describe_region(name: str, area: Area) -> str:
    return json.dumps([REGIONS_PROPERTY, name, " ".join(format_area(area))], ensure_ascii=False)


def _describe_keyword(property_name: str, keyword: str) -> str:
    return json.dumps([property_name, keyword], ensure_ascii=False)
