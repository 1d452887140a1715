"""The `zombi-jax` program: it gathers the commands, stops cleanly on a signal, and prints errors."""

import os
import signal
import sys
import threading
import warnings
from concurrent.futures import CancelledError
from traceback import walk_stack
from types import FrameType
from typing import Annotated

import typer

import zombi_jax
from zombi_jax.cli.cache import keep_compilations
from zombi_jax.cli.compare import compare
from zombi_jax.cli.export import export
from zombi_jax.cli.levels import COMMANDS
from zombi_jax.cli.plot import plot
from zombi_jax.cli.run import run
from zombi_jax.cli.status import status
from zombi_jax.cli.validate import validate

# The errors that a user can mend, which are printed without a traceback.
_MENDABLE = ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError, zombi_jax.LimitError
_signals: list[int] = []  # those received so far


def _print_version(asked: bool) -> None:
    if asked:
        print(zombi_jax.__version__)
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Simulate evolution exactly, millions of replicates at a time."""
    keep_compilations()


def program() -> typer.Typer:
    """Build the program. Its flags come from the models defined so far, including any of the user's own."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    app.command()(run)
    for command in COMMANDS:
        command().add_to(app)
    for function in status, export, plot, compare, validate:
        app.command()(function)
    return app


def _signal_again() -> None:
    """Send this process its last signal again in a moment, when it may be possible to act on it."""
    threading.Timer(0.01, os.kill, (os.getpid(), _signals[-1])).start()


def _stop(number: int, frame: FrameType | None) -> None:
    """The handler of SIGINT and SIGTERM. It exits by an exception, with the shell's usual status."""
    _signals.append(number)
    # An exception can crash a compiled module that is being imported, so wait until the import is over.
    if any(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in walk_stack(frame)):
        _signal_again()
    else:
        sys.exit(128 + number)


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Send a signal again if Python dropped the exception that it caused.

    That happens when the signal arrives during JAX's callback for the garbage collector.
    """
    if lost.exc_type is SystemExit and _signals:
        _signal_again()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    """Run the command line. A failure that the user can mend becomes one message on stderr."""
    # Ctrl-C and a scheduler's SIGTERM leave by an exception, which lets the parts under way be stored.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _stop)
    sys.unraisablehook = _repeat_lost_signal
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"  # without our file and line
    try:
        program()(prog_name="zombi-jax")
    except SystemExit as error:
        print(*getattr(error, "__notes__", ()), end="\n" * hasattr(error, "__notes__"), file=sys.stderr)
        raise
    except Exception as error:
        is_of_dask = type(error).__module__.startswith("distributed") or isinstance(error, CancelledError)
        if not (is_of_dask or isinstance(error, _MENDABLE)):
            raise
        cause = (
            f"the cluster failed: {str(error) or 'its scheduler is gone'}"
            if is_of_dask
            else str(error) or "out of memory"
        )
        sys.exit("\n".join([f"Error: {cause}", *getattr(error, "__notes__", ())]))
    finally:
        # The command may have ended before a repeated signal arrived.
        if _signals:
            sys.exit(128 + _signals[0])
