"""The `conformance` command. Each command imports what it needs, so that the quick ones start quickly."""

import gc
import sys
from typing import Annotated

import typer

from conformance.fronts.cli import authoring, capturing, diagnosis, information, reporting, running
from conformance.fronts.cli.console import describe_trouble, print_error, print_line
from conformance.fronts.cli.options import withdraw_named_outputs
from conformance.session.runner.exits import no_early_exit
from conformance.session.runner.interruptions import interrupt_on_signals

app = typer.Typer(
    help="Prove that a custom op behaves the same on every backend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(running.run)
app.command()(running.replay)
app.command()(capturing.capture)
app.command()(authoring.audit)
app.command()(reporting.report)
app.command("list")(information.list_ops)
app.command()(diagnosis.doctor)
app.command()(authoring.new)
app.command()(running.record)
app.command()(information.graph)


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from conformance.workers.serving.environment import own_version

        print_line(f"op-conformance {own_version()}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    interrupt_on_signals(even_if_ignored=True)
    # Results are many small tuples with no cycles, and the usual threshold has the collector walk them over and over.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    withdraw_named_outputs(sys.argv[1:])
    try:
        with no_early_exit():
            status = app(prog_name="conformance", standalone_mode=False)
    except BaseException as error:
        if hasattr(error, "show"):  # Typer's own error, for a command line that it cannot read
            error.show()
        elif not isinstance(error.__context__, BrokenPipeError):
            print_error(describe_trouble(error))
        status = 2
    # Typer gives 130 for an interruption.
    sys.exit(status if status in (None, 0, 1) or isinstance(status, capturing.CommandStatus) else 2)
