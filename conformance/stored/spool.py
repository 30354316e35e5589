"""The results of a run in progress."""

import json
import zlib
from collections.abc import Iterator, Sequence

from conformance.model.result import Result

Position = tuple[float, ...]
_ALWAYS_WRITTEN = ("op", "impl", "target", "mode", "case", "rank", "stage", "check", "output", "status", "message")


class Spool:
    """Results are kept compressed in memory: a long run stays small, and a full disk loses none of them."""

    def __init__(self) -> None:
        self._blocks: dict[Position, bytes] = {}

    def put(self, position: Position, results: Sequence[Result]) -> None:
        """Results are listed by position, whatever order they came in. These replace any at the same position."""
        self._blocks[position] = zlib.compress(b"".join(map(encode_result, results)), 1)

    def lines(self) -> Iterator[bytes]:
        """Another thread may put results meanwhile."""
        blocks = self._blocks.copy()
        for position in sorted(blocks):
            yield from zlib.decompress(blocks[position]).splitlines(keepends=True)

    def __iter__(self) -> Iterator[Result]:
        return map(_decoded, self.lines())


def encode_result(result: Result) -> bytes:
    entry = {name: value for name, value in zip(Result._fields, result, strict=True) if value is not None}
    return json.dumps({**dict.fromkeys(_ALWAYS_WRITTEN), **entry}, allow_nan=False).encode() + b"\n"


def _decoded(line: bytes) -> Result:
    return Result(**json.loads(line))
