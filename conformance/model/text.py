"""Making other people's text safe to show and to store."""

import hashlib
import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out control characters, so that they neither steer a terminal nor break XML."""
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:8]


def file_name(text: str) -> str:
    """A single path component that resembles `text`."""
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:60] or "_"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
