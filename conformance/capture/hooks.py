"""Waiting for the program to import what is watched. Until then, nothing heavy is imported."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

if TYPE_CHECKING:
    from conformance.capture.recorder import Recorder


def install(folder: str, watch: Sequence[str], start: str) -> None:
    """Start to watch each module in `watch` when it is imported. `start` is where the command ran."""
    globs: dict[str, list[str]] = {}
    for each in watch:
        module, _, glob = each.partition(":")
        globs.setdefault(module, []).append(glob)
    for module, own in globs.items():
        wrapt.register_post_import_hook(partial(_watch, folder, start, module, own), module)


@cache
def _recorder(folder: str, start: str) -> "Recorder":
    from conformance.capture.recorder import Recorder

    return Recorder(Path(folder), Path(start))


def _watch(folder: str, start: str, name: str, globs: Sequence[str], module: ModuleType) -> None:
    from conformance.capture.module_calls import watch_module
    from conformance.capture.paddle_calls import watch_paddle
    from conformance.capture.torch_calls import watch_torch

    recorder = _recorder(folder, start)
    frameworks = {"torch": watch_torch, "paddle": watch_paddle}
    try:
        if name in frameworks and "" in globs:
            frameworks[name](module, recorder)
            globs = [glob for glob in globs if glob]
        watch_module(name, module, globs, recorder)
    except Exception as error:  # the program's own import must not fail
        recorder.journal.leave_out(name, f"it cannot be watched ({type(error).__name__})")
