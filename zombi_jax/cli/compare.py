"""The command `zombi-jax compare`, which prints the distances between trees."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import zombi_jax
from zombi_jax.cli.options import ids_flag


def _opened(path: Path, replicates: int | range | None) -> Any:
    """The replicates of a stored level that have these ids, or else the path of a file as it is."""
    import numpy as np

    from zombi_jax.results.ensemble import is_among

    if not path.is_dir():
        return path
    result = zombi_jax.load(path)
    if replicates is None:
        return result
    rows = is_among(result.replicate_ids, range(replicates) if isinstance(replicates, int) else replicates)
    if not np.any(rows):
        raise ValueError(f"{path} has none of the replicates that --replicates asks for")
    return result[rows]


def compare(
    first: Annotated[
        Path, typer.Argument(metavar="TRUE", help="A stored level, such as DIR/genomes, or a file of trees.")
    ],
    others: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[OTHER]...",
            help="Another level, or files of trees.  [default: the species trees that TRUE ran on]",
        ),
    ] = None,
    rooted: Annotated[bool, typer.Option("--rooted", help="Compare clades, and not splits.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Compare trees with different tips on those that they share.")
    ] = False,
    replicates: Annotated[
        Any, ids_flag("Of stored levels, only the ids below N, or from START up to but without STOP.")
    ] = None,
) -> None:
    """Print the Robinson-Foulds and branch-score distances between trees, as a TSV table.

    Trees are paired in order, and a single tree goes with all. The trees of gene families are found by the
    names of their genes. The column `tree` is the family or the locus.
    """
    import numpy as np

    from zombi_jax.io import text
    from zombi_jax.stats.distances import tree_distances

    sides: list[Any] = [
        _opened(first, replicates),
        _opened(others[0], replicates) if others and not others[1:] else others,
    ]
    if replicates is not None and not any(hasattr(side, "replicate_ids") for side in sides):
        raise ValueError("--replicates selects from a stored level, but only files were given")
    distances = tree_distances(sides[0], sides[1] or None, rooted=rooted, prune=prune)
    pairs, count = np.nonzero(~np.isnan(distances.rf)), len(distances.rf)
    if not len(pairs[0]):
        raise ValueError("no two trees can be compared: they share no tips, or have a species more than once")
    stored = (side.replicate_ids for side in sides if len(getattr(side, "replicate_ids", ())) == count)
    columns = dict(
        zip(("replicate", "tree"), (next(stored, np.arange(count))[pairs[0]], *pairs[1:]), strict=False)
    )
    columns |= {name: values[pairs] for name, values in distances._asdict().items()}
    print(*columns, sep="\t")
    sys.stdout.write(str(text.as_bytes(text.tsv_lines(*map(text.digits, columns.values()))), "ascii"))
