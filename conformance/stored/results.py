"""The results file, from which every report is rendered."""

import json
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    lines = results.results.lines() if isinstance(results.results, Spool) else map(_encode, results.results)
    head = {"format": FORMAT, "environment": results.environment, "runs": [asdict(run) for run in results.runs]}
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


def _encode(result: Result) -> bytes:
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


class Spool:
    """The results of a run in progress, kept on disk so that memory stays flat."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0
        self._amended: dict[int, Result] = {}
        self._next_checkpoint = 0.0

    def append(self, result: Result) -> int:
        self._file.write(_encode(result))
        self._count += 1
        return self._count - 1

    def amend(self, position: int, result: Result) -> None:
        self._amended[position] = result

    def checkpoint(self, path: Path, run: Run) -> None:
        """Write the results so far, about once a second and for at most a twentieth of the time."""
        started = time.monotonic()
        if started >= self._next_checkpoint:
            write_results(path, Results([run], self))
            self._next_checkpoint = started + max(1.0 if self._count else 0.0, 20 * (time.monotonic() - started))

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        try:
            for position, line in enumerate(self._file):
                yield _encode(self._amended[position]) if position in self._amended else line
        finally:
            self._file.seek(0, 2)

    def __iter__(self) -> Iterator[Result]:
        return (Result(**json.loads(line)) for line in self.lines())

    def __del__(self) -> None:
        self._file.close()
