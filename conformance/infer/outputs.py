"""What the outputs of some example calls are. The reference shows it, and the kernel has no say."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.judge.oracles.vetting import Query, Rejection
from conformance.session.planning.subject import NUMPY
from conformance.session.runner.vetter import Vetter
from conformance.spec.argument import Argument, Role
from conformance.spec.dtypes import FLOAT32, FLOAT64, DType, float_arrays, is_float
from conformance.spec.errors import UsageError
from conformance.spec.op import Op


def with_what_the_reference_shows(vetter: Vetter) -> Op:
    """Return the op with, as its outputs, what the reference changes and returns.

    Where the reference is a function, the kernel has no say.
    """
    op = _with_returns_of_the_reference(vetter) if vetter.op.has_reference else vetter.op
    queries = [
        Query(example.read(), op.shown.returned_dtypes.get(name, {}), is_quick=True)
        for name, example in op.examples.items()
    ]
    answers = vetter.ask(queries)
    changed = {name for answer in answers for name in answer.dtypes}
    tensors = {name: value for name, value in queries[0].arguments.items() if isinstance(value, np.ndarray)}
    candidates = [name for name, array in tensors.items() if name in changed or is_float(array.dtype)]
    query = replace(queries[0], may_be_overwritten=candidates, is_quick=False, may_be_unsteady=vetter.is_kernel)
    (first,) = vetter.ask([query])
    # An output may hold its right values already. Other integers may break the reference, so they are tried apart.
    others = [name for name in tensors if name not in candidates]
    overwritten = first.overwritten | vetter.ask([replace(query, may_be_overwritten=others)])[0].overwritten
    if op.has_reference:
        roles = {each.name: Role.IN_OUT if each.name in changed else Role.IN for each in op.tensors}
        op = replace(op, arguments=tuple(replace(each, role=roles.get(each.name, each.role)) for each in op.arguments))
    shown = replace(
        op.shown,
        overwritten=tuple(name for name in tensors if name in overwritten),
        unsteady=frozenset(first.unsteady),
    )
    return replace(op, shown=shown)


def with_floats_that_it_takes(op: Op, vetter_of: Callable[[Op], Vetter]) -> Op:
    """Return the op with the widest float dtype that its reference function takes.

    That is float64 if possible. One that holds weights of its own may take only their dtype.
    """
    for widest in (FLOAT64, FLOAT32, None):
        vetter = vetter_of(replace(op, widest_float=widest))
        answers = vetter.ask([Query(example.read(), is_quick=True) for example in op.examples.values()])
        rejected = [(name, answer) for name, answer in zip(op.examples, answers, strict=True) if answer.rejection]
        if not rejected:
            return vetter.op
        name, answer = rejected[0]
        if answer.rejection is not Rejection.RAISES:
            break
    assert answer.rejection is not None
    if answer.rejection is Rejection.RAISES:
        problem = f"raised {answer.error}"
    else:
        problem = answer.rejection.value + (f" ({answer.error})" if answer.error else "")
    if op.reference_target in (None, NUMPY) and answer.error_type in ("AttributeError", "TypeError"):
        problem += '. It gets NumPy arrays, unless you pass a `reference_target` such as "torch:cpu"'
    raise UsageError(f"on {name}, the reference {problem}")


def _with_returns_of_the_reference(vetter: Vetter) -> Op:
    """Return the op with the reference's results, each in the dtype that it gets from the example's own dtypes."""
    op, dtypes = vetter.op, {}
    for name, example in op.examples.items():
        arguments, of_kernel = example.read(), op.shown.returned_dtypes.get(name, {})
        floats = [each.dtype for each in float_arrays(arguments).values()]
        (native,), (widened,) = (vetter.ask([Query(arguments, is_quick=True, is_native=x)]) for x in (True, False))
        wanted = {
            result: native.dtypes.get(result, floats[0] if floats and dtype == op.widest_float else dtype)
            for result, dtype in widened.dtypes.items()
            if result not in arguments
        }
        # A float result may also have the dtype of a float input, and Python's own number has none.
        for result in wanted.keys() & of_kernel.keys():
            own, is_alike = of_kernel[result], _kind(of_kernel[result]) == _kind(wanted[result])
            if is_alike and (own in floats or result in widened.numbers):
                wanted[result] = own
        dtypes[name] = wanted
    missing = dict.fromkeys(result for each in dtypes.values() for result in each if result not in op.named)
    returns = (*op.returns, *(Argument(result, Role.RETURNED) for result in missing))
    return replace(op, returns=returns, shown=replace(op.shown, returned_dtypes=dtypes))


def _kind(dtype: DType) -> tuple[bool, bool]:
    return is_float(dtype), dtype.kind == "b"
