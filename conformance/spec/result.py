"""One verdict."""

import math
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from conformance.spec.text import short_hash

VALUES = "values"
REPEAT = "repeat"
READONLY = "readonly"
GUARDS = "guards"
AGREEMENT = "agreement"
# These two are for a kernel that is emulated.
BOUNDS = "bounds"
RACES = "races"
#: Before the name of one of the emulator's guesses, this names the findings that rest on it.
GUESS = "guess:"
_GUESSES = tuple(GUESS + name for name in ("fences", "barriers", "alignment", "partition"))
#: These look at how a kernel uses memory, and not at its results.
MEMORY_CHECKS = (READONLY, GUARDS, BOUNDS, RACES)
# These shape the calls, and what they find is reported under `values`.
POISON = "poison"
REUSE = "reuse"
STREAM = "stream"
SKIPPABLE_CHECKS = (VALUES, REPEAT, READONLY, GUARDS, AGREEMENT, POISON, REUSE, STREAM, BOUNDS, RACES, *_GUESSES)

EXCEPTION = "exception"
CRASH = "crash"
TIMEOUT = "timeout"
BREAKDOWNS = (EXCEPTION, CRASH, TIMEOUT)

# Results that are not about a call.
AVAILABLE = "available"
LIMITS = "limits"
DEFINITION = "definition"
KNOWN = "known"
NOTICE = "notice"

#: How the message of an `xfail` starts.
KNOWN_PREFIX = "Known: "

#: From the most urgent to the least.
STATUSES = ("error", "fail", "xpass", "xfail", "pass", "skip")


class SubjectKey(NamedTuple):
    """The names of one implementation of one op, on one target and in one mode."""

    op: str
    impl: str
    target: str
    mode: str

    @property
    def implementation(self) -> str:
        return self.impl if self.mode in ("eager", "") else f"{self.impl} ({self.mode})"

    @property
    def kernel_title(self) -> str:
        return self.op if self.implementation == self.op else f"{self.op} · {self.implementation}"

    @property
    def title(self) -> str:
        return f"{self.kernel_title} · {self.target}"


class Result(NamedTuple):
    """One verdict of one check. It is a tuple, because a run makes hundreds of thousands of them."""

    op: str | None
    impl: str | None
    target: str | None
    mode: str | None
    case: str | None
    check: str
    status: str
    output: str | None = None
    message: str | None = None
    rank: int | None = None
    stage: str | None = None
    reference: str | None = None
    digest: str | None = None
    error_share: float | None = None  # the worst error as a share of its limit
    cause: str | None = None  # shared by the failures that one message explains
    bundle: str | None = None
    command: str | None = None
    picture: dict[str, Any] | None = None  # on the failure that holds its cause's full message
    duration: float | None = None  # of its whole case, in seconds
    reduced_precision: tuple[str, ...] | None = None  # on a verdict on values: the switches that were on
    origin: str | None = None  # on a failure of a captured call: its layer, its test or its line
    kind: str | None = None  # the value of a `Kind`
    error_type: str | None = None  # the name of the exception's class, or of the signal
    is_transient: bool | None = None  # its case follows from a source or a capture, and goes when that changes
    position: int | None = None  # on a failure of a captured call: its place among the kept calls of all ops
    call: str | None = None  # likewise: such as `call 51 of 400`

    @property
    def subject(self) -> SubjectKey:
        return SubjectKey(self.op or "", self.impl or "", self.target or "", self.mode or "")

    @property
    def key(self) -> tuple[Any, ...]:
        return (self.op, self.impl, self.target, self.mode, self.case, self.rank, self.stage, self.check, self.output)

    @property
    def order(self) -> float:
        """A sort key that puts the failures of a program's own calls first, and in the program's order."""
        return math.inf if self.position is None else self.position

    @property
    def executed(self) -> bool:
        """Whether a kernel ran to give this verdict."""
        return self.status in ("pass", "fail", "xfail") and self.case is not None

    @property
    def is_failure(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def replay_command(self) -> str | None:
        return self.bundle and shlex.join(["conformance", "replay", self.bundle])

    @property
    def title(self) -> str:
        mode = None if self.mode == "eager" else self.mode
        rank = None if self.rank is None else f"rank {self.rank}"
        stage = self.stage and f"stage {self.stage}"
        check = None if self.check == VALUES else self.check
        impl = None if self.impl == self.op else self.impl
        parts = (self.op, impl, self.target, mode, self.case, rank, stage, check, self.output)
        return " · ".join(part for part in parts if part)


@dataclass(frozen=True)
class KnownFailure:
    """`pattern` is a glob over `op/impl/target/case/check/output`, or over its first few parts."""

    pattern: str
    reason: str

    def matches(self, result: Result) -> bool:
        parts = (result.op, result.impl, result.target, result.case, result.check, result.output)
        path, pattern = "/".join(part or "" for part in parts).lower(), self.pattern.lower()
        return fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")

    def is_about(self, subject: SubjectKey) -> bool:
        path = f"{subject.op}/{subject.impl}/{subject.target}".lower()
        start = "/".join(self.pattern.lower().split("/")[: path.count("/") + 1])
        return fnmatchcase(path, start) or fnmatchcase(path, start + "/*")


def notice(message: str) -> Result:
    """Something to tell the user that is about no subject."""
    return Result(None, None, None, None, None, NOTICE, "skip", output=short_hash(message), message=message)
