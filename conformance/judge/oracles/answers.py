"""Answering questions: an estimate for each output, and the rule that fits it. This runs an op's own code."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conformance.judge.comparison.rules import (
    Between,
    Expectation,
    Expectations,
    Highest,
    Rounded,
    Rule,
    SameBits,
    Unknown,
    Unordered,
    UsersOwn,
    Within,
)
from conformance.judge.comparison.stated import stated_limit
from conformance.judge.comparison.storage import restored
from conformance.judge.oracles.chances import drawn_rule
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.followers import follower_estimate
from conformance.judge.oracles.gradients import gradient_estimates
from conformance.judge.oracles.graph_estimates import graph_estimates
from conformance.judge.oracles.kernel_estimates import kernel_estimates
from conformance.judge.oracles.nonfinite import with_rows_left_open
from conformance.judge.oracles.op_estimates import op_estimates
from conformance.judge.oracles.question import Estimate, Estimates, Question
from conformance.judge.oracles.scores import scores_with_slack
from conformance.judge.oracles.truth_estimates import truth_estimates
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Outputs
from conformance.spec.comparisons import AnyOrder, Sampled, Tolerance, TopK
from conformance.spec.dtypes import FLOAT64, Array, DType, convert
from conformance.spec.errors import DefinitionError
from conformance.spec.leaves import with_lists
from conformance.spec.op import Op
from conformance.workers.loading.surroundings import variables
from conformance.workers.serving.reference import named_by


def expectations_for(op: Op, questions: Sequence[Question]) -> list[Expectations]:
    return [_expectations(op, question) for question in questions]


def values_for(op: Op, questions: Sequence[Question]) -> list[Outputs]:
    """The expected outputs, each in its own dtype."""
    return [
        _values(op, replace(question, needs_values=True, needs_limits=False, tolerances={})) for question in questions
    ]


def _estimates(op: Op, question: Question) -> Estimates:
    if op.wiring is not None:
        estimates = graph_estimates(op, question)
    elif question.seeks_truth:
        estimates = truth_estimates(op, question, _with_gradients)
    elif question.reference_is_kernel:
        estimates = kernel_estimates(op, question, _with_gradients)
    else:
        estimates = _with_gradients(op, question)
    return _with_open_rows(op, question, estimates)


def _with_gradients(op: Op, question: Question) -> Estimates:
    estimates = op_estimates(op.forward, question)
    return [estimates[0] | gradient_estimates(op, question, estimates[0])] if op.gradients else estimates


def _with_open_rows(op: Op, question: Question, estimates: Estimates) -> Estimates:
    if not question.has_nonfinite:
        return estimates
    return [
        with_rows_left_open(op, op.arguments_of_rank(question.arguments, rank), of_rank, question.sum_length)
        for rank, of_rank in enumerate(estimates)
    ]


def _expectations(op: Op, question: Question) -> Expectations:
    with variables(question.environment):
        op = _as_declared(op, question) if op.has_open_signature else op
        if question.about_followers:
            return [{name: _of_follower(op, name, question) for name in op.followers if name in op.named}]
        found = [
            _unknown(op)
            | {
                name: _expectation(op, each, of_rank, question.effort)
                for name, each in of_rank.items()
                if name not in op.followers
            }
            for of_rank in _estimates(op, question)
        ]
    for name, mask in question.unsteady.items():
        found[0][name] = _left_open(name, found[0].get(name), mask)
    # Differences give no whole gradient to store, and their rule has the form of its input.
    of_gradients = {each.name: question.arguments[each.gradient_of or ""] for each in op.gradients if question.rules}
    for name, given in {**of_gradients, **question.given}.items():
        # An implementation's own tolerance and allowance count in a replay too.
        has_own_limit = name in question.tolerances or name in question.allowances
        if not has_own_limit and (stored := restored(name, given, question.rules)):
            found[0][name] = stored
        elif op.has_open_signature and question.rules and f"{name}/rule" not in question.rules:
            found[0][name] = Unknown(f"{name} is compared by a function, which a bundle cannot hold")
    return found


def _left_open(name: str, expectation: Expectation | Unknown | None, mask: Array) -> Expectation | Unknown:
    if isinstance(expectation, Expectation) and mask.shape == expectation.shape and not mask.all():
        declared = expectation.unspecified
        return replace(expectation, unspecified=mask if declared is None else mask | declared)
    return Unknown(f"{name} is random or uninitialised, so it is not compared")


def _unknown(op: Op) -> dict[str, Expectation | Unknown]:
    """Return an `Unknown` for each output, for estimates to replace. A list has only the leaves its reference gave."""
    unknown: dict[str, Expectation | Unknown] = {}
    for name in (output.name for output in op.outputs if output.position is None):
        reason = f"the op has no reference, and the inputs have no out.{name}"
        if op.named[name].gradient_of and op.reference is not None:
            reason = "an output is not finite, so differences say nothing"
        unknown[name] = Unknown(f"nothing gives the expected {name}: {reason}")
    return unknown


def _of_follower(op: Op, name: str, question: Question) -> Expectation | Unknown:
    try:
        estimates = [{name: follower_estimate(op, name, question)}]
    except DefinitionError as error:
        return Unknown(f"the expected {name} cannot be worked out: {error}", after=op.followers[name].names)
    return _expectation(op, _with_open_rows(op, question, estimates)[0][name], {}, question.effort)


def _values(op: Op, question: Question) -> Outputs:
    with variables(question.environment):
        estimates = _estimates(_as_declared(op, question) if op.has_open_signature else op, question)
    by_rank = [{name: _rounded_value(estimate) for name, estimate in of_rank.items()} for of_rank in estimates]
    if not op.has_ranks:
        return by_rank[0]
    return {name: np.stack([values[name] for values in by_rank]) for name in by_rank[0]}


def _expectation(op: Op, estimate: Estimate, siblings: Mapping[str, Estimate], effort: Effort) -> Expectation:
    rule = estimate.rule or _rule(estimate, effort)
    if isinstance(rule, UsersOwn) and _asks_for_every_output(estimate):
        values = {name: _rounded_value(each) for name, each in siblings.items() if each.value is not None}
        rule = replace(rule, after_reference=with_lists(op.outputs, values))
    return Expectation(
        shape=estimate.shape,
        dtype=estimate.dtype,
        rule=rule,
        is_weak=isinstance(rule, Within) and _zeros_would_pass(rule, estimate.dtype),
        unspecified=estimate.unspecified,
        after=estimate.after,
        stages=estimate.stages,
        source=estimate.source,
    )


def _asks_for_every_output(estimate: Estimate) -> bool:
    assert callable(estimate.comparison)
    return "after" in inspect.signature(estimate.comparison).parameters and "after" not in estimate.owner.arguments


def _rule(estimate: Estimate, effort: Effort) -> Rule:
    comparison, owner = estimate.comparison, estimate.owner
    if isinstance(comparison, TopK):
        return _highest(estimate, comparison, effort)
    if isinstance(comparison, Sampled):
        return drawn_rule(estimate, comparison)
    assert estimate.value is not None
    if isinstance(comparison, AnyOrder):
        value = _rounded_value(estimate) if estimate.limit is None else estimate.value
        return Unordered(value, comparison.axis, estimate.limit)
    if callable(comparison):
        value = convert(estimate.value, owner.dtype)
        value = value.reshape(owner.shape) if value.size == math.prod(owner.shape) else value
        return UsersOwn(owner.op, owner.output, value, named_by(comparison, owner.arguments))
    if isinstance(comparison, Tolerance):
        value = _rounded_value(estimate)
        limit = stated_limit(value, value.dtype, comparison)
        return Within(value, limit if estimate.drift is None else limit + estimate.drift)
    if estimate.span is not None:
        return Between(_rounded_value(estimate), estimate.span.low, estimate.span.high)
    if estimate.limit is None:
        return SameBits(_rounded_value(estimate))
    if estimate.rounded_to is not None:
        return Rounded(estimate.value, estimate.limit, estimate.rounded_to)
    return Within(estimate.value, estimate.limit, estimate.narrowest, estimate.alternative)


def _zeros_would_pass(rule: Within, dtype: DType) -> bool:
    """Return whether an output of zeros would be within the limit, although zeros are not the right answer."""
    with np.errstate(all="ignore"):
        magnitudes = np.abs(rule.value.astype(FLOAT64, copy=False))
        return bool((magnitudes <= rule.limit).all() and convert(magnitudes, dtype).any())


def _highest(estimate: Estimate, comparison: TopK, effort: Effort) -> Highest:
    owner = estimate.owner
    if not math.prod(owner.shape):
        return Highest(np.empty((0, 0)), np.empty((0, 0)), comparison.padding)
    scores, slack = scores_with_slack(comparison, owner.arguments, effort)
    rows = math.prod(owner.shape[:-1])
    if not scores.ndim or scores.size != rows * scores.shape[-1]:
        raise DefinitionError(f"the scores of {owner.output} have shape {scores.shape}, and need {rows} rows")
    if estimate.drift is not None:
        slack = slack + estimate.drift
    return Highest(scores.reshape(rows, -1), slack.reshape(rows, -1), comparison.padding)


def _rounded_value(estimate: Estimate) -> Array:
    assert estimate.value is not None
    value = estimate.value if estimate.rounded_to is None else convert(estimate.value, estimate.rounded_to)
    return convert(value, estimate.dtype)


def _as_declared(op: Op, question: Question) -> Op:
    """Return the op as if it were declared for this call. An open signature's dtypes and outputs may vary by call."""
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
