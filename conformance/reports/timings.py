"""The table of `--bench`, as every report shows it."""

from collections.abc import Sequence

from conformance.files.results import Timing

_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def timing_table(timings: Sequence[Timing], baseline: Sequence[Timing]) -> list[list[str]]:
    """Return the headings and then the rows, or nothing. A ratio over 1 means that a kernel is slower."""
    by_case: dict[tuple[str, str], list[Timing]] = {}
    for each in timings:
        by_case.setdefault((each.op, each.case), []).append(each)
    earlier = {_key(each): each for each in baseline}
    rows = [
        [
            *_key(each),
            _duration(each.median_s),
            _duration(each.iqr_s),
            _ratio(each, min(group, key=_median) if len(group) > 1 else None),
            *[_ratio(each, earlier.get(_key(each)))] * bool(baseline),
        ]
        for group in by_case.values()
        for each in sorted(group, key=_median)
    ]
    headings = ["op", "case", "implementation", "target", "median", "IQR", "to the fastest"]
    return [[*headings, *["to the baseline"] * bool(baseline)], *rows] if rows else []


def _key(timing: Timing) -> tuple[str, ...]:
    return timing.op, timing.case, timing.impl, timing.target


def _median(timing: Timing) -> float:
    return timing.median_s


def _ratio(timing: Timing, other: Timing | None) -> str:
    return f"{timing.median_s / other.median_s:.2f}x" if other and other.median_s else "-"


def _duration(seconds: float) -> str:
    name, unit = next((each for each in _UNITS if seconds >= each[1]), _UNITS[-1])
    return f"{seconds / unit:,.{1 if seconds >= 10 * unit else 2}f} {name}"
