"""Running a graph stage by stage, and judging each stage on the inputs that it really received."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from conformance.checks.table import Finding, run_checks
from conformance.execution.group import Outcome
from conformance.execution.pool import Pool
from conformance.inputs.binding import bind_params, bind_sizes
from conformance.inputs.space import Space
from conformance.model.call import Arguments, Call, Observation, Purpose, Setup
from conformance.model.dtypes import Array
from conformance.model.errors import Unavailable
from conformance.model.graph import Stage, Trace, stages_behind, trace
from conformance.model.op import Op
from conformance.model.result import BREAKDOWNS, VALUES
from conformance.oracles.graph_expected import Values, input_values, rearranged, stacked_outputs, stage_calls
from conformance.planning.settings import Subject
from conformance.planning.trial import Trial, plan_calls


class StagedGraph:
    def __init__(self, subject: Subject, pool: Pool, skipped_checks: Collection[str]) -> None:
        self._subject, self._pool, self._skipped = subject, pool, skipped_checks
        self._candidates: dict[str, list[Subject]] = {}

    def _subject_for(self, op: Op, arguments: Arguments) -> Subject:
        """The first implementation that runs on the target and takes these arguments. The user's come first."""
        graph, reasons = self._subject, []
        if op.name not in self._candidates:
            usable = [
                each for each in (*graph.stages.get(op.name, ()), *op.implementations) if each.runs_on(graph.target)
            ]
            self._candidates[op.name] = [Subject(op, each, graph.target, graph.mode) for each in usable]
        for candidate in self._candidates[op.name]:
            limits = candidate.implementation.limits
            try:
                if limits and not Space(op, limits).admits(bind_params(op, arguments)):
                    raise Unavailable(str(limits))
                self._pool.load(candidate, self._pool.group_for(graph))
            except Unavailable as error:
                reasons.append(f"; {candidate.implementation.name}: {error}")
            else:
                return candidate
        raise Unavailable(f"the stage {op.name} has no implementation for {graph.target}{''.join(reasons)}")

    def run(self, trial: Trial) -> tuple[list[Finding], Outcome | None]:
        """The stages' findings and, where all held, the graph's outputs for one call on each set of inputs."""
        traced = trace(trial.op, trial.data[0])
        values = [input_values(trial.op, traced, arguments, trial.ranks) for arguments in trial.data]
        sizes = [bind_sizes(trial.op, arguments) for arguments in trial.data]
        findings: list[Finding] = []
        for stage, name in traced.stages.items():
            if stage.op is None:
                for known, bound in zip(values, sizes, strict=True):
                    known[stage.outputs[0]] = rearranged(stage, known[stage.sources[0]], bound)
                continue
            found = [finding._replace(stage=name) for finding in self._run_stage(stage, trial, values)]
            findings += found
            if stage.outputs[0] not in values[0]:
                return findings + _downstream(traced, stage, trial.ranks), None
        outputs = traced.outputs.items()
        observations = {
            rank: [
                Observation({name: known[value][rank, ...] for name, value in outputs}, {}, {}, {}) for known in values
            ]
            for rank in range(trial.ranks)
        }
        return findings, Outcome(observations)

    def _run_stage(self, stage: Stage, graph_trial: Trial, values: list[Values]) -> list[Finding]:
        """Add the stage's outputs to `values`, unless they are wrong or missing."""
        op = stage.op
        assert op is not None
        repeats = sum(call.purpose is Purpose.REPEAT for call in graph_trial.calls)
        calls = plan_calls(op, len(values), repeats, self._skipped)
        calls += [Call(data, Purpose.NEW_BUFFERS) for data in range(3, len(values))]
        ranks = graph_trial.ranks if op.has_ranks else 1
        findings: list[Finding] = []
        outputs: list[list[Mapping[str, Array]]] = []
        for rank, data in enumerate(zip(*(stage_calls(stage, known) for known in values), strict=True)):
            subject = self._subject_for(op, data[0])
            setup = Setup(environment=graph_trial.setup.environment)
            trial = replace(graph_trial, op=op, data=data, calls=calls, setup=setup, ranks=ranks, given=())
            outcome = self._pool.call(subject, trial, calls, self._pool.group_for(self._subject), rank)
            found = run_checks(trial, outcome, trial.expect(), subject.implementation.tolerance, self._skipped)
            findings += [_as_graph_finding(finding, rank, calls, graph_trial) for finding in found]
            if outcome.breakdown:
                return findings
            if not any(finding.status == "fail" and finding.check == VALUES for finding in found):
                outputs.append([first_outputs(op, outcome, calls, number) for number in range(len(values))])
        if not any(finding.status == "fail" and finding.check in (VALUES, *BREAKDOWNS) for finding in findings):
            for number, known in enumerate(values):
                known |= stacked_outputs(stage, [of_rank[number] for of_rank in outputs])
        return findings


def first_outputs(op: Op, outcome: Outcome, calls: list[Call], data: int) -> dict[str, Array]:
    """The outputs of the first call on one set of inputs, stacked where the op has ranks."""
    call = next(number for number, planned in enumerate(calls) if planned.data == data)
    by_rank = [seen[call].outputs for seen in outcome.observations.values()]
    if not op.has_ranks:
        return by_rank[0]
    return {name: np.stack([outputs[name] for outputs in by_rank]) for name in by_rank[0]}


def _as_graph_finding(finding: Finding, rank: int, calls: list[Call], graph_trial: Trial) -> Finding:
    data = calls[finding.call].data
    call = next((number for number, planned in enumerate(graph_trial.calls) if planned.data == data), 0)
    return finding._replace(rank=finding.rank + rank, call=call)


def _downstream(traced: Trace, failed: Stage, ranks: int) -> list[Finding]:
    def reason(stage: Stage | None) -> str:
        depends = stage is not None and failed in stages_behind(stage.outputs[0], {})
        return f"{'downstream of' if depends else 'not reached, after a failure in'} the stage {traced.stages[failed]}"

    later = [(stage, name) for stage, name in traced.stages.items() if stage.op and stage.order > failed.order]
    skipped = [(value.name, name, stage) for stage, name in later for value in stage.outputs]
    return [
        Finding(VALUES, "skip", output, rank, reason(stage), stage=name)
        for output, name, stage in [*skipped, *((name, None, value.stage) for name, value in traced.outputs.items())]
        for rank in range(ranks)
    ]
