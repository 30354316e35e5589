"""Checking parsed JSON or TOML against a type, with refusals in plain words."""

import re
from typing import Any, TypeVar

import msgspec

from conformance.model.errors import UsageError

T = TypeVar("T")

_PLACE = re.compile(r"(?P<problem>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>.*)`)?", re.DOTALL)
_WRONG_TYPE = re.compile(r"Expected `(?P<wanted>[^`]*)`, got `(?P<found>[^`]*)`")
_MISSING = re.compile(r"Object missing required field `(?P<name>.*)`")
_TYPE_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def decode(value: Any, kind: type[T], where: str = "") -> T:
    """`where` names the value in messages."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UsageError(_in_plain_words(str(error), where)) from None


def _in_plain_words(message: str, where: str) -> str:
    parts = _PLACE.fullmatch(message)
    assert parts is not None
    # People count the entries of a list from 1.
    path = re.sub(r"\[(\d+)\]", lambda index: f"[{int(index[1]) + 1}]", parts["path"] or "")
    place = joined(where, path)
    if missing := _MISSING.fullmatch(parts["problem"]):
        return f"{joined(place, missing['name'])} is missing"
    if wrong := _WRONG_TYPE.fullmatch(parts["problem"]):
        wanted = [_TYPE_WORDS.get(name, name) for name in wrong["wanted"].split(" | ") if name != "null"]
        return f"{place or 'it'} must be {' or '.join(wanted)}, not {_TYPE_WORDS.get(wrong['found'], wrong['found'])}"
    return f"{place}: {parts['problem']}" if place else parts["problem"]


def joined(*parts: str) -> str:
    return ".".join(filter(None, parts))
