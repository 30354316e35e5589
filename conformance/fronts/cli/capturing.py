"""`capture`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conformance.spec.text import for_log


class CommandStatus(int):
    """Another program's exit status, which is passed on whatever it is."""


def capture(
    words: Annotated[list[str] | None, Argument(metavar="-- COMMAND...", help="It runs unchanged.")] = None,
    *,
    watch: Annotated[list[str], Option(metavar="WHAT", help="torch, paddle, package.module or package.module:GLOB.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. Pass it to run --ops.")],
    limit_mb: Annotated[
        int, Option(metavar="N", min=1, help="Keep no more calls once the folder is this large.")
    ] = 2048,
) -> CommandStatus:
    """Run a command, and keep its calls so that they can be replayed."""
    from conformance.capture.launch import run_captured, summary_of
    from conformance.files.capture import CaptureFolder
    from conformance.spec.errors import UsageError

    words = words or []
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else words
    # In `--watch a b -- command`, Typer takes `b` for the first word of the command.
    also_watched = words[: len(words) - len(command)]
    status = run_captured(command, [*watch, *also_watched], out, limit_mb << 20)
    try:
        lines = list(summary_of(CaptureFolder.read(out)))
    except UsageError as error:
        lines = [str(error)]
    print(for_log("\n".join(f"conformance: {line}" for line in lines)), file=sys.stderr)
    return CommandStatus(status)
