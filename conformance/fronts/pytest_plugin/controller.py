"""Gathering the results of a pytest session on its controller, and writing the reports."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.model.errors import UsageError
from conformance.model.result import KnownFailure, Result
from conformance.model.text import printable
from conformance.reports.files import ReportFiles
from conformance.reports.overview import Overview
from conformance.runner.known import stale_entries
from conformance.stored.files import write_folder
from conformance.stored.results import Results, Run
from conformance.stored.spool import Spool


class Collector:
    def __init__(self, files: Mapping[str, Path | None]) -> None:
        self._files = files
        self._spool = Spool()
        self._run: Run | None = None
        self._said: set[Result] = set()

    def add(self, payload: Mapping[str, Any]) -> None:
        for name, files in payload.get("bundles", {}).items():
            write_folder((self._files["out"] or Path()) / Path(name).name, files)
        if "run" in payload:
            self._add_run(payload["run"])
        for result in map(Result._make, payload["results"]):
            # Every xdist worker reports a subject's skips and limits.
            if result.case is not None or result not in self._said:
                self._spool.append(result)
            self._said.update([result] if result.case is None else [])
        if self._run and (path := self._files["json"]):
            self._spool.checkpoint(path, replace(self._run, complete=False))

    def _add_run(self, fields: Mapping[str, Any]) -> None:
        run = Run(**{**fields, "known_failures": [KnownFailure(**entry) for entry in fields["known_failures"]]})
        first = self._run or run
        self._run = replace(
            first,
            named_targets=list(dict.fromkeys([*first.named_targets, *run.named_targets])),
            required_targets=list(dict.fromkeys([*first.required_targets, *run.required_targets])),
            known_failures=list(dict.fromkeys([*first.known_failures, *run.known_failures])),
            environment=Results([first, run], []).environment,
        )

    def finish(self, complete: bool, whole_suites: bool) -> tuple[list[str], int]:
        """What to tell the user, and the exit status that the results call for."""
        run = replace(self._run or Run(), complete=complete, narrowed=not whole_suites)
        stale = stale_entries(self._spool, run.known_failures) if complete and whole_suites else []
        for result in stale:
            self._spool.append(result)
        results = Results([run], self._spool)
        overview = Overview(results)
        problems = overview.problems(whole=False)
        try:
            if path := self._files["json"]:
                self._spool.save(path, run)
            ReportFiles(self._files["junit"], self._files["html"], self._files["markdown"]).write(
                results, overview, problems
            )
        except UsageError as error:
            return [printable(str(error))], 2
        lines = [*problems, *(result.message or "" for result in stale)]
        return list(map(printable, lines)), overview.exit_status(problems)
