"""A folder of captured calls: a manifest, a journal with a line for each call, and the tensors.

A line is added only after its tensors are written, so a program that is killed leaves a folder that opens.
"""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from conformance.files.captured_tensors import Count, Digest, DTypeName, Piece, Tensors
from conformance.files.files import PRIVATE, decode, read_bytes, read_versioned_json, refusing, write_file
from conformance.spec.errors import UsageError
from conformance.spec.memory import Placement

FORMAT = 2
MANIFEST, JOURNAL = "capture.json", "calls.jsonl"
#: Stands for the op of a lost call, where that is not known.
ANY_OP = "any op"
#: An empty file, whose name goes on with the system's error. It can still be made when the journal cannot grow.
UNWRITTEN = "unwritten-"

# Journals store these reasons. A call that is left out for any other one is a loss.
SEEN_BEFORE = "enough calls with that signature are kept"
THINNED = "the op has had many calls, and these did nothing new"
TRACED = "a compiler was tracing it"
RAISED = "it raised an exception"
NO_TENSOR = "it takes and gives no tensor"
NO_EFFECT = "it changes and returns nothing"
NO_WORK = "it computes nothing"
VIEW = "it gives a view, and computes nothing"
MOVES = "it only moves or shows a tensor"
UNINITIALISED = "it returns uninitialised memory"
READS_AROUND = "it reads the memory around its tensor"
HOLDS_NOTHING = "a tensor that it takes holds nothing yet"
COLLECTIVE = "it needs other ranks"
RANDOM = "it draws random numbers"
_NO_LOSS = (THINNED, RAISED, NO_TENSOR, NO_EFFECT, NO_WORK, VIEW, MOVES, UNINITIALISED, READS_AROUND, COLLECTIVE)
# The last is from older journals, and mostly stands for the tensors of a model that is being built.
_NO_LOSS_IN_A_FRAMEWORK = (RANDOM, HOLDS_NOTHING, TRACED, "a tensor is sparse, fake, distributed or of a special class")
_FRAMEWORKS_OPS = ("aten.", "prims.", "paddle.")
_MOST_MANIFEST_BYTES, MOST_JOURNAL_BYTES = 1 << 20, 1 << 30

FrameworkName = Literal["numpy", "torch", "paddle"]


@dataclass(frozen=True)
class CaptureManifest:
    watch: Sequence[str]
    most_bytes: int
    project: str | None = None  # the way from the folder to where the command ran


class StoredTensor(msgspec.Struct, frozen=True, omit_defaults=True):
    data: Digest
    dtype: DTypeName
    shape: tuple[Count, ...]
    place: str
    strides: tuple[int, ...] | None = None  # None where it is dense
    # Tensors of one call that overlap have the same `memory`, and each has its offset there, in elements.
    memory: int | None = None
    offset: Count = 0
    start: Count = 0  # in elements, after an aligned address

    @property
    def placement(self) -> Placement:
        return Placement(self.shape, self.strides, self.start, self.memory, self.offset)


class Home(msgspec.Struct, frozen=True, omit_defaults=True):
    """What to import or run, so that a callable exists. Paths are relative to where the command ran."""

    module: str | None = None
    root: str | None = None  # the folder that the module was found in
    script: str | None = None
    before_line: int | None = None  # the script's statements from this line on are the program itself


class CapturedCall(msgspec.Struct, frozen=True, omit_defaults=True, tag="call"):
    op: str
    source: str  # `package.module:name`
    framework: FrameworkName
    signature: str
    positional: Sequence[str]
    keywords: Sequence[str]
    values: Mapping[str, Any]  # the arguments that are not tensors, as `values.py` encodes them
    tensors: Mapping[str, StoredTensor]  # before the call
    mutated: Mapping[str, Digest]
    returned: Mapping[str, StoredTensor]
    was_on_host: bool
    aliases: Mapping[str, str] = {}  # by returned tensor, the argument that it is
    numbers: Sequence[str] = ()  # what it returned as Python's own numbers, or as text
    tracked: Sequence[str] = ()  # the tensors whose gradient autograd would have given
    left_open: Sequence[str] = ()
    homes: Sequence[Home] = ()
    layer: str | None = None
    test: str | None = None
    line: str | None = None
    stored_bytes: Count = 0  # of the files that this call was the first to have
    # Format 1 has none of the rest.
    pieces: Mapping[Digest, Piece] = {}  # the other tensors that it was the first to have
    state: str = ""  # equal for calls whose integers and flags are
    is_of_a_layer: bool = False  # its first argument holds the layer's weights and attributes
    process: str = ""
    number: Count = 0  # among the op's calls in that process, from 1

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.source)


class LeftOut(msgspec.Struct, frozen=True, tag="left-out"):
    """A count of an op's calls that were not kept, for one reason.

    `count` is one process's so far, and a later line replaces it.
    """

    op: str
    reason: str
    process: str
    count: Count
    source: str = ""


