"""Converts JSON to the result dataclasses, guided by their annotations."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from datetime import datetime
from typing import Any, cast

from fivesight.errors import InvalidResponseError

type JsonObject = dict[str, Any]
type _Converter = Callable[[Any], Any]


def parse_object[Result](result_class: type[Result], document: JsonObject, **extra_fields: object) -> Result:
    """Return a `result_class` with the fields of `document` and `extra_fields`.

    Unknown fields, which a newer server may send, are ignored. A field named `raw` gets `document` itself.
    """
    convert = _build_converter(cast(Any, result_class))
    try:
        return cast(Result, convert({**document, **extra_fields, "raw": document}))
    except (TypeError, ValueError, AttributeError) as error:
        raise InvalidResponseError(
            f"The response is not a valid {result_class.__name__} ({error}). The server may be older than this client."
        ) from error


def parse_list[Result](result_class: type[Result], document: JsonObject, key: str) -> list[Result]:
    """Return a `result_class` for each element of the list `document[key]`."""
    return [parse_object(result_class, element) for element in get_list(document, key)]


def get_list(document: JsonObject, key: str) -> list[JsonObject]:
    """Return the list `document[key]`, or raise `InvalidResponseError`."""
    elements = document.get(key)
    if not isinstance(elements, list):
        raise InvalidResponseError(f"The response has no list `{key}`. Check base_url.")
    return elements


@functools.cache
def _build_converter(annotation: Any) -> _Converter:
    """Return the function that converts a JSON value to the type `annotation`."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return _build_dataclass_converter(annotation)
    if origin is list:
        convert_element = _build_converter(arguments[0])
        return lambda values: [convert_element(value) for value in values]
    if origin is typing.Union and types.NoneType in arguments:
        convert_present = _build_converter(arguments[0])
        return lambda value: None if value is None else convert_present(value)
    if origin is tuple:
        return tuple
    if annotation is datetime:
        return datetime.fromisoformat
    return lambda value: value


def _build_dataclass_converter(result_class: Any) -> _Converter:
    converters = {name: _build_converter(hint) for name, hint in typing.get_type_hints(result_class).items()}

    def convert_object(document: JsonObject) -> object:
        return result_class(**{name: converters[name](value) for name, value in document.items() if name in converters})

    return convert_object
