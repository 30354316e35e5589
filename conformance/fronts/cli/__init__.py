"""The `conformance` command. Each command imports what it needs, so that the quick ones start quickly."""

import gc
import signal
import sys
import traceback

import typer

from conformance.fronts.cli import authoring, information, reporting, running
from conformance.fronts.cli.console import print_error
from conformance.model.errors import UsageError

app = typer.Typer(
    help="Prove that a custom op behaves the same on every backend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(running.run)
app.command()(running.replay)
app.command()(authoring.audit)
app.command()(reporting.report)
app.command("list")(information.list_ops)
app.command()(information.doctor)
app.command()(authoring.new)
app.command()(running.record)
app.command()(information.graph)


def main() -> None:
    # CI runners cancel a job with SIGTERM, and it deserves the same tidy end as Ctrl-C.
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.default_int_handler)
    # Results are many small tuples with no cycles, and the usual threshold has the collector walk them over and over.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="conformance")
    except UsageError as error:
        print_error(str(error))
        sys.exit(2)
    except Exception:
        # Status 1 would read as a failed kernel.
        traceback.print_exc()
        print_error("this is a bug in op-conformance, and no verdict on any kernel")
        sys.exit(2)
