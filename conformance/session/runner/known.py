"""Known failures: excusing those that still happen, and reporting entries that have gone stale."""

from collections.abc import Iterable, Sequence

from conformance.files.results import Run
from conformance.spec.result import KNOWN, KNOWN_PREFIX, KnownFailure, Result, notice


class KnownFailures:
    """The config's known failures. They are filed by the op that they name, so a result is compared with few."""

    def __init__(self, entries: Iterable[KnownFailure]) -> None:
        self._order = {entry: position for position, entry in enumerate(dict.fromkeys(entries))}
        self._by_op: dict[str | None, list[KnownFailure]] = {}
        for entry in self._order:
            op = entry.pattern.lower().partition("/")[0]
            is_glob = any(character in op for character in "*?[")
            self._by_op.setdefault(None if is_glob else op, []).append(entry)

    def matching(self, result: Result) -> list[KnownFailure]:
        op = (result.op or "").lower().partition("/")[0]
        candidates = (*self._by_op.get(op, ()), *self._by_op.get(None, ()))
        return sorted((entry for entry in candidates if entry.matches(result)), key=self._order.__getitem__)

    def excused(self, result: Result) -> Result:
        if result.status == "fail" and (entries := self.matching(result)):
            return result._replace(status="xfail", message=f"{KNOWN_PREFIX}{entries[0].reason}\n{result.message}")
        return result


def stale_entries(runs: Sequence[Run], results: Iterable[Result], has_all_shards: bool = False) -> list[Result]:
    """Return a result for each known failure that passes, or that matches nothing.

    A fault rarely shows in every case, so an entry passes only when all cases ran and none that it matches fails.
    """
    unconfirmed = dict.fromkeys(entry for run in runs for entry in run.known_failures)
    if not unconfirmed or any(run.narrowed or not run.complete or (run.shard and not has_all_shards) for run in runs):
        return []
    known, passed = KnownFailures(unconfirmed), dict[KnownFailure, Result]()
    for result in results:
        if not result.executed:
            continue
        for entry in known.matching(result):
            if result.status == "pass":
                passed.setdefault(entry, result)
            else:
                unconfirmed.pop(entry, None)
    return [_stale(entry, passed.get(entry)) for entry in unconfirmed]


def _stale(entry: KnownFailure, example: Result | None) -> Result:
    name = f"The known failure {entry.pattern!r} ({entry.reason})"
    if example is None:
        return notice(f"{name} matches nothing that ran.")._replace(check=KNOWN, output=entry.pattern)
    message = f"{name} now passes: remove it from the config."
    return Result(*example.subject, case=None, check=KNOWN, status="xpass", output=entry.pattern, message=message)
