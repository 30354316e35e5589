"""The results of a run or a pytest session, held against what was planned. Every front feeds one."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from conformance.files.checkpoints import Checkpoints
from conformance.files.files import is_stream
from conformance.files.results import Gap, Results, Run, write_results
from conformance.files.spool import Position, Spool
from conformance.session.runner.account import Account, Ending
from conformance.session.runner.entry import Entry, Outline, Slot
from conformance.session.runner.known import stale_entries
from conformance.spec.result import Result, SubjectKey, notice
from conformance.workers.serving.environment import describe_environment

# Within a slot, the note on its subject comes before the results of its case.
_NOTE, _CASE = 0, 1
# What comes after the results of all the parts, in this order.
_NOTICES, _ABSORBED_RUNS, _STALE_ENTRIES = 0, 1, 2


class Ledger:
    """Each plan is a part with a number. Results are listed in the order of the plans, however they arrive.

    `checkpoint` is a file that is kept up to date, and marked incomplete, until the ledger is closed.
    """

    def __init__(self, checkpoint: Path | None = None) -> None:
        self._spool = Spool()
        self._accounts: dict[int, Account] = {}
        self._positions: dict[int, dict[Slot, int]] = {}
        self._first_positions: dict[tuple[int, SubjectKey], int] = {}
        self._finished_runs: list[Run] = []
        self._has_absorbed_failure = False
        self._gaps: list[Gap] = []
        self._notices: list[str] = []
        self._ending = Ending.FINISHED
        self._checkpoint = checkpoint
        self._checkpoints = None if checkpoint is None else Checkpoints(self._save)

    @property
    def has_plan(self) -> bool:
        return bool(self._accounts)

    @property
    def has_work(self) -> bool:
        return any(account.has_work for account in self._accounts.values())

    @property
    def has_failure(self) -> bool:
        return self._has_absorbed_failure or any(account.has_failure for account in self._accounts.values())

    @property
    def results(self) -> Iterable[Result]:
        """The results so far."""
        return self._spool

    def plan(self, outline: Outline, part: int = 0) -> None:
        """Add a plan as a part. Every xdist worker tells of every part, so a known one is left as it is."""
        if part not in self._accounts:
            self._positions[part] = {slot: position for position, slot in enumerate(outline.slots)}
            self._accounts = {**self._accounts, part: Account(outline)}
            self._note_change()

    def record(self, entry: Entry, part: int = 0) -> None:
        account, subject = self._accounts[part], entry.slot.subject
        self.amend(entry, part)
        account.add(entry)
        first = self._first_positions.setdefault((part, subject), self._positions[part][entry.slot])
        if note := account.note_on(subject):
            self._spool.put((part, first, _NOTE), [note])

    def amend(self, entry: Entry, part: int = 0) -> None:
        """Replace a case's results with the same verdicts, better explained."""
        positions = self._positions[part]
        # Fuzzing makes its cases as it goes.
        position = positions.setdefault(entry.slot, len(positions))
        if entry.results:
            self._spool.put((part, position, _CASE), entry.results)
        self._note_change()

    def strike(self, slot: Slot, unplanned_reason: str | None, part: int = 0) -> None:
        self._accounts[part].strike(slot, unplanned_reason)

    def absorb(self, finished: Results) -> None:
        """Take in a run that had a ledger of its own."""
        self._spool.put(self._after_the_parts(_ABSORBED_RUNS, len(self._finished_runs)), list(finished.results))
        self._has_absorbed_failure |= any(result.status == "fail" for result in finished.results)
        self._finished_runs = [*self._finished_runs, *finished.runs]
        self._note_change()

    def add_gap(self, message: str, after_failure: bool = False) -> None:
        """Record something that went wrong outside any one plan."""
        self._gaps.append(Gap(message, after_failure))

    def add_shortfall(self, message: str) -> None:
        self._gaps.append(Gap(message, is_inconclusive=True))

    def add_notice(self, message: str) -> None:
        self._notices.append(message)

    def end_early(self, ending: Ending) -> None:
        self._ending = ending

    def close(self, is_narrowed: bool = False) -> Results:
        """Return the final results. `is_narrowed` says that the front left out tests that no plan knows of."""
        if self._checkpoints is not None:
            self._checkpoints.stop()
        runs = [account.finished_run(self._ending) for account in self._accounts.values()]
        runs = [*runs, *self._finished_runs] or [Run(environment=describe_environment({}))]
        is_whole = self._ending is not Ending.INTERRUPTED and all(gap.after_failure for gap in self._gaps)
        runs[0] = replace(
            runs[0],
            gaps=[*self._gaps, *runs[0].gaps],
            complete=runs[0].complete and is_whole,
            narrowed=runs[0].narrowed or is_narrowed or bool(self._gaps),
        )
        self._add_notes()
        self._spool.put(self._after_the_parts(_STALE_ENTRIES), stale_entries(runs, self._spool))
        return Results(runs, self._spool)

    def _add_notes(self) -> None:
        outlines = [account.outline for account in self._accounts.values()]
        messages = [*(message for outline in outlines for message in outline.notices), *self._notices]
        messages += [message for account in self._accounts.values() for message in account.notices()]
        if outlines:
            # A bundle that one suite has no use for may be another's.
            idle = outlines[0].idle_regressions
            messages += [each for each in idle if all(each in outline.idle_regressions for outline in outlines)]
        notes = [notice(message) for message in dict.fromkeys(messages)]
        for part, account in self._accounts.items():
            unheard = [key for key in account.outline.subjects if (part, key) not in self._first_positions]
            if self._ending is Ending.FINISHED:
                notes += filter(None, map(account.note_on, unheard))
        self._spool.put(self._after_the_parts(_NOTICES), notes)

    def _after_the_parts(self, *position: int) -> Position:
        return (math.inf, *position)

    def _note_change(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.note_change()

    def _save(self) -> None:
        runs = [*(account.run_so_far() for account in self._accounts.values()), *self._finished_runs]
        if self._checkpoint is not None and not is_stream(self._checkpoint):
            write_results(self._checkpoint, Results([replace(run, complete=False) for run in runs], self._spool))
