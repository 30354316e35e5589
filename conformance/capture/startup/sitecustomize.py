"""Python imports this as it starts, in every process of a captured command. It needs only the standard library."""

import importlib
import json
import os
import sys
from pathlib import Path


def _start() -> None:
    if not (settings := os.environ.get("CONFORMANCE_CAPTURE")):
        return
    try:
        importlib.import_module("conformance.capture.hooks").install(**json.loads(settings))
    except Exception as error:
        reason = f"op-conformance does not load in that Python ({type(error).__name__})"
        record = {
            "type": "left-out",
            "op": "a whole process",
            "reason": reason,
            "process": str(os.getpid()),
            "count": 1,
        }
        with (Path(json.loads(settings)["folder"]) / "calls.jsonl").open("a") as journal:
            journal.write("\n" + json.dumps(record))


def _give_way() -> None:
    """Run the program's own `sitecustomize`, if it has one, which this file hides."""
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


try:
    _give_way()
finally:
    _start()
