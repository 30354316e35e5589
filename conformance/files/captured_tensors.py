"""The tensors of a capture, each known by its digest.

A large one has a file. The journal holds the others itself, as pieces: whole, or as what changed in an earlier tensor.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from conformance.files.files import PRIVATE, write_file
from conformance.files.tensors import read_tensors, to_safetensors
from conformance.spec.dtypes import Array, bits
from conformance.spec.errors import UsageError

Count = Annotated[int, msgspec.Meta(ge=0)]
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
DTypeName = Annotated[str, msgspec.Meta(pattern=r"^(bool|u?int\d+|b?float\w+)\Z")]

_TENSORS = "tensors"
_MOST_TENSOR_BYTES = 1 << 36
# A file takes a block of the disk, however small it is.
_MOST_WHOLE_BYTES, _MOST_CHANGE_BYTES = 1 << 12, 1 << 20
_PLACE = np.dtype("<u4")
_REMEMBERED_TENSORS, _REMEMBERED_BYTES = 512, 1 << 27


class Whole(msgspec.Struct, frozen=True, array_like=True, tag="whole"):
    dtype: DTypeName
    shape: tuple[Count, ...]
    values: bytes


class Change(msgspec.Struct, frozen=True, array_like=True, tag="change"):
    base: Digest
    places: bytes  # in the flat tensor
    values: bytes


Piece = Whole | Change


def digest_of(array: Array) -> str:
    hasher = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    hasher.update(np.ascontiguousarray(bits(array)).data)
    return hasher.hexdigest()[:32]


def piece_for(array: Array, base: tuple[str, Array] | None) -> Piece | None:
    """Return the tensor in the form that the journal holds, or None if it needs a file.

    `base` is a stored tensor that may be like it, with its digest.
    """
    if base and (base[1].shape, base[1].dtype) == (array.shape, array.dtype) and array.size < 1 << 32:
        is_new = (bits(array) != bits(base[1])).reshape(-1)
        size = np.count_nonzero(is_new) * (array.itemsize + _PLACE.itemsize)
        if size + len(base[0]) <= min(array.nbytes // 2, _MOST_CHANGE_BYTES):
            places = np.flatnonzero(is_new)
            return Change(base[0], places.astype(_PLACE).tobytes(), array.reshape(-1)[places].tobytes())
    return Whole(array.dtype.name, array.shape, array.tobytes()) if array.nbytes <= _MOST_WHOLE_BYTES else None


def tensor_file(folder: Path, digest: str) -> Path:
    return folder / _TENSORS / f"{digest}.safetensors"


def write_tensor(folder: Path, digest: str, array: Array) -> None:
    write_file(tensor_file(folder, digest), to_safetensors("tensor", {"data": array}), PRIVATE)


class Tensors:
    """Reads a capture's tensors by digest.

    It remembers the latest tensors that it has pieced together, since the next call's follow from those.
    """

    def __init__(self, folder: Path, pieces: Mapping[str, Piece]) -> None:
        self._folder, self._pieces = folder, pieces
        self._latest: dict[str, Array] = {}
        self._bytes = 0

    def read(self, digest: str) -> Array:
        if digest not in self._pieces:
            return self._from_file(digest)
        if digest in self._latest:
            self._latest[digest] = self._latest.pop(digest)
            return self._latest[digest]
        try:
            array = self._pieced_together(digest)
        except (ValueError, TypeError, IndexError):
            array = None
        if array is None or digest_of(array) != digest:
            raise UsageError(f"the journal in {self._folder} was altered: a tensor does not match its checksum")
        array.flags.writeable = False
        self._latest[digest], self._bytes = array, self._bytes + array.nbytes
        while len(self._latest) > _REMEMBERED_TENSORS or self._bytes > _REMEMBERED_BYTES:
            self._bytes -= self._latest.pop(next(iter(self._latest))).nbytes
        return array

    def _pieced_together(self, digest: str) -> Array:
        changes: list[Change] = []
        while digest not in self._latest and isinstance(piece := self._pieces.get(digest), Change):
            if len(changes) > len(self._pieces):
                raise ValueError("its changes go round in a circle")
            changes.append(piece)
            digest = piece.base
        if isinstance(whole := self._pieces.get(digest), Whole):
            array = np.frombuffer(whole.values, whole.dtype).reshape(whole.shape).copy()
        else:
            array = self.read(digest).copy()
        for change in reversed(changes):
            array.reshape(-1)[np.frombuffer(change.places, _PLACE)] = np.frombuffer(change.values, array.dtype)
        return array

    def _from_file(self, digest: str) -> Array:
        file = tensor_file(self._folder, digest)
        array = read_tensors(file, _MOST_TENSOR_BYTES).get("tensor.data")
        if array is None or digest_of(array) != digest:
            raise UsageError(f"{file} was altered: it does not match its checksum")
        return array
