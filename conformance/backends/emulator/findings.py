"""What the runtime found in a call, and the words for it."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

from conformance.backends.cxx import NOT_THE_USERS
from conformance.spec.call import Extent, Fault
from conformance.spec.kind import Kind
from conformance.spec.result import GUESS, STREAM
from conformance.spec.text import counted

_KINDS = {
    "outside": Kind.OUTSIDE,
    "host": Kind.OUTSIDE,
    "direction": Kind.OUTSIDE,
    "refused-launch": Kind.OUTSIDE,
    "runtime-call": Kind.OUTSIDE,
    "division": Kind.SIGNAL,
    "misaligned": Kind.MISALIGNED,
    "unwritten": Kind.UNWRITTEN,
    "race": Kind.RACE,
    "other-stream": Kind.RACE,
    "unfenced": Kind.UNFENCED,
}
_VERBS = ("reads", "writes", "writes", "atomically changes", "atomically uses")
_GUESSES = {
    "fences": "which copies a fence completes",
    "barriers": "which cores a barrier waits for",
    "alignment": "how a vector must be aligned",
    "partition": "how `partition` rounds",
}
_NAMES = {"<dynamic>": "dynamic shared memory", "<lane>": "another lane's value", "<static>": "static memory"}
_NOWHERE = "an address in no tensor, as through a wild index, or a pointer to host memory or to freed memory"
_MOST_CALLERS = 2


class MemoryKind(IntEnum):
    TENSOR, ALLOCATION, SHARED, LOCAL, GLOBAL, STATIC = range(6)


@dataclass(frozen=True)
class Access:
    access: int
    thread: int
    block: int
    frames: tuple[int, ...]  # return addresses in the library


@dataclass(frozen=True)
class Touched:
    """The part of a tensor or a variable that an access touched. Sizes are in bytes."""

    space: MemoryKind
    key: str
    number: int
    extent: int
    offset: int
    size: int


@dataclass(frozen=True)
class ReportLine:
    """One line of the runtime's report."""

    kind: str
    guess: str
    detail: str
    stops: bool
    is_xpu: bool
    grid_size: tuple[int, int, int]
    block_size: tuple[int, int, int]
    by: Access
    other: Access | None = None
    place: Touched | None = None


