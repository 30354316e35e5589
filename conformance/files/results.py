"""The results file, from which every report is rendered."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from conformance.files.files import decode, read_versioned_json, refusing, replacing
from conformance.files.spool import Spool, encode_result
from conformance.spec.errors import UsageError
from conformance.spec.result import STATUSES, KnownFailure, Result, SubjectKey

FORMAT = 1
MOST_BYTES = 1 << 30
_MOST_SOURCE_BYTES, _LONGEST_CALL = 1 << 24, 1e9
_StoredResult = msgspec.defstruct("Result", [(name, kind, None) for name, kind in get_type_hints(Result).items()])


@dataclass(frozen=True)
class Gap:
    """Something that a job was asked for, and has no verdict on."""

    message: str
    after_failure: bool = False  # the job stopped because of a failure, which is its verdict
    filled_by: Sequence[SubjectKey] = ()  # in a merge, another job fills the gap by running any of these
    is_inconclusive: bool = False  # the job itself went well, so a failure outranks this


@dataclass(frozen=True)
class SourceLines:
    """The lines of one file that belong to a kernel or a reference."""

    op: str
    impl: str
    file: str
    digest: str  # of its contents, which are not stored
    ran: Sequence[int]
    missed: Sequence[int]


def source_digest(file: Path) -> str | None:
    """Return a digest of a file's lines, whatever their line ends. None for a file that cannot be read."""
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _MOST_SOURCE_BYTES:
            return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]
    return None


def merged_lines(parts: Iterable[SourceLines]) -> list[SourceLines]:
    """Merge the coverage of several jobs.

    A line has run if any job ran it. Another version of a file is another file.
    """
    merged: dict[tuple[str, ...], SourceLines] = {}
    for part in parts:
        key = (part.op, part.impl, Path(part.file).name, part.digest)
        earlier = merged.setdefault(key, part)
        ran = {*earlier.ran, *part.ran}
        merged[key] = replace(earlier, ran=sorted(ran), missed=sorted({*earlier.missed, *part.missed} - ran))
    return [merged[key] for key in sorted(merged)]


@dataclass(frozen=True)
class Timing:
    op: str
    impl: str
    target: str
    case: str
    median_s: Annotated[float, msgspec.Meta(ge=0, le=_LONGEST_CALL)]
    iqr_s: Annotated[float, msgspec.Meta(ge=0, le=_LONGEST_CALL)]
    runs: int


@dataclass(frozen=True)
class Run:
    """What one job was asked to do, and what it left undone. A merged file lists several."""

    seed: int = 0
    level: str = "standard"
    ranks: int | None = None
    skipped_checks: Sequence[str] = ()
    shard: tuple[int, int] | None = None  # its number, and the count
    selection: str = ""  # equal in the shards of one whole
    narrowed: bool = False  # to some cases, so that it cannot tell that a known failure is gone
    complete: bool = True  # it was not cut short
    named_ops: Sequence[str] = ()
    named_implementations: Sequence[str] = ()
    named_targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    required_implementations: Sequence[str] = ()
    known_failures: Sequence[KnownFailure] = ()
    unavailable: Sequence[SubjectKey] = ()  # subjects that cannot run on the job's machine
    gaps: Sequence[Gap] = ()
    not_tried: Sequence[str] = ()  # the kinds of input that `--probe` would add
    used_options: Sequence[str] = ()  # of `--giant` and `--sanitize`, those that tested something
    idle_options: Mapping[str, str] = field(default_factory=dict)  # the others that it was given, each with the reason
    doubts: Sequence[str] = ()  # of a shard: each is a gap unless another shard really compared that output
    doubted: Mapping[str, tuple[SubjectKey, str]] = field(default_factory=dict)  # by doubt, its subject and output
    absent: Sequence[SubjectKey] = ()  # of a shard: the subjects that ran no case in it
    call_order: Sequence[str] = ()  # the captured ops, in the order of their first call
    coverage: Sequence[SourceLines] = ()
    min_coverage: float | None = None  # a percentage
    timings: Sequence[Timing] = ()  # a file has those of all its runs in one list
    environment: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    runs: Sequence[Run]
    results: Iterable[Result]  # can be iterated more than once

    @property
    def timings(self) -> list[Timing]:
        return [each for run in self.runs for each in run.timings]

    @property
    def environment(self) -> dict[str, Any]:
        """The first run's, with the devices of all."""
        devices = {name: device for run in self.runs for name, device in run.environment.get("devices", {}).items()}
        return {**(self.runs[0].environment if self.runs else {}), "devices": devices}


