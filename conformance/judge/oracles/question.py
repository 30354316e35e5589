"""What an oracle asks of an op's own code, and the estimates that it is answered from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from conformance.judge.comparison.rules import Rule
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.unstable import Span
from conformance.spec.call import Arguments, Outputs
from conformance.spec.comparisons import Allowance, Comparison, Tolerance
from conformance.spec.dtypes import Array, DType


@dataclass(frozen=True)
class Question:
    """What should one set of inputs give?"""

    arguments: Arguments
    environment: Mapping[str, str | None] = field(default_factory=dict)
    sum_length: int = 1
    ranks: int = 1
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)  # an implementation's, which replace the op's
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # an implementation's, which add to the op's
    given: Outputs = field(default_factory=dict)  # from a file or another target, in place of the reference's
    given_is_truth: bool = False  # otherwise it has errors of its own
    reference_is_kernel: bool = False  # the one that gave them, as the op has no reference of its own
    seeks_truth: bool = False  # that kernel in float64 outranks the given outputs
    captured: Outputs = field(default_factory=dict)  # from the CPU, for when it cannot run in float64
    unsteady: Outputs = field(default_factory=dict)  # by output, the elements that the kernel does not define
    output_dtypes: Mapping[str, DType] = field(default_factory=dict)  # where the signature is open
    rules: Outputs = field(default_factory=dict)  # a bundle's, for the given outputs
    # By name or label, what the implementation gave, for outputs that depend on that.
    observed: Outputs = field(default_factory=dict)
    about_followers: bool = False  # only the outputs that follow others are asked for
    has_nonfinite: bool = False  # infinity or NaN was put into the inputs
    needs_values: bool = False  # even for an output whose rule does without
    needs_limits: bool = True  # otherwise every calibrated limit is zero
    is_extreme: bool = False  # its values are so large that only a calibrated limit is fair
    effort: Effort = Effort.USUAL


@dataclass(frozen=True)
class Owner:
    """The op whose comparison an output is judged by. For the output of a graph, that is usually a stage."""

    op: str
    output: str
    arguments: Arguments
    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Estimate:
    """What is known about one output on one rank, before a rule is chosen for it."""

    owner: Owner
    comparison: Comparison | None
    shape: tuple[int, ...]
    dtype: DType
    value: Array | None  # it may be more precise than `dtype`
    limit: Array | None = None  # None where the value is exact, or where the comparison needs no limit
    alternative: Array | None = None  # another value that the limit may be measured from
    span: Span | None = None  # for integers that come from rounded floats
    rule: Rule | None = None  # where the estimate is of a kind that only this rule can use
    rounded_to: DType | None = None  # the integers that a float value is rounded to
    narrowest: DType | None = None  # the coarsest float that it passes through
    drift: Array | None = None  # what earlier stages add to the error that a comparison states
    unspecified: Array | None = None
    after: Sequence[str] = ()
    stages: Sequence[str] = ()
    source: str | None = None  # where the value is from, if not from where the oracle usually takes it


#: By rank, and then by output.
Estimates = list[dict[str, Estimate]]
