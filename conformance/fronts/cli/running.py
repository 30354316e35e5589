"""`run`, `replay` and `record`."""

import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import console, finish, print_line, progress_bar
from conformance.model.case import LEVELS
from conformance.model.errors import UsageError
from conformance.model.implementation import MODES
from conformance.model.result import SKIPPABLE_CHECKS
from conformance.model.text import counted

if TYPE_CHECKING:
    from conformance.reports.files import ReportFiles
    from conformance.runner.run import Job


def run(
    ops: options.Ops = None,
    target: Annotated[list[str] | None, Option(metavar="T", help="Such as paddle:xpu:0. Default: all.")] = None,
    impl: options.Impls = None,
    reference: Annotated[
        str | None, Option(metavar="T", help="Take expected values from this target, or from a recording.")
    ] = None,
    reference_impl: Annotated[str | None, Option(metavar="REF", help="The implementation to run there.")] = None,
    mode: Annotated[str | None, Option(metavar="eager|compiled", help="Default: as declared.")] = None,
    skip_check: Annotated[list[str] | None, Option(metavar="NAME", help=", ".join(SKIPPABLE_CHECKS))] = None,
    in_process: options.InProcess = False,
    fuzz: Annotated[float | None, Option(metavar="SECONDS", help="Search random cases for this long.")] = None,
    level: options.Level = None,
    case: options.CaseGlob = None,
    seed: options.Seed = None,
    inputs: options.Inputs = None,
    ranks: options.Ranks = None,
    timeout: options.Timeout = None,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop after the first failing case.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N, counting from 1.")] = None,
    jobs: Annotated[int, Option("-j", "--jobs", metavar="N", min=1, max=256, help="Parallel jobs.")] = 1,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
    out: Annotated[Path, Option(metavar="DIR", help="For bundles, and results.json.")] = Path(".conformance"),
    json_file: options.JsonFile = None,
    junit: options.JunitFile = None,
    html: options.HtmlFile = None,
    markdown: options.MarkdownFile = None,
) -> None:
    """Check implementations against their ops' contracts."""
    from conformance.backends.lookup import resolve_target
    from conformance.planning.schedule import Scope
    from conformance.planning.selection import Selection
    from conformance.planning.settings import Settings
    from conformance.reports.files import ReportFiles
    from conformance.runner.run import Job

    names, files = options.split_files(ops, inputs)
    config = options.load_config(config_file)
    mode = options.one_of("mode", mode, MODES)
    selection = Selection(names, impl or (), target or (), mode, reference, reference_impl, op_paths or (), config)
    if files and (fuzz or len(selection.chosen_ops()) > 1):
        raise UsageError("--inputs cannot be fuzzed" if fuzz else "name the one op that --inputs is for")
    if in_process and (jobs > 1 or (ranks or 1) > 1):
        raise UsageError("--in-process runs one job on one rank")
    if options.seconds("--fuzz", fuzz) and seed is None:
        seed = secrets.randbelow(1 << 31)
    passed_on = {"--reference": reference, "--reference-impl": reference_impl, "--config": config_file, "--fuzz": fuzz}
    stages = [("--impl", ref) for ref in impl or () if "=" in ref]
    settings = Settings.configured(
        config,
        level=options.one_of("level", level, LEVELS),
        seed=seed,
        timeout=options.seconds("--timeout", timeout),
        ranks=ranks,
        skipped_checks=frozenset(options.one_of("check", name, SKIPPABLE_CHECKS) for name in skip_check or ()),
        in_process=in_process,
        out=out,
        extra_flags=tuple(str(word) for pair in (*passed_on.items(), *stages) if pair[1] for word in pair),
    )
    options.require_writable(json_file, junit, html, markdown, out / "results.json")
    if fuzz:
        print_line(f"Fuzzing for {fuzz:g} s with seed {seed}.")
    job = Job(
        selection.subjects(),
        Scope(case, files, config.regressions, options.shard_of(shard), fuzz),
        settings,
        json_file or out / "results.json",
        [str(named) for named in selection.named_targets()],
        [str(resolve_target(required)) for required in config.required_targets],
        jobs,
        fail_fast,
    )
    _carry_out(job, ReportFiles(junit, html, markdown))


def replay(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="The folder that a failure named.")],
    impl: Annotated[str | None, Option(metavar="REF", help="Default: the one that failed.")] = None,
    target: Annotated[str | None, Option(metavar="T", help="Default: the one that it failed on.")] = None,
    timeout: options.Timeout = None,
    in_process: options.InProcess = False,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
    json_file: options.JsonFile = None,
) -> None:
    """Make a bundle's calls again."""
    from dataclasses import replace

    from conformance.planning.schedule import Scope
    from conformance.planning.settings import Settings
    from conformance.reports.files import ReportFiles
    from conformance.runner.failures.replay import subject_of
    from conformance.runner.run import Job
    from conformance.stored.bundle import read_bundle

    config = replace(options.load_config(config_file), known_failures=())
    settings = Settings.configured(config, timeout=options.seconds("--timeout", timeout), in_process=in_process)
    origin = read_bundle(bundle, settings.memory_limit).origin
    subject = subject_of(origin, impl, target, op_paths or (), config)
    settings = replace(settings, ranks=origin.ranks, timeout=timeout or origin.timeout)
    with tempfile.TemporaryDirectory() as scratch:
        results_file = json_file or Path(scratch, "results.json")
        job = Job([subject], Scope(inputs=[bundle]), settings, results_file, [str(subject.target)], explain=False)
        _carry_out(job, ReportFiles())


def record(
    ops: options.Ops = None,
    *,
    target: Annotated[str, Option(metavar="T", help="The target to record.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. Pass it to run --reference.")],
    impl: Annotated[str | None, Option(metavar="REF", help="Default: the first that runs there.")] = None,
    level: options.Level = None,
    case: options.CaseGlob = None,
    seed: options.Seed = None,
    inputs: options.Inputs = None,
    ranks: options.Ranks = None,
    timeout: options.Timeout = None,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Save one target's outputs, as a reference for another machine."""
    from conformance.planning.schedule import Scope
    from conformance.planning.selection import Selection
    from conformance.planning.settings import Settings
    from conformance.runner.record import record as record_outputs

    names, files = options.split_files(ops, inputs)
    config = options.load_config(config_file)
    selection = Selection(names, [impl] if impl else (), [target], "eager", op_paths=op_paths or (), config=config)
    level, timeout = options.one_of("level", level, LEVELS), options.seconds("--timeout", timeout)
    settings = Settings.configured(config, level=level, seed=seed, ranks=ranks, timeout=timeout)
    with progress_bar() as progress:
        count = record_outputs(selection.subjects(), Scope(case, files, config.regressions), settings, out, progress)
    print_line(f"Recorded {counted(count, 'case')} in {out}.")


def _carry_out(job: "Job", files: "ReportFiles") -> NoReturn:
    from conformance.reports.overview import Overview
    from conformance.reports.terminal import print_overview
    from conformance.runner.run import run_job

    with progress_bar(enabled=not job.settings.in_process) as progress:
        results = run_job(job, progress)
    overview = Overview(results)
    problems = overview.problems(whole=False)
    files.write(results, overview, problems)
    print_overview(console(), overview)
    finish(problems, overview.exit_status(problems))
