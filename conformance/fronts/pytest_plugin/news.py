"""What a pytest process that runs tests tells the one that writes the reports."""

from collections.abc import Mapping
from dataclasses import dataclass

from conformance.files.results import Results
from conformance.session.runner.entry import Entry, Outline, Slot


@dataclass(frozen=True)
class Planned:
    part: int
    outline: Outline


@dataclass(frozen=True)
class Ran:
    part: int
    entry: Entry


@dataclass(frozen=True)
class Struck:
    """pytest skipped this test before it ran."""

    part: int
    slot: Slot
    unplanned_reason: str | None  # None where the user's own mark said so beforehand


@dataclass(frozen=True)
class CheckEnded:
    """A call of `conformance.check` has ended."""

    results: Results


@dataclass(frozen=True)
class Bundled:
    """The files of a bundle. An xdist worker may share no folder with its controller."""

    name: str
    files: Mapping[str, bytes]


News = Planned | Ran | Struck | CheckEnded | Bundled
