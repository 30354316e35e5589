"""`run`, `replay` and `record`."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import conclude, describe_trouble, print_line, progress_bar
from conformance.spec.errors import Inconclusive, UsageError, one_of
from conformance.spec.result import SKIPPABLE_CHECKS
from conformance.spec.text import counted

if TYPE_CHECKING:
    from conformance.reports.files import ReportFiles
    from conformance.session.planning.plan import Plan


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
    probe: Annotated[bool, Option("--probe", help="Add inputs that the op does not promise to take.")] = False,
    giant: Annotated[bool, Option("--giant", help="Add a case with a tensor of over 2^31 elements.")] = False,
    vary: options.Vary = None,
    sanitize: Annotated[bool, Option("--sanitize", help="Build C++ sources with AddressSanitizer and UBSan.")] = False,
    bench: Annotated[bool, Option("--bench", help="Time the kernels that passed.")] = False,
    fuzz: Annotated[float | None, Option(metavar="SECONDS", help="Try random cases, and search for new lines.")] = None,
    no_coverage: Annotated[bool, Option("--no-coverage", help="Trace no lines, and do not search for more.")] = False,
    min_coverage: options.MinCoverage = None,
    save_cases: Annotated[
        Path | None, Option(metavar="DIR", help="Save the inputs with which the search reached new lines.")
    ] = None,
    level: options.Level = None,
    case: options.CaseGlob = None,
    seed: options.Seed = None,
    inputs: options.Inputs = None,
    ranks: options.Ranks = None,
    timeout: options.Timeout = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="For each op and target. Default: 300 if it is varied, else none.")
    ] = None,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop after the first failing case.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N, counting from 1.")] = None,
    jobs: Annotated[int, Option("-j", "--jobs", metavar="N", min=1, max=256, help="Parallel jobs.")] = 1,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
    out: Annotated[Path, Option(metavar="DIR", help="For bundles, and results.json.")] = options.DEFAULT_OUT,
    json_file: options.JsonFile = None,
    junit: options.JunitFile = None,
    html: options.HtmlFile = None,
    markdown: options.MarkdownFile = None,
    lcov: options.LcovFile = None,
) -> None:
    """Check implementations against their ops' contracts."""
    from conformance.infer.captures import with_captured_ops_inferred
    from conformance.reports.files import ReportFiles
    from conformance.session.planning.plan import make_plan
    from conformance.session.planning.request import Request
    from conformance.session.planning.selection import Selection
    from conformance.session.planning.settings import Scope, Settings, Shard

    def plan() -> "Plan":
        if lcov and no_coverage:
            raise UsageError("--lcov needs the coverage that --no-coverage turns off")
        names, files = options.split_files(ops, inputs)
        config = options.load_config(config_file)
        selection = Selection(
            ops=names,
            impls=impl or (),
            targets=target or (),
            mode=mode,
            reference=reference or (None if reference_impl else config.located_reference),
            reference_impl=reference_impl,
            op_paths=op_paths or (),
            config=config,
        )
        scope = Scope(glob=case, inputs=files, shard=None if shard is None else Shard.parse(shard), fuzz_seconds=fuzz)
        chosen_seed = secrets.randbelow(1 << 31) if fuzz and seed is None else seed
        settings = replace(
            Settings.configured(config, level=level, seed=chosen_seed, timeout=timeout, vary=vary),
            budget=budget,
            ranks=ranks,
            skipped_checks=frozenset(one_of("check", name, SKIPPABLE_CHECKS) for name in skip_check or ()),
            in_process=in_process,
            probe=probe,
            giant=giant,
            sanitize=sanitize,
            bench=bench,
            coverage=not no_coverage,
            min_coverage=min_coverage,
            save_cases=save_cases,
            jobs=jobs,
            fail_fast=fail_fast,
            out=out,
        )
        if fuzz:
            print_line(f"Fuzzing for {fuzz:g} s with seed {settings.seed}.")
        return make_plan(with_captured_ops_inferred(Request(selection, scope, settings)))

    _carry_out(plan, ReportFiles(json_file, junit, html, markdown, lcov), usual_json=out / options.RESULTS_FILE)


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
    from conformance.reports.files import ReportFiles
    from conformance.session.runner.failures.replay import Replay, plan_replay

    def plan() -> "Plan":
        wanted = Replay(
            bundle=bundle,
            config=options.load_config(config_file),
            op_paths=op_paths or (),
            impl=impl,
            target=target,
            timeout=timeout,
            in_process=in_process,
        )
        return plan_replay(wanted)

    _carry_out(plan, ReportFiles(json_file))


def record(
    ops: options.Ops = None,
    *,
    target: Annotated[str, Option(metavar="T", help="The target to record.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. Pass it to run --reference.")],
    impl: Annotated[str | None, Option(metavar="REF", help="Default: the first that runs there.")] = None,
    vary: options.Vary = None,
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
    from conformance.infer.captures import with_captured_ops_inferred
    from conformance.session.planning.request import Request
    from conformance.session.planning.selection import Selection
    from conformance.session.planning.settings import Scope, Settings
    from conformance.session.runner.record import record as record_outputs

    names, files = options.split_files(ops, inputs)
    config = options.load_config(config_file)
    selection = Selection(
        ops=names, impls=[impl] if impl else (), targets=[target], mode="eager", op_paths=op_paths or (), config=config
    )
    settings = replace(Settings.configured(config, level=level, seed=seed, timeout=timeout, vary=vary), ranks=ranks)
    with progress_bar() as progress:
        request = Request(selection, Scope(glob=case, inputs=files), settings)
        count, left_out, shortfalls = record_outputs(request, out, progress, with_captured_ops_inferred)
    for reason in left_out:
        print_line(f"SKIP  {reason}")
    print_line(f"Recorded {counted(count, 'case')} in {out}.")
    if shortfalls:
        raise Inconclusive("\n".join(["a varied run against this recording will be inconclusive.", *shortfalls]))


def _carry_out(make_plan: Callable[[], "Plan"], files: "ReportFiles", usual_json: Path | None = None) -> NoReturn:
    """Make the plan, run it and exit. However it ends, from a refusal to a signal, reports are written and say so."""
    from conformance.reports.overview import Overview
    from conformance.session.runner.account import Ending
    from conformance.session.runner.interruptions import uninterrupted
    from conformance.session.runner.ledger import Ledger
    from conformance.session.runner.run import run_plan
    from conformance.workers.execution.pool import Pool

    results_file = files.json or usual_json
    ledger = Ledger(checkpoint=results_file)
    try:
        options.require_writable(*replace(files, json=results_file).paths)
        plan = make_plan()
        in_process = plan.request.settings.in_process
        with Pool(in_process) as pool, progress_bar(enabled=not in_process) as progress:
            run_plan(plan, ledger, pool, progress)
    except KeyboardInterrupt:
        ledger.end_early(Ending.INTERRUPTED)
    except Inconclusive as error:
        ledger.add_shortfall(str(error))
    except BaseException as error:
        ledger.add_gap(describe_trouble(error))
    with uninterrupted():
        results = ledger.close()
        # A request that is refused makes no file that the user did not ask for.
        conclude(results, Overview(results), replace(files, json=results_file) if ledger.has_plan else files)
