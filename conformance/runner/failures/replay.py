"""Finding the op and the implementation that a bundle names, on what may be another machine."""

from collections.abc import Sequence
from pathlib import Path

from conformance.model.errors import UsageError
from conformance.planning.selection import Selection
from conformance.planning.settings import Subject
from conformance.stored.bundle import Origin
from conformance.stored.config import Config


def subject_of(
    origin: Origin, impl: str | None, target: str | None, op_paths: Sequence[Path], config: Config
) -> Subject:
    if origin.op_file and origin.op not in Selection(op_paths=op_paths, config=config).own_ops():
        if not Path(origin.op_file).is_file():
            raise UsageError(f"the op {origin.op} was declared in {origin.op_file}; say where it is now with --ops")
        op_paths = [*op_paths, Path(origin.op_file)]
    stages = [] if impl else [f"{stage}={source}" for stage, source in origin.stage_sources.items()]
    # A path as it was typed follows the project to another folder, and the full path serves from anywhere else.
    refs = [impl] if impl else [origin.impl, *filter(None, [origin.impl_source])]
    problems = []
    for ref in refs:
        selection = Selection(
            [origin.op],
            [ref, *stages],
            [target or origin.target],
            None if target else origin.mode,
            op_paths=op_paths,
            config=config,
        )
        try:
            if subjects := selection.subjects():
                return subjects[0]
            problems.append(f"{ref} does not run on {target or origin.target}")
        except UsageError as error:
            problems.append(str(error))
    raise UsageError(problems[-1] + ("" if impl else "; name an implementation with --impl"))
