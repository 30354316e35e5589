"""Merging the results files of several jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from conformance.files.results import Results, Run, read_results
from conformance.reports.completeness import missing_shards
from conformance.reports.tallies import URGENCY
from conformance.session.runner.known import stale_entries
from conformance.spec.errors import UsageError
from conformance.spec.result import AVAILABLE, KNOWN, Result, SubjectKey


def merge_files(paths: Sequence[Path]) -> Results:
    """Return the results of all the files. Where two jobs give the same result, the more urgent status stands."""
    runs: dict[str, tuple[Run, Path]] = {}
    merged: dict[tuple[object, ...], Result] = {}
    digests: dict[tuple[str | None, str | None], tuple[str, Path, Sequence[Run]]] = {}
    ran_in: dict[SubjectKey, set[Path]] = {}
    names: dict[str, tuple[object, Path]] = {}  # by target, its device
    for path in paths:
        part = read_results(path)
        for run in part.runs:
            runs.setdefault(repr(run), (run, path))
        for target, device in part.environment["devices"].items():
            name, origin = names.setdefault(target, (device.get("name"), path))
            if name != device.get("name") and not (target == "numpy" or target.endswith(":cpu")):
                problem = f"{target} is {name} in {origin}, and {device.get('name')} in {path}"
                raise UsageError(f"{problem}. One column cannot stand for both, so report each device by itself")
        for result in part.results:
            if result.digest is not None:
                digest, origin, its_runs = digests.setdefault(
                    (result.op, result.case), (result.digest, path, part.runs)
                )
                # The suites of one pytest session may have different seeds, and its file must still open.
                if digest != result.digest and origin != path:
                    raise _different_inputs(result, f"{origin} and {path}", [*its_runs, *part.runs])
            if result.executed:
                ran_in.setdefault(result.subject, set()).add(path)
            earlier = merged.setdefault(result.key, result)
            if URGENCY[result.status] < URGENCY[earlier.status]:
                merged[result.key] = result
    results = [result for result in merged.values() if not _is_made_up_for(result, ran_in)]
    filled = [_without_filled_gaps(run, path, ran_in) for run, path in runs.values()]
    return Results(filled, _with_known_failures_settled(filled, results, ran_in))


def _different_inputs(result: Result, files: str, runs: Sequence[Run]) -> UsageError:
    seeds = ", ".join(dict.fromkeys(str(run.seed) for run in runs))
    why = f"they have different seeds ({seeds})" if "," in seeds else "the op or the version differs"
    return UsageError(f"{files} ran {result.op} case {result.case} on different inputs: {why}")


def _is_made_up_for(result: Result, ran_in: Mapping[SubjectKey, set[Path]]) -> bool:
    """Return whether this is a skip for a missing device, and another job ran that subject."""
    return (result.check, result.status, result.case) == (AVAILABLE, "skip", None) and result.subject in ran_in


def _without_filled_gaps(run: Run, path: Path, ran_in: Mapping[SubjectKey, set[Path]]) -> Run:
    def ran_elsewhere(subject: SubjectKey) -> bool:
        return bool(ran_in.get(subject, set()) - {path})

    return replace(run, gaps=[gap for gap in run.gaps if not any(map(ran_elsewhere, gap.filled_by))])


def _with_known_failures_settled(
    runs: Sequence[Run], results: list[Result], ran_in: Mapping[SubjectKey, set[Path]]
) -> list[Result]:
    """Return the results, with the stale known failures found anew over all jobs.

    Only the complete results of all jobs can tell that a known failure is gone, or that it matches nothing.
    """
    if missing_shards(runs, ran_in) or any(run.narrowed or not run.complete for run in runs):
        return results
    results = [result for result in results if result.check != KNOWN]
    return results + stale_entries(runs, results, has_all_shards=True)
