"""The results of a run in progress."""

import json
import zlib
from collections.abc import Iterator, Sequence

from conformance.spec.result import Result

Position = tuple[float, ...]
_ALWAYS_WRITTEN = ("op", "impl", "target", "mode", "case", "rank", "stage", "check", "output", "status", "message")
_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False)


class Spool:
    """Holds results compressed in memory, so that a long run stays small, and a full disk loses none of them."""

    def __init__(self) -> None:
        self._blocks: dict[Position, bytes] = {}

    def put(self, position: Position, results: Sequence[Result]) -> None:
        """Store results in place of any at this position. They are listed by position, whatever order they came in."""
        self._blocks[position] = zlib.compress(b"".join(map(encode_result, results)), 1)

    def lines(self) -> Iterator[bytes]:
        for block in self._blocks_in_order():
            yield from _lines(block)

    def __iter__(self) -> Iterator[Result]:
        for block in self._blocks_in_order():
            entries = json.loads(b"[" + b",".join(_lines(block)) + b"]")
            yield from (Result(**entry) for entry in entries)

    def _blocks_in_order(self) -> list[bytes]:
        """Return the blocks by position. It works on a copy, because another thread may put results meanwhile."""
        blocks = self._blocks.copy()
        return [blocks[position] for position in sorted(blocks)]


def encode_result(result: Result) -> bytes:
    entry = {name: value for name, value in zip(Result._fields, result, strict=True) if value is not None}
    return _ENCODER.encode({**dict.fromkeys(_ALWAYS_WRITTEN), **entry}).encode() + b"\n"


def _lines(block: bytes) -> list[bytes]:
    return zlib.decompress(block).splitlines(keepends=True)
