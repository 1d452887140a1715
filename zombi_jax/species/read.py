"""The public calls that read users' trees."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from zombi_jax.species.result import SpeciesTrees
from zombi_jax.store.origin import origin_of

if TYPE_CHECKING:
    from zombi_jax.trees.reading import FateRows


def tree_file_text(path: str | PathLike[str]) -> str:
    """The text of a file of trees."""
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8, and not compressed") from None


def _exported_fates(path: Path) -> "FateRows | None":
    """The rows of the table of fates beside an export's complete trees, or None for any other file.

    They are needed because Newick cannot say that a tip is unsampled.
    """
    beside = path.with_name("species_fates.tsv")
    if path.name != "species_complete.nwk" or not beside.is_file():
        return None
    from zombi_jax.io.tables import read_table, reading

    with reading("the fates in", beside):
        table = read_table(beside)
        if table.header[-2:] != ["lineage", "fate"]:
            raise ValueError("its last two columns must be lineage and fate")
        return zip(table.words(-2), table.words(-1), strict=True)


def _trees(
    text: str, source: str, ragged: str | None, negative: str | None, fates: "FateRows | None" = None
) -> SpeciesTrees:
    """Check the options, and read the text into an ensemble. Messages call the text `source`."""
    from zombi_jax.trees.reading import part_of  # it needs Arrow, which a simulation does not

    if ragged not in (None, "sampled", "extinct", "extend", "keep"):
        raise ValueError(f'ragged must be "sampled", "extinct", "extend", "keep" or None, not {ragged!r}')
    if negative not in (None, "collapse"):
        raise ValueError(f'negative must be "collapse" or None, not {negative!r}')
    model = {name: x for name, x in {"tree": source, "ragged": ragged, "negative": negative}.items() if x}
    return SpeciesTrees(
        [part_of(text, source, ragged, negative, fates)], origin_of(SpeciesTrees.level, 0, model, {})
    )


def read_trees(
    path: str | PathLike[str], *, ragged: str | None = None, negative: str | None = None
) -> SpeciesTrees:
    """Read a Newick or NEXUS file of trees. Each tree becomes a replicate, with ids from 0.

    The deepest tip of a tree marks its present.

    Args:
        path: A file of UTF-8 text. The `species_complete.nwk` of an export gets the fates of its tips from
            the `species_fates.tsv` beside it.
        ragged: What to make of tips that stop short of the present by more than rounding. "sampled" takes
            them for earlier samples or fossils, which later levels and statistics see like any tip; a tip of
            length 0 or a named node with one daughter is then a sampled ancestor. "extinct" takes them to
            have died out unobserved, and "extend" lengthens them to the present. "keep" is for a phylogram:
            its tips are all extant, and its lengths stay as they are. With None, such a tree is refused.
        negative: "collapse" gives length 0 to branches of negative length, which summary trees of BEAST can
            have, and keeps the tips' dates. With None, they are refused unless they are mere rounding.
    """
    if isinstance(path, str) and path.lstrip().startswith(("(", "#NEXUS")) and ";" in path:
        raise ValueError("read_trees takes the name of a file; for the text of a tree, use parse_trees")
    text = tree_file_text(path)
    return _trees(text, str(path), ragged, negative, _exported_fates(Path(path).expanduser()))


def parse_trees(text: str, *, ragged: str | None = None, negative: str | None = None) -> SpeciesTrees:
    """Read trees from a string, as `read_trees` reads them from a file.

    Args:
        text: Newick or NEXUS text with one or more trees.
        ragged: What to make of tips that stop short of the present: "sampled", "extinct", "extend",
            "keep" or None. See `read_trees`.
        negative: "collapse" to give length 0 to branches of negative length, or None to refuse them.

    Example:
        >>> parse_trees("((human:6,chimp:6):2,gorilla:8);")[0].tip_names
        ['human', 'chimp', 'gorilla']
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_trees takes a str, not a {type(text).__name__}; for a file, use read_trees")
    return _trees(text, "<text>", ragged, negative)
