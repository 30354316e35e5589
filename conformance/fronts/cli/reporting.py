"""`report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import conclude
from conformance.spec.errors import UsageError


def report(
    files: Annotated[list[Path], Argument(metavar="RESULTS.json...", help="The results of each job.")],
    html: options.HtmlFile = None,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    json_file: options.JsonFile = None,
    lcov: options.LcovFile = None,
    min_coverage: options.MinCoverage = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Earlier results to list changes against.")] = None,
    only_regressions: Annotated[
        bool, Option("--only-regressions", help="Exit 1 only for what has got worse since the baseline.")
    ] = False,
) -> None:
    """Merge results, and render them."""
    from conformance.files.results import Gap, Results, Run, read_results
    from conformance.reports.baseline import changes_since
    from conformance.reports.files import ReportFiles
    from conformance.reports.merge import merge_files
    from conformance.reports.overview import Overview
    from conformance.session.planning.settings import require_percentage

    outputs, changes = ReportFiles(json_file, junit, html, markdown, lcov), None
    try:
        options.require_writable(*outputs.paths)
        if only_regressions and baseline is None:
            raise UsageError("--only-regressions needs --baseline, the results to compare with")
        require_percentage(min_coverage)
        results = merge_files(files)
        if min_coverage is not None:
            results = replace(results, runs=[replace(run, min_coverage=min_coverage) for run in results.runs])
        if baseline is not None:
            earlier = read_results(baseline)
            changes = replace(changes_since(earlier.results, results.results), earlier_timings=earlier.timings)
    except UsageError as error:
        results = Results([Run(complete=False, gaps=[Gap(str(error))])], [])
        # The results file to write may be one of those that were to be read.
        outputs = replace(outputs, json=None)
    conclude(results, Overview(results, is_whole=True, changes=changes, only_regressions=only_regressions), outputs)
