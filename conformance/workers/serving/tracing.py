"""Seeing which code a call runs: Python through coverage.py, and a built library through its blocks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.backends import blocks
from conformance.spec.call import Reach
from conformance.spec.op import Op
from conformance.workers.loading.sources import is_library_file

if TYPE_CHECKING:
    from coverage import Coverage

_PACKAGE = Path(__file__).parents[2]
_FRAMEWORKS = frozenset({"conformance", "numpy", "paddle", "torch", "triton", *sys.stdlib_module_names})
_of_the_reference: ContextVar["LineTrace | None"] = ContextVar("the trace of the reference", default=None)
_unread: set["Coverage"] = set()


class LineTrace:
    """The code that some calls ran. Installed Python is left out, but for the `package` that holds the code."""

    def __init__(self, package: Path | None = None, has_python: bool = True) -> None:
        self._coverage = _coverage_of(package) if has_python else None
        self.reach()  # of calls that raised, or that nobody asked about

    @contextmanager
    def following(self) -> Iterator[None]:
        coverage = self._coverage
        # A debugger needs Python's one hook for itself.
        if coverage is None or (sys.gettrace() and not coverage.current()):
            yield
            return
        _unread.add(coverage)
        with coverage.collect(), _not_following_imports():
            yield

    def reach(self) -> Reach:
        return {**blocks.taken(), **(self._arcs() if self._coverage in _unread else {})}

    def _arcs(self) -> Reach:
        assert self._coverage is not None
        _unread.remove(self._coverage)
        data = self._coverage.get_data()
        arcs = {file: frozenset(found) for file in data.measured_files() if (found := data.arcs(file))}
        data.purge_files(arcs)
        if users := self._coverage.current():
            _hand_over(arcs, users)
        return arcs


@contextmanager
def _not_following_imports() -> Iterator[None]:
    """Pause tracing during imports. What runs when a kernel first imports a module is no part of the kernel."""
    machinery = vars(sys.modules["_frozen_importlib"])
    load = machinery["_find_and_load"]

    def load_unseen(*args: Any) -> Any:
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return load(*args)
        finally:
            sys.settrace(tracer)

    machinery["_find_and_load"] = load_unseen
    try:
        yield
    finally:
        machinery["_find_and_load"] = load


def installed_package_of(code: object) -> Path | None:
    """Return the installed package, or the lone module, that a kernel is a part of."""
    name = str(getattr(code, "__module__", "")).partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None)
    if name in _FRAMEWORKS or not file or not is_library_file(file):
        return None
    return Path(file).parent if Path(file).stem == "__init__" else Path(file)


def with_reach(function: Callable[[Op, Any], Any], op: Op, argument: Any) -> tuple[Any, Reach]:
    """Return `function(op, argument)`, and what the runs inside `tracing_the_reference` have reached."""
    is_installed = op.file is not None and is_library_file(str(op.file))
    trace = LineTrace(op.file.parent if op.file and is_installed else None)
    token = _of_the_reference.set(trace)
    try:
        return function(op, argument), trace.reach()
    finally:
        _of_the_reference.reset(token)


@contextmanager
def tracing_the_reference() -> Iterator[None]:
    """Trace the reference in this context, if `with_reach` has asked for that.

    Put it only around a run on the inputs as they are. Calibration also gives inputs that no kernel gets.
    """
    if (trace := _of_the_reference.get()) is None:
        yield
        return
    with trace.following():
        yield


@cache
def _coverage_of(package: Path | None) -> "Coverage":
    from coverage import Coverage

    ours = [each for each in _PACKAGE.iterdir() if each.name != "catalogue"]
    coverage = Coverage(
        data_file=None,
        config_file=False,
        branch=True,
        include=_patterns([package]) if package else None,
        omit=_patterns(ours),
    )
    # The newer core sees each line only once, and cannot run inside a user's own measurement.
    coverage.set_option("run:core", "ctrace")
    coverage.set_option("run:disable_warnings", ["no-data-collected", "trace-changed", "already-imported"])
    return coverage


def _patterns(paths: list[Path]) -> list[str]:
    return [escape(str(path)) + "/*" * path.is_dir() for path in paths]


def _hand_over(arcs: Reach, users: "Coverage") -> None:
    """Add our arcs to a user's own measurement, such as pytest-cov's, which pauses while ours runs."""
    data = users.get_data()
    wanted = {file: arcs[file] for file in arcs.keys() & data.measured_files()}
    if wanted and data.has_arcs():
        data.add_arcs(wanted)
    elif wanted:
        data.add_lines({file: {end for _, end in found if end > 0} for file, found in wanted.items()})
