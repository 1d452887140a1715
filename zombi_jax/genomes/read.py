"""Reads real genomes, as tables of gene counts or as gene orders, to be compared with simulated ones."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.chromosomes import TOPOLOGIES
from zombi_jax.inputs.bounds import COUNT
from zombi_jax.inputs.labels import as_dict, match_names, some_names
from zombi_jax.species.result import SpeciesTree, SpeciesTrees

if TYPE_CHECKING:
    from zombi_jax.io.tables import DataTable

TreeLike: TypeAlias = SpeciesTree | SpeciesTrees  # one tree, or an ensemble of one
# The chromosomes of one genome, each a list of (family, strand).
GeneOrderLike: TypeAlias = Iterable[Iterable[tuple[Hashable, int | str]]]
# "linear" or "circular", one of those for each chromosome, or either by the name of the tip.
TopologyLike: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]]

_REVERSE = {1: 0, "+": 0, -1: 1, "-": 1}


class Chromosomes(NamedTuple):
    """The chromosomes of all the tips of an `ObservedGenomes`.

    Attributes:
        genes: A row for each chromosome. Its column `gene` is twice the family, plus 1 on the reverse strand.
        tip: The index of each chromosome's tip.
        circular: Whether it is circular.
    """

    genes: Table
    tip: Int[np.ndarray, " chromosome"]
    circular: Bool[np.ndarray, " chromosome"]


@dataclass(frozen=True, eq=False, repr=False)
class ObservedGenomes:
    """One real data set, from `read_counts` or `from_orders`. `stats.summarize` treats it as one replicate.

    Attributes:
        profiles: The number of copies of each family (rows) in each tip (columns).
        families, tip_names: The names along those axes.
        tree: The species tree, if one was given. Statistics that need a tree use it.
        orders: The gene orders, if they were given.
    """

    profiles: Int[np.ndarray, "family tip"]
    families: Sequence[Hashable]
    tip_names: list[str]
    tree: SpeciesTree | None
    orders: Chromosomes | None = None

    def __repr__(self) -> str:
        return f"<ObservedGenomes: {len(self.families):,} families, {len(self.tip_names):,} tips>"


def one_tree(tree: object) -> SpeciesTree:
    """The tree that a user gave, alone or as the only one of an ensemble."""
    if isinstance(tree, SpeciesTrees):
        if len(tree) != 1:
            raise ValueError(f"tree must be one tree, as in trees[0], and not {len(tree):,}")
        return tree[0]
    if not isinstance(tree, SpeciesTree):
        raise TypeError(f"tree must be a species tree, as from species.read_trees, not {tree!r:.80}")
    return tree


def tip_order(names: list[str], tree: SpeciesTree | None) -> list[int]:
    """The index among `names` of each extant tip of the tree. The names must be exactly its tips."""
    tips = names if tree is None else tree.tip_names
    places = match_names(names, tips)
    counts = Counter(places)
    if repeated := [
        name for name, place in zip(names, places, strict=True) if place >= 0 and counts[place] > 1
    ]:
        raise ValueError(f"the tip {repeated[0]!r} is there more than once")
    sides = {
        "only in the tree": [tip for place, tip in enumerate(tips) if place not in counts],
        "only in the data": [name for name, place in zip(names, places, strict=True) if place < 0],
    }
    if any(sides.values()):
        said = "; ".join(f"{side}: {some_names(each)}" for side, each in sides.items() if each)
        raise ValueError(f"the names differ from those of the tree's extant tips ({said})")
    return np.argsort(places).tolist()


def _coded(name: str, chromosomes: GeneOrderLike, families: dict[Hashable, int]) -> list[list[int]]:
    """The genes of the tip `name` as in `Chromosomes.genes`. New families are added to `families`."""
    try:
        return [
            [2 * families.setdefault(family, len(families)) + _REVERSE[strand] for family, strand in genes]
            for genes in chromosomes
        ]
    except KeyError as error:
        raise ValueError(f"a strand must be 1, -1, '+' or '-', but {name!r} has {error}") from None
    except (TypeError, ValueError):
        raise TypeError(
            f"{name!r} must have a list of chromosomes, each a list of (family, strand)"
        ) from None


def _rings(name: str, topology: TopologyLike, count: int) -> list[bool]:
    """Whether each of the `count` chromosomes of the tip `name` is circular."""
    own: object = topology
    if isinstance(topology, Mapping):
        own = topology.get(name) or [*topology.values(), None][match_names([name], topology)[0]]
    shapes = [own] * count if isinstance(own, str) else own
    if not isinstance(shapes, Sequence) or len(shapes) != count or any(x not in TOPOLOGIES for x in shapes):
        raise ValueError(
            f"topology must be 'linear' or 'circular', or one of them for each of the {count:,} chromosomes "
            f"of {name!r}, not {own!r:.80}"
        )
    return [shape == "circular" for shape in shapes]


def from_orders(
    orders: Mapping[str, GeneOrderLike], tree: TreeLike | None = None, *, topology: TopologyLike
) -> ObservedGenomes:
    """Make a data set of real gene orders, which `stats.summarize` can compare with simulated ones.

    Args:
        orders: By tip name, a list of chromosomes, each a list of `(family, strand)`. A family is any name or
            number, and a strand is 1, -1, "+" or "-".
        tree: The species tree. The genomes are matched to its extant tips by name, and put in the order of
            its `tip_names`.
        topology: "linear" or "circular", a list with one for each chromosome, or a dict of those by tip name.
    """
    orders, topology = as_dict(orders), as_dict(topology)
    if not isinstance(orders, Mapping):
        raise TypeError(f"orders must be a dict from tip names to chromosomes, not {orders!r:.80}")
    tree, given = None if tree is None else one_tree(tree), list(orders)
    names, families = [given[place] for place in tip_order(given, tree)], dict[Hashable, int]()
    genomes = [_coded(name, orders[name], families) for name in names]
    rings = [x for name, each in zip(names, genomes, strict=True) for x in _rings(name, topology, len(each))]
    chromosomes = [genes for genome in genomes for genes in genome]
    codes = np.array([gene for genes in chromosomes for gene in genes], np.int32)
    genes = Table.of(np.array([*map(len, chromosomes)], int), {"gene": codes})
    tips = np.arange(len(names)).repeat(np.array([*map(len, genomes)], int))
    profiles = np.zeros((len(families), len(names)), np.int32)
    np.add.at(profiles, (codes >> 1, genes.spread(tips)), 1)
    placed = Chromosomes(genes, tips, np.array(rings, bool))
    return ObservedGenomes(profiles, list(families), tree.tip_names if tree else names, tree, placed)


# The titles of columns that name or describe the families. R writes a blank as a point.
_ABOUT = re.compile(
    r"index|name|desc(ription)?|(.*[\W_])?id"
    r"|(gene|(ortho)?group|h?og|(gene.?)?(fam(ily)?|cluster)).?(id|name|desc|no\.?|number)?",
    re.IGNORECASE,
)
_ROW_NAMES = "", "X", "Unnamed: 0"  # no title, and what R and pandas make of that
_MISSING = {"", "NA", "NaN", "nan"}
_GROUPED = r"^[1-9]\d{0,2}[.,]\d{3}$"  # such as 1,000, which may be a thousand or one
_MANY_FAMILIES = 10  # among so many families, a genome is all but sure to have the same count twice


def _counts(table: "DataTable", index: int, families: list[str]) -> Int[np.ndarray, " family"]:
    """The counts in one column, or an error that names the first cell which is no count."""
    import pyarrow.compute as pc

    from zombi_jax.io.tables import NUMBER

    def refuse(wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{title!r} has {cells[row].as_py()!r:.40} for family {families[row]!r}; {reason}"
            )

    title, cells = table.header[index], table.text(index)
    wanted = "a count must be a whole number from 0 to 2**31 - 1"
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        refuse(~pc.match_substring_regex(cells, NUMBER).to_numpy(), wanted)
        refuse(
            pc.match_substring_regex(cells, _GROUPED).to_numpy(), "write counts without thousands or decimals"
        )
    counts = table.numbers(index, repr(title), families)
    refuse(~COUNT.holds(counts) | (counts >= 2**31), wanted)
    return counts.astype(np.int32)


def _genome_columns(table: "DataTable", tips: list[str]) -> list[int]:
    """The indices of the columns of counts, without those that name, describe or total the families."""
    from zombi_jax.io.tables import TOTAL, is_number

    def holds_counts(index: int, title: str) -> bool:
        if _ABOUT.fullmatch(title) or (index == 0 and title in _ROW_NAMES):
            return False
        cells = set(table.words(index))
        return cells <= _MISSING or any(map(is_number, cells))

    titles, places = table.header, match_names(table.header, tips)
    columns = [
        index for index, title in enumerate(titles) if places[index] >= 0 or holds_counts(index, title)
    ]
    if columns and TOTAL.fullmatch(titles[columns[-1]]) and places[columns[-1]] < 0:
        columns.pop()
    return columns


def _refuse_numbered_families(title: str, profiles: np.ndarray) -> None:
    """Refuse a first column that looks like ids. Without a tree, only its values can tell."""
    first, others = profiles[:, 0], profiles[:, 1:]
    if len(np.unique(first)) == len(first) > 1 and (
        len(first) >= _MANY_FAMILIES or (np.diff(first) == 1).all() or first.min() > others.max(initial=0)
    ):
        raise ValueError(
            f"the column {title!r} has another number in each row, so it may name the families; if it does, "
            "call it 'family', and if it is a genome, give the tree or put a column of families before it"
        )


def _observed(table: "DataTable", tree: SpeciesTree | None) -> ObservedGenomes:
    """The data set in a table. A last row of totals is left out."""
    from zombi_jax.io.tables import TOTAL

    columns = _genome_columns(table, tree.tip_names if tree else [])
    names = [table.header[index] for index in columns]
    is_numbered = all(map(str.isdigit, names)) and not _ABOUT.fullmatch(table.header[0])
    if not names or (is_numbered and not tree and table.delimiter):
        raise ValueError("its first row must be a header with the names of the tips, above their counts")
    if "" in names:
        raise ValueError(f"column {columns[names.index('')] + 1} has no title")
    if len(table) and any(TOTAL.fullmatch(table.words(index)[-1]) for index in range(columns[0])):
        table = table.take(range(len(table) - 1))
    after = columns[-1] + 1
    naming = columns[0] - 1 if columns[0] else after if _ABOUT.fullmatch([*table.header, ""][after]) else None
    families = [str(row) for row in range(len(table))] if naming is None else table.words(naming)
    order = tip_order(names, tree)
    profiles = np.zeros((len(families), len(order)), np.int32)
    for tip, place in enumerate(order):
        profiles[:, tip] = _counts(table, columns[place], families)
    # Row numbers, as R and pandas add them, leave open which column names the families.
    has_row_numbers = table.header[0] in _ROW_NAMES and columns[0] == 1 and all(map(str.isdigit, families))
    if not tree and (naming is None or (has_row_numbers and len(families) >= _MANY_FAMILIES)):
        _refuse_numbered_families(names[0], profiles)
    return ObservedGenomes(profiles, families, tree.tip_names if tree else names, tree)


def read_counts(path: object, tree: TreeLike | None = None) -> ObservedGenomes:
    """Read a table of real gene counts, which `stats.summarize` can compare with simulated ones.

    It may be as CAFE, OrthoFinder, R, a spreadsheet or `Genomes.export` writes it. Descriptions and totals
    are recognised and left out.

    Args:
        path: A file, or a data frame, with a row for each family and a column for each tip.
        tree: The species tree. The columns are matched to its extant tips by name, and put in the order of
            its `tip_names`.
    """
    from zombi_jax.io.tables import read_table, reading

    tree = None if tree is None else one_tree(tree)
    with reading("the counts in", path):
        return _observed(read_table(path), tree)
