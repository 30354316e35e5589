"""What changed since an earlier run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from conformance.files.results import Timing
from conformance.spec.result import REPEAT, VALUES, Result
from conformance.spec.text import counted


@dataclass(frozen=True)
class Changes:
    newly_failing: list[str]  # also those that a known failure newly excuses
    fixed: list[str]
    stopped_running: list[str]
    earlier_timings: Sequence[Timing] = ()

    @property
    def sections(self) -> list[tuple[str, list[str]]]:
        return [("Newly failing", self.newly_failing), ("Fixed", self.fixed), ("Stopped running", self.stopped_running)]

    @property
    def has_regressions(self) -> bool:
        return bool(self.newly_failing or self.stopped_running)


def changes_since(baseline: Iterable[Result], current: Iterable[Result]) -> Changes:
    before, now = _verdicts(baseline), _verdicts(current)
    ran = {(result.subject, result.case) for result in now.values()}
    newly_failing = [new for key, new in now.items() if new.status != "pass" and _passed_or_is_new(before.get(key))]
    # Another capture shows an old fault in other calls.
    gone = [old for old in before.values() if old.is_transient and (old.subject, old.case) not in ran]
    moved = {_fault(old) for old in gone if old.status != "pass"}
    newly_failing = [
        new for new in newly_failing if new.key in before or not new.is_transient or _fault(new) not in moved
    ]
    clean = ran - {(result.subject, result.case) for result in now.values() if result.status != "pass"}
    with_new_failure = {(result.subject, result.case) for result in newly_failing}
    subjects, failing = {subject for subject, _ in ran}, {subject for subject, _ in ran - clean}
    fixed, stopped = list[Result](), list[Result]()
    for key, old in before.items():
        case = (old.subject, old.case)
        if case not in ran and old.is_transient and old.subject in subjects:
            fixed += [old] if old.status != "pass" and old.subject not in failing else []
        elif case not in ran:
            stopped.append(old._replace(check=VALUES, output=None, stage=None))
        elif key in now:
            if old.status != "pass" and now[key].status == "pass":
                fixed.append(old)
        elif old.status == "pass":
            # A new failure, such as a crash, explains why the rest of its case has no verdict.
            if case not in with_new_failure:
                stopped.append(old)
        elif case in clean:
            # A crash has no passing counterpart: it is gone when its case runs clean.
            fixed.append(old)
    return Changes(_summarise(newly_failing), _summarise(fixed), _summarise(stopped))


def _verdicts(results: Iterable[Result]) -> dict[tuple[object, ...], Result]:
    """Return the results of the kernels that ran, by key. Where two suites give the same result, a failure stands."""
    verdicts: dict[tuple[object, ...], Result] = {}
    for result in results:
        if result.executed and _passed_or_is_new(verdicts.get(result.key)):
            verdicts[result.key] = result
    return verdicts


def _fault(result: Result) -> tuple[object, ...]:
    return result.subject, result.status, VALUES if result.check == REPEAT else result.check, result.output


def _passed_or_is_new(result: Result | None) -> bool:
    return result is None or result.status == "pass"


def _summarise(results: Iterable[Result]) -> list[str]:
    cases: dict[str, dict[str | None, None]] = {}
    for result in results:
        title = result._replace(case=None, rank=None).title
        cases.setdefault(f"{title} (excused as known)" if result.status == "xfail" else title, {})[result.case] = None
    return [f"{title}: {counted(len(ids), 'case')}, such as {next(iter(ids))}" for title, ids in cases.items()]
