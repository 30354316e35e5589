"""Making other people's text safe to show and to store."""

import hashlib
import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# CI runners obey `::error::` at the start of a line, even after spaces, and `##[error]` anywhere in it.
_COMMAND_AT_START = re.compile(r"^([^\S\n]*)(?=::)", re.MULTILINE)
_COMMAND_ANYWHERE = re.compile(r"##(?=(vso|teamcity)?\[)")
_QUOTE = "| "


def printable(text: str) -> str:
    """Spell out control characters, so that they neither steer a terminal nor break XML."""
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def for_log(text: str) -> str:
    """Return the text printable, and with nothing that a CI runner would take for a command."""
    return _COMMAND_ANYWHERE.sub("## ", _COMMAND_AT_START.sub(rf"\1{_QUOTE}", printable(text)))


def quoted(text: str) -> str:
    """Mark every line as somebody else's words."""
    return "\n".join(_QUOTE + line for line in text.split("\n"))


def quoted_after_first_line(text: str) -> str:
    """Quote every line but the first. This is for somebody else's words that continue a line of ours."""
    first, _, rest = text.partition("\n")
    return f"{first}\n{quoted(rest)}" if rest else first


def first_line(text: str | None) -> str:
    return (text or "").partition("\n")[0]


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:8]


def file_name(text: str) -> str:
    """A single path component that resembles `text`."""
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:60] or "_"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