_DECODER: msgspec.json.Decoder[CapturedCall | LeftOut] = msgspec.json.Decoder(CapturedCall | LeftOut)


@dataclass(frozen=True)
class CaptureFolder:
    path: Path
    manifest: CaptureManifest
    calls: Sequence[CapturedCall]
    left_out: Mapping[tuple[str, str], int]  # by op and reason
    made: Mapping[str, Mapping[str, int]]  # by callable and process, the number of calls that the program made

    @classmethod
    def read(cls, path: Path) -> "CaptureFolder":
        manifest = read_manifest(path)
        calls, latest = [], {}
        with refusing(path, "capture"):
            for record in records_in(read_bytes(path / JOURNAL, MOST_JOURNAL_BYTES)):
                if isinstance(record, CapturedCall):
                    calls.append(record)
                else:
                    latest[record.op, record.reason, record.process, record.source] = record.count
        left_out: Counter[tuple[str, str]] = Counter()
        made: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for call in calls:
            made[call.source][call.process] += 1
        for (op, reason, process, source), count in latest.items():
            left_out[op, reason] += count
            made[source][process] += count
        # A process that is killed may not have written its last counts.
        for call in calls:
            made[call.source][call.process] = max(made[call.source][call.process], call.number)
        for marker in sorted(path.glob(f"{UNWRITTEN}*")):
            left_out[ANY_OP, cannot_write(marker.name.removeprefix(UNWRITTEN))] += 1
        return cls(path, manifest, calls, left_out, made)

    @cached_property
    def tensors(self) -> Tensors:
        return Tensors(self.path, {digest: piece for call in self.calls for digest, piece in call.pieces.items()})

    def number_of(self, call: CapturedCall) -> tuple[int, int]:
        """Return which of its op's calls this is, and how many there were. Processes count one after another."""
        counts = self.made[call.source]
        earlier = itertools.takewhile(lambda process: process != call.process, counts)
        return sum(counts[process] for process in earlier) + call.number, sum(counts.values())

    def losses(self) -> dict[str, list[str]]:
        """Return, by reason, the ops with calls that a replay would have had to test."""
        losses: dict[str, list[str]] = {}
        kept = {call.op for call in self.calls}
        for reason, ops in self.ops_by_reason().items():
            # A framework's own random op has no result to compare. A user's can be declared, and so be tested.
            lost = [op for op in ops if reason not in _NO_LOSS_IN_A_FRAMEWORK or not op.startswith(_FRAMEWORKS_OPS)]
            # A compiler traces an op with tensors that hold nothing, and then makes the real calls.
            lost = [op for op in lost if reason not in (HOLDS_NOTHING, TRACED) or op not in kept]
            if lost and reason not in _NO_LOSS:
                losses[reason] = lost
        return losses

    def idle_watches(self) -> list[str]:
        def matches(watch: str, source: str) -> bool:
            module, _, glob = watch.partition(":")
            return fnmatchcase(source, f"{module}:{glob or '*'}")

        sources = {call.source for call in self.calls}
        return [watch for watch in self.manifest.watch if not any(matches(watch, each) for each in sources)]

    def ops_by_reason(self) -> dict[str, dict[str, int]]:
        """Return, by reason and op, the number of calls that could not be captured."""
        by_reason: dict[str, dict[str, int]] = {}
        for (op, reason), count in self.left_out.items():
            if reason != SEEN_BEFORE:
                by_reason.setdefault(reason, {})[op] = count
        return by_reason


def is_built_in(source: str) -> bool:
    """Return whether a callable is a framework's own. An op that a user registers with torch is not."""
    module, _, name = source.partition(":")
    if module == "torch" and name.startswith("ops."):
        return name.removeprefix("ops.").startswith(_FRAMEWORKS_OPS)
    return module.partition(".")[0] in get_args(FrameworkName)


def cannot_write(why: str) -> str:
    return f"the capture cannot write to its folder ({why})"


def is_capture(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def start_capture(folder: Path, manifest: CaptureManifest) -> None:
    write_file(folder / JOURNAL, b"", PRIVATE)
    write_file(folder / MANIFEST, json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1) + "\n", PRIVATE)


def read_manifest(folder: Path) -> CaptureManifest:
    document = read_versioned_json(folder / MANIFEST, "capture", FORMAT, _MOST_MANIFEST_BYTES)
    with refusing(folder, "capture"):
        return decode(document, CaptureManifest)


def as_line(record: CapturedCall | LeftOut) -> bytes:
    """Encode a record for the journal.

    It starts with the line break, so that it is whole even after another process has left half a line.
    """
    return b"\n" + msgspec.json.encode(record)


def records_in(journal: bytes) -> Iterator[CapturedCall | LeftOut]:
    for number, line in enumerate(journal.splitlines(), 1):
        try:
            yield _DECODER.decode(line)
        except (msgspec.DecodeError, UnicodeError) as error:
            if line.strip() and "truncated" not in str(error):
                raise UsageError(f"line {number} of {JOURNAL}: {error}") from None
