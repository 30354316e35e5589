"""Known failures: excusing those that still happen, and reporting entries that have gone stale."""

from collections.abc import Iterable, Sequence

from conformance.model.result import KNOWN, KnownFailure, Result


def mark_known(results: list[Result], known: Sequence[KnownFailure]) -> list[Result]:
    for position, result in enumerate(results if known else ()):
        if result.status == "fail" and (entry := next((each for each in known if each.matches(result)), None)):
            results[position] = result._replace(status="xfail", message=f"Known: {entry.reason}\n{result.message}")
    return results


def stale_entries(results: Iterable[Result], known: Sequence[KnownFailure]) -> list[Result]:
    """A fault rarely shows in every case, so an entry passes only when nothing that it matches fails."""
    unconfirmed = dict.fromkeys(known)
    passed: dict[KnownFailure, Result] = {}
    for result in results if known else ():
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
        return Result(None, None, None, None, None, KNOWN, "skip", entry.pattern, f"{name} matches nothing that ran.")
    message = f"{name} now passes: remove it from the config."
    return Result(example.op, example.impl, example.target, example.mode, None, KNOWN, "xpass", entry.pattern, message)
