"""What changed since an earlier run."""

from collections.abc import Iterable
from dataclasses import dataclass

from conformance.model.result import Result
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
    ran = {result[:5] for result in now.values()}
    failing = {result[:5] for result in now.values() if result.status != "pass"}

    def is_fixed(old: Result) -> bool:
        # A crash has no passing counterpart: it is gone when its case runs clean.
        return now[old.key].status == "pass" if old.key in now else old[:5] in ran and old[:5] not in failing

    def stopped(old: Result) -> bool:
        return old[:5] not in ran or (old.key not in now and old.status == "pass" and old[:5] not in failing)

    return Changes(
        _summarise(
            r for key, r in now.items() if r.status == "fail" and (key not in before or before[key].status != "fail")
        ),
        _summarise(result for result in before.values() if result.status != "pass" and is_fixed(result)),
        _summarise(
            r if r[:5] in ran else r._replace(check="values", output=None, stage=None)
            for r in before.values()
            if stopped(r)
        ),
    )


def _summarise(results: Iterable[Result]) -> list[str]:
    cases: dict[str, dict[str | None, None]] = {}
    for result in results:
        cases.setdefault(result._replace(case=None, rank=None).title, {})[result.case] = None
    return [f"{title}: {counted(len(ids), 'case')}, such as {next(iter(ids))}" for title, ids in cases.items()]
