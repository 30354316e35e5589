"""Estimating an output that follows a free choice, from the choice that the kernel really made."""

from dataclasses import replace
from typing import Any

import numpy as np

from conformance.judge.oracles.op_estimates import op_estimates
from conformance.judge.oracles.question import Estimate, Question
from conformance.spec.argument import Argument, Role
from conformance.spec.comparisons import Follows
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op
from conformance.workers.serving.reference import call_by_name


def follower_estimate(op: Op, name: str, question: Question) -> Estimate:
    """Estimate a follower as the output of a small op, whose inputs are the op's own and the leaders."""
    follows, output, observed = op.followers[name], op.named[name], question.observed
    for leader in (leader for leader in follows.names if leader not in observed):
        raise DefinitionError(f"{leader} has the wrong form")
    leaders = {leader: observed[leader][0, ...] for leader in follows.names}
    own = [each for each in op.forward.arguments if each.name not in leaders]
    inputs = [replace(each, role=Role.IN) if each.is_tensor else each for each in own if each.role is not Role.OUT]
    inputs += [Argument(leader, Role.IN, (array.dtype,), op.named[leader].shape) for leader, array in leaders.items()]
    dtype = op.output_dtype(output, question.arguments)
    # An argument of that name is the tensor before the call.
    result = replace(output, name=f"{name} ", role=Role.RETURNED, dtypes=(dtype,), position=None, length=None)
    small_op = Op(
        name=op.name,
        arguments=tuple(inputs),
        returns=(result,),
        reference=lambda **values: _value(follows, values),
        derived=op.derived,
        unspecified={result.name: op.unspecified[name]} if name in op.unspecified else {},
    )
    small_question = Question(
        arguments={**question.arguments, **leaders},
        sum_length=question.sum_length,
        tolerances={result.name: question.tolerances[name]} if name in question.tolerances else {},
        allowances={result.name: op.allowance_for(name, question.allowances)},
        effort=question.effort,
    )
    return replace(op_estimates(small_op, small_question)[0][result.name], after=follows.names)


def _value(follows: Follows, values: dict[str, Any]) -> Any:
    if isinstance(follows.value, str):
        return np.take_along_axis(values[follows.value], values[follows.names[0]].astype(np.intp), axis=-1)
    return call_by_name(follows.value, values)
