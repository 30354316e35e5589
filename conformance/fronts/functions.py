"""The public functions. Each imports its machinery when called, so that declaring an op stays cheap."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conformance.spec.comparisons import Allowance, Comparison, Tolerance
from conformance.spec.domain import Domain
from conformance.spec.implementation import Implementation
from conformance.spec.op import Op


def suite(
    *ops: str | Path | Op,
    impls: Sequence[str | Implementation | Callable[..., Any]] = (),
    targets: Sequence[str] = (),
    level: str = "standard",
) -> Callable[..., None]:
    """Make pytest tests for declared ops: one for each op, implementation, target and case.

    Assign the result to a name that starts with `test_`, at the top level of a test file. A call inside a test raises
    `TypeError`. Pytest reports a wrong argument when it collects the file.

    - `ops` are the ops to test. Each is an `Op`, the name of an op, or the path of a file or a folder of ops. With
      none, the suite takes the ops of the config, or else the whole catalogue.
    - `impls` are the kernels to test. Each is a callable, an `Implementation`, the name of a declared implementation,
      or a source such as `"file.py:name"`. With none, every declared implementation runs.
    - `targets` are the targets to run on, such as `"numpy"` or `"paddle:xpu:0"`. With none, each implementation runs on
      its usual targets.
    - `level` says how many cases run. It is `"quick"`, `"standard"` or `"full"`. The pytest option
      `--conformance-level` replaces it.
    """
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
    inputs: Mapping[str, Any] | Sequence[Any] | Callable[[int], Any],
    *,
    targets: Sequence[str],
    host: Sequence[str] = (),
    scratch: Sequence[str] = (),
    subtests: Any = None,
    reference: Callable[..., Any] | None = None,
    reference_target: str = "numpy",
    vary: bool = False,
    keep: Sequence[str] = (),
    compare: Mapping[str, Comparison] | None = None,
    allowance: Mapping[str, Allowance] | None = None,
    domains: Mapping[str, Domain] | None = None,
    trust_refusals: bool = False,
    level: str | None = None,
    budget: float | None = None,
) -> None:
    """Test a kernel on example calls, with no declaration.

    The kernel runs on each target. What it changes and what it returns is compared with `reference`, or else with the
    results of the first target.

    - `fn` is the kernel. It is a callable, or a source such as `"file.py:name"`.
    - `inputs` is one call: a dict of the arguments by name, or a tuple of them by position. It may also be a list of
      calls, or a function that takes a seed and returns one.
    - `targets` are the targets to run on, such as `["paddle:cpu", "paddle:xpu:0"]`.
    - `host` names the tensors that stay in host memory.
    - `scratch` names the tensors in which the kernel may leave anything, such as a workspace. They are not compared.
    - `subtests` is pytest's fixture of that name, or a `unittest.TestCase`. Each output then gets a subtest.
    - `reference` is a function or a layer with the same arguments as `fn`. It gets its floats in a wider dtype. With a
      reference, one target is enough.
    - `reference_target` is the target whose tensors `reference` takes.
    - `vary` guesses a declaration, and adds its cases. It needs a `reference`, or a CPU as the first target.
    - `keep` names what `vary` must not change, as in `["x", "y.shape[1]", "y.ndim", "y.dtype", "y.strides"]`.
    - `domains` maps the name of an argument to its valid values, such as `Ints(0, "x.shape[0] - 1")`. Each replaces one
      guess.
    - `trust_refusals` says that the kernel's own checks state what is valid. `vary` then learns from them, as it does
      from the reference's.
    - `compare` maps the name of an output to its comparison, as in `op`. A returned tensor is named `return`, or
      `return[0]` and so on.
    - `allowance` maps the name of an output to an `Allowance`.
    - `level` says how many cases `vary` adds. The default is the config's, or else `"standard"`.
    - `budget` is the time for each target, in seconds. With `vary`, the default is 300. No case starts after it.

    A kernel that fails raises `AssertionError` in the subtest of each wrong output. Without `subtests`, one
    `AssertionError` names them all. If nothing fails and something was left untested, such as a target that cannot run,
    the error is `Inconclusive`. A wrong argument raises `UsageError`.
    """
    __tracebackhide__ = True
    from conformance.fronts.checking import run_check
    from conformance.infer.examples import Check

    request = Check(
        fn=fn,
        inputs=inputs,
        targets=_as_list(targets),
        host=_as_list(host),
        scratch=_as_list(scratch),
        reference=reference,
        reference_target=reference_target,
        vary=vary,
        keep=_as_list(keep),
        compare=compare or {},
        allowance=allowance or {},
        domains=domains or {},
        trust_refusals=trust_refusals,
    )
    run_check(request, level, budget, Path(sys._getframe(1).f_code.co_filename).parent, subtests)


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, check_dtype: bool = True
) -> None:
    """Raise `AssertionError` unless two tensors have the same shape and dtype, and close values.

    By default, integers and booleans must be equal. Floats get a default limit for their dtype, which is scaled to the
    size of the expected values.

    - `actual` is the tensor to test, and `expected` holds the right values. Each may come from NumPy, Paddle or torch.
    - `rtol` and `atol` replace the default limit with `atol + rtol * abs(expected)`. If you give only one of them, the
      other is zero.
    - With `check_dtype=False`, `expected` may have a wider float dtype, or another integer dtype.

    A negative or NaN tolerance raises `ValueError`. A tensor that does not hold booleans, integers or floats raises
    `TypeError`.
    """
    __tracebackhide__ = True
    from conformance.backends.host_arrays import to_numpy
    from conformance.judge.comparison.describe import describe
    from conformance.judge.comparison.stated import compare_across_dtypes, compare_stated
    from conformance.spec.dtypes import is_supported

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
    """Test that a backend does what `Backend` asks. This is for the author of a backend.

    `target` is one of the backend's targets, such as `"acme:0"`. It is opened in this process.

    One `AssertionError` lists everything that the backend does wrongly. An unknown target raises `UsageError`, and a
    target that cannot be opened raises `Unavailable`.
    """
    __tracebackhide__ = True
    from conformance.backends.contract import broken_promises
    from conformance.backends.lookup import backend_class, resolve_target

    resolved = resolve_target(target)
    if problems := broken_promises(backend_class(resolved.backend)(resolved)):
        raise AssertionError("\n".join([f"{resolved} breaks the backend contract:", *problems]))


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Implementation) or callable(values) else list(values)
