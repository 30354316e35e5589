"""What changed since an earlier run."""

from collections.abc import Iterable
from dataclasses import dataclass

from conformance.model.result import VALUES, Result
from conformance.model.text import counted


@dataclass(frozen=True)
class Changes:
    newly_failing: list[str]
    fixed: list[str]
    stopped_running: list[str]

    @property
    def sections(self) -> list[tuple[str, list[str]]]:
        return [("Newly failing", self.newly_failing), ("Fixed", self.fixed), ("Stopped running", self.stopped_running)]


def changes_since(baseline: Iterable[Result], current: Iterable[Result]) -> Changes:
    before = {result.key: result for result in baseline if result.executed}
    now = {result.key: result for result in current if result.executed}
    ran = {(result.subject, result.case) for result in now.values()}
    clean = ran - {(result.subject, result.case) for result in now.values() if result.status != "pass"}
    failed_before = {key for key, result in before.items() if result.status == "fail"}
    fixed, stopped = [], []
    for key, old in before.items():
        if (old.subject, old.case) not in ran:
            stopped.append(old._replace(check=VALUES, output=None, stage=None))
        elif key in now:
            fixed += [old] * (old.status != "pass" and now[key].status == "pass")
        elif (old.subject, old.case) in clean:
            # A crash has no passing counterpart: it is gone when its case runs clean.
            (stopped if old.status == "pass" else fixed).append(old)
    newly_failing = [result for key, result in now.items() if result.status == "fail" and key not in failed_before]
    return Changes(*map(_summarise, (newly_failing, fixed, stopped)))


def _summarise(results: Iterable[Result]) -> list[str]:
    cases: dict[str, dict[str | None, None]] = {}
    for result in results:
        cases.setdefault(result._replace(case=None, rank=None).title, {})[result.case] = None
    return [f"{title}: {counted(len(ids), 'case')}, such as {next(iter(ids))}" for title, ids in cases.items()]
