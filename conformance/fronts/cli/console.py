"""Printing, and ending a command with its exit status."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from conformance.model.text import printable

if TYPE_CHECKING:
    from rich.console import Console

# A log file has no edge to wrap at.
_WIDTH_IN_A_FILE = 200


def console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _WIDTH_IN_A_FILE)


def print_line(words: str) -> None:
    print(printable(words), flush=True)


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def finish(problems: Sequence[str], status: int) -> NoReturn:
    for problem in problems:
        print_error(problem)
    raise typer.Exit(status)


@contextmanager
def progress_bar(enabled: bool = True) -> Iterator[Callable[[str, int, int | None], None]]:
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
