"""Convert the JSON and XML encodings of OCEL 1.0 to documents with the structure of OCEL 2.0's JSON.

OCEL 1.0 declares no attribute types, so an attribute from XML has its own "type". Malformed input raises KeyError,
AttributeError or TypeError.
"""

from kgstore.readers.json_lines import JsonObject
from kgstore.readers.xml import Element, get_local_name

_TYPES_BY_TAG = {"string": "string", "int": "integer", "float": "float", "boolean": "boolean", "date": "time"}


def convert_ocel_1_json(log: JsonObject) -> JsonObject:
    """Convert the decoded `log`, with the qualifiers, object relations and attribute changes that pm4py adds."""
    events = [
        {
            "id": event_id,
            "type": event["ocel:activity"],
            "time": event.get("ocel:timestamp"),
            "attributes": _convert_value_map(event.get("ocel:vmap")),
            "relationships": _convert_links(event.get("ocel:typedOmap"))
            or [{"objectId": object_id} for object_id in event.get("ocel:omap") or ()],
        }
        for event_id, event in log["ocel:events"].items()
    ]
    objects = {
        object_id: {
            "id": object_id,
            "type": entry["ocel:type"],
            "attributes": _convert_value_map(entry.get("ocel:ovmap")),
            "relationships": _convert_links(entry.get("ocel:o2o")),
        }
        for object_id, entry in log["ocel:objects"].items()
    }
    for change in log.get("ocel:objectChanges") or ():
        name = change["ocel:field"]
        attribute = {"name": name, "time": change["ocel:timestamp"], "value": change.get(name)}
        objects[change["ocel:oid"]]["attributes"].append(attribute)
    return {"events": events, "objects": list(objects.values())}


def _convert_value_map(values_by_name: JsonObject | None) -> list[JsonObject]:
    return [{"name": name, "value": value} for name, value in (values_by_name or {}).items()]


def _convert_links(links: list[JsonObject] | None) -> list[JsonObject]:
    return [{"objectId": link["ocel:oid"], "qualifier": link.get("ocel:qualifier")} for link in links or ()]


def is_ocel_1_xml(root: Element) -> bool:
    """Return whether the OCEL document `root` has version 1.0, whose fields are child elements as in XES."""
    return root.find("{*}global") is not None or root.find("{*}events/{*}event/*[@key]") is not None


def convert_ocel_1_xml(root: Element) -> JsonObject:
    """Convert the XML document `root`."""
    events, objects = [], []
    for fields in map(_index_fields, root.iterfind("{*}events/{*}event")):
        event = _convert_xml_entry(fields, "activity", "vmap")
        event["time"] = fields["timestamp"].get("value") if "timestamp" in fields else None
        event["relationships"] = [{"objectId": item.attrib["value"]} for item in _list_items(fields.get("omap"))]
        events.append(event)
    for fields in map(_index_fields, root.iterfind("{*}objects/{*}object")):
        objects.append(_convert_xml_entry(fields, "type", "ovmap"))
    return {"events": events, "objects": objects}


def _index_fields(entry: Element) -> dict[str, Element]:
    return {child.get("key", "").removeprefix("ocel:"): child for child in entry}


def _convert_xml_entry(fields: dict[str, Element], type_key: str, value_map_key: str) -> JsonObject:
    attributes = [
        {"name": item.attrib["key"], "value": item.get("value"), "type": _TYPES_BY_TAG.get(get_local_name(item))}
        for item in _list_items(fields.get(value_map_key))
    ]
    return {"id": fields["id"].attrib["value"], "type": fields[type_key].attrib["value"], "attributes": attributes}


def _list_items(list_element: Element | None) -> list[Element]:
    """Return the items of a <list>, which can be wrapped in <values>."""
    return [] if list_element is None else list_element.findall("{*}values/*") or list_element.findall("*[@value]")
