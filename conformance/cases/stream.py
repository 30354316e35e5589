"""Random bits that are the same on every machine and NumPy version.

NumPy promises only the raw streams of its bit generators, and its `exp` and `log` vary by processor. So everything
here is built from raw bits, integer arithmetic and correctly rounded float arithmetic.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from conformance.spec.dtypes import FLOAT32, Array, DType, bits, convert
from conformance.spec.expressions import ceil_div

#: Raise this whenever a case id would get other inputs than before.
GENERATOR_VERSION = 1

_TABLE_SIZE = 1 << 16
_CHUNK = 1 << 15
T = TypeVar("T")


class Stream:
    def __init__(self, *key: object) -> None:
        self._seed = hashlib.sha256("\0".join(map(str, key)).encode(errors="replace")).digest()
        self._generator: np.random.SFC64 | None = None
        self._numbers_drawn = 0

    def number(self, count: int) -> int:
        """One whole number below `count`. A hash serves here, being cheaper to start than a generator."""
        self._numbers_drawn += 1
        digest = hashlib.sha256(b"%b%d" % (self._seed, self._numbers_drawn)).digest()
        return int.from_bytes(digest[:12], "little") % count

    def pick(self, options: Sequence[T]) -> T:
        return options[self.number(len(options))]

    def words(self, count: int, dtype: type[np.integer] = np.uint64) -> Array:
        """Uniform integers over the whole range of `dtype`."""
        if self._generator is None:
            self._generator = np.random.SFC64(np.frombuffer(self._seed, np.uint32, 4))
        raw = self._generator.random_raw(ceil_div(count * np.dtype(dtype).itemsize, 8))
        return np.asarray(raw).view(dtype)[:count]

    def bytes(self, count: int) -> Array:
        return self.words(count, np.uint8)

    def signed_fractions(self, shape: tuple[int, ...]) -> Array:
        """Uniform between -1 and 1."""
        return np.asarray(self.words(math.prod(shape), np.int32).reshape(shape) / 2.0**31)

    def permutation(self, count: int) -> Array:
        return np.argsort(self.words(count), kind="stable")

    def sample(self, table: Array, transform: Callable[[Array], Array], shape: tuple[int, ...], dtype: DType) -> Array:
        """Draw from `transform(table)`. A large tensor transforms the table once, and is then one lookup."""
        count = math.prod(shape)
        if count <= _TABLE_SIZE:
            return _narrow(transform(table[self.words(count, np.uint16)]), dtype).reshape(shape)
        values = bits(_narrow(transform(table), dtype))
        result = np.empty(count, values.dtype)
        for start in range(0, count, _CHUNK):
            chunk = result[start : start + _CHUNK]
            values.take(self.words(chunk.size, np.uint16), out=chunk, mode="wrap")
        return result.view(dtype).reshape(shape)


def _narrow(values: Array, dtype: DType) -> Array:
    return convert(values if dtype.itemsize == 8 else values.astype(FLOAT32), dtype)


@cache
def uniform_table() -> Array:
    """Values in [0, 1) with full mantissas."""
    return (Stream("uniform").words(_TABLE_SIZE) >> np.uint64(11)).astype(np.float64) / 2.0**53


@cache
def normal_table() -> Array:
    """Nearly standard normal values: each is the sum of twelve uniform ones."""
    terms = Stream("normal").words(12 * _TABLE_SIZE, np.uint32).reshape(12, -1)
    return np.asarray(terms.sum(axis=0, dtype=np.int64) / 2.0**32 - 6.0)
