"""Four-bit integers. Only a kernel and a file hold them packed; everywhere else each is an int8."""

from dataclasses import dataclass

import numpy as np

from conformance.spec.dtypes import Array, DType

_BITS = 4


@dataclass(frozen=True)
class Packing:
    """Neighbours along `axis` share an element of `storage`, and the first has its lowest bits."""

    is_signed: bool
    storage: DType
    axis: int = -1

    @property
    def name(self) -> str:
        return "int4" if self.is_signed else "uint4"

    @property
    def ends(self) -> tuple[int, int]:
        return (-8, 7) if self.is_signed else (0, 15)

    @property
    def per_element(self) -> int:
        return self.storage.itemsize * 8 // _BITS

    def wrapped(self, values: Array) -> Array:
        """What is left of each value in four bits."""
        low, _ = self.ends
        return np.asarray(((values.view(np.int8) - np.int8(low)) & 0xF) + np.int8(low))

    def packed(self, values: Array) -> Array:
        nibbles = np.moveaxis(values, self.axis, -1).astype(np.uint8, order="C") & 0xF
        pairs = nibbles[..., ::2] | nibbles[..., 1::2] << _BITS
        return np.asarray(np.moveaxis(_reinterpreted(pairs, self.storage), -1, self.axis), order="C")

    def unpacked(self, stored: Array) -> Array:
        pairs = _reinterpreted(np.moveaxis(stored, self.axis, -1), np.dtype(np.uint8))
        nibbles = np.stack([pairs, pairs >> _BITS], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
        return np.asarray(np.moveaxis(self.wrapped(nibbles), -1, self.axis), order="C")

    def why_not_stored(self, array: Array) -> str | None:
        if array.dtype == self.storage and -array.ndim <= self.axis < array.ndim:
            return None
        return f"it is {array.dtype} {list(array.shape)}, and must be {self.name} packed into {self.storage}"


def _reinterpreted(array: Array, dtype: DType) -> Array:
    length = array.shape[-1] * array.itemsize // dtype.itemsize
    return np.ascontiguousarray(array).reshape(-1).view(dtype).reshape(*array.shape[:-1], length)
