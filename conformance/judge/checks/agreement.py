"""Do all ranks end with the same bits, where the op says that they must?"""

from collections.abc import Iterator, Sequence

from conformance.judge.checks.finding import Evidence, Finding, bit_for_bit, difference
from conformance.spec.argument import Argument, Trait
from conformance.spec.call import Observation
from conformance.spec.op import Op
from conformance.spec.result import AGREEMENT


def check_agreement(evidence: Evidence) -> Iterator[Finding]:
    trial, observations = evidence.trial, evidence.outcome.observations
    for output in trial.present([output for output in trial.op.outputs if Trait.AGREED in output.traits]):
        for rank in range(1, len(observations)):
            yield _agreement(trial.op, output, rank, observations[rank], observations[0])


def _agreement(
    op: Op, output: Argument, rank: int, own: Sequence[Observation], first: Sequence[Observation]
) -> Finding:
    name = output.name
    for call, (of_rank, of_first) in enumerate(zip(own, first, strict=False)):
        if name not in of_rank.outputs or name not in of_first.outputs:
            continue
        verdict = bit_for_bit(of_rank.outputs[name], of_first.outputs[name])
        if not verdict.passed:
            heading = f"{name} must be the same on every rank, and rank {rank} differs from rank 0."
            finding = difference(AGREEMENT, op, output, heading, of_rank.outputs[name], verdict)
            return finding._replace(rank=rank, call=call)
    return Finding(AGREEMENT, "pass", name, rank)
