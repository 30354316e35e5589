"""Named arrays in `.npz` and `.safetensors` files. Nothing here unpickles."""

import hashlib
import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from conformance.files.files import in_mebibytes, read_bytes
from conformance.spec.dtypes import Array
from conformance.spec.errors import UsageError
from conformance.spec.leaves import Leaf

SUFFIXES = (".npz", ".safetensors")
_SAFETENSORS_DTYPES = {
    **{"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
# safetensors has no strings, so a string scalar is stored as UTF-8 bytes under its key and this suffix.
_TEXT = ".utf8"


def read_tensors(path: Path, most_bytes: int) -> dict[str, Array]:
    if path.suffix.lower() not in SUFFIXES and path.exists():
        raise UsageError(f"{path} is neither an .npz nor a .safetensors file")
    contents = read_bytes(path, most_bytes)
    try:
        return _from_npz(contents, most_bytes) if path.suffix.lower() == ".npz" else _from_safetensors(contents)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except Exception as error:  # each layer under these readers has error types of its own
        raise UsageError(f"{path} is corrupt, or is not a valid {path.suffix} file: {error}") from error


def read_call(path: Path, most_bytes: int) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs (`in.<argument>` or the bare name) and the expected outputs (`out.<name>`) of one call."""
    inputs: dict[str, Array] = {}
    outputs = {}
    for key, array in read_tensors(path, most_bytes).items():
        if key.startswith("out."):
            outputs[key.removeprefix("out.")] = array
        elif inputs.setdefault(key.removeprefix("in."), array) is not array:
            raise UsageError(f"{path} gives {key.removeprefix('in.')} twice, with and without the prefix in.")
    return inputs, outputs


def read_checked_call(path: Path, sha256: str | None, most_bytes: int) -> tuple[dict[str, Array], dict[str, Array]]:
    """`read_call`, for a file whose checksum is in a manifest."""
    if hashlib.sha256(read_bytes(path, most_bytes)).hexdigest() != sha256:
        raise UsageError(f"{path} is truncated or was altered: it does not match its checksum")
    return read_call(path, most_bytes)


def to_safetensors(prefix: str, values: Mapping[str, Any]) -> bytes:
    """Return a file's bytes, with each value under `prefix.name`. Scalars become 0-d arrays, and None is left out."""
    arrays = {}
    for name, value in values.items():
        if isinstance(value, str):
            arrays[f"{prefix}.{name}{_TEXT}"] = np.frombuffer(value.encode(), np.uint8)
        elif isinstance(value, list):
            # A list of tensors is stored as its leaves alone.
            if not any(isinstance(item, Leaf) for item in value):
                arrays[f"{prefix}.{name}"] = np.array(value, np.int64)
        elif value is not None:
            arrays[f"{prefix}.{name}"] = np.asarray(value, order="C")
    return bytes(safetensors.numpy.save(arrays))


def _from_safetensors(contents: bytes) -> dict[str, Array]:
    arrays = {}
    for key, entry in safetensors.deserialize(contents):
        if key.endswith(_TEXT):
            arrays[key.removesuffix(_TEXT)] = np.array(bytes(entry["data"]).decode())
        else:
            arrays[key] = np.frombuffer(entry["data"], _SAFETENSORS_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays


def _from_npz(contents: bytes, most_bytes: int) -> dict[str, Array]:
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        # The headers say what NumPy would allocate, whatever size the archive claims.
        unpacked = sum(_declared_bytes(archive, name) for name in archive.namelist())
    if unpacked > most_bytes:
        raise UsageError(f"it would unpack to {in_mebibytes(unpacked)}, past the limit of {in_mebibytes(most_bytes)}")
    with np.load(io.BytesIO(contents), allow_pickle=False) as arrays:
        loaded = {key: arrays[key] for key in arrays.files}
    return {key: array.astype(array.dtype.newbyteorder("="), "C", copy=False) for key, array in loaded.items()}


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as member:
        major, _ = np.lib.format.read_magic(member)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise UsageError(f"{name.removesuffix('.npy')} holds pickled Python objects, which are never loaded")
    return math.prod(shape) * dtype.itemsize
