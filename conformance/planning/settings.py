"""What a run is about, and how it is carried out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.model.implementation import Implementation
from conformance.model.op import Op
from conformance.model.result import KnownFailure, Result, SubjectKey
from conformance.model.target import Target
from conformance.stored.config import Config
from conformance.stored.recording import Recording

NUMPY_REFERENCE = "numpy"
STORED_REFERENCE = "stored outputs"


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    seed: int = 0
    timeout: float = 60.0
    ranks: int | None = None
    skipped_checks: frozenset[str] = frozenset()
    in_process: bool = False
    out: Path = Path(".conformance")
    memory_limit: int = 8 << 30
    known_failures: tuple[KnownFailure, ...] = ()
    job: int = 0  # parallel jobs each take another device
    extra_flags: tuple[str, ...] = ()  # what else a command needs to rerun a case

    @classmethod
    def configured(cls, config: Config, **chosen: Any) -> "Settings":
        """What the user chose, then the config, then the defaults. None is no choice."""
        limit = config.memory_limit_mb and config.memory_limit_mb << 20
        stated = {"level": config.level, "seed": config.seed, "timeout": config.timeout, "memory_limit": limit}
        values: dict[str, Any] = {
            name: value for source in (stated, chosen) for name, value in source.items() if value is not None
        }
        return cls(known_failures=tuple(config.known_failures), **values)

    @property
    def flags(self) -> list[str]:
        options = {"--level": self.level, "--seed": self.seed, "--ranks": self.ranks, "--timeout": self.timeout}
        usual = {"--level": Settings.level, "--seed": Settings.seed, "--timeout": Settings.timeout}
        flags = [word for flag, value in options.items() if value != usual.get(flag) for word in (flag, str(value))]
        flags += [word for check in sorted(self.skipped_checks) for word in ("--skip-check", check)]
        return [*flags, *self.extra_flags]


@dataclass(frozen=True, eq=False)
class Subject:
    """One implementation of one op, on one target and in one mode."""

    op: Op
    implementation: Implementation
    target: Target
    mode: str = "eager"
    reference: "Subject | Recording | None" = None  # None is the op's own
    stages: Mapping[str, tuple[Implementation, ...]] = field(default_factory=dict)  # the user's, for a graph's stages

    @property
    def is_staged(self) -> bool:
        return self.op.wiring is not None and self.implementation.source is None

    @property
    def reference_name(self) -> str:
        if isinstance(self.reference, Subject):
            other = self.reference.implementation
            # A bare `numpy` is the op's own reference.
            is_plain = other is self.implementation and str(self.reference.target) != NUMPY_REFERENCE
            return str(self.reference.target) + ("" if is_plain else f" ({other.name})")
        if isinstance(self.reference, Recording):
            return f"a recording of {self.reference.target}"
        return NUMPY_REFERENCE

    @property
    def key(self) -> SubjectKey:
        return SubjectKey(self.op.name, self.implementation.name, str(self.target), self.mode)

    def result(self, check: str, status: str, message: str, case: str | None = None) -> Result:
        return Result(*self.key, case, check, status, message=message)
