"""Finding the very op and kernel that a bundle names, in what may be another checkout on another machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.backends.lookup import resolve_target
from conformance.declaration.discovery import ops_in, pick_op
from conformance.declaration.validation import validate_implementation
from conformance.files.bundle import Origin, read_origin
from conformance.files.config import Config, project_folder
from conformance.files.examples import inferred_op
from conformance.session.planning.implementations import anywhere
from conformance.session.planning.plan import Plan, make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.spec.errors import UsageError
from conformance.spec.implementation import REFERENCE, Implementation
from conformance.spec.op import Op
from conformance.workers.loading.sources import source_text, split_source


@dataclass(frozen=True)
class Replay:
    """What the user asked to replay. An option that is None keeps what the bundle says."""

    bundle: Path
    config: Config
    op_paths: Sequence[Path] = ()
    impl: str | None = None
    target: str | None = None
    timeout: float | None = None
    in_process: bool = False


def plan_replay(replay: Replay) -> Plan:
    origin = read_origin(replay.bundle)
    # A replay answers one question, so nothing is excused and nothing else is required.
    config = replace(replay.config, known_failures=(), required_targets=(), required_implementations=())
    finder = _Finder(origin, replay.bundle)
    op, op_paths = finder.op(Selection(op_paths=replay.op_paths, config=config))
    selection = Selection([op], op_paths=op_paths, config=config)
    target = resolve_target(replay.target or origin.target)
    if replay.impl:
        impls: list[str | Implementation] = [replay.impl]
    else:
        stages = [f"{stage}={finder.required_source(source)}" for stage, source in origin.stage_sources.items()]
        impls = [finder.implementation(op, selection.stages.configured.get(op.name, ())), *stages]
    # Another backend may have no compiled mode.
    mode = origin.mode if target.backend == origin.target.partition(":")[0] else "eager"
    settings = replace(
        Settings.configured(config, timeout=origin.timeout if replay.timeout is None else replay.timeout),
        ranks=origin.ranks,
        in_process=replay.in_process,
        sanitize=origin.sanitize and not replay.in_process,
        explain=False,
    )
    selection = replace(selection, impls=impls, targets=[str(target)], mode=mode)
    return make_plan(Request(selection, Scope(inputs=[replay.bundle]), settings))


class _Finder:
    def __init__(self, origin: Origin, bundle: Path) -> None:
        self._origin = origin
        bundle = bundle.resolve()
        written_from = [(bundle / origin.project).resolve()] if origin.project else []
        #: The folders that the project may be in, the likeliest first.
        self._projects = [project_folder(Path.cwd()), Path.cwd(), *written_from, project_folder(bundle)]
        sources = filter(None, [origin.impl_source, *origin.stage_sources.values()])
        files = [*filter(None, [origin.op_file]), *(split_source(source)[0] for source in sources)]
        # A folder that has only some of the files is likely another project.
        self._projects.sort(key=lambda folder: -sum((folder / file).exists() for file in files))

    def op(self, selection: Selection) -> tuple[Op, Sequence[Path]]:
        """The op, and the paths in which a run would find it."""
        origin, op_paths = self._origin, selection.op_paths
        if origin.signature:
            return inferred_op(origin.op, origin.signature), op_paths
        if origin.op in ops_in(op_paths):
            return selection.own_ops[origin.op], op_paths
        if origin.op_file is None:
            return pick_op(origin.op, {}), op_paths
        if origin.op in selection.own_ops:
            return selection.own_ops[origin.op], op_paths
        if (file := self._file(Path(origin.op_file))) is None:
            raise UsageError(f"the op {origin.op} was declared in {origin.op_file}; say where it is now with --ops")
        declared = ops_in([file])
        if origin.op not in declared:
            raise UsageError(f"{file} does not declare the op {origin.op}; say where it is now with --ops")
        return declared[origin.op], [*op_paths, file]

    def implementation(self, op: Op, configured: Sequence[Implementation]) -> Implementation:
        """Find the implementation that the bundle was made with. Its name alone may stand for another kernel here."""
        origin = self._origin
        own = [each for each in (*op.implementations, Implementation(REFERENCE)) if each.name == origin.impl]
        # In the first release, a bundle with no source was of an op's own implementation, or of none that can be found.
        if own and (origin.is_ops_own or (origin.is_ops_own is None and origin.impl_source is None)):
            return own[0]
        namesakes = [*(each for each in configured if each.name == origin.impl), *own]
        texts = [text for text in (origin.impl_source, origin.impl) if text and ":" in text]
        if source := next(filter(None, map(self._source, texts)), None):
            return next((each for each in namesakes if each.source == source), None) or self._rebuilt(op, source)
        # The first release stored absolute paths, which mean nothing in another checkout.
        if origin.is_ops_own is None:
            for each in namesakes:
                if Path(source_text(each.source) or "").name == Path(origin.impl_source or "").name:
                    return each
        where = f" was {origin.impl_source}, which" if origin.impl_source else ""
        raise UsageError(f"the kernel {origin.impl}{where} cannot be found here; name an implementation with --impl")

    def required_source(self, source: str) -> str:
        if (found := self._source(source)) is None:
            raise UsageError(f"the stage kernel {source} cannot be found here; replay from the project's folder")
        return found

    def _rebuilt(self, op: Op, source: str) -> Implementation:
        origin = self._origin
        implementation = Implementation(
            origin.impl,
            source,
            anywhere(),
            compile_options=origin.compile_options,
            tolerance=origin.tolerance,
            allowance=origin.allowance,
        )
        validate_implementation(op, implementation)
        return implementation

    def _source(self, source: str) -> str | None:
        place, name = split_source(source)
        if not isinstance(place, Path):
            return source
        file = self._file(place)
        return None if file is None else f"{file}:{name}"

    def _file(self, path: Path) -> Path | None:
        return next((file.resolve() for folder in self._projects if (file := folder / path).exists()), None)
