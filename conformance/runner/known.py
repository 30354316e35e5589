"""Known failures: excusing those that still happen, and reporting entries that have gone stale."""

from collections.abc import Iterable, Sequence

from conformance.model.result import KNOWN, KnownFailure, Result, notice
from conformance.stored.results import Run


def mark_known(results: list[Result], known: Sequence[KnownFailure]) -> list[Result]:
    for position, result in enumerate(results if known else ()):
        if result.status == "fail" and (entry := next((each for each in known if each.matches(result)), None)):
            results[position] = result._replace(status="xfail", message=f"Known: {entry.reason}\n{result.message}")
    return results


def stale_entries(runs: Sequence[Run], results: Iterable[Result], has_all_shards: bool = False) -> list[Result]:
    """A fault rarely shows in every case, so an entry passes only when all cases ran and none that it matches fails."""
    unconfirmed = dict.fromkeys(entry for run in runs for entry in run.known_failures)
    if not unconfirmed or any(run.narrowed or not run.complete or (run.shard and not has_all_shards) for run in runs):
        return []
    passed: dict[KnownFailure, Result] = {}
    for result in results:
        if result.executed:
            for entry in [entry for entry in unconfirmed if entry.matches(result)]:
                if result.status == "pass":
                    passed.setdefault(entry, result)
                else:
                    del unconfirmed[entry]
    return [_stale(entry, passed.get(entry)) for entry in unconfirmed]


def _stale(entry: KnownFailure, example: Result | None) -> Result:
    name = f"The known failure {entry.pattern!r} ({entry.reason})"
    if example is None:
        return notice(f"{name} matches nothing that ran.")._replace(check=KNOWN, output=entry.pattern)
    message = f"{name} now passes: remove it from the config."
    return Result(*example.subject, case=None, check=KNOWN, status="xpass", output=entry.pattern, message=message)
