"""Adding to a capture folder, which all the processes of a program share."""

import fcntl
import itertools
import math
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from conformance.capture.watched import CannotCapture
from conformance.files.capture import (
    JOURNAL,
    MOST_JOURNAL_BYTES,
    SEEN_BEFORE,
    UNWRITTEN,
    CapturedCall,
    LeftOut,
    as_line,
    cannot_write,
    read_manifest,
    records_in,
)
from conformance.files.captured_tensors import Piece, piece_for, tensor_file, write_tensor
from conformance.files.files import in_mebibytes
from conformance.spec.dtypes import Array
from conformance.spec.errors import UsageError

CALLS_PER_SIGNATURE = 3
# A signature with more elements than this in one tensor is kept once: each layer has such weights of its own.
_LARGE_TENSOR = 1 << 24
# A process may be killed, so its counts are written as they grow: every count up to this one, and then powers of two.
_EXACT_COUNTS = 16
_FILE_HEADER_BYTES = 128
_MOST_REMEMBERED_BYTES = 1 << 27


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder, self.most_bytes = folder, read_manifest(folder).most_bytes
        self._read_up_to, self._tensor_bytes = 0, 0
        self._kept: Counter[tuple[str, str]] = Counter()  # by signature and state
        self._pieces: set[str] = set()
        self._latest: dict[tuple[str, str], tuple[str, Array]] = {}  # by callable and tensor, with its digest
        self._latest_bytes = 0
        self._start_counts()
        os.register_at_fork(after_in_child=self._start_counts)

    def _start_counts(self) -> None:
        self._process = uuid.uuid4().hex[:8]
        self._left_out: dict[tuple[str, str, str], int] = {}
        #: By callable, the number of its next call.
        self.numbers: defaultdict[str, Iterator[int]] = defaultdict(partial(itertools.count, 1))

    def add(self, call: CapturedCall, arrays: Mapping[str, Array]) -> None:
        try:
            self._add(call, arrays)
        except (OSError, UsageError) as error:
            if not isinstance(cause := error.__cause__ or error, OSError):
                raise
            raise CannotCapture(cannot_write(str(cause.strerror))) from error

    def _add(self, call: CapturedCall, arrays: Mapping[str, Array]) -> None:
        with self._locked() as journal:
            self._catch_up(journal)
            if self._kept[call.signature, call.state] >= CALLS_PER_SIGNATURE:
                raise CannotCapture(SEEN_BEFORE)
            new, latest = self._new_tensors(call, arrays)
            files = [digest for digest, piece in new.items() if piece is None]
            size = sum(arrays[digest].nbytes + _FILE_HEADER_BYTES for digest in files)
            pieces = {digest: piece for digest, piece in new.items() if piece is not None}
            line = as_line(msgspec.structs.replace(call, stored_bytes=size, pieces=pieces, process=self._process))
            if self._tensor_bytes + self._read_up_to + size + len(line) > self.most_bytes:
                raise CannotCapture(f"the folder would pass its size limit of {in_mebibytes(self.most_bytes)}")
            if self._read_up_to + len(line) > MOST_JOURNAL_BYTES // 2:
                raise CannotCapture("the journal is full")
            for digest in files:
                write_tensor(self._folder, digest, arrays[digest])
            journal.write(line)
            journal.flush()
            for name, digest in latest.items() if call.state else ():
                self._remember((call.source, name), digest, arrays[digest])

    def _new_tensors(
        self, call: CapturedCall, arrays: Mapping[str, Array]
    ) -> tuple[dict[str, Piece | None], dict[str, str]]:
        """Return how to store each tensor that the folder lacks, and by name, the digests after the call."""
        new, latest = dict[str, Piece | None](), dict[str, str]()
        stored = ((name, each.data) for name, each in (*call.tensors.items(), *call.returned.items()))
        for name, digest in (*stored, *call.mutated.items()):
            if digest not in new and digest not in self._pieces and not tensor_file(self._folder, digest).exists():
                base = (latest[name], arrays[latest[name]]) if name in latest else self._latest.get((call.source, name))
                new[digest] = piece_for(arrays[digest], base)
            latest[name] = digest
        return new, latest

    def _remember(self, key: tuple[str, str], digest: str, array: Array) -> None:
        if old := self._latest.pop(key, None):
            self._latest_bytes -= old[1].nbytes
        if self._latest_bytes + array.nbytes <= _MOST_REMEMBERED_BYTES:
            self._latest[key], self._latest_bytes = (digest, array), self._latest_bytes + array.nbytes

    def leave_out(self, op: str, reason: str, source: str = "") -> None:
        key = op, reason, source
        count = self._left_out[key] = self._left_out.get(key, 0) + 1
        if count <= _EXACT_COUNTS or count.bit_count() == 1:
            self._write_counts({key: count})

    def close(self) -> None:
        self._write_counts({key: count for key, count in self._left_out.items() if count > _EXACT_COUNTS})

    def _write_counts(self, counts: Mapping[tuple[str, str, str], int]) -> None:
        lines = [LeftOut(op, reason, self._process, count, source) for (op, reason, source), count in counts.items()]
        try:
            with self._locked() as journal:
                journal.write(b"".join(map(as_line, lines)))
        except OSError as error:
            # A full disk must not end the program.
            with suppress(OSError):
                (self._folder / f"{UNWRITTEN}{str(error.strerror).replace('/', ' or ')}").touch()

    def _catch_up(self, journal: IO[bytes]) -> None:
        journal.seek(self._read_up_to)
        for record in records_in(journal.read()):
            if isinstance(record, CapturedCall):
                is_large = any(math.prod(each.shape) > _LARGE_TENSOR for each in record.tensors.values())
                self._kept[record.signature, record.state] += CALLS_PER_SIGNATURE if is_large else 1
                self._tensor_bytes += record.stored_bytes
                self._pieces.update(record.pieces)
        self._read_up_to = journal.tell()

    @contextmanager
    def _locked(self) -> Iterator[IO[bytes]]:
        with (self._folder / JOURNAL).open("a+b") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            try:
                yield journal
                journal.flush()
            finally:
                # A child that was forked meanwhile holds the file open too.
                fcntl.flock(journal, fcntl.LOCK_UN)
