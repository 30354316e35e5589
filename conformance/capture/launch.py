"""Running a command so that each of its Python processes captures calls."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from conformance.capture.origins import way_to
from conformance.files.capture import JOURNAL, SEEN_BEFORE, CaptureFolder, CaptureManifest, start_capture
from conformance.files.files import PRIVATE, in_mebibytes
from conformance.spec.errors import UsageError
from conformance.spec.text import counted, listed

_STARTUP = Path(__file__).parent / "startup"
_WATCH = re.compile(r"[^\W\d]\w*(\.\w+)*(:\S+)?")
_FIRST_SIGNAL_STATUS = 128
_WITNESS_SECONDS = 0.3


def run_captured(command: Sequence[str], watch: Sequence[str], folder: Path, most_bytes: int) -> int:
    """Run the command with its calls captured in `folder`, and return its exit status.

    For a command that a signal ended, that is what a shell would give.
    """
    for each in watch:
        if not _WATCH.fullmatch(each) or each.endswith(".py"):
            raise UsageError(f"--watch takes torch, paddle, package.module or package.module:GLOB, and not {each!r}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} already exists, and is left as it is; remove it, or name another with --out")
    if not command:
        raise UsageError("capture needs a command after --, as in: --out calls -- pytest tests")
    if shutil.which(command[0]) is None:
        raise UsageError(f"there is no such command: {command[0]}")
    start_capture(folder, CaptureManifest(watch, most_bytes, project=way_to(Path.cwd(), folder)))
    with suppress(PermissionError):  # an empty folder that was there may be another user's
        folder.chmod(PRIVATE)
    settings = {"folder": str(folder.resolve()), "watch": list(watch), "start": str(Path.cwd())}
    search_path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "CONFORMANCE_CAPTURE": json.dumps(settings), "PYTHONPATH": search_path}
    # If a test runs this command, the captured calls must not be attributed to that test.
    environment.pop("PYTEST_CURRENT_TEST", None)
    status = _wait_for(subprocess.Popen(command, env=environment, close_fds=False))
    return status if status >= 0 else _FIRST_SIGNAL_STATUS - status


def _wait_for(process: "subprocess.Popen[bytes]") -> int:
    """Wait for the command, and return its status.

    A signal is passed on to the command, unless it went to our whole group, as Ctrl-C does.
    """
    witnesses = [_witness()]

    def pass_on(number: int, _: object) -> None:
        with suppress(subprocess.TimeoutExpired, ProcessLookupError):
            witnesses[-1].wait(_WITNESS_SECONDS)
            witnesses.append(_witness())
            if os.getpgid(process.pid) == os.getpgrp():
                return
        process.send_signal(number)

    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, pass_on)
    status = process.wait()
    for witness in witnesses:
        witness.communicate()
    return status


def _witness() -> "subprocess.Popen[bytes]":
    """Start a process that does nothing, and that a signal to the group ends."""
    return subprocess.Popen([shutil.which("cat", path=os.defpath) or "cat"], stdin=subprocess.PIPE)


def summary_of(capture: CaptureFolder) -> Iterator[str]:
    calls = capture.calls
    size = sum(call.stored_bytes for call in calls) + (capture.path / JOURNAL).stat().st_size
    kept = f"{counted(len(calls), 'call')} of {counted(len({call.op for call in calls}), 'op')}"
    yield f"Captured {kept} in {capture.path} ({in_mebibytes(size)})."
    if repeats := sum(count for (_, reason), count in capture.left_out.items() if reason == SEEN_BEFORE):
        yield f"Passed over {counted(repeats, 'call')}, as {SEEN_BEFORE}."
    for reason, counts in capture.ops_by_reason().items():
        yield f"Left out {counted(sum(counts.values()), 'call')}, as {reason}: {listed(list(counts))}."
    if idle := capture.idle_watches():
        yield f"No call of {listed(idle)} was captured."
    if idle or capture.losses():
        yield "The capture is incomplete, so a replay of the whole folder will be inconclusive."
