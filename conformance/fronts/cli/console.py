"""Printing, and ending a command with its exit status."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from conformance.session.runner.progress import Progress
from conformance.spec.errors import UsageError
from conformance.spec.text import for_log, printable

if TYPE_CHECKING:
    from rich.console import Console

    from conformance.files.results import Results
    from conformance.reports.files import ReportFiles
    from conformance.reports.overview import Overview

# A log file has no edge to wrap at.
_WIDTH_IN_A_FILE = 200


def console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _WIDTH_IN_A_FILE)


def print_line(words: str) -> None:
    print(for_log(words), flush=True)


def print_error(message: str) -> None:
    print(for_log(f"error: {message}"), file=sys.stderr)


def describe_trouble(error: BaseException) -> str:
    """Return the message for an error that ends a command early. None of these is a verdict on a kernel."""
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "the machine is out of memory"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, SystemExit):
        return "an op's own code asked to end the process, so the run is incomplete"
    print(for_log("".join(traceback.format_exception(error))), file=sys.stderr)
    return "this is a bug in op-conformance, and no verdict on any kernel"


def conclude(results: "Results", overview: "Overview", files: "ReportFiles") -> NoReturn:
    """Write the files, print the summary, and exit with the status that the results call for."""
    from conformance.reports.terminal import print_overview

    unwritten = files.write(results, overview)
    if overview.counts:
        print_overview(console(), overview)
    if overview.changes:
        for heading, entries in overview.changes.sections:
            print_line("\n  ".join([f"{heading}:", *(entries or ["nothing"])]))
    for shortfall in overview.shortfalls:
        print(for_log(f"INCONCLUSIVE  {shortfall}"), file=sys.stderr)
    for problem in dict.fromkeys([*overview.errors, *unwritten]):
        print_error(problem)
    raise typer.Exit(2 if unwritten else overview.exit_status)


@contextmanager
def progress_bar(enabled: bool = True) -> Iterator[Progress]:
    if not (enabled and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(activity: str, done: int, total: int | None) -> None:
            bar.update(task, description=printable(activity), completed=done, total=total or done + 1)

        yield show
