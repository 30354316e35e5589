"""Writing the reports that the user asked for."""

from dataclasses import dataclass
from pathlib import Path

from conformance.reports.baseline import Changes
from conformance.reports.html import html_page
from conformance.reports.junit import junit_xml
from conformance.reports.markdown import markdown
from conformance.reports.overview import Overview
from conformance.stored.files import write_file
from conformance.stored.results import Results


@dataclass(frozen=True)
class ReportFiles:
    junit: Path | None = None
    html: Path | None = None
    markdown: Path | None = None

    def write(self, results: Results, overview: Overview, problems: list[str], changes: Changes | None = None) -> None:
        if self.junit:
            write_file(self.junit, junit_xml(results.results, problems))
        if self.html:
            write_file(self.html, html_page(overview, problems, changes))
        if self.markdown:
            write_file(self.markdown, markdown(overview, problems, changes))
