"""The results file, from which every report is rendered."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from conformance.model.errors import UsageError
from conformance.model.result import STATUSES, KnownFailure, Result
from conformance.stored.files import read_versioned_json, replacing, well_formed

FORMAT = 1
MOST_BYTES = 1 << 30
_FIELD_TYPES: dict[str, Any] = {"rank": int, "error_share": int | float, "picture": dict}
_REQUIRED = ("op", "impl", "target", "mode", "case", "rank", "stage", "check", "output", "status", "message")


@dataclass(frozen=True)
class Run:
    """What one job was asked to do. A merged file lists several."""

    seed: int = 0
    level: str = "standard"
    ranks: int | None = None
    skipped_checks: Sequence[str] = ()
    shard: Sequence[int] | None = None  # its number, and the count
    selection: str = ""  # equal in the shards of one whole
    narrowed: bool = False  # to some cases, so that it cannot tell that a known failure is gone
    complete: bool = True
    named_targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    known_failures: Sequence[KnownFailure] = ()
    environment: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    runs: Sequence[Run]
    results: Iterable[Result]  # can be iterated more than once

    @property
    def environment(self) -> dict[str, Any]:
        """The first run's, with the devices of all."""
        devices = {name: device for run in self.runs for name, device in run.environment.get("devices", {}).items()}
        return {**(self.runs[0].environment if self.runs else {}), "devices": devices}


def write_results(path: Path, results: Results) -> None:
    write_encoded(path, results.runs, map(encode_result, results.results))


def write_encoded(path: Path, runs: Sequence[Run], lines: Iterable[bytes]) -> None:
    head = {"format": FORMAT, "environment": Results(runs, ()).environment, "runs": [asdict(run) for run in runs]}
    with replacing(path) as file:
        file.write(json.dumps(head)[:-1].encode() + b', "results": [\n')
        file.writelines(b"," + line if number else line for number, line in enumerate(lines))
        file.write(b"]}\n")


def read_results(path: Path) -> Results:
    document = read_versioned_json(path, "results file", FORMAT, MOST_BYTES)
    with well_formed(path, "results file"):
        entries, shared = document["results"], dict[str, str]()
        if not isinstance(entries, list):
            raise TypeError("results is not a list")
        for number, entry in enumerate(entries):
            entries[number] = _decode(entry, shared)
            if entries[number].status not in STATUSES:
                raise UsageError(f"{path}: result {number + 1} has the unknown status {entries[number].status!r}")
        runs = [_run(entry) for entry in document.get("runs") or [{"environment": document.get("environment", {})}]]
        results = Results(runs, entries)
        if not all(isinstance(device, dict) for device in results.environment["devices"].values()):
            raise TypeError("a device is not an object")
        return results


def _run(entry: Mapping[str, Any]) -> Run:
    known = {item.name: entry[item.name] for item in fields(Run) if item.name in entry}
    known["known_failures"] = [KnownFailure(**failure) for failure in entry.get("known_failures", ())]
    if known.get("shard") is not None:
        number, count = known["shard"]
        known["shard"] = (int(number), int(count))
    return Run(**known)


def encode_result(result: Result) -> bytes:
    entry = {name: value for name, value in zip(Result._fields, result, strict=True) if value is not None}
    return json.dumps({**dict.fromkeys(_REQUIRED), **entry}, allow_nan=False).encode() + b"\n"


def _decode(entry: Mapping[str, Any], shared: dict[str, str]) -> Result:
    """Equal strings become one object, which more than halves the memory of a large file."""
    values = []
    for name in Result._fields:
        value = entry.get(name)
        if type(value) is str and name not in _FIELD_TYPES:
            value = shared.setdefault(value, value)
        elif value is not None and not isinstance(value, _FIELD_TYPES.get(name, str)):
            raise TypeError(f"the {name} of a result is {value!r}")
        values.append(value)
    return Result._make(values)
