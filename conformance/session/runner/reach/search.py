"""After the planned cases: small steps from the inputs that came closest to the branches that are left."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from conformance.cases.edits import SearchHints, step_from
from conformance.cases.stream import Stream
from conformance.session.planning.schedule import space_of
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import one_call_each
from conformance.session.runner.entry import Entry, Slot
from conformance.spec.case import GIANT, PRODUCTION, SEARCH, Case
from conformance.spec.errors import DeviceLost, Unavailable, UsageError

if TYPE_CHECKING:
    from conformance.session.runner.session import Session

#: By level: the search ends after this many tries in a row that reach nothing new, or after this many in all.
_TRIES = {"quick": (8, 40), "standard": (60, 600), "full": (400, 4000)}
_WORK_OF_A_TRY = 1 << 15


class Search:
    """The search for lines that no case has run. `planned` gives the cases of a subject, of all shards together."""

    def __init__(self, session: "Session", planned: Callable[[Subject], Sequence[Case]]) -> None:
        self._session, self._planned = session, planned
        self._rounds: Counter[Subject] = Counter()

    def run(self, subject: Subject) -> Entry:
        """Return the entry of the first try that fails, if one does. A try that passes has no results of its own."""
        session, slot = self._session, Slot(subject.key, SEARCH)
        self._catch_up(subject)
        self._rounds[subject] += 1
        stream = Stream(subject.op.stream_key, SEARCH, session.settings.seed, self._rounds[subject])
        # Fuzzing has many short rounds, between its random cases.
        patience, most = _TRIES["quick" if session.request.scope.fuzz_seconds else session.settings.level]
        space, reached = space_of(subject, session.settings), session.coverage.behind(subject)
        hints = SearchHints(subject.constants, subject.shared_variables)
        kept, spent, spent_at_last_find = list[Case](), 0, 0
        while spent < min(most, spent_at_last_find + patience):
            if not (closest := [cases for each in reached for cases in each.closest_cases()]):
                break
            case = step_from(stream.pick(stream.pick(closest)), space, hints, stream, session.settings.seed)
            spent += 1 + (case.work // _WORK_OF_A_TRY if case else 0)
            if case is None:
                continue
            before = sum(len(each.spots) for each in reached)
            entry = session.verdicts(subject, case)
            if any(result.status == "fail" for result in entry.results):
                return replace(entry, slot=slot, case=case, new_cases=kept)
            if sum(len(each.spots) for each in reached) > before and any(each.executed for each in entry.results):
                kept.append(case)
                spent_at_last_find = spent
        return Entry(slot, new_cases=kept)

    def _catch_up(self, subject: Subject) -> None:
        """Trace the planned cases that another job or shard has run, so that the search is the same everywhere."""
        session = self._session
        own, references = session.coverage.behind(subject)
        for case in self._planned(subject):
            if case.id in session.tried[subject] or not case.tags.isdisjoint({GIANT, PRODUCTION}):
                continue
            if own.is_whole and references.is_whole:
                return
            with session.coverage.of(case), suppress(UsageError, Unavailable, DeviceLost):
                trial = session.trials.of(subject, case)
                session.judge(subject, replace(trial, calls=one_call_each(trial)))
