"""Type checks for parsed JSON and YAML. A mismatch raises `ValueError`, which `errors.reading` reports."""

import dataclasses
import inspect
import reprlib
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

JSON_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}


def require_type[Value](value: Any, expected: type[Value], name: str) -> Value:
    """Return `value` if it has the JSON type `expected`. An integer is also a float; a boolean is neither."""
    is_match = isinstance(value, (int, float) if expected is float else expected)
    if not is_match or (isinstance(value, bool) and expected is not bool):
        expected_name = JSON_TYPE_NAMES.get(expected, expected.__name__)
        raise ValueError(f"{name} must be {expected_name}, not {reprlib.repr(value)}")
    return cast(Value, value)


@cache
def _get_fields(record_type: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """Return the field types of a record, and the names of the fields without a default."""
    types = get_type_hints(record_type)
    if is_typeddict(record_type):
        return types, record_type.__required_keys__
    parameters = inspect.signature(record_type).parameters
    required = frozenset(name for name, parameter in parameters.items() if parameter.default is parameter.empty)
    return {name: types[name] for name in parameters}, required


def _parse_fields(record_type: Any, data: Any, name: str) -> Any:
    types, required = _get_fields(record_type)
    if isinstance(data, list) and hasattr(record_type, "_fields") and len(data) <= len(types):
        data = dict(zip(types, data, strict=False))  # JSON stores a NamedTuple as a list.
    if missing := required - require_type(data, dict, name or "the top level").keys():
        raise ValueError(f"{name or 'it'} has no '{min(missing)}'")
    prefix = f"{name}." if name else ""
    return record_type(**{key: _parse_value(types[key], data[key], prefix + key) for key in types if key in data})


def _parse_union(options: tuple[Any, ...], data: Any, name: str) -> Any:
    errors = []
    for option in options:
        try:
            return _parse_value(option, data, name)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _parse_value(expected: Any, data: Any, name: str) -> Any:
    origin = get_origin(expected)
    arguments = get_args(expected)
    label = name or "the top level"
    if expected is Any:
        return data
    if origin in (Union, UnionType):
        return _parse_union(arguments, data, name)
    if origin is Literal:
        if data not in arguments:
            raise ValueError(f"{label} must be one of {arguments}, not {reprlib.repr(data)}")
        return data
    if origin is dict:
        entries = require_type(data, dict, label).items()
        return {key: _parse_value(arguments[1], value, f"{name}[{key!r}]") for key, value in entries}
    if origin in (list, tuple):
        items = data if isinstance(data, tuple) else require_type(data, list, label)
        types = arguments if origin is tuple and arguments[-1] is not ... else arguments[:1] * len(items)
        if len(items) != len(types):
            raise ValueError(f"{label} must have {len(types)} items, not {len(items)}")
        return origin(_parse_value(types[index], item, f"{name}[{index}]") for index, item in enumerate(items))
    if dataclasses.is_dataclass(expected) or is_typeddict(expected) or hasattr(expected, "_fields"):
        return _parse_fields(expected, data, name)
    if expected is Path:
        return Path(require_type(data, str, label))
    return require_type(data, expected, label)


def parse_record[Record](record_type: type[Record], data: Any, name: str = "") -> Record:
    """Build a dataclass, NamedTuple or TypedDict, or a list or dict of them, from parsed JSON `data`.

    Field types are checked recursively, and unknown keys are ignored. `name` labels `data` in error messages.
    """
    return cast(Record, _parse_value(record_type, data, name))
