"""The counts and the failures that every report shows, and the exit status that they add up to."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from conformance.files.results import Results
from conformance.reports.baseline import Changes
from conformance.reports.completeness import doubts_of_every_shard, missing_shards, unmet_requirements
from conformance.reports.coverage import Covered, coverage_of, too_little
from conformance.reports.tallies import URGENCY, Cell, Tally, counts_in_words
from conformance.reports.timings import timing_table
from conformance.spec.implementation import REFERENCE
from conformance.spec.result import KNOWN, LIMITS, MEMORY_CHECKS, Result, SubjectKey
from conformance.spec.text import counted, listed

_ORDER = attrgetter("order")
_MEMORY_ROW = "(inputs and guard zones)"
_CALL_ROW = "(the call itself)"
_EXIT_STATUSES = {"passed": 0, "failed": 1, "incomplete": 2, "inconclusive": 2}


@dataclass
class Cause:
    """The result that holds the message, and the number of results that it stands for."""

    lead: Result
    count: int = 0


class Overview:
    """The counts, failures and verdict of some results.

    `is_whole` means that the results are those of all jobs. One job is not blamed for what the others are to run.
    """

    def __init__(
        self, results: Results, is_whole: bool = False, changes: Changes | None = None, only_regressions: bool = False
    ) -> None:
        self.runs, self.environment, self.changes = results.runs, results.environment, changes
        self.timings = timing_table(results.timings, changes.earlier_timings if changes else ())
        self._is_whole, self._only_regressions = is_whole, only_regressions
        self.cells: dict[SubjectKey, Cell] = {}
        self.counts: Counter[str] = Counter()
        self.notices: list[str] = []
        self._causes: dict[object, Cause] = {}
        self._executed: set[SubjectKey] = set()
        self._first_failures: dict[str | None, Result] = {}  # by captured op
        for result in results.results:
            self._add(result)
        self._add_notices()

    def _add_notices(self) -> None:
        with_a_kernel = {key.op for key in self._executed if key.impl != REFERENCE}
        if without := sorted({key.op for key in self._executed} - with_a_kernel):
            ops = f" for {listed(without)}" if with_a_kernel else ""
            self.notices.append(f"Only the reference ran{ops}, so this says nothing about any other implementation.")
        self.notices += [*self.not_run, *self._first_wrong_calls()]
        if self._executed and (kinds := list(dict.fromkeys(kind for run in self.runs for kind in run.not_tried))):
            self.notices.append(
                f"Not tried, where the op does not promise them: {listed(kinds)} inputs. --probe adds them."
            )
        if self._only_regressions:
            self.notices.append("Only changes since the baseline count towards the verdict.")

    def _add(self, result: Result) -> None:
        self.counts[result.status] += 1
        if result.status not in ("pass", "skip"):
            self._add_to_cause(result)
        if result.origin and result.status == "fail":
            self._first_failures[result.op] = min(self._first_failures.get(result.op, result), result, key=_ORDER)
        if result.executed:
            self._executed.add(result.subject)
        if result.op is None:
            self.notices.append(result.message or "")
            return
        key = result.subject
        if key not in self.cells:
            self.cells[key] = Cell()
        cell = self.cells[key]
        if result.check != LIMITS:
            cell.tally.add(result)
        if result.status in ("pass", "skip"):
            cell.add_note(result)
        if result.case is not None and result.check != KNOWN and (result.output or result.status != "skip"):
            row = _row_of(result)
            if row not in cell.rows:
                cell.rows[row] = Tally()
            cell.rows[row].add(result)

    def _add_to_cause(self, result: Result) -> None:
        kind = result.cause or (result.stage, result.check, result.output)
        cause = self._causes.setdefault((result.subject, result.status, kind), Cause(result))
        cause.count += 1
        if result.picture is not None and cause.lead.picture is None:
            cause.lead = result

    @cached_property
    def causes(self) -> list[Cause]:
        return sorted(self._causes.values(), key=lambda cause: (URGENCY[cause.lead.status], cause.lead.order))

    def _first_wrong_calls(self) -> list[str]:
        lines = [
            f"  {number}. {', '.join(filter(None, [each.op, each.call, each.origin]))}: {each.output or each.check}"
            for number, each in enumerate(sorted(self._first_failures.values(), key=_ORDER), 1)
        ]
        return ["\n".join(["These ops fail, in the order in which they first go wrong:", *lines])] if lines else []

    @cached_property
    def targets(self) -> list[str]:
        """The targets to show, with those that ran first. Required ones are listed even where nothing was tried."""
        wanted = [target for run in self.runs for target in (*run.named_targets, *run.required_targets)]
        targets = dict.fromkeys([*(key.target for key in self.cells), *wanted])
        executed = {key.target for key in self._executed}
        return sorted(targets, key=lambda target: (target not in executed, target))

    def target_label(self, target: str) -> str:
        device = self.environment["devices"].get(target, {})
        return f"{target} (emulated)" if device.get("emulated") else target

    @cached_property
    def errors(self) -> list[str]:
        """Why these results count neither as a pass nor as a failure."""
        gaps = [gap for run in self.runs for gap in run.gaps if not gap.after_failure]
        errors = [gap.message for gap in gaps if not gap.is_inconclusive]
        if any(not run.complete and all(gap.after_failure for gap in run.gaps) for run in self.runs):
            errors.insert(0, "the run was interrupted, so it is incomplete")
        errors += [cause.lead.message or "" for cause in self.causes if cause.lead.status == "error"]
        return list(dict.fromkeys([*errors, *(missing_shards(self.runs, self._executed) if self._is_whole else ())]))

    @cached_property
    def shortfalls(self) -> list[str]:
        """What was asked for and not tested. With no failure, any of these makes the verdict inconclusive."""
        found = [gap.message for run in self.runs for gap in run.gaps if gap.is_inconclusive and not gap.after_failure]
        if self._is_whole and not missing_shards(self.runs, self._executed):
            found += doubts_of_every_shard(self.runs)
        reasons = {key: next(iter(cell.notes), None) for key, cell in self.cells.items()}
        if not (found or self.errors):
            found += unmet_requirements(self.runs, reasons, self._executed, self._is_whole)
        if not (found or self.errors or self._executed):
            found.append(f"nothing ran: {next(filter(None, reasons.values()), 'there was no case to run')}")
        return list(dict.fromkeys(found or ([] if self.errors else [*self.idle_options, *self.lack_of_coverage])))

    @cached_property
    def coverage(self) -> list[Covered]:
        return coverage_of(self.runs)

    @property
    def least_covered_first(self) -> list[Covered]:
        return sorted(self.coverage, key=lambda each: each.percent)

    @property
    def lack_of_coverage(self) -> list[str]:
        """The ways in which `--min-coverage` is not met.

        One shard is not held to the lines that others reach. A failure ends a run too soon to tell.
        """
        runs = [run for run in self.runs if self._is_whole or not run.shard]
        least = max((run.min_coverage for run in runs if run.min_coverage is not None), default=None)
        kernels = sorted({(key.op, key.impl) for key in self._executed})
        return [] if least is None or self.counts["fail"] else list(too_little(self.coverage, kernels, least))

    @property
    def idle_options(self) -> list[str]:
        """A message for each option that tested nothing.

        An option is for a whole session or a whole set of shards. It is enough that one of their runs used it.
        """
        used = {option for run in self.runs for option in run.used_options}
        runs = [run for run in self.runs if self._is_whole or not run.shard]
        idle = {option: why for run in runs for option, why in run.idle_options.items() if option not in used}
        return [f"{option} tested nothing: {why}" for option, why in idle.items()]

    @property
    def problems(self) -> list[str]:
        return [*self.errors, *self.shortfalls]

    @property
    def not_run(self) -> list[str]:
        """What was left out because of a failure, or because the user said so."""
        checks = dict.fromkeys(", ".join(run.skipped_checks) for run in self.runs if run.skipped_checks)
        after_failures = [gap.message for run in self.runs for gap in run.gaps if gap.after_failure]
        return [*after_failures, *(f"These checks were switched off: {each}." for each in checks)]

    @property
    def verdict(self) -> str:
        if self.errors:
            return "incomplete"
        if self._only_regressions and self.changes is not None:
            has_failed = self.changes.has_regressions
        else:
            has_failed = bool(self.counts["fail"] or self.counts["xpass"])
        return "failed" if has_failed else "inconclusive" if self.shortfalls else "passed"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES[self.verdict]

    @property
    def levels_and_seeds(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((str(run.level), str(run.seed)) for run in self.runs))

    @property
    def totals(self) -> str:
        """The count of cases by status, in words. As in the tables, each counts once per implementation and target."""
        counts = sum((cell.tally.counts for cell in self.cells.values()), Counter[str]())
        return f"{counted(counts.total(), 'case')}: {', '.join(counts_in_words(counts)) or 'none'}"


def _row_of(result: Result) -> str:
    if result.check in MEMORY_CHECKS:
        return _MEMORY_ROW
    if not result.output:
        return _CALL_ROW
    return f"{result.stage}: {result.output}" if result.stage else result.output
