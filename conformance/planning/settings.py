"""How a run is carried out, and which of its cases are wanted."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from conformance.model.case import LEVELS, Case
from conformance.model.errors import UsageError, one_of
from conformance.model.op import Op
from conformance.model.result import SKIPPABLE_CHECKS, KnownFailure
from conformance.model.text import short_hash
from conformance.stored.config import Config

_MOST_RANKS = 1024


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    seed: int = 0
    timeout: float = 60.0
    ranks: int | None = None
    skipped_checks: frozenset[str] = frozenset()
    in_process: bool = False
    probe: bool = False
    giant: bool = False
    vary: bool = False
    sanitize: bool = False
    jobs: int = 1
    fail_fast: bool = False
    explain: bool = True  # shrink and bundle the failures
    patience: int = 8  # crashes or hangs in a row, after which a subject may be given up on
    out: Path = Path(".conformance")
    memory_limit: int = 8 << 30
    known_failures: tuple[KnownFailure, ...] = ()

    def __post_init__(self) -> None:
        _require_seconds("--timeout", self.timeout)
        if self.ranks is not None and not 1 <= self.ranks <= _MOST_RANKS:
            raise UsageError(f"--ranks must be from 1 to {_MOST_RANKS}, not {self.ranks}")
        if self.in_process and self.sanitize:
            raise UsageError("--sanitize needs a worker, and --in-process has none")
        if self.in_process and (self.jobs > 1 or (self.ranks or 1) > 1):
            raise UsageError("--in-process runs one job on one rank")

    @classmethod
    def configured(cls, config: Config, **chosen: Any) -> "Settings":
        """What the user chose, then the config, then the defaults. None is no choice."""
        values: dict[str, Any] = {"level": config.level, "seed": config.seed, "timeout": config.timeout}
        values["known_failures"] = tuple(config.known_failures)
        if config.memory_limit_mb:
            values["memory_limit"] = config.memory_limit_mb << 20
        values |= {name: value for name, value in chosen.items() if value is not None}
        if values["level"] is not None:
            values["level"] = one_of("level", values["level"], LEVELS)
        checks = values.get("skipped_checks", ())
        values["skipped_checks"] = frozenset(one_of("check", name, SKIPPABLE_CHECKS) for name in checks)
        return cls(**{name: value for name, value in values.items() if value is not None})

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


def _require_seconds(flag: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise UsageError(f"{flag} must be a number of seconds above zero, not {value:g}")
