"""Estimating gradients. They are the outputs of a derived op, which takes the inputs and the upstream gradients."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.judge.comparison import calibration
from conformance.judge.comparison.rules import Projected
from conformance.judge.oracles.differences import Differences
from conformance.judge.oracles.op_estimates import centred_on, op_estimates
from conformance.judge.oracles.question import Estimate, Question
from conformance.spec.argument import Argument, Role
from conformance.spec.dtypes import FLOAT64, Array
from conformance.spec.errors import DefinitionError
from conformance.spec.leaves import is_leaf_name, mapped, split
from conformance.spec.op import Op
from conformance.workers.serving.autograd import Differentiated, NoGradient, with_gradients
from conformance.workers.serving.foreign import backend_for

# In half-ulps of an output, by its size in bytes.
_ROUNDINGS = {1: 2.0, 2: 8.0, 4: 64.0, 8: 64.0}


def gradient_estimates(op: Op, question: Question, forward: Mapping[str, Estimate]) -> dict[str, Estimate]:
    estimates = _estimates(op, question)
    return {name: _with_floor(each, _floor(op, question, forward, name)) for name, each in estimates.items()}


def _floor(op: Op, question: Question, forward: Mapping[str, Estimate], name: str) -> Array:
    """Return the least limit for each element of a gradient.

    A backward pass works from the rounded output, as `1 - y * y` does. Near 1, that error is absolute.
    """
    inputs = np.nan_to_num(np.abs(question.arguments[op.named[name].gradient_of or ""].astype(FLOAT64)), posinf=0.0)
    floor = np.zeros(inputs.shape)
    for upstream in (each for each in op.arguments if each.gradient_of in forward):
        output = forward[upstream.gradient_of or ""]
        if output.value is None or not inputs.size:
            continue
        weighted = output.value.astype(FLOAT64) * question.arguments[upstream.name].astype(FLOAT64)
        rounding = calibration.half_ulp(weighted, output.dtype) * _ROUNDINGS[output.dtype.itemsize]
        if rounding.shape == inputs.shape:
            floor += rounding / np.maximum(inputs, 1)
        else:
            floor += np.linalg.norm(rounding) / max(np.linalg.norm(inputs), np.sqrt(inputs.size))
    return floor


def _with_floor(estimate: Estimate, floor: Array) -> Estimate:
    if isinstance(rule := estimate.rule, Projected):
        at_places = np.maximum(rule.limit_at_places, floor.reshape(-1)[rule.places])
        along = np.maximum(rule.limit_along_directions, np.linalg.norm(floor))
        return replace(estimate, rule=replace(rule, limit_at_places=at_places, limit_along_directions=along))
    if estimate.limit is None:
        return estimate
    return replace(estimate, limit=np.where(estimate.limit > 0, np.maximum(estimate.limit, floor), 0.0))


def _estimates(op: Op, question: Question) -> dict[str, Estimate]:
    wanted = [each for each in op.gradients if question.arguments[each.gradient_of or ""] is not None]
    inputs = tuple(
        replace(each, gradient_of=None, role=Role.IN if each.is_tensor else each.role) for each in op.arguments
    )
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


def _by_autograd(op: Op, values: dict[str, Any]) -> Differentiated:
    reference, own = op.reference, [each.name for each in op.forward.arguments if not is_leaf_name(each.name)]
    assert reference is not None and op.reference_target is not None
    call = with_gradients(
        lambda tracked: reference(**{name: tracked[name] for name in own}), backend_for(op.reference_target), op
    )
    gradients = call(values).gradients
    for each in (each for each in gradients.values() if isinstance(each, NoGradient)):
        raise DefinitionError(f"it has no gradient: {each.reason}")
    return Differentiated(None, gradients)


def _by_differences(op: Op, backward: Op, gradient: Argument, question: Question) -> Estimate | None:
    """Estimate a gradient by central differences.

    Return None where an output is not finite, as they then say nothing.
    """
    name, shape = gradient.name, question.arguments[gradient.gradient_of or ""].shape
    differences = Differences(op, gradient.gradient_of or "", question.arguments)
    count, is_whole = len(differences.places), not len(differences.directions)
    if not differences.is_defined or (question.needs_values and not is_whole):
        return None

    def derivatives(**values: Any) -> tuple[Any, ...]:
        # Differences need all the bits of float64, so they take plain arrays, which no run narrows.
        found = differences.derivatives(_as_leaves(question, mapped(values, np.ndarray, np.asarray)))
        return found[:count], found[count:]

    parts = (replace(gradient, gradient_of=None, shape=None), Argument("along", Role.RETURNED, gradient.dtypes))
    derived = replace(
        backward, returns=parts, reference=derivatives, compare={}, unspecified={}, has_open_signature=False
    )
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
    """Return the question's arguments, with each array taken from `values`.

    An argument that only stands for another tensor goes on doing so.
    """
    tensors = [name for name, value in question.arguments.items() if isinstance(value, np.ndarray)]
    return {**question.arguments, **{name: value for name, value in split(values).items() if name in tensors}}
