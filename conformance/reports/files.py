"""Writing the files that the user asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from conformance.files.files import withdraw, write_file
from conformance.files.results import Results, write_results
from conformance.reports.coverage import lcov
from conformance.reports.html import html_page
from conformance.reports.junit import junit_xml
from conformance.reports.markdown import markdown
from conformance.reports.overview import Overview
from conformance.spec.errors import UsageError


@dataclass(frozen=True)
class ReportFiles:
    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None
    markdown: Path | None = None
    lcov: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.json, self.junit, self.html, self.markdown, self.lcov) if path is not None]

    def withdraw(self) -> None:
        """Remove an earlier run's files, so that they are not taken for this run's if it ends early."""
        for path in self.paths:
            withdraw(path)

    def write(self, results: Results, overview: Overview) -> list[str]:
        """Write each file, and return a message for each that could not be written. One does not stop the others."""
        writers: list[tuple[Path | None, Callable[[Path], None]]] = [
            (self.json, lambda path: write_results(path, results)),
            (self.junit, lambda path: write_file(path, junit_xml(results.results, overview))),
            (self.html, lambda path: write_file(path, html_page(overview))),
            (self.markdown, lambda path: write_file(path, markdown(overview))),
            (self.lcov, lambda path: write_file(path, lcov(overview.coverage))),
        ]
        problems = []
        for path, write in writers:
            try:
                if path is not None:
                    write(path)
            except UsageError as error:
                problems.append(str(error))
        return problems
