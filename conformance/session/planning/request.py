"""The validated, frozen description of a run. Every front builds one, and nothing else."""

import os
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from conformance.declaration.discovery import own_file
from conformance.files.config import Config, project_folder
from conformance.session.planning.implementations import is_stage_override
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.planning.subject import OtherSubject, Subject
from conformance.spec.case import GIANT, GIVEN, RECORDED, Case
from conformance.workers.loading.sources import join_source, split_source


@dataclass(frozen=True, eq=False)
class Request:
    selection: Selection
    scope: Scope = field(default_factory=Scope)
    settings: Settings = field(default_factory=Settings)
    folder: Path = field(default_factory=Path.cwd)  # the working directory

    @property
    def config(self) -> Config:
        return self.selection.config

    @cached_property
    def project(self) -> Path:
        """The project's folder. Stored paths are relative to it, so that they mean the same in another checkout."""
        return project_folder(self.folder)

    def shown(self, path: Path) -> str:
        """Return the path as it would be typed in the working directory. Only one outside the project is absolute."""
        full = (self.folder / path).resolve()
        return os.path.relpath(full, self.folder) if full.is_relative_to(self.project) else str(path)

    def portable(self, path: Path) -> str:
        """Return the path relative to the project, if it is inside, as any checkout would name it."""
        return str(path.relative_to(self.project) if path.is_relative_to(self.project) else path)

    def rerun_command(self, subject: Subject, case: Case) -> str | None:
        """Return the command that runs this one case again.

        None for the op of a `check` and for a try of the search, which have no name. Their bundles replay.
        """
        if case.edits or (subject.op.has_open_signature and not subject.op.capture):
            return None
        words = ["conformance", "run", subject.op.name]
        for flag, value in (*self._subject_options(subject), self._case_option(case), *self._setting_options()):
            words += [flag, str(value)]
        if self.settings.probe:
            words.append("--probe")
        if subject.is_sanitized:
            words.append("--sanitize")
        if self.settings.vary and subject.op.capture and GIVEN not in case.tags:
            words.append("--vary")
        if self.settings.bench:
            words.append("--bench")
        if GIANT in case.tags:
            words.append("--giant")
        return shlex.join(words)

    def _subject_options(self, subject: Subject) -> list[tuple[str, object]]:
        selection, implementation = self.selection, subject.implementation
        op_file = subject.op.capture.folder if subject.op.capture else own_file(subject.op)
        op_paths = dict.fromkeys(map(self.shown, [*filter(None, [op_file]), *selection.op_paths]))
        options: list[tuple[str, object]] = [("--ops", path) for path in op_paths]
        options += [("--impl", self._named(subject)), ("--target", subject.target)]
        options += [("--impl", ref) for ref in selection.impls if is_stage_override(ref)]
        if subject.mode != "eager" or tuple(implementation.modes) != ("eager",):
            options.append(("--mode", subject.mode))
        if selection.recording:
            options.append(("--reference", selection.reference))
        elif isinstance(subject.expected_from, OtherSubject):
            reference = subject.expected_from.subject
            options.append(("--reference", reference.target))
            if reference.implementation.name != implementation.name:
                options.append(("--reference-impl", self._named(reference)))
        return options

    def _named(self, subject: Subject) -> str:
        implementation, source = subject.implementation, subject.source_text
        declared = (*subject.op.implementations, *subject.stages.configured.get(subject.op.name, ()))
        if source is None or ":" in implementation.name or implementation in declared:
            return implementation.name
        place, name = split_source(source)
        return join_source(place, self.shown(place), name) if isinstance(place, Path) else source

    def _case_option(self, case: Case) -> tuple[str, object]:
        return (
            ("--case", case.id) if case.path is None or RECORDED in case.tags else ("--inputs", self.shown(case.path))
        )

    def _setting_options(self) -> list[tuple[str, object]]:
        """Return the options that repeat this run's settings.

        One is left out only where neither the default nor the config could give it another value.
        """
        settings, usual, configured = self.settings, Settings(), Settings.configured(self.config)
        options: list[tuple[str, object]] = []
        for name in ("level", "seed", "ranks", "timeout"):
            value = getattr(settings, name)
            if value != getattr(usual, name) or value != getattr(configured, name):
                options.append((f"--{name}", value))
        options += [("--skip-check", check) for check in sorted(settings.skipped_checks)]
        if self.scope.fuzz_seconds:
            options.append(("--fuzz", self.scope.fuzz_seconds))
        file = self.config.file
        if file is not None and (self.folder / file).resolve() != self.project / "conformance.toml":
            options.append(("--config", self.shown(file)))
        return options
