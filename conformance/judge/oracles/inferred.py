"""An open signature may have other dtypes and other outputs in each call. One call settles both."""

from dataclasses import replace

import numpy as np

from conformance.judge.oracles.question import Question
from conformance.spec.argument import Argument, Role
from conformance.spec.op import Op


def as_declared(op: Op, question: Question) -> Op:
    """The op as it would be declared for this call alone."""
    outputs = {**question.output_dtypes, **{name: array.dtype for name, array in question.given.items()}}
    arguments = []
    for each in op.arguments:
        if isinstance(value := question.arguments.get(each.name), np.ndarray):
            role = Role.IN_OUT if each.name in outputs else Role.IN
            arguments.append(replace(each, role=role, dtypes=(value.dtype,), shape=None))
        elif each.name in question.arguments:
            arguments.append(Argument(each.name, Role.SCALAR))
    returned = [name for name in outputs if name not in question.arguments]
    # Garbage cannot be calibrated.
    returned = [name for name in returned if name not in question.unsteady or not question.unsteady[name].all()]
    returns = [
        replace(op.named.get(name, Argument(name, Role.RETURNED)), dtypes=(outputs[name],), shape=None)
        for name in returned
    ]
    return replace(op, arguments=tuple(arguments), returns=tuple(returns), measured={})
