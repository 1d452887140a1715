"""The command `zombi-jax validate`, which checks this installation, a trace or a generator."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from zombi_jax.cli.options import LoopMode, Seed, Workers, whole_flag
from zombi_jax.execution import Execution
from zombi_jax.io.files import free_path
from zombi_jax.verdicts import EVENTS, FAILED, LEVEL, PASSED, TOLERANCE, TOO_LITTLE

_EXIT_CODES = {PASSED: 0, FAILED: 3, TOO_LITTLE: 4}


def _file(help: str) -> OptionInfo:
    return typer.Option(metavar="FILE", help=help)


def validate(
    trace: Annotated[Path | None, _file("Check this trace of any simulator: .csv, .tsv or .parquet.")] = None,
    generator: Annotated[
        Path | None, _file("Check against this generator: .csv, .tsv, .npy, .npz or .mtx.")
    ] = None,
    total_time: Annotated[
        float | None, typer.Option(metavar="TIME", help="The length of a run of the generator.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="STATE", help="The number or the label of the chain's first state.  [default: 0]"
        ),
    ] = None,
    events: Annotated[
        int | None, whole_flag(f"Simulate at least this many events.  [default: {EVENTS}]")
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this built-in case. Repeatable.")
    ] = None,
    seed: Seed = None,
    level: Annotated[float, typer.Option(metavar="P", help="The chance of any false alarm.")] = LEVEL,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="X", help="The relative rounding error allowed in a trace's total rate and clock."
        ),
    ] = TOLERANCE,
    json: Annotated[Path | None, _file("Save the report as JSON.")] = None,
    html: Annotated[Path | None, _file("Save the report as a page with plots.")] = None,
    mode: LoopMode = "auto",
    workers: Workers = None,
    force: Annotated[bool, typer.Option("--force", help="Replace earlier reports.")] = False,
) -> None:
    """Check the installed simulator on this machine, or a trace, or a generator.

    With --generator alone, its chain is simulated and checked. With --trace too, the trace is checked
    against it. The exit status is 0 for a pass, 3 for a failed check and 4 for too little data.
    """
    from zombi_jax import validate as checks
    from zombi_jax.gillespie import MarkovChain
    from zombi_jax.io.matrices import read_matrix

    for flag, given, usable, where in (
        ("--total-time", total_time, generator, "with --generator"),
        ("--start", start, generator and not trace, "with --generator and without --trace"),
        ("--events", events, not trace, "without --trace"),
        ("--case", case or None, not trace and not generator, "without --trace and --generator"),
    ):
        if given is not None and not usable:
            raise ValueError(f"{flag} has a meaning only {where}")
    paths = [free_path(path, force) for path in (json, html) if path] + [
        path for path in (trace, generator) if path
    ]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--json, --html, --trace and --generator must name different files")
    matrix = None if generator is None else read_matrix(generator)
    count = EVENTS if events is None else events
    settings: dict[str, Any] = {"seed": seed, "level": level, "execution": Execution(mode, workers=workers)}
    if trace and generator:
        report = checks.check_ensemble(trace, matrix, total_time=total_time, level=level, tolerance=tolerance)
    elif trace:
        report = checks.check_trace(trace, level=level, tolerance=tolerance)
    elif generator:
        chain = MarkovChain(matrix, int(start) if start and start.isdecimal() else start or 0)
        if total_time is None:
            raise ValueError("--generator needs --total-time, the length of each replicate")
        report = checks.check_process(chain, total_time, events=count, generator=matrix, **settings)
    else:
        report = checks.check_installation(count, cases=case, **settings)

    print(report)
    if report.about:
        print(", ".join(f"{key} {text}" for key, text in report.about.items()))
    if json:
        report.write_json(json, overwrite=force)
    if html:
        report.write_html(html, overwrite=force)
    raise typer.Exit(_EXIT_CODES[report.verdict])
