"""`conformance.check`: its request, and its results as subtests or as one error."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.files.config import Config, find_config
from conformance.files.results import Gap, Results, Run
from conformance.fronts.cli.console import progress_bar
from conformance.infer.examples import Check, check_examples
from conformance.reports.overview import Overview
from conformance.reports.terminal import coverage_lines, failure_text
from conformance.session.planning.settings import Settings
from conformance.session.runner.exits import no_early_exit
from conformance.spec.errors import Inconclusive, UsageError
from conformance.spec.result import KNOWN_PREFIX, MEMORY_CHECKS, Result
from conformance.spec.text import first_line, for_log
from conformance.workers.serving.environment import is_worker

_THE_CALL = "the call"


def run_check(check: Check, level: str | None, budget: float | None, folder: Path, subtests: Any) -> None:
    """Run a `check`, and raise or report its failures. `folder` holds the test's file."""
    __tracebackhide__ = True
    if is_worker():  # it is importing the script that started it
        return
    session = _pytest_session()
    try:
        with no_early_exit(), progress_bar(enabled=check.vary) as progress:
            config, settings = _configured(session, level, folder)
            building = Config(file=config.file, include_folders=config.include_folders, defines=config.defines)
            checked = check_examples(replace(check, config=building), replace(settings, budget=budget), progress)
    except UsageError as error:
        gap = Gap(f"check: {error}", is_inconclusive=isinstance(error, Inconclusive))
        _tell(session, Results([Run(complete=False, gaps=[gap])], []))
        raise error.with_traceback(None) from error.__cause__  # our own frames say nothing about the mistake
    _tell(session, checked.results)
    if checked.summary:
        print(for_log("\n".join([checked.summary, *coverage_lines(Overview(checked.results))])))
    for text in checked.warnings:
        warnings.warn(for_log(text), stacklevel=3)
    # The options of a pytest session are its own to account for.
    runs = [replace(run, idle_options={}) for run in checked.results.runs]
    _raise_or_report(replace(checked.results, runs=runs), subtests, checked.guess)


def _pytest_session() -> Any:
    plugin = sys.modules.get("conformance.fronts.pytest_plugin")
    return plugin.sessions[-1] if plugin is not None and plugin.sessions else None


def _configured(session: Any, level: str | None, folder: Path) -> tuple[Config, Settings]:
    if session is None:
        return (config := find_config(Path.cwd())), Settings.configured(config, level=level)
    from conformance.fronts.pytest_plugin.suite import config_under, settings_under

    return (config := config_under(session, folder)), settings_under(session, config, level)


def _tell(session: Any, results: Results) -> None:
    if session is not None:
        from conformance.fronts.pytest_plugin import case_runner, wants_reports

        if wants_reports(session) or any(run.idle_options or run.used_options for run in results.runs):
            case_runner(session).add_check(results)


def _raise_or_report(results: Results, subtests: Any, guess: str | None) -> None:
    __tracebackhide__ = True
    overview, messages = Overview(results), _messages_by_output(results)
    failed, remarks = any(messages.values()), [guess] if guess else []
    for cause in (each for each in overview.causes if each.lead.status == "xfail"):
        print(for_log(f"KNOWN  {cause.lead.title}: {first_line(cause.lead.message).removeprefix(KNOWN_PREFIX)}"))
    if overview.problems and not failed:
        raise (UsageError if overview.errors else Inconclusive)(for_log("\n".join([*overview.problems, *remarks])))
    if overview.errors:
        messages.setdefault(_THE_CALL, []).extend(map(for_log, overview.errors))
    if subtests is None:
        if wrong := {name: texts for name, texts in messages.items() if texts}:
            texts = dict.fromkeys(text for each in wrong.values() for text in each)
            raise AssertionError("\n\n".join([f"These differ: {', '.join(wrong)}", *texts, *map(for_log, remarks)]))
        return
    for name, own in messages.items():
        with (subtests.subTest if hasattr(subtests, "subTest") else subtests.test)(output=name):
            if own:
                raise AssertionError("\n\n".join([*own, *map(for_log, remarks)]))


def _messages_by_output(results: Results) -> dict[str, list[str]]:
    """Every output, with one message for each target on which it fails. The arguments come first."""
    leads: dict[str, dict[str | None, Result]] = {}
    for result in results.results:
        is_about_an_output = result.status == "pass" and result.check not in MEMORY_CHECKS
        if result.status == "fail" or is_about_an_output:
            by_target = leads.setdefault(result.output or _THE_CALL, {})
            # The failure with a picture is the one that holds its cause's whole message.
            if result.status == "fail" and (result.target not in by_target or result.picture is not None):
                by_target[result.target] = result
    names = sorted(leads, key=lambda name: name == _THE_CALL or name.partition("[")[0] == "return")
    return {name: [failure_text(result) for result in leads[name].values()] for name in names}
