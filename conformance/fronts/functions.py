"""The public functions. Each imports its machinery when called, so that declaring an op stays cheap."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conformance.model.comparisons import Comparison, Tolerance
from conformance.model.implementation import Implementation
from conformance.model.op import Op


def suite(
    *ops: str | Path | Op,
    impls: Sequence[str | Implementation | Callable[..., Any]] = (),
    targets: Sequence[str] = (),
    level: str = "standard",
) -> Callable[..., None]:
    """Assign the result to a `test_` name, and pytest gets a test per op, implementation, target and case."""
    from conformance.fronts.pytest_plugin.suite import Suite

    frame = inspect.stack(0)[1]
    if frame.function.startswith("test"):
        raise TypeError("suite() makes tests and runs none: write `test_ops = conformance.suite(...)` at the top level")
    caller = frame.frame.f_globals
    folder = Path(caller["__file__"]).parent if "__file__" in caller else Path()
    made = Suite(ops, impls=_as_list(impls), targets=_as_list(targets), level=level, folder=folder, line=frame.lineno)
    outside = next(
        (each for each in inspect.stack(0)[1:] if not each.frame.f_code.co_flags & inspect.CO_OPTIMIZED), frame
    )
    if outside.function == "<module>":
        # The plug-in refuses a test file with a suite that pytest does not collect. A class is collected later.
        made.line = outside.lineno
        outside.frame.f_globals.setdefault("_conformance_suites", []).append(made)
    return made.test(caller)


def check(
    fn: Callable[..., Any] | str,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | Callable[[int], Mapping[str, Any]],
    *,
    targets: Sequence[str],
    host: Sequence[str] = (),
    subtests: Any = None,
    reference: Callable[..., Any] | None = None,
    reference_target: str = "numpy",
    vary: bool = False,
    keep: Sequence[Any] = (),
    compare: Mapping[str, Comparison] | None = None,
) -> None:
    """Run `fn` on each target, and compare what it mutates and returns with `reference`, or with the first target.

    `inputs` maps argument names to tensors and scalars. It may be a list of such maps, or a function from a seed to
    one. `host` names the tensors that stay in host memory. `subtests` is pytest's fixture or a `unittest.TestCase`;
    without it, one `AssertionError` names every output that differs.

    `reference` has the arguments of `fn`, takes the tensors of `reference_target`, and gets its floats widened.
    `vary` adds cases with other sizes and values, apart from the arguments and axes (`x.shape[0]`) in `keep`.
    `compare` is as in `op`.
    """
    __tracebackhide__ = True
    from conformance.fronts.checking import run_check
    from conformance.runner.examples import Check

    request = Check(
        fn=fn,
        inputs=inputs,
        targets=_as_list(targets),
        host=_as_list(host),
        reference=reference,
        reference_target=reference_target,
        vary=vary,
        keep=_as_list(keep),
        compare=compare or {},
    )
    run_check(request, subtests)


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, check_dtype: bool = True
) -> None:
    """Compare two NumPy, Paddle or torch tensors of one shape and dtype.

    Integers must be equal. Floats get a default for their dtype, scaled to the size of the values in `expected`.
    Where one of `rtol` and `atol` is given, the other is zero. With `check_dtype=False`, `expected` may be a wider
    float, or another integer dtype.
    """
    __tracebackhide__ = True
    from conformance.backends.host_arrays import to_numpy
    from conformance.comparison.describe import describe
    from conformance.comparison.stated import compare_across_dtypes, compare_stated
    from conformance.model.dtypes import is_supported

    if not all(value is None or value >= 0 for value in (rtol, atol)):
        raise ValueError(f"rtol and atol must not be negative or NaN, and are {rtol} and {atol}")
    actual, expected = to_numpy(actual), to_numpy(expected)
    for name, array in (("actual", actual), ("expected", expected)):
        if not is_supported(array.dtype):
            raise TypeError(f"{name} must be a tensor of booleans, integers or floats, and its dtype is {array.dtype}")
    tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
    compare = compare_stated if check_dtype else compare_across_dtypes
    if not (verdict := compare(actual, expected, tolerance)).passed:
        raise AssertionError(describe("actual", actual, verdict))


def check_backend(target: str) -> None:
    """The contract test for a backend's author: open `target` in this process and try the whole protocol on it."""
    __tracebackhide__ = True
    from conformance.backends.contract import broken_promises
    from conformance.backends.lookup import backend_class, resolve_target

    resolved = resolve_target(target)
    if problems := broken_promises(backend_class(resolved.backend)(resolved)):
        raise AssertionError("\n".join([f"{resolved} breaks the backend contract:", *problems]))


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Implementation) or callable(values) else list(values)
