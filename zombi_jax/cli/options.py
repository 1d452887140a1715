"""Flags that several commands share, and how their text is read."""

import sys
import warnings
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from zombi_jax.species import SpeciesTrees

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the run.", show_default=False)]
TreeFile = Annotated[
    Path | None, typer.Option("--tree", metavar="FILE", help="Use the dated trees of a Newick or NEXUS file.")
]
Ragged = Annotated[
    str | None,
    typer.Option(
        "--ragged", metavar="extinct|extend", help="With --tree: what to do with tips that stop short."
    ),
]


def trees_from_flags(tree: Path | None, ragged: str | None) -> "SpeciesTrees | None":
    """The trees that `--tree` and `--ragged` ask for, if any."""
    from zombi_jax.species import read_trees

    if tree is None:
        if ragged is not None:
            raise ValueError("--ragged applies only to trees that are read; give --tree FILE too")
        return None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        trees = read_trees(tree, ragged=ragged)
    for note in notes:
        print(f"Note: {note.message}", file=sys.stderr)
    return trees


def _reporting(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    """Make a reader's `ValueError` an error of its flag. Defaults are passed in too, and are not text."""

    def parser(text: Any) -> Any:
        try:
            return read(text) if isinstance(text, str) else text
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def _text_form(text: str) -> Any:
    from zombi_jax.rates import parse

    return parse(text)


def _whole(text: str) -> int:
    try:
        number = Decimal(text)
        if number.adjusted() < 30 and number == number.to_integral_value() and number.is_finite():
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a whole number such as 1000000 or 1e6")


def _ids(text: str) -> int | range:
    start, colon, stop = text.partition(":")
    if colon and not stop:
        raise ValueError(f"{text!r} needs a STOP after the colon")
    return range(_whole(start or "0"), _whole(stop)) if colon else _whole(text)


def value_flag(metavar: str, help: str) -> Any:
    """A flag in the text form: a rate, a number, or a list with one number per replicate."""
    return typer.Option(parser=_reporting(_text_form), metavar=metavar, help=help)


def whole_flag(help: str) -> Any:
    """A flag that takes one whole number."""
    return typer.Option(parser=_reporting(_whole), metavar="N", help=help)


def ids_flag(help: str) -> Any:
    """A flag that takes a count, or the ids from START up to but without STOP."""
    return typer.Option(parser=_reporting(_ids), metavar="N|START:STOP", help=help)
