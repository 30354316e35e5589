"""A folder that reproduces one failure on any machine."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from conformance.model.call import Arguments, Call, Purpose, Setup
from conformance.model.dtypes import Array
from conformance.model.errors import UsageError
from conformance.model.text import file_name, short_hash
from conformance.stored.files import read_bytes, read_versioned_json, well_formed, write_folder
from conformance.stored.tensors import read_call, to_safetensors

FORMAT = 1
MANIFEST = "bundle.json"
_MOST_MANIFEST_BYTES = 1 << 24


@dataclass(frozen=True)
class Origin:
    """What failed, and how to find it again."""

    op: str
    op_file: str | None  # None for an op of the catalogue
    impl: str
    impl_source: str | None
    stage_sources: Mapping[str, str]
    target: str
    mode: str
    ranks: int | None
    timeout: float
    case: str
    check: str
    output: str | None
    message: str


@dataclass(frozen=True)
class Bundle:
    origin: Origin
    data: Sequence[Arguments]  # the failing call's inputs come first
    expected: Sequence[Mapping[str, Array]]
    expected_from: str  # `numpy` is the op's reference, which a replay runs again
    actual: Mapping[str, Array]
    calls: Sequence[Call]
    setup: Setup
    longest: int
    environment: Mapping[str, Any]


def is_bundle(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in (MANIFEST, _name("inputs", 0)))


def write_bundle(bundle: Bundle, out: Path) -> Path:
    files = {"actual.safetensors": to_safetensors("out", bundle.actual)}
    for number, (arguments, expected) in enumerate(zip(bundle.data, bundle.expected, strict=True)):
        files[_name("inputs", number)] = to_safetensors("in", arguments)
        files[_name("expected", number)] = to_safetensors("out", expected)
    manifest = {
        "format": FORMAT,
        "origin": asdict(bundle.origin),
        "data": len(bundle.data),
        "expected_from": bundle.expected_from,
        "calls": [{"data": call.data, "purpose": call.purpose.name, "poison": call.poison} for call in bundle.calls],
        "setup": asdict(bundle.setup),
        "longest": bundle.longest,
        "environment": bundle.environment,
        "sha256": {name: hashlib.sha256(contents).hexdigest() for name, contents in files.items()},
    }
    checksum = _checksum(manifest)
    files[MANIFEST] = json.dumps({**manifest, "checksum": checksum}, indent=1).encode()
    folder = out / f"{file_name(bundle.origin.op)}-{short_hash(checksum)}"
    write_folder(folder, files)
    return folder


def read_bundle(folder: Path, most_bytes: int) -> Bundle:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a bundle: there is no such folder")
    manifest = read_versioned_json(folder / MANIFEST, "bundle", FORMAT, _MOST_MANIFEST_BYTES)
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise UsageError(f"{folder / MANIFEST} was altered: it does not match its checksum")

    def checked(name: str) -> tuple[dict[str, Array], dict[str, Array]]:
        if hashlib.sha256(read_bytes(folder / name, most_bytes)).hexdigest() != manifest["sha256"][name]:
            raise UsageError(f"{folder / name} is truncated or was altered: it does not match its checksum")
        return read_call(folder / name, most_bytes)

    with well_formed(folder, "bundle"):
        return Bundle(
            Origin(**manifest["origin"]),
            [checked(_name("inputs", number))[0] for number in range(manifest["data"])],
            [checked(_name("expected", number))[1] for number in range(manifest["data"])],
            manifest["expected_from"],
            checked("actual.safetensors")[1],
            [Call(call["data"], Purpose[call["purpose"]], call["poison"]) for call in manifest["calls"]],
            Setup(**manifest["setup"]),
            manifest["longest"],
            manifest["environment"],
        )


def _name(kind: str, number: int) -> str:
    return f"{kind}.safetensors" if number == 0 else f"{kind}-{number}.safetensors"


def _checksum(manifest: Mapping[str, Any]) -> str:
    """Of the content and not the bytes, so that a checkout that changes line ends does no harm."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
