"""Line coverage: in words, as LCOV, and beside the source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from conformance.files.config import project_folder
from conformance.files.results import Run, SourceLines, merged_lines, source_digest
from conformance.spec.implementation import REFERENCE
from conformance.spec.text import counted, listed, printable

_MOST_STRETCHES = 20


@dataclass(frozen=True)
class Covered:
    """The coverage of one kernel or reference, over all targets and jobs."""

    op: str
    impl: str
    files: Sequence[SourceLines]

    @property
    def title(self) -> str:
        return self.op if self.impl == self.op else f"{self.op} · {self.impl}"

    @property
    def percent(self) -> float:
        return _percent(self.files)

    @property
    def words(self) -> str:
        heading = f"{_share(self.files)}, in {listed([Path(each.file).name for each in self.files])}."
        gaps = (
            f"Never ran: {each.file}:{_stretches(each)}" + (f" ({_share([each])} there)" if len(self.files) > 1 else "")
            for each in self.files
            if each.missed
        )
        return "\n  ".join([heading, *gaps])


def coverage_of(runs: Sequence[Run]) -> list[Covered]:
    files = merged_lines(each for run in runs for each in run.coverage if each.ran or each.missed)
    return [Covered(*key, list(own)) for key, own in groupby(files, key=lambda each: (each.op, each.impl))]


def too_little(coverage: Sequence[Covered], kernels: Sequence[tuple[str, str]], least: float) -> Iterator[str]:
    """Yield a message for each kernel under `least` percent, and one for those that were not measured.

    `kernels` are the op and the name of each implementation that ran.
    """
    own = [each for each in coverage if each.impl != REFERENCE]
    for each in (each for each in own if each.percent < least):
        remedy = "Give it inputs that reach the rest, or mark such lines with `pragma: no cover` or `LCOV_EXCL_LINE`"
        yield f"{each.title}: {_share(each.files)}, and --min-coverage asks for {least:g}%. {remedy}."
    measured = {(each.op, each.impl) for each in own}
    if unseen := [f"{op} · {impl}" for op, impl in kernels if (op, impl) not in measured and impl != REFERENCE]:
        yield f"--min-coverage cannot be met, as we have no source of {listed(unseen)}. Name the others with --impl."
    elif not own:
        yield "--min-coverage tested nothing: no kernel ran"


def lcov(coverage: Sequence[Covered]) -> str:
    """Return the kernels' lines, each with 1 for its count if it ran. Ops that share a file share its record."""
    by_file: dict[str, dict[int, bool]] = {}
    for source in (source for each in coverage if each.impl != REFERENCE for source in each.files):
        lines = by_file.setdefault(source.file, {})
        lines |= {number: lines.get(number, False) for number in source.missed} | dict.fromkeys(source.ran, True)
    records = []
    for file, lines in sorted(by_file.items()):
        records += ["SF:" + printable(file).replace("\n", " "), *(f"DA:{x},{lines[x]:d}" for x in sorted(lines))]
        records += [f"LF:{len(lines)}", f"LH:{sum(lines.values())}", "end_of_record"]
    return "".join(f"{each}\n" for each in records)


def listing(source: SourceLines) -> list[tuple[int, str, str]]:
    """Return the number, the mark and the text of each line. It is empty if this machine has not that very file."""
    file = project_folder(Path.cwd()) / source.file
    if source_digest(file) != source.digest:
        return []
    marks = dict.fromkeys(source.ran, "ran") | dict.fromkeys(source.missed, "missed")
    lines = enumerate((each.decode("utf-8-sig", "replace") for each in file.read_bytes().splitlines()), 1)
    # Some lines before the first statement hold the function's name.
    return [(number, marks.get(number, ""), text) for number, text in lines if min(marks) - 8 <= number <= max(marks)]


def _percent(files: Sequence[SourceLines]) -> float:
    ran, missed = sum(len(each.ran) for each in files), sum(len(each.missed) for each in files)
    return 100 * ran / (ran + missed)


def _share(files: Sequence[SourceLines]) -> str:
    total = sum(len(each.ran) + len(each.missed) for each in files)
    return f"{int(_percent(files))}% of {counted(total, 'line')} ran"


def _stretches(source: SourceLines) -> str:
    missed = set(source.missed)
    groups = groupby(sorted({*source.ran, *missed}), key=missed.__contains__)
    stretches = [list(numbers) for is_missed, numbers in groups if is_missed]
    names = [str(each[0]) if len(each) == 1 else f"{each[0]}-{each[-1]}" for each in stretches]
    return listed(names, _MOST_STRETCHES)
