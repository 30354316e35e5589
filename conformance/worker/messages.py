"""What the runner and a worker say to each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from conformance.model.argument import Argument
from conformance.model.call import Arguments, Setup
from conformance.model.implementation import Loader
from conformance.model.target import Target
from conformance.worker.parcel import Parcel


@dataclass(frozen=True)
class Open:
    target: Target
    rank: int = 0
    ranks: int = 1
    meeting_place: Path | None = None


@dataclass(frozen=True)
class Load:
    key: str
    op: str
    source: str | Parcel | Loader | Callable[..., Any]
    arguments: Sequence[Argument]
    returns: Sequence[str] | None  # None takes whatever tensors come back
    mode: str = "eager"
    compile_options: Mapping[str, Any] | None = None
    uses_collectives: bool = False


@dataclass(frozen=True)
class Calls:
    key: str
    calls: Sequence[tuple[Arguments, bool]]  # each with whether it gets new buffers
    setup: Setup


class Reply(Enum):
    READY = auto()
    UNAVAILABLE = auto()
    REFUSED = auto()
    CALLING = auto()
    COMPILING = auto()
    OBSERVED = auto()
    RAISED = auto()
    # The runner's own words for a worker that says nothing.
    DIED = auto()
    SILENT = auto()


Request = Open | Load | Calls
Message = tuple[Reply, Any]
