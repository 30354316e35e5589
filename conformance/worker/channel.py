"""Messages over a pipe between two of our own processes."""

import fcntl
import os
import pickle
import struct
from contextlib import suppress
from typing import Any

_HEADER = struct.Struct("QQ")  # the size of a part, and the number of parts that follow it
_LARGE_BYTES = 1 << 16
_PIPE_BYTES = 1 << 20


class Channel:
    """One end of a pipe. A large array goes straight from its memory, and is not copied into the pickle."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)
        with suppress(AttributeError, OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def send(self, message: object) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE_BYTES:
                return True
            large.append(buffer.raw())
            return False

        parts = [memoryview(pickle.dumps(message, protocol=5, buffer_callback=stays_inside)), *large]
        for number, part in enumerate(parts, 1):
            self._write(memoryview(_HEADER.pack(part.nbytes, len(parts) - number)), part)

    def receive(self) -> Any:
        """Raises `EOFError` once the other end is closed."""
        parts, following = [], 1
        while following:
            size, following = _HEADER.unpack(self._read(_HEADER.size))
            parts.append(self._read(size))
        return pickle.loads(parts[0], buffers=parts[1:])

    def close(self) -> None:
        os.close(self.descriptor)

    def _write(self, *pieces: memoryview) -> None:
        written = os.writev(self.descriptor, pieces)
        for piece in pieces:
            while written < piece.nbytes:
                written += os.write(self.descriptor, piece[written:])
            written -= piece.nbytes

    def _read(self, size: int) -> bytearray:
        contents = bytearray(size)
        unfilled = memoryview(contents)
        while unfilled.nbytes:
            if not (count := os.readv(self.descriptor, [unfilled])):
                raise EOFError
            unfilled = unfilled[count:]
        return contents
