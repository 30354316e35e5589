"""`--vary`: learning each captured op before the run is planned."""

from dataclasses import replace

from conformance.execution.pool import Pool
from conformance.model.example import Example
from conformance.model.op import Op
from conformance.oracles.vetting import Query
from conformance.planning.request import Request
from conformance.planning.subject import Subject
from conformance.runner.varying.learning import with_varied_cases, with_what_the_reference_shows
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.trials import is_idle

# Learning makes some hundreds of calls at the examples' sizes.
_MOST_EXAMPLES, _MOST_ELEMENTS = 8, 1 << 22


def with_captured_ops_learned(request: Request) -> Request:
    # The last of an op's subjects stands for it. One that is its own reference must not excuse its own crashes.
    in_order = sorted(request.selection.subjects(), key=lambda subject: subject.vets_its_own_inputs)
    subjects = {subject.op: subject for subject in in_order if subject.op.capture}
    with Pool(request.settings.in_process) as pool:
        pool.announce(request.selection.subjects())
        varied = [_learned(subject, pool, request.settings.timeout) for subject in subjects.values()]
    return replace(request, selection=replace(request.selection, varied=varied))


def _learned(subject: Subject, pool: Pool, timeout: float) -> Op:
    def referee_of(op: Op) -> Referee:
        return Referee(replace(subject, op=op), pool, timeout)

    op, taken = subject.op, dict[str, Example]()
    for name, example in op.examples.items():
        if example.elements <= _MOST_ELEMENTS and len(taken) < _MOST_EXAMPLES:
            (answer,) = referee_of(op).ask([Query(example.read(), may_be_unsteady=True)])
            if answer.veto or is_idle(example, answer):
                break
            taken[name] = example
    if not taken:
        return op
    shown = with_what_the_reference_shows(referee_of(replace(op, examples=taken)))
    return replace(with_varied_cases(referee_of(shown), ()), examples=op.examples)
