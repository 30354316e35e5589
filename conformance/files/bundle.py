"""A folder that reproduces one failure on any machine."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from conformance.files.examples import StoredArgument
from conformance.files.files import PRIVATE, USUAL, decode, read_versioned_json, refusing, write_folder
from conformance.files.tensors import read_checked_call, to_safetensors
from conformance.files.values import decode_values, encode_values
from conformance.spec.call import Arguments, Call, Fill, Outputs, Purpose, Setup
from conformance.spec.comparisons import Allowance, Tolerance
from conformance.spec.dtypes import Array
from conformance.spec.errors import UsageError
from conformance.spec.kind import Basis, Provenance
from conformance.spec.text import file_name, short_hash

FORMAT = 1
MANIFEST = "bundle.json"
_MOST_MANIFEST_BYTES = 1 << 24
# A bundle with no `basis` has it in these words.
_BASIS_BY_NAME = {"numpy": Basis.REFERENCE, "stored outputs": Basis.TRUTH, "the captured outputs": Basis.CAPTURED}


@dataclass(frozen=True)
class Origin:
    """What failed, and how to find it again. A file inside the project is named relative to the project's folder."""

    op: str
    op_file: str | None  # None for an op of the catalogue, and for an inferred one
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
    # The first release did not store the rest.
    project: str | None = None  # the way from the bundle, where it was written, to the project's folder
    is_ops_own: bool | None = None  # whether the op itself lists the implementation
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)
    allowance: Mapping[str, Allowance] = field(default_factory=dict)
    signature: Sequence[StoredArgument] = ()  # of an inferred op
    sanitize: bool = False


@dataclass(frozen=True)
class Bundle:
    origin: Origin
    inputs: Sequence[Arguments]  # the failing call's come first
    expected: Sequence[Outputs]
    expected_from: Provenance
    actual: Outputs
    calls: Sequence[Call]
    setup: Setup
    sum_length: int
    environment: Mapping[str, Any]
    rules: Sequence[Mapping[str, Any]] = ()  # for each set of inputs, where no replay could calibrate them again
    is_private: bool = False  # it holds a program's data


@dataclass(frozen=True)
class _StoredCall:
    data: int
    purpose: Literal["FIRST", "SAME_BUFFERS", "NEW_BUFFERS", "OTHER_POISON", "REPEAT", "OTHER_SEED", "GIANT"]
    poison: Literal[-1, 0, 1] | None


@dataclass(frozen=True)
class _Manifest:
    format: int
    origin: Origin
    data: int
    expected_from: str
    calls: Sequence[_StoredCall]
    setup: Setup
    longest: int
    environment: Mapping[str, Any]
    sha256: Mapping[str, str]
    values: Sequence[Mapping[str, Any]] = ()  # for an inferred op, the arguments that are not arrays
    basis: Basis | None = None


def is_bundle(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in (MANIFEST, _name("inputs", 0)))


def write_bundle(bundle: Bundle, out: Path) -> Path:
    has_open_signature = bool(bundle.origin.signature)
    files = {"actual.safetensors": to_safetensors("out", bundle.actual)}
    for number, (arguments, expected) in enumerate(zip(bundle.inputs, bundle.expected, strict=True)):
        files[_name("inputs", number)] = to_safetensors("in", _arrays(arguments) if has_open_signature else arguments)
        files[_name("expected", number)] = to_safetensors("out", expected)
    files |= {_name("rules", number): to_safetensors("out", rules) for number, rules in enumerate(bundle.rules)}
    calls = [{"data": call.input_set, "purpose": call.purpose.name, "poison": call.fill.value} for call in bundle.calls]
    manifest = _Manifest(
        format=FORMAT,
        origin=bundle.origin,
        data=len(bundle.inputs),
        expected_from=bundle.expected_from.name,
        basis=bundle.expected_from.basis,
        calls=decode(calls, list[_StoredCall]),
        setup=bundle.setup,
        longest=bundle.sum_length,
        environment=bundle.environment,
        sha256={name: hashlib.sha256(contents).hexdigest() for name, contents in files.items()},
        values=[encode_values(arguments) for arguments in bundle.inputs] if has_open_signature else [],
    )
    document = msgspec.to_builtins(manifest, str_keys=True, enc_hook=str)
    checksum = _checksum(document)
    files[MANIFEST] = json.dumps({**document, "checksum": checksum}, indent=1).encode()
    folder = out / f"{file_name(bundle.origin.op)}-{short_hash(checksum)}"
    write_folder(folder, files, PRIVATE if bundle.is_private else USUAL)
    return folder


def read_origin(folder: Path) -> Origin:
    return _read_manifest(folder).origin


def read_bundle(folder: Path, most_bytes: int) -> Bundle:
    manifest = _read_manifest(folder)

    def checked(name: str) -> tuple[dict[str, Array], dict[str, Array]]:
        return read_checked_call(folder / name, manifest.sha256.get(name), most_bytes)

    inputs: list[Arguments] = [checked(_name("inputs", number))[0] for number in range(manifest.data)]
    if manifest.values:
        try:
            inputs = [{**arrays, **decode_values(rest)} for arrays, rest in zip(inputs, manifest.values, strict=True)]
        except UsageError as error:
            raise UsageError(f"{folder} cannot be replayed: {error}") from None
    basis = manifest.basis or _BASIS_BY_NAME.get(manifest.expected_from, Basis.PEER)
    rule_files = [_name("rules", number) for number in range(manifest.data)]
    return Bundle(
        origin=manifest.origin,
        inputs=inputs,
        expected=[checked(_name("expected", number))[1] for number in range(manifest.data)],
        expected_from=Provenance(manifest.expected_from, basis),
        actual=checked("actual.safetensors")[1],
        calls=[Call(call.data, Purpose[call.purpose], Fill(call.poison)) for call in manifest.calls],
        setup=manifest.setup,
        sum_length=manifest.longest,
        environment=manifest.environment,
        rules=[checked(name)[1] for name in rule_files if name in manifest.sha256],
    )


def _read_manifest(folder: Path) -> _Manifest:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a bundle: there is no such folder")
    document = read_versioned_json(folder / MANIFEST, "bundle", FORMAT, _MOST_MANIFEST_BYTES)
    if document.pop("checksum", None) != _checksum(document):
        raise UsageError(f"{folder / MANIFEST} was altered: it does not match its checksum")
    with refusing(folder, "bundle"):
        manifest = decode(document, _Manifest)
        if not manifest.calls or not all(0 <= call.data < manifest.data for call in manifest.calls):
            raise UsageError("its calls do not fit its sets of inputs")
    return manifest


def _arrays(arguments: Arguments) -> Arguments:
    return {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}


def _name(kind: str, number: int) -> str:
    return f"{kind}.safetensors" if number == 0 else f"{kind}-{number}.safetensors"


def _checksum(document: Mapping[str, Any]) -> str:
    """Hash the manifest's content and not its bytes, so that a checkout that changes line ends does no harm."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
