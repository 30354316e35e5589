"""From `conformance.suite(...)` to a request, and from its plan to pytest's parameters."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from conformance.files.config import Config, find_config, read_config
from conformance.infer.captures import with_captured_ops_inferred
from conformance.session.planning.implementations import ImplementationRef, is_name
from conformance.session.planning.plan import Plan, make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import Subject
from conformance.session.runner.entry import Slot
from conformance.session.runner.exits import no_early_exit
from conformance.spec.case import LEVELS, Case
from conformance.spec.errors import UsageError, one_of
from conformance.spec.op import Op
from conformance.spec.text import for_log


@dataclass(frozen=True, repr=False)
class CaseTest:
    subject: Subject
    case: Case
    plan: Plan

    @property
    def slot(self) -> Slot:
        return Slot(self.subject.key, self.case.id)

    @property
    def id(self) -> str:
        subject = self.subject
        mode = [] if subject.mode == "eager" else [subject.mode]
        return "-".join([subject.op.name, subject.implementation.name, str(subject.target), *mode, self.case.id])


@dataclass
class Suite:
    ops: Sequence[str | Path | Op]
    impls: Sequence[ImplementationRef]
    targets: Sequence[str]
    level: str
    folder: Path  # of the test file
    line: int
    is_collected: bool = False

    def test(self, caller: Mapping[str, Any]) -> Callable[..., None]:
        def test(conformance_test: CaseTest, conformance_runner: Any, subtests: "pytest.Subtests") -> None:
            __tracebackhide__ = True
            conformance_runner(subtests)

        test.__module__ = caller.get("__name__", test.__module__)
        vars(test)["conformance_suite"] = self
        return test

    def tests(self, config: pytest.Config) -> list[CaseTest]:
        self.is_collected = True
        try:
            with no_early_exit():
                plan = make_plan(with_captured_ops_inferred(self._request(config)))
            if not plan.tasks:
                raise UsageError("there is nothing to run: no implementation has a case")
        except UsageError as error:
            raise pytest.Collector.CollectError(for_log(f"conformance.suite: {error}")) from None
        return [CaseTest(subject, task.case, plan) for task in plan.tasks_with_searches for subject in task.subjects]

    def _request(self, pytest_config: pytest.Config) -> Request:
        config = config_under(pytest_config, self.folder)
        selection = Selection(
            ops=[str(op.resolve()) if isinstance(op, Path) else op for op in self.ops],
            impls=[self._located(ref) for ref in self.impls],
            targets=self.targets,
            reference=config.located_reference,
            config=config,
        )
        level = one_of("level", self.level, LEVELS)
        return Request(selection, settings=settings_under(pytest_config, config, level))

    def _located(self, ref: ImplementationRef) -> ImplementationRef:
        """Return `ref` with its file located: in the working directory, or else beside the test file."""
        if not isinstance(ref, str):
            return ref
        file, colon, name = ref.rpartition(":") if ":" in ref else (ref, "", "")
        if is_name(ref) or Path(file).exists() or not (self.folder / file).exists():
            return ref
        if file.isidentifier() and (self.folder / file / "__init__.py").exists():
            return ref
        return os.path.relpath(self.folder / file) + "/" * (self.folder / file).is_dir() + colon + name


def config_under(pytest_config: pytest.Config, folder: Path) -> Config:
    file = pytest_config.getoption("--conformance-config")
    return read_config(Path(file)) if file else find_config(folder.resolve())


def settings_under(pytest_config: pytest.Config, config: Config, level: str | None = None) -> Settings:
    def option(name: str) -> Any:
        return pytest_config.getoption(f"--conformance-{name}")

    return replace(
        Settings.configured(config, level=option("level") or level, seed=option("seed"), timeout=option("timeout")),
        ranks=option("ranks"),
        in_process=option("in-process"),
        probe=option("probe"),
        giant=option("giant"),
        sanitize=option("sanitize"),
        coverage=not option("no-coverage"),
        min_coverage=option("min-coverage"),
        out=Path(option("out")),
    )
