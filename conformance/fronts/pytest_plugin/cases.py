"""Running one case under pytest, with a subtest for each output."""

import os
import pickle
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from conformance.files.results import Results
from conformance.fronts.pytest_plugin.news import Bundled, CheckEnded, News, Planned, Ran, Struck
from conformance.fronts.pytest_plugin.suite import CaseTest
from conformance.reports.terminal import failure_text
from conformance.session.planning.plan import Plan
from conformance.session.runner.entry import Entry, Slot, outline_of
from conformance.session.runner.exits import no_early_exit
from conformance.session.runner.failures.explainer import Explainer
from conformance.session.runner.session import Session
from conformance.spec.result import MEMORY_CHECKS, Result
from conformance.spec.text import first_line, for_log
from conformance.workers.execution.pool import Pool


@dataclass(frozen=True)
class _Part:
    """One suite. Every xdist worker collects the same suites, and so gives each the same number."""

    number: int
    session: Session
    explainer: Explainer


class CaseRunner:
    def __init__(self, config: pytest.Config) -> None:
        self._is_remote = hasattr(config, "workerinput")
        worker = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw") if self._is_remote else ""
        self._pool = Pool(
            config.getoption("--conformance-in-process"), int(worker) if worker.isdigit() else 0, mirrors=True
        )
        self._tests: dict[pytest.Item, tuple[_Part, CaseTest]] = {}
        self._latest: _Part | None = None
        self._news: list[News] = []
        self._has_deselected = False

    def note_deselection(self) -> None:
        """Mark the runs as narrowed.

        A suite with every test deselected is never planned, so an unmatched known failure may belong to it.
        """
        self._has_deselected = True

    def plan(self, tests: Mapping[pytest.Item, CaseTest]) -> None:
        """Make a session for each suite, and announce its outline.

        A fixture with parameters makes several tests of one case, and each round of them is a part.
        """
        rounds: Counter[tuple[Plan, Slot]] = Counter()
        by_part: dict[tuple[Plan, int], dict[pytest.Item, CaseTest]] = {}
        for item, test in tests.items():
            rounds[test.plan, test.slot] += 1
            by_part.setdefault((test.plan, rounds[test.plan, test.slot]), {})[item] = test
        self._pool.announce(dict.fromkeys(test.subject for test in tests.values()))
        for number, ((plan, _), own) in enumerate(by_part.items()):
            session = Session(plan.request, self._pool, plan.schedule.cases)
            part = _Part(number, session, Explainer(session))
            self._tests |= {item: (part, test) for item, test in own.items()}
            outline = outline_of(plan, selected={test.slot for test in own.values()})
            if self._has_deselected:
                outline = replace(outline, header=replace(outline.header, narrowed=True))
            self._news.append(Planned(number, outline))

    def run(self, item: pytest.Item, subtests: "pytest.Subtests") -> None:
        __tracebackhide__ = True
        part, test = self._tests[item]
        if self._latest is not None and self._latest is not part:
            self._latest.session.trials.forget()
        self._latest = part
        self._pool.start_test()
        with no_early_exit():
            entry = part.session.run(test.subject, test.case)
            # The verdicts are kept first, as explaining them takes time and can be interrupted.
            self._news.append(Ran(part.number, entry))
            part.explainer.note(test.subject, test.case, entry)
            for explained in part.explainer.explain(all_cases_ran=False):
                entry = explained
                self._news[-1] = Ran(part.number, entry)
        while part.explainer.bundles:
            self._ship(part.explainer.bundles.pop())
        _report(entry, subtests)

    def strike(self, item: pytest.Item) -> None:
        part, test = self._tests[item]
        is_marked = any(mark.name in ("skip", "xfail") or _skips(mark) for mark in item.iter_markers())
        self._news.append(Struck(part.number, test.slot, None if is_marked else "a fixture skipped it"))

    def add_check(self, results: Results) -> None:
        finished = Results(results.runs, list(results.results))
        self._news.append(CheckEnded(finished))
        for bundle in dict.fromkeys(result.bundle for result in finished.results if result.bundle):
            self._ship(Path(bundle))

    def take_news(self) -> bytes | None:
        news, self._news = self._news, []
        return pickle.dumps(news) if news else None

    def close(self) -> None:
        self._pool.close()

    def _ship(self, bundle: Path) -> None:
        if self._is_remote:
            self._news.append(Bundled(bundle.name, {file.name: file.read_bytes() for file in bundle.iterdir()}))


def _skips(mark: pytest.Mark) -> bool:
    return mark.name == "skipif" and any((*mark.args, mark.kwargs.get("condition")))


def _report(entry: Entry, subtests: "pytest.Subtests") -> None:
    __tracebackhide__ = True
    by_output: dict[str | None, list[Result]] = {}
    for result in filter(None, (entry.obstacle, *entry.results)):
        # A read-only input is no output, and gets a subtest only to report that it was written to.
        if result.status != "pass" or result.check not in MEMORY_CHECKS:
            by_output.setdefault(result.output, []).append(result)
    for output, own in by_output.items():
        if output is not None:
            with subtests.test(output=output):
                _conclude(own)
    _conclude(by_output.get(None, []))


def _conclude(results: list[Result]) -> None:
    __tracebackhide__ = True
    if failed := [result for result in results if result.is_failure]:
        pytest.fail("\n\n".join(map(failure_text, failed)), pytrace=False)
    for result in results:
        if result.status == "xfail":
            pytest.xfail(for_log(first_line(result.message)))
    if results and all(result.status == "skip" for result in results):
        pytest.skip(for_log(results[0].message or ""))
