"""The pytest plug-in. It is loaded into every pytest run, so it imports nothing until a suite is collected."""

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from conformance.fronts.pytest_plugin.cases import CaseRunner
    from conformance.fronts.pytest_plugin.controller import Collector

#: The attribute of a test report that carries a case's results, from an xdist worker too.
_PAYLOAD = "conformance"
_payload_key = pytest.StashKey[dict[str, Any]]()
_runner_key = pytest.StashKey["CaseRunner"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("conformance").addoption
    add("--conformance-level", choices=("quick", "standard", "full"), help="replace every suite's level")
    add("--conformance-seed", type=int, metavar="N", help="seed of the inputs")
    add("--conformance-ranks", type=int, metavar="N", help="workers for an op that has ranks")
    add("--conformance-timeout", type=float, metavar="SECONDS", help="for one call")
    add("--conformance-in-process", action="store_true", help="call kernels in this process, for a debugger")
    add("--conformance-config", metavar="FILE", help="default: the conformance.toml nearest the test file")
    add("--conformance-out", metavar="DIR", default=".conformance", help="for bundles")
    for report in ("json", "junit", "html", "markdown"):
        add(f"--conformance-{report}", metavar="FILE", help=f"write the {report} report, with an entry per output")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Controller(config), "conformance-controller")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if suite := getattr(metafunc.function, "conformance_suite", None):
        tests = suite.tests(metafunc.config)
        metafunc.parametrize("conformance_test", tests, ids=[test.id for test in tests])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        # `-k` cannot spell `=`, so `B=64` answers to `B:64`.
        if test := getattr(getattr(item, "callspec", None), "params", {}).get("conformance_test"):
            item.extra_keyword_matches.update(test.case.id.replace("=", ":").split(","))


@pytest.fixture
def conformance_runner(request: pytest.FixtureRequest) -> Generator["CaseRunner", None, None]:
    """Used by the tests that `conformance.suite` makes."""
    from conformance.fronts.pytest_plugin.cases import CaseRunner

    config = request.config
    if _runner_key not in config.stash:
        config.stash[_runner_key] = CaseRunner(is_remote=hasattr(config, "workerinput"))
        config.add_cleanup(config.stash[_runner_key].close)
    yield config.stash[_runner_key]
    request.node.stash[_payload_key] = config.stash[_runner_key].take_payload()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _payload_key in item.stash:
        setattr(report, _PAYLOAD, item.stash[_payload_key])
        del item.stash[_payload_key]
    return report


class _Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collector: Collector | None = None
        self._problems: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if payload := vars(report).pop(_PAYLOAD, None):
            if self._collector is None:
                from conformance.fronts.pytest_plugin.controller import Collector

                files = {name: self._path(name) for name in ("out", "json", "junit", "html", "markdown")}
                self._collector = Collector(files)
            self._collector.add(payload)

    def _path(self, name: str) -> Path | None:
        value = self._config.getoption(f"--conformance-{name}")
        return self._config.invocation_params.dir / str(value) if value else None

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._collector is not None:
            whole_suites = not (self._config.option.keyword or session.shouldstop or session.shouldfail)
            whole_suites &= not any("::" in argument for argument in self._config.args)
            self._problems, status = self._collector.finish(exitstatus != pytest.ExitCode.INTERRUPTED, whole_suites)
            session.exitstatus = exitstatus or status

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for problem in self._problems:
            terminalreporter.write_line(f"conformance: {problem}", red=True)
