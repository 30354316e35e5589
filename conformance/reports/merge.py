"""One picture from the results of many jobs."""

from collections.abc import Sequence
from pathlib import Path

from conformance.model.errors import UsageError
from conformance.model.result import AVAILABLE, KNOWN, STATUSES, Result
from conformance.reports.overview import missing_shards
from conformance.runner.known import stale_entries
from conformance.stored.results import Results, Run, read_results


def merge_files(paths: Sequence[Path]) -> Results:
    """Where two jobs give the same result, the more urgent status stands."""
    runs: list[Run] = []
    merged: dict[tuple[object, ...], Result] = {}
    digests: dict[tuple[str | None, str | None], tuple[str, Path]] = {}
    for path in paths:
        part = read_results(path)
        runs += [run for run in part.runs if run not in runs]
        for result in part.results:
            if result.digest is not None:
                digest, origin = digests.setdefault((result.op, result.case), (result.digest, path))
                if digest != result.digest:
                    raise UsageError(
                        f"{origin} and {path} ran {result.op} case {result.case} on different inputs (digests "
                        f"{digest} and {result.digest}); run every job with the same seed, op and version"
                    )
            earlier = merged.setdefault(result.key, result)
            if earlier is not result and STATUSES.index(result.status) < STATUSES.index(earlier.status):
                merged[result.key] = result
    ran = {result.subject for result in merged.values() if result.executed}
    # One machine's lack of a device says nothing once another has run it.
    results = [r for r in merged.values() if not (r.check == AVAILABLE and r.case is None and r.subject in ran)]
    return Results(runs, _with_known_failures_settled(runs, results))


def _with_known_failures_settled(runs: Sequence[Run], results: list[Result]) -> list[Result]:
    """Only the whole can tell that a known failure is gone, or that it matches nothing."""
    known = list(dict.fromkeys(entry for run in runs for entry in run.known_failures))
    if not known or missing_shards(runs) or any(run.narrowed or not run.complete for run in runs):
        return results
    results = [result for result in results if result.check != KNOWN]
    return results + stale_entries(results, known)