@dataclass(frozen=True)
class _Document:
    results: list[Any]
    runs: Sequence[dict[str, Any]] = ()
    timings: Sequence[Timing] = ()
    environment: dict[str, Any] = field(default_factory=dict)


def write_results(path: Path, results: Results) -> None:
    runs = [{name: value for name, value in asdict(run).items() if name != "timings"} for run in results.runs]
    head = {"format": FORMAT, "environment": results.environment, "runs": runs}
    head |= {"timings": list(map(asdict, results.timings))} if results.timings else {}
    lines = results.results.lines() if isinstance(results.results, Spool) else map(encode_result, results.results)
    with replacing(path) as file:
        file.write(json.dumps(head).removesuffix("}").encode() + b', "results": [\n')
        file.writelines(b"," + line if number else line for number, line in enumerate(lines))
        file.write(b"]}\n")


def read_results(path: Path) -> Results:
    parsed = read_versioned_json(path, "results file", FORMAT, MOST_BYTES)
    with refusing(path, "results file"):
        document = decode(parsed, _Document)
        shared: dict[str, str] = {}
        del parsed["results"]
        # Each entry is replaced as it is read, so that a large file is not held twice.
        results = document.results
        for number, entry in enumerate(results):
            results[number] = _result(entry, f"results[{number}]", shared)
        entries = document.runs or [{"environment": document.environment}]
        first, *others = (_run(entry, f"runs[{number}]", results) for number, entry in enumerate(entries))
        return Results([replace(first, timings=document.timings), *others], results)


def _result(entry: Any, where: str, shared: dict[str, str]) -> Result:
    """Check a stored entry, and return it as a `Result`.

    Equal strings become one object through `shared`, which more than halves the memory of a large file.
    """
    values = msgspec.structs.astuple(decode(entry, _StoredResult, where))
    result = Result._make([shared.setdefault(value, value) if type(value) is str else value for value in values])
    if result.status not in STATUSES:
        raise UsageError(f"{where} has the unknown status {result.status!r}")
    # Python reads NaN and Infinity, which are not JSON, and which we could not write again.
    if not (math.isfinite(result.error_share or 0) and math.isfinite(result.duration or 0)):
        raise UsageError(f"{where} has an error_share or a duration that is not a finite number")
    # Any other field may be left out, but the reports need a string here.
    return result._replace(check="") if result.check is None else result


def _run(entry: Mapping[str, Any], where: str, results: Sequence[Result]) -> Run:
    run = decode(entry, Run, where)
    decode(run.environment.get("devices", {}), dict[str, dict[str, Any]], f"{where}.environment.devices")
    if run.shard and not 1 <= run.shard[0] <= run.shard[1]:
        raise UsageError(f"{where} is shard {run.shard[0]} of {run.shard[1]}, which cannot be")
    return run if "gaps" in entry else _with_gaps(run, results)


def _with_gaps(run: Run, results: Sequence[Result]) -> Run:
    """Return a run that was stored without gaps, with those that its results show.

    The first release stored no gaps. Its only kind was a named target that ran no kernel.
    """
    gaps = []
    for target in run.named_targets:
        on_target = [result for result in results if result.target == target]
        if not any(result.executed for result in on_target):
            reason = next((result.message for result in on_target if result.message), "it had no case to run")
            subjects = list(dict.fromkeys(result.subject for result in on_target))
            gaps.append(Gap(f"target {target} ran no kernel: {reason}", filled_by=subjects))
    return replace(run, gaps=gaps)
