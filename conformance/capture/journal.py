"""Adding to a capture folder, which all the processes of a program share."""

import fcntl
import math
import os
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from conformance.capture.watched import CannotCapture
from conformance.files.capture import (
    JOURNAL,
    SEEN_BEFORE,
    UNWRITTEN,
    CapturedCall,
    LeftOut,
    as_line,
    cannot_write,
    read_manifest,
    records_in,
    tensor_file,
    write_tensor,
)
from conformance.files.files import in_mebibytes
from conformance.spec.dtypes import Array
from conformance.spec.errors import UsageError

CALLS_PER_SIGNATURE = 3
# A signature with more elements than this in one tensor is kept once: each layer has such weights of its own.
_LARGE_TENSOR = 1 << 24
# A process may be killed, so its counts are written as they grow: every count up to this one, and then powers of two.
_EXACT_COUNTS = 16
_FILE_HEADER_BYTES = 128


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder, self.most_bytes = folder, read_manifest(folder).most_bytes
        self._read_up_to, self._tensor_bytes = 0, 0
        self._kept: Counter[str] = Counter()  # by signature
        self._start_counts()
        os.register_at_fork(after_in_child=self._start_counts)

    def _start_counts(self) -> None:
        self._process = uuid.uuid4().hex[:8]
        self._left_out: dict[tuple[str, str], int] = {}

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
            if self._kept[call.signature] >= CALLS_PER_SIGNATURE:
                raise CannotCapture(SEEN_BEFORE)
            new = {digest: array for digest, array in arrays.items() if not tensor_file(self._folder, digest).exists()}
            size = sum(array.nbytes + _FILE_HEADER_BYTES for array in new.values())
            line = as_line(msgspec.structs.replace(call, stored_bytes=size))
            if self._tensor_bytes + self._read_up_to + size + len(line) > self.most_bytes:
                raise CannotCapture(f"the folder would pass its size limit of {in_mebibytes(self.most_bytes)}")
            for digest, array in new.items():
                write_tensor(self._folder, digest, array)
            journal.write(line)

    def leave_out(self, op: str, reason: str) -> None:
        count = self._left_out[op, reason] = self._left_out.get((op, reason), 0) + 1
        if count <= _EXACT_COUNTS or count.bit_count() == 1:
            self._write_counts({(op, reason): count})

    def close(self) -> None:
        self._write_counts({key: count for key, count in self._left_out.items() if count > _EXACT_COUNTS})

    def _write_counts(self, counts: Mapping[tuple[str, str], int]) -> None:
        lines = [as_line(LeftOut(op, reason, self._process, count)) for (op, reason), count in counts.items()]
        try:
            with self._locked() as journal:
                journal.write(b"".join(lines))
        except OSError as error:
            # A full disk must not end the program.
            with suppress(OSError):
                (self._folder / f"{UNWRITTEN}{str(error.strerror).replace('/', ' or ')}").touch()

    def _catch_up(self, journal: IO[bytes]) -> None:
        journal.seek(self._read_up_to)
        for record in records_in(journal.read()):
            if isinstance(record, CapturedCall):
                is_large = any(math.prod(each.shape) > _LARGE_TENSOR for each in record.tensors.values())
                self._kept[record.signature] += CALLS_PER_SIGNATURE if is_large else 1
                self._tensor_bytes += record.stored_bytes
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
