"""From `conformance.suite(...)` to pytest's parameters."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from conformance.backends.lookup import resolve_target
from conformance.model.case import LEVELS, Case
from conformance.model.errors import UsageError, unknown_name
from conformance.model.op import Op
from conformance.model.result import Result
from conformance.model.text import printable
from conformance.planning.schedule import Scope, plan_tasks
from conformance.planning.selection import ImplementationRef, Selection
from conformance.planning.settings import Settings, Subject
from conformance.stored.config import find_config, read_config


@dataclass(frozen=True)
class Plan:
    """What the tests of one suite share."""

    settings: Settings
    named_targets: list[str]
    required_targets: list[str]
    notes: list[Result]


@dataclass(frozen=True, repr=False)
class CaseTest:
    subject: Subject
    case: Case
    plan: Plan

    @property
    def id(self) -> str:
        subject = self.subject
        mode = [] if subject.mode == "eager" else [subject.mode]
        return "-".join([subject.op.name, subject.implementation.name, str(subject.target), *mode, self.case.id])


@dataclass(frozen=True)
class Suite:
    ops: Sequence[str | Path | Op]
    impls: Sequence[ImplementationRef]
    targets: Sequence[str]
    level: str
    folder: Path  # of the test file

    def test(self, caller: Mapping[str, Any]) -> Callable[..., None]:
        def test(conformance_test: CaseTest, conformance_runner: Any, subtests: pytest.Subtests) -> None:
            __tracebackhide__ = True
            conformance_runner.run(conformance_test, subtests)

        test.__module__ = caller.get("__name__", test.__module__)
        vars(test)["conformance_suite"] = self
        return test

    def tests(self, config: pytest.Config) -> list[CaseTest]:
        try:
            return self._tests(config)
        except UsageError as error:
            raise pytest.Collector.CollectError(printable(f"conformance.suite: {error}")) from None

    def _tests(self, pytest_config: pytest.Config) -> list[CaseTest]:
        def option(name: str) -> Any:
            return pytest_config.getoption(f"--conformance-{name}")

        if self.level not in LEVELS:
            raise unknown_name("level", self.level, LEVELS)
        config = read_config(Path(option("config"))) if option("config") else find_config(self.folder.resolve())
        ops = [str(op.resolve()) if isinstance(op, Path) else op for op in self.ops]
        selection = Selection(ops, [self._located(ref) for ref in self.impls], self.targets, config=config)
        settings = Settings.configured(
            config,
            level=option("level") or self.level,
            out=Path(option("out")),
            job=int(os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw") or 0),
            **{name.replace("-", "_"): option(name) for name in ("seed", "ranks", "timeout", "in-process")},
        )
        subjects = selection.subjects()
        for subject in subjects:
            if not subject.op.has_reference and subject.reference is None:
                raise UsageError(f"{subject.op.name} has no NumPy reference, so it needs two targets to compare")
        tasks, notes = plan_tasks(subjects, Scope(regressions=config.regressions), settings)
        named = [str(target) for target in selection.named_targets()]
        if not tasks:
            raise UsageError("there is nothing to run: no op has an implementation")
        plan = Plan(settings, named, [str(resolve_target(target)) for target in config.required_targets], notes)
        return [CaseTest(subject, task.case, plan) for task in tasks for subject in task.subjects]

    def _located(self, ref: ImplementationRef) -> ImplementationRef:
        """A file is looked for in the working directory, and then beside the test file."""
        file, _, name = ref.rpartition(":") if isinstance(ref, str) else ("", "", "")
        if not file or Path(file).exists() or not (self.folder / file).is_file():
            return ref
        return f"{os.path.relpath(self.folder / file)}:{name}"
