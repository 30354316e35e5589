"""`report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import console, finish, print_line


def report(
    files: Annotated[list[Path], Argument(metavar="RESULTS.json...", help="The results of each job.")],
    html: options.HtmlFile = None,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    json_file: options.JsonFile = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Earlier results to list changes against.")] = None,
) -> None:
    """Merge results, and render them."""
    from conformance.reports.baseline import changes_since
    from conformance.reports.files import ReportFiles
    from conformance.reports.merge import merge_files
    from conformance.reports.overview import Overview
    from conformance.reports.terminal import print_overview
    from conformance.stored.results import read_results, write_results

    options.require_writable(html, junit, markdown, json_file)
    results = merge_files(files)
    changes = changes_since(read_results(baseline).results, results.results) if baseline else None
    overview = Overview(results)
    problems = overview.problems()
    if json_file:
        write_results(json_file, results)
    ReportFiles(junit, html, markdown).write(results, overview, problems, changes)
    print_overview(console(), overview)
    for heading, entries in changes.sections if changes else ():
        print_line("\n  ".join([f"{heading}:", *(entries or ["nothing"])]))
    finish(problems, overview.exit_status(problems))
