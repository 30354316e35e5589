"""The pytest plug-in. It is loaded into every pytest run, so it imports nothing until it is needed."""

import os
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from conformance.fronts.pytest_plugin.cases import CaseRunner
    from conformance.fronts.pytest_plugin.controller import Controller

REPORTS = ("json", "junit", "html", "markdown", "lcov")
_ONLY_LOOKING = frozenset({"--co", "--collect-only", "--help", "-h", "--fixtures", "--setup-only", "--setup-plan"})
#: The attribute of a test report that carries our news to the controller, from an xdist worker too.
_NEWS = "conformance"
_runner_key = pytest.StashKey["CaseRunner"]()
#: The sessions of this process, with the innermost last.
sessions: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("conformance").addoption
    add("--conformance-level", choices=("quick", "standard", "full"), help="replace every suite's level")
    add("--conformance-seed", type=int, metavar="N", help="seed of the inputs")
    add("--conformance-ranks", type=int, metavar="N", help="workers for an op that has ranks")
    add("--conformance-timeout", type=float, metavar="SECONDS", help="for one call")
    add("--conformance-in-process", action="store_true", help="call kernels in this process, for a debugger")
    add("--conformance-probe", action="store_true", help="add inputs that the op does not promise to take")
    add("--conformance-giant", action="store_true", help="add a case with a tensor of over 2^31 elements")
    add("--conformance-sanitize", action="store_true", help="build C++ sources with AddressSanitizer and UBSan")
    add("--conformance-no-coverage", action="store_true", help="trace no lines, and leave out the search for more")
    add("--conformance-min-coverage", type=float, metavar="PERCENT", help="of each kernel's lines, for a verdict")
    add("--conformance-config", metavar="FILE", help="default: the conformance.toml nearest the test file")
    add("--conformance-out", metavar="DIR", default=".conformance", help="for bundles")
    for report in REPORTS:
        add(f"--conformance-{report}", metavar="FILE", help=f"write the {report} report")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Before a conftest or an option can end the session, remove any earlier session's reports."""
    paths = [getattr(early_config.known_args_namespace, f"conformance_{report}", None) for report in REPORTS]
    if any(paths) and "PYTEST_XDIST_WORKER" not in os.environ and _ONLY_LOOKING.isdisjoint(args):
        from conformance.files.files import withdraw

        for path in filter(None, paths):
            withdraw(early_config.invocation_params.dir / path)


def pytest_configure(config: pytest.Config) -> None:
    sessions.append(config)
    config.add_cleanup(lambda: sessions.remove(config))
    runs_tests = not any(config.getoption(name, False) for name in ("collectonly", "setuponly", "help", "showfixtures"))
    if runs_tests and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Listener(config), "conformance-listener")


def wants_reports(config: pytest.Config) -> bool:
    return any(config.getoption(f"--conformance-{report}") for report in REPORTS)


def case_runner(config: pytest.Config) -> "CaseRunner":
    from conformance.fronts.pytest_plugin.cases import CaseRunner

    if _runner_key not in config.stash:
        config.stash[_runner_key] = CaseRunner(config)
        config.add_cleanup(config.stash[_runner_key].close)
    return config.stash[_runner_key]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if suite := getattr(metafunc.function, "conformance_suite", None):
        tests = suite.tests(metafunc.config)
        metafunc.parametrize("conformance_test", tests, ids=[test.id for test in tests])


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Module) and report.passed:
        lost = [suite for suite in getattr(collector.obj, "_conformance_suites", ()) if not suite.is_collected]
        if lost:
            problem = f"the suite on line {lost[0].line} would never run: give it a `test_` name of its own"
            return pytest.CollectReport(collector.nodeid, "failed", f"conformance.suite: {problem}", [])
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        # `-k` cannot spell `=`, so `B=64` answers to `B:64`.
        if test := _case_test(item):
            item.extra_keyword_matches.update(test.case.id.replace("=", ":").split(","))


def pytest_deselected(items: list[pytest.Item]) -> None:
    for item in items:
        if _case_test(item):
            case_runner(item.config).note_deselection()
            return


def pytest_collection_finish(session: pytest.Session) -> None:
    if tests := {item: test for item in session.items if (test := _case_test(item))}:
        case_runner(session.config).plan(tests)


@pytest.fixture
def conformance_runner(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Used by the tests that `conformance.suite` makes."""
    return partial(case_runner(request.config).run, request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if runner := item.config.stash.get(_runner_key, None):
        if report.when == "setup" and report.skipped and _case_test(item):
            runner.strike(item)
        # A subtest has a report of its own, so only the other two phases come exactly once.
        if report.when != "call" and (news := runner.take_news()):
            setattr(report, _NEWS, news)
    return report


def _case_test(item: pytest.Item) -> Any:
    return getattr(getattr(item, "callspec", None), "params", {}).get("conformance_test")


class _Listener:
    """Follows the whole session, and starts the controller once there is a use for it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._controller: Controller | None = None
        self._finished: set[str] = set()
        self._failed: set[str] = set()
        self._uncollected: list[str] = []
        self._lines: list[str] = []
        if wants_reports(config):
            self._started_controller()

    def _started_controller(self) -> "Controller":
        from conformance.fronts.pytest_plugin.controller import Controller

        self._controller = self._controller or Controller(self._config)
        return self._controller

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._uncollected.append(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        if report.when == "teardown":
            self._finished.add(report.nodeid)
        if news := vars(report).pop(_NEWS, None):
            self._started_controller().hear(news, test_failed=report.nodeid in self._failed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # An interruption can fall between a case and the report that would have carried its news.
        if (runner := self._config.stash.get(_runner_key, None)) and (news := runner.take_news()):
            self._started_controller().hear(news, test_failed=True)
        if self._controller is not None:
            self._lines = self._controller.finish(session, len(self._finished), self._uncollected)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for line in self._lines:
            terminalreporter.write_line(f"conformance: {line}", red=True)