class Wording:
    def __init__(self, finding: ReportLine, library: Path, extents: Sequence[Extent]) -> None:
        self._finding, self._library, place = finding, library, finding.place
        self._tensor = extents[place.number] if place and place.space is MemoryKind.TENSOR else None

    @property
    def fault(self) -> Fault:
        finding = self._finding
        lines = [f"In emulation, {self.sentences}"]
        option = STREAM if finding.kind == "other-stream" else finding.guess and GUESS + finding.guess
        if finding.stops:
            lines.append("The kernel was stopped there.")
        elif option:
            guess = f"This rests on our guess at {_GUESSES[finding.guess]}. " if finding.guess else ""
            lines.append(f"{guess}To leave it out, pass --skip-check {option}.")
        return Fault(_KINDS.get(finding.kind, Kind.BARRIER), self._name, "\n".join(lines), option)

    @property
    def line(self) -> str:
        return _lines_of(self._library, self._finding.by.frames)

    @property
    def sentences(self) -> str:
        finding, line = self._finding, self.line
        who, verb = self._who(finding.by), _VERBS[finding.by.access]
        other = finding.other or finding.by
        who_else, other_line = self._who(other), _lines_of(self._library, other.frames)
        match finding.kind:
            case "outside":
                return f"{who} {verb} {self._outside}, at {line}."
            case "runtime-call":
                return f"the runtime call at {line} {verb} {self._outside}."
            case "other-stream":
                return (
                    f"the work at {line} is not on the caller's stream, so it may run before its inputs are written.\n"
                    "Give it the stream of a Paddle tensor, or torch's getCurrentCUDAStream()."
                )
            case "division":
                return f"{who} divides an integer by zero, at {line}.\nA card goes on with an undefined result."
            case "host":
                return (
                    f"{who} {verb} {self._part}, at {line}.\nThat tensor is on the host, where a card cannot reach it."
                )
            case "direction":
                return f"{who} {verb} {self._part} by a copy that is for another kind of memory, at {line}."
            case "refused-launch":
                sizes = f"a grid of {_index(finding.grid_size)} and blocks of {_index(finding.block_size)}"
                return f"the launch at {line} has {sizes}. A card refuses it, as {finding.detail}."
            case "misaligned":
                return f"{who} uses {self._misaligned}, at {line}."
            case "unwritten" if finding.detail:
                return f"{who} takes a value from lane {finding.detail}, which has no part in that exchange, at {line}."
            case "unwritten":
                return f"{who} reads {self._part}, which was never written, at {line}."
            case "race":
                return (
                    f"two accesses to {self._part} race. Nothing makes one wait for the other:\n"
                    f"  {who_else} {_VERBS[other.access]} it at {other_line}\n  {who} {verb} it at {line}"
                )
            case "unfenced":
                return f"{who} {verb} {self._part} at {line}.\nNo fence has completed the copy at {other_line}."
            case "skipped-barrier":
                return f"{who_else} never reaches the barrier at {line}, where {who} waits."
            case "other-barrier":
                return f"{who} waits at the barrier at {line}, and {who_else} at another, at {other_line}."
            case "absent-lane":
                return f"{who} waits at {line} for a lane of its mask. That is {who_else}, which waits at {other_line}."
        return f"{who} is not in the mask that it gives at {line}."

    def _who(self, access: Access) -> str:
        finding = self._finding
        if finding.is_xpu:
            return f"core {access.thread} of cluster {access.block}"
        return f"thread {_index(finding.block_size, access.thread)} of block {_index(finding.grid_size, access.block)}"

    @property
    def _name(self) -> str | None:
        place = self._finding.place
        if place is None or self._tensor:
            return self._tensor.name if self._tensor else None
        return "allocated memory" if place.space is MemoryKind.ALLOCATION else _NAMES.get(place.key, place.key)

    @property
    def _whole(self) -> str:
        place = self._finding.place
        assert place is not None
        if place.space is MemoryKind.ALLOCATION:
            return "memory that the op allocated"
        return f"{self._name}" if self._tensor or place.key in _NAMES else f"{place.space.name.lower()} {self._name}"

    @property
    def _unit(self) -> tuple[str, int]:
        place, tensor = self._finding.place, self._tensor
        is_whole = place and tensor and not place.offset % tensor.item_size and not place.size % tensor.item_size
        return ("element", tensor.item_size) if tensor and is_whole else ("byte", 1)

    @property
    def _part(self) -> str:
        if (place := self._finding.place) is None:
            return "a local variable"
        word, size = self._unit
        first, last = place.offset // size, (place.offset + place.size) // size - 1
        return (
            f"{word} {first:,} of {self._whole}" if first == last else f"{word}s {first:,} to {last:,} of {self._whole}"
        )

    @property
    def _outside(self) -> str:
        if (place := self._finding.place) is None:
            return "through a null pointer" if self._finding.detail else _NOWHERE
        word, size = self._unit
        return f"{self._part}, which has {counted(place.extent // size, word)}"

    @property
    def _misaligned(self) -> str:
        if (place := self._finding.place) is None:
            return "an address that is not aligned for its type"
        return f"the address of byte {place.offset:,} of {self._whole}, which is no multiple of {place.size}"


def _index(sizes: tuple[int, int, int], number: int | None = None) -> str:
    """Return the index that has this number, or with no number the sizes themselves."""
    x, y, _ = (max(each, 1) for each in sizes)  # host code may come before any launch
    parts = sizes if number is None else (number % x, number // x % y, number // x // y)
    return str(parts[0]) if sizes[1:] == (1, 1) else str(parts)


@cache
def _lines_of(library: Path, frames: tuple[int, ...]) -> str:
    """Return the innermost of the user's lines, and its callers."""
    # A return address is that of the instruction after the call.
    addresses = [hex(each - 1) for each in frames if each]
    lines = subprocess.run(["addr2line", "-i", "-e", library, *addresses], input="", capture_output=True, text=True)
    places = [
        re.sub(r" \(discriminator.*", "", each) for each in lines.stdout.splitlines() if not NOT_THE_USERS.match(each)
    ]
    innermost, *callers = dict.fromkeys(places) or ["a line that is not known"]
    return innermost + "".join(f", called at {each}" for each in callers[:_MOST_CALLERS])
