"""How a run is carried out, and which of its cases are wanted."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from conformance.files.config import Config
from conformance.spec.case import LEVELS, Case
from conformance.spec.errors import UsageError, one_of
from conformance.spec.op import Op
from conformance.spec.result import KnownFailure
from conformance.spec.text import short_hash

T = TypeVar("T")
_MOST_RANKS = 1024
# Nobody has said what the cases of an op with `around` cost.
_BUDGET_OF_GUESSES = 300.0
#: Inputs are held by the runner and by the workers, placed on the device, read back, and widened for the reference.
COPIES_IN_MEMORY = 16


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    seed: int = 0
    timeout: float = 60.0
    budget: float | None = None  # seconds for each op and target
    ranks: int | None = None
    skipped_checks: frozenset[str] = frozenset()
    in_process: bool = False
    probe: bool = False
    giant: bool = False
    vary: bool = False
    sanitize: bool = False
    bench: bool = False
    coverage: bool = True  # and the search that it guides
    min_coverage: float | None = None  # a percentage
    save_cases: Path | None = None  # a folder for the inputs with which the search reached new lines
    jobs: int = 1
    fail_fast: bool = False
    explain: bool = True  # shrink and bundle the failures
    patience: int = 8  # crashes or hangs in a row, after which a subject may be given up on
    out: Path = Path(".conformance")
    memory_limit: int = 8 << 30
    # It is asked for by name, and holds its tensors once. Four of float16 take over 16 GiB.
    giant_memory_limit: int = 32 << 30
    known_failures: tuple[KnownFailure, ...] = ()

    def __post_init__(self) -> None:
        _require_seconds("--timeout", self.timeout)
        if self.budget is not None:
            _require_seconds("--budget", self.budget)
        if self.ranks is not None and not 1 <= self.ranks <= _MOST_RANKS:
            raise UsageError(f"--ranks must be from 1 to {_MOST_RANKS}, not {self.ranks}")
        require_percentage(self.min_coverage)
        if not self.coverage and (self.min_coverage is not None or self.save_cases):
            raise UsageError("--min-coverage and --save-cases need the coverage that --no-coverage turns off")
        if self.in_process and self.sanitize:
            raise UsageError("--sanitize needs a worker, and --in-process has none")
        if self.in_process and (self.jobs > 1 or (self.ranks or 1) > 1):
            raise UsageError("--in-process runs one job on one rank")

    @classmethod
    def configured(
        cls,
        config: Config,
        *,
        level: str | None = None,
        seed: int | None = None,
        timeout: float | None = None,
        vary: bool | None = None,
    ) -> "Settings":
        """Return the user's choices, or else the config's, or else the defaults. No other setting is in a config."""
        memory_limit = config.memory_limit_mb and config.memory_limit_mb << 20
        return cls(
            level=one_of("level", _first(level, config.level, cls.level), LEVELS),
            seed=_first(seed, config.seed, cls.seed),
            timeout=_first(timeout, config.timeout, cls.timeout),
            vary=_first(vary, config.vary, cls.vary),
            memory_limit=memory_limit or cls.memory_limit,
            giant_memory_limit=memory_limit or cls.giant_memory_limit,
            known_failures=tuple(config.known_failures),
        )

    @property
    def most_input_bytes(self) -> int:
        return self.memory_limit // COPIES_IN_MEMORY

    def budget_for(self, op: Op) -> float:
        return self.budget or (math.inf if op.around is None else _BUDGET_OF_GUESSES)

    def ranks_for(self, op: Op) -> int:
        return (self.ranks or 1) if op.has_ranks else 1


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"--shard must be I/N with I from 1 to N, not {text!r}")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Scope:
    """What narrows or replaces the cases of a level."""

    glob: str | None = None
    inputs: Sequence[Path] = ()
    shard: Shard | None = None
    fuzz_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.fuzz_seconds is not None:
            _require_seconds("--fuzz", self.fuzz_seconds)
            if self.inputs:
                raise UsageError("--inputs cannot be fuzzed")

    @property
    def is_narrowed(self) -> bool:
        return bool(self.glob or self.inputs or self.fuzz_seconds)

    def matches(self, case: Case) -> bool:
        return self.glob is None or case.id == self.glob or fnmatchcase(case.id, self.glob)

    def in_shard(self, op: Op, case: Case) -> bool:
        return self.shard is None or int(short_hash(op.name, case.id), 16) % self.shard.count == self.shard.number - 1


def _first(chosen: T | None, configured: T | None, default: T) -> T:
    return next(value for value in (chosen, configured, default) if value is not None)


def require_percentage(min_coverage: float | None) -> None:
    if min_coverage is not None and not 0 <= min_coverage <= 100:
        raise UsageError(f"--min-coverage must be a percentage from 0 to 100, not {min_coverage:g}")


def _require_seconds(flag: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise UsageError(f"{flag} must be a number of seconds above zero, not {value:g}")
