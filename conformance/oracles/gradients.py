"""Estimating gradients. They are the outputs of a derived op, which takes the inputs and the upstream gradients."""

from dataclasses import replace
from typing import Any

import numpy as np

from conformance.comparison.rules import Projected
from conformance.model.argument import Argument, Role
from conformance.model.errors import DefinitionError
from conformance.model.leaves import is_leaf_name, split
from conformance.model.op import Op
from conformance.oracles.differences import Differences
from conformance.oracles.op_estimates import centred_on, op_estimates
from conformance.oracles.question import Estimate, Question
from conformance.worker.autograd import NoGradient, with_gradients
from conformance.worker.foreign import backend_for


def gradient_estimates(op: Op, question: Question) -> dict[str, Estimate]:
    wanted = [each for each in op.gradients if question.arguments[each.gradient_of or ""] is not None]
    inputs = tuple(replace(each, gradient_of=None) for each in op.arguments)
    returns = tuple(replace(each, gradient_of=None) for each in wanted)
    backward = replace(op, arguments=inputs, returns=returns)
    question = replace(
        question, given={each.name: question.given[each.name] for each in wanted if each.name in question.given}
    )
    if op.reference is None:
        return op_estimates(backward, question)[0]
    if op.reference_target is not None:
        return op_estimates(replace(backward, reference=lambda **values: _by_autograd(op, values)), question)[0]
    estimates = {each.name: _by_differences(op, backward, each, question) for each in wanted}
    return {name: estimate for name, estimate in estimates.items() if estimate is not None}


def _by_autograd(op: Op, values: dict[str, Any]) -> tuple[Any, ...]:
    reference, own = op.reference, [each.name for each in op.forward.arguments if not is_leaf_name(each.name)]
    assert reference is not None and op.reference_target is not None
    call = with_gradients(
        lambda tracked: reference(**{name: tracked[name] for name in own}), backend_for(op.reference_target), op
    )
    gradients = call(values)[-len(op.gradients) :]
    for each in (each for each in gradients if isinstance(each, NoGradient)):
        raise DefinitionError(f"it has no gradient: {each.reason}")
    return tuple(each for each in gradients if each is not None)


def _by_differences(op: Op, backward: Op, gradient: Argument, question: Question) -> Estimate | None:
    """None where an output is not finite, as differences then say nothing."""
    name, shape = gradient.name, question.arguments[gradient.gradient_of or ""].shape
    differences = Differences(op, gradient.gradient_of or "", question.arguments)
    count, is_whole = len(differences.places), not len(differences.directions)
    if not differences.is_defined or (question.needs_values and not is_whole):
        return None

    def derivatives(**values: Any) -> tuple[Any, ...]:
        found = differences.derivatives(_as_leaves(question, values))
        return found[:count], found[count:]

    parts = (replace(gradient, gradient_of=None, shape=None), Argument("along", Role.RETURNED, gradient.dtypes))
    derived = replace(backward, returns=parts, reference=derivatives, compare={}, unspecified={})
    estimates = op_estimates(derived, replace(question, given={}, tolerances={}))[0]
    at_places, along = estimates[name], estimates["along"]
    assert at_places.value is not None and along.value is not None
    limit = at_places.limit + differences.errors[:count]
    if not is_whole:
        rule = Projected(
            places=differences.places,
            at_places=at_places.value,
            limit_at_places=limit,
            directions=differences.directions,
            along_directions=along.value,
            limit_along_directions=2 * np.asarray(along.limit) + differences.errors[count:],
        )
        return replace(at_places, shape=shape, value=None, limit=None, rule=rule)
    stated = question.tolerances.get(name) or op.compare.get(name)
    estimate = replace(
        at_places,
        owner=replace(at_places.owner, shape=shape),
        comparison=stated,
        shape=shape,
        value=at_places.value.reshape(shape),
        limit=limit.reshape(shape),
    )
    return centred_on(estimate, question.given[name], question.given_is_truth) if name in question.given else estimate


def _as_leaves(question: Question, values: dict[str, Any]) -> dict[str, Any]:
    return {**question.arguments, **split(values)}
