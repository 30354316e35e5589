"""Do the calls of a random op hold together: in their frequencies, and in their use of the seed?"""

from collections.abc import Iterator

import numpy as np

from conformance.judge.checks.finding import Evidence
from conformance.judge.comparison.frequencies import Sample, problem_between_calls, problem_with_draws
from conformance.judge.comparison.rules import Drawn, Expectation

_PARTNERS_OF_THE_FIRST = 8


def problem_across_calls(evidence: Evidence, name: str) -> str | None:
    """Return what is wrong with the draws of all calls together, or None. Each call by itself has passed."""
    seed = evidence.trial.op.sampled[name].seed
    samples = dict(_samples(evidence, name, seed))
    if len(samples) < 2:
        return None
    if problem := problem_with_draws(list(samples.values())):
        return problem
    first, *others = samples
    # Many small calls show together what no two of them can.
    in_order = sorted(samples)
    neighbours = [list(zip(in_order[start::2], in_order[start + 1 :: 2], strict=False)) for start in (0, 1)]
    for pairs in (*([(first, other)] for other in others[:_PARTNERS_OF_THE_FIRST]), *neighbours):
        if problem := problem_between_calls([(samples[one], samples[other]) for one, other in pairs]):
            which = f"The seeds {pairs[0][0]} and {pairs[0][1]}" if len(pairs) == 1 else "Different seeds"
            return f"{which if seed else 'Two calls'} do not give independent draws.\n{problem}"
    return None


def _samples(evidence: Evidence, name: str, seed: str | None) -> Iterator[tuple[int, Sample]]:
    """Yield each call's draws by seed, or with no seed by call. Those of another shape than the first are left out."""
    trial, seen = evidence.trial, set()
    shape = None
    for number, expectations in enumerate(evidence.expectations):
        expectation = expectations[0].get(name)
        if not (isinstance(expectation, Expectation) and isinstance(expectation.rule, Drawn)):
            continue
        shape = shape or expectation.rule.chances.shape
        key = int(np.asarray(trial.inputs[trial.calls[number].input_set].arguments[seed]).item()) if seed else number
        if key not in seen and expectation.rule.chances.shape == shape and expectation.rule.chances.size:
            seen.add(key)
            yield key, expectation.rule.sample(evidence.outcome.observations[0][number].outputs[name])
