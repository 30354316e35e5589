"""Feeding the ledger of a pytest session, and writing its reports."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from conformance.files.files import write_folder
from conformance.files.results import Results
from conformance.fronts.pytest_plugin import REPORTS
from conformance.fronts.pytest_plugin.news import Bundled, CheckEnded, News, Planned, Ran, Struck
from conformance.reports.files import ReportFiles
from conformance.reports.overview import Overview
from conformance.session.runner.account import Ending
from conformance.session.runner.interruptions import interrupt_on_signals, uninterrupted
from conformance.session.runner.ledger import Ledger
from conformance.spec.errors import UsageError
from conformance.spec.result import KNOWN, KNOWN_PREFIX, Result
from conformance.spec.text import counted, for_log

_EXPECTED = f"{KNOWN_PREFIX}the test expects this"


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._files = ReportFiles(**{report: self._path(report) for report in REPORTS})
        self._files.withdraw()
        self._ledger = Ledger(checkpoint=self._files.json)
        self._unwritten: list[str] = []
        config.add_cleanup(interrupt_on_signals())

    def hear(self, pickled: bytes, test_failed: bool) -> None:
        """Pass a test's news on to the ledger. The pickled bytes come from this session's own processes."""
        with uninterrupted():
            for news in pickle.loads(pickled):
                self._hear(news, test_failed)

    def _hear(self, news: News, test_failed: bool) -> None:
        match news:
            case Planned():
                self._ledger.plan(news.outline, news.part)
            case Ran():
                self._ledger.record(news.entry, news.part)
            case Struck():
                self._ledger.strike(news.slot, news.unplanned_reason, news.part)
            case CheckEnded():
                self._ledger.absorb(news.results if test_failed else _as_expected(news.results))
            case Bundled():
                try:
                    write_folder((self._path("out") or Path()) / Path(news.name).name, news.files)
                except UsageError as error:
                    self._unwritten.append(str(error))

    def finish(self, session: pytest.Session, finished_tests: int, uncollected: Sequence[str]) -> list[str]:
        """Set the session's exit status, and return what to tell the user."""
        stopped_by_failure = self._tell_how_it_ended(session, finished_tests, uncollected)
        lines: list[str] = []
        with suppress(KeyboardInterrupt), uninterrupted():
            results = self._ledger.close(is_narrowed=self._leaves_tests_out())
            overview = Overview(results)
            unwritten = [*self._unwritten, *self._files.write(results, overview)]
            # With no suite, pytest decides the exit status: a `check` that fails has already failed its test.
            is_required = any(run.required_targets or run.required_implementations for run in results.runs)
            is_ours = self._ledger.has_work or is_required or bool(uncollected)
            errors = [*(overview.errors if is_ours else ()), *unwritten]
            shortfalls = overview.shortfalls if is_ours else overview.idle_options
            stale = [result.message or "" for result in results.results if result.check == KNOWN]
            lines = [*errors, *(f"inconclusive: {each}" for each in shortfalls), *overview.not_run, *stale]
            if stopped_by_failure:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif errors and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                session.exitstatus = 2
            elif shortfalls and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = overview.exit_status
            elif self._ledger.has_work:
                session.exitstatus = session.exitstatus or overview.exit_status
        return list(map(for_log, lines))

    def _tell_how_it_ended(self, session: pytest.Session, finished_tests: int, uncollected: Sequence[str]) -> bool:
        """Tell the ledger how the session ended. Return whether a failing test stopped it, as under `-x`."""
        for name in uncollected:
            self._ledger.add_gap(f"pytest could not collect {name or 'the tests'}, so the run is incomplete")
        most_failures = self._config.getoption("maxfail", 0)
        is_at_the_most = bool(most_failures) and session.testsfailed >= most_failures
        stopped_by_failure = not uncollected and (is_at_the_most or bool(session.shouldstop and session.testsfailed))
        left = session.testscollected - finished_tests
        if stopped_by_failure and self._ledger.has_failure:
            self._ledger.end_early(Ending.AFTER_FAILURE)
        elif session.exitstatus == pytest.ExitCode.INTERRUPTED and not (uncollected or stopped_by_failure):
            self._ledger.end_early(Ending.INTERRUPTED)
        if left > 0 and not uncollected:
            after_failure = stopped_by_failure and self._ledger.has_failure
            self._ledger.add_gap(f"the pytest session was cut short, with {counted(left, 'test')} left", after_failure)
        elif session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            self._ledger.add_gap("pytest ended with an error of its own, so the run is incomplete")
        return stopped_by_failure

    def _leaves_tests_out(self) -> bool:
        """Whether pytest was told not to collect some files or functions, which no suite can see for itself."""
        has_option = any(self._config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf", "stepwise"))
        return has_option or any("::" in each for each in self._config.args)

    def _path(self, name: str) -> Path | None:
        value = self._config.getoption(f"--conformance-{name}")
        return self._config.invocation_params.dir / str(value) if value else None


def _as_expected(checked: Results) -> Results:
    """Return the results of a `check` with its failures excused.

    A test that catches the error of its `check`, or is marked xfail, has not failed. The reports must agree.
    """

    def excused(result: Result) -> Result:
        if not result.is_failure:
            return result
        return result._replace(status="xfail" if result.executed else "skip", message=f"{_EXPECTED}\n{result.message}")

    runs = [replace(run, gaps=(), complete=True) for run in checked.runs]
    return Results(runs, [excused(result) for result in checked.results])
