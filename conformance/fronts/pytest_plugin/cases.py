"""Running one case under pytest, with a subtest for each output."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest

from conformance.fronts.pytest_plugin.suite import CaseTest
from conformance.model.case import Case
from conformance.model.result import GUARDS, READONLY, Result
from conformance.model.text import printable
from conformance.planning.settings import Settings, Subject
from conformance.reports.terminal import failure_text
from conformance.runner.failures.causes import Failure, group_by_cause, symptom
from conformance.runner.failures.explanation import explain
from conformance.runner.session import Session
from conformance.stored.results import Run
from conformance.worker.environment import describe_environment


class CaseRunner:
    def __init__(self, is_remote: bool) -> None:
        self._is_remote = is_remote
        self._sessions: dict[Settings, Session] = {}
        self._history: dict[Subject, list[Case]] = {}
        self._explained: dict[tuple[object, ...], Result] = {}
        self._payload: dict[str, Any] = {}

    def run(self, test: CaseTest, subtests: pytest.Subtests) -> None:
        __tracebackhide__ = True
        subject, plan = test.subject, test.plan
        session = self._sessions.get(plan.settings) or self._sessions.setdefault(plan.settings, Session(plan.settings))
        is_first = subject not in self._history
        history = self._history.setdefault(subject, [])
        obstacle = session.obstacle(subject)
        results = [obstacle] if obstacle else self._explain(session, test, session.run(subject, test.case), history)
        history += [test.case] * any(result.executed for result in results)
        notes = [note for note in plan.notes if is_first and not obstacle and note.subject == subject.key]
        self._payload["results"] = [list(result) for result in (*notes, *results) if is_first or not obstacle]
        if is_first:
            self._payload["run"] = asdict(self._describe(session, test))
        _report(results, subtests)

    def _describe(self, session: Session, test: CaseTest) -> Run:
        settings, target = session.settings, str(test.subject.target)
        return replace(
            Run(settings.seed, settings.level, settings.ranks, known_failures=list(settings.known_failures)),
            named_targets=[target] * (target in test.plan.named_targets),
            required_targets=test.plan.required_targets,
            environment=describe_environment(session.pool.devices),
        )

    def _explain(self, session: Session, test: CaseTest, results: list[Result], history: list[Case]) -> list[Result]:
        """The first failure of each cause is shrunk and bundled, and later ones point to its bundle."""
        failures = [
            Failure(result, test.case, number) for number, result in enumerate(results) if result.status == "fail"
        ]
        for group in group_by_cause(failures):
            members = [failure.result for failure in group]
            keys = [(test.subject, symptom(each), each.output) for each in members]
            if lead := next((self._explained[key] for key in keys if key in self._explained), None):
                members = [each._replace(cause=lead.cause, bundle=lead.bundle) for each in members]
            else:
                members = explain(session, test.subject, group, [*history, test.case], all_cases_ran=False)
                self._ship(Path(members[0].bundle or ""))
            self._explained |= dict.fromkeys(keys, members[0])
            for failure, member in zip(group, members, strict=True):
                results[failure.position] = member
        return results

    def _ship(self, bundle: Path) -> None:
        """An xdist worker may share no folder with its controller."""
        if self._is_remote:
            files = {file.name: file.read_bytes() for file in bundle.iterdir()}
            self._payload.setdefault("bundles", {})[bundle.name] = files

    def take_payload(self) -> dict[str, Any]:
        payload, self._payload = self._payload, {}
        return payload

    def close(self) -> None:
        for session in self._sessions.values():
            session.pool.close()


def _report(results: list[Result], subtests: pytest.Subtests) -> None:
    __tracebackhide__ = True
    by_output: dict[str | None, list[Result]] = {}
    for result in results:
        # A read-only input is no output, and gets a subtest only to report that it was written to.
        if result.status != "pass" or result.check not in (READONLY, GUARDS):
            by_output.setdefault(result.output, []).append(result)
    for output, own in by_output.items():
        if output is not None:
            with subtests.test(output=output):
                _conclude(own)
    _conclude(by_output.get(None, []))


def _conclude(results: list[Result]) -> None:
    __tracebackhide__ = True
    if failed := [result for result in results if result.status in ("fail", "error")]:
        pytest.fail("\n\n".join(map(failure_text, failed)), pytrace=False)
    for result in results:
        if result.status == "xfail":
            pytest.xfail(printable(result.message or "").partition("\n")[0])
    if results and all(result.status == "skip" for result in results):
        pytest.skip(printable(results[0].message or ""))
