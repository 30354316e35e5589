"""Finding the callable that a captured call came from, with whatever must be imported before it exists."""

import importlib
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from conformance.files.capture import CaptureFolder, Home
from conformance.spec.errors import UsageError, describe_exception
from conformance.workers.loading.sources import import_source, is_library_file, run_script, search_also

# Running one twice would register its ops twice.
_scripts_run: set[Path] = set()


def captured_callable(folder: Path, name: str) -> Any:
    capture = CaptureFolder.read(folder)
    call = next((each for each in capture.calls if each.source.replace(":", ".") == name), None)
    if call is None:
        raise UsageError(f"{folder} holds no call of {name}")
    starts = [Path.cwd(), *([folder / capture.manifest.project] if capture.manifest.project else [])]
    module, _, path = call.source.partition(":")
    # An op of torch that is there already must not be registered again by another kernel's copy of its module.
    if module == "torch" and (found := _registered(call.source)):
        return found
    problems = [problem for home in call.homes for problem in _bring(home, starts)]
    if module == "torch" and not _registered(call.source):
        reason = problems[0] if problems else "a replay can only import modules and run the top of a script"
        raise UsageError(f"nothing has registered torch.{path} ({reason}); name a kernel with --impl")
    return import_source(call.source)


def _registered(source: str) -> Any:
    try:
        return import_source(source)
    except UsageError:
        return None


def _bring(home: Home, starts: Sequence[Path]) -> Iterator[str]:
    """Import a home's module, or run its script.

    Yield what went wrong, which matters only if the callable is missing.
    """
    if home.module:
        roots = [(start / home.root).resolve() for start in starts if home.root]
        # As in the program, they come before the libraries. A build that the user's own path names comes first.
        place = next((place for place, entry in enumerate(sys.path) if is_library_file(f"{entry}/")), len(sys.path))
        sys.path[place:place] = [str(root) for root in roots if str(root) not in sys.path[:place]]
        importlib.invalidate_caches()
        importlib.import_module(home.module)
    elif script := next((file for start in starts if (file := start / (home.script or "")).is_file()), None):
        yield from _run_top(script.resolve(), home.before_line)
    else:
        yield f"{home.script} is not here"


def _run_top(script: Path, before_line: int | None) -> list[str]:
    """Run a script once, up to a line, and return the errors of its statements.

    A statement may fail for want of the program's arguments, and the later ones may not need it.
    """
    problems = []

    def note(line: int, error: BaseException) -> None:
        problems.append(f"{script.name}:{line} raised {describe_exception(error)}")

    if script not in _scripts_run:
        _scripts_run.add(script)
        search_also(script.parent)
        run_script(script, before_line or math.inf, note)
    return problems
