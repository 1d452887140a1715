"""The results of the trait level: one replicate, and an ensemble."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.fixed_tree.pairing import driver_history
from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.inputs.checks import real_array
from zombi_jax.rates.drivers import require_path
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.traits.changes import KINDS, changes_of
from zombi_jax.traits.paths import path_values
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import is_sample, nodes_of, sample_counts
from zombi_jax.trees.paths import PathHistory
from zombi_jax.trees.segments import branch_table

if TYPE_CHECKING:
    import dendropy
    from matplotlib.axes import Axes


class Change(NamedTuple):
    """One entry in the history of a discrete trait.

    Attributes:
        time: When it happened, as time since the origin.
        kind: "initial" for the first state, "on_branch" for a switch along a branch, or "on_speciation" for
            one at the birth of the lineage.
        lineage: The label of the branch that it happened on.
        before: The state before it, or None for the first state.
        after: The state after it. For a copy number or a completeness, the states are the numbers.
    """

    time: float
    kind: str
    lineage: str
    before: str | float | None
    after: str | float


def _path_table(traits: "Traits", part: Part, times: np.ndarray, node: int | None = None) -> Table:
    """A part's values at some times, on every branch or on the one to `node`. They are NaN off the branch."""
    require_path(traits, "a value between nodes")
    branches = branch_table(nodes_of(traits.complete_trees_of(part)))
    chosen = np.arange(branches.size) if node is None else np.array([node])
    is_there = (branches["start"][chosen, None] <= times) & (times <= branches["end"][chosen, None])
    values, (rows, columns) = np.full(is_there.shape, np.nan), is_there.nonzero()
    if len(rows):
        history = cast(PathHistory, driver_history(traits, part, None))
        values[is_there] = path_values(history, branches, chosen[rows], times[columns])
    return Table(branches.offsets, {"value": values})


class Trait(OneOnTree["Traits"]):
    """One replicate of a trait on its tree, as indexing `Traits` gives it.

    Attributes:
        replicate_id: Its id in the run.
        status: `Status.COMPLETE`, or the limit that stopped it. A stopped replicate has no values.
        event_counts: For a history, the number of switches of each kind.
        states: The states of a discrete trait, or None.
        names: The names of several traits, or None if there is one.
        has_history: Whether every switch is recorded.
    """

    def __init__(self, part: Part, ensemble: "Traits") -> None:
        super().__init__(part, ensemble)
        self.event_counts = {name: int(part.columns[name][0]) for name in ensemble.layout.get("events", ())}
        self.states, self.names, self.has_history = ensemble.states, ensemble.names, ensemble.has_history

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else self.tree.tips_in_words
        return f"<Trait: replicate {self.replicate_id}, {about}>"

    def _complete(self) -> Part:
        self._require_complete("values")
        return self._part

    @property
    def node_values(self) -> Shaped[np.ndarray, " node *trait"]:
        """The value at each node of the complete tree, in the order of `tree.labels`.

        A discrete value is an index into `states`. Several traits add a last axis.
        """
        return self._complete().tables[VALUES]["value"]

    @property
    def tip_values(self) -> Shaped[np.ndarray, " tip *trait"]:
        """The values of the extant tips, in the order of `tree.tip_names`, and otherwise as `node_values`."""
        return self.node_values[is_sample(self.tree.nodes.fate)]

    @property
    def tips(self) -> dict[str, Any]:
        """A dict from each extant tip's name to its value or state.

        With several traits, that is a dict too.
        """
        values = (np.array(self.states, object)[self.tip_values] if self.states else self.tip_values).tolist()
        if self.names:
            values = [dict(zip(self.names, row, strict=True)) for row in values]
        return dict(zip(self.tree.tip_names, values, strict=True))

    def path(self, name: str, times: ArrayLike) -> Float[np.ndarray, "*time"]:
        """The values of a continuous trait along one branch, as in `Traits.values_at`.

        Args:
            name: The label of the node that the branch leads to.
            times: Times since the origin. One that is outside the branch gives NaN.
        """
        if name not in (labels := list(self.tree.labels)):
            raise ValueError(f"the tree has no node {name!r:.80}; see tree.tip_names and tree.labels")
        wanted = real_array("times", times)
        table = _path_table(self._ensemble, self._complete(), wanted.ravel(), labels.index(name))
        return table["value"].reshape(wanted.shape)

    @property
    def events(self) -> list[Change]:
        """The first state and every switch, in order of time. Only a trait that `has_history` has them."""
        if not self.has_history:
            raise ValueError("only an Mk trait with record='history' has events")
        changes = changes_of(self._complete(), self.tree.nodes)
        named = {x: np.array(self.states, object)[changes[x]] for x in ("before", "after") if self.states}
        own = changes.columns | named
        columns = (own[name].tolist() for name in ("time", "kind", "entry", "before", "after"))
        return [
            Change(time, KINDS[kind], self.tree.labels[entry], before if kind else None, after)
            for time, kind, entry, before, after in zip(*columns, strict=True)
        ]

    def newick(self, extant: bool = False) -> str:
        """The tree as Newick text, with the value of every node in a comment such as `[&trait=wet]`.

        Args:
            extant: Whether to give the tree of the extant tips, and not the complete tree.
        """
        self._complete()
        return self.as_ensemble().newicks(extant)[0]

    def to_dendropy(
        self, extant: bool = False, taxon_namespace: "dendropy.TaxonNamespace | None" = None
    ) -> "dendropy.Tree":
        """The tree as a DendroPy `Tree`. Each node has the annotation "trait", or one for each of `names`.

        Args:
            extant: Whether to give the tree of the extant tips, and not the complete tree.
            taxon_namespace: The namespace of its taxa, by default a new one. Trees to be compared must share
                one.
        """
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        values = np.array(self.states, object)[self.node_values] if self.states else self.node_values
        annotations = (
            dict(zip(self.names, values.T.tolist(), strict=True))
            if self.names
            else {"trait": values.tolist()}
        )
        return next(
            DendropyBuilder(taxon_namespace).trees(self.tree.nodes, self.tree.labels, extant, annotations)
        )

    def plot(self, extant: bool = False, ax: "Axes | None" = None, name: str | None = None) -> "Axes":
        """Draw the tree, coloured by the trait, and return the Matplotlib axes.

        A history is drawn with every switch. For any other trait, only the colours at the nodes are exact.

        Args:
            extant: Whether to draw the tree of the extant tips, and not the complete tree.
            ax: The axes to draw on. By default those of a new figure.
            name: Which of several traits to draw. By default the first.
        """
        from zombi_jax.traits.plot import plot_trait

        return plot_trait(self.tree, self._complete(), self._ensemble.layout, extant, ax, name)


class Traits(OnTrees[Trait]):
    """An ensemble of traits on trees, with one row for each replicate.

    An integer index gives one `Trait`. A slice, a mask or an array of rows gives a smaller ensemble. In the
    arrays of values, a discrete value is an index into `states`, and several traits add a last axis.
    """

    level = "traits"
    _holders: ClassVar = {"[0]": Trait}

    def _one(self, part: Part) -> Trait:
        return Trait(part, self)

    @property
    def states(self) -> list[str | int] | None:
        """The states of a discrete trait, or None for a continuous one."""
        return self.layout["states"]

    @property
    def names(self) -> list[str] | None:
        """The names of the traits along the last axis of the values.

        None for one trait, which has no axis.
        """
        return self.layout["names"]

    @property
    def has_history(self) -> bool:
        """Whether every switch is recorded. A discrete trait needs that to be a driver."""
        return self.layout["history"]

    @property
    def start(self) -> Shaped[np.ndarray, " replicate *trait"]:
        """Each replicate's value at time 0. For a threshold trait it is the liability."""
        return self._column("start")

    @cached_property
    def tip_values(self) -> Shaped[np.ndarray, "replicate tip *trait"]:
        """The values of the extant tips, by replicate and tip, in the order of each tree's `tip_names`.

        Rows with fewer tips than the widest are padded with NaN, or with -1 for a discrete trait.
        """
        return self._at_tips("value")

    @cached_property
    def node_values(self) -> Shaped[np.ndarray, "replicate node *trait"]:
        """The values at all nodes of the complete trees, in the order of each tree's `labels`.

        Rows are padded as in `tip_values`.
        """
        return self._padded(lambda part: part.tables[VALUES], "value")

    def values_at(self, times: ArrayLike) -> Float[np.ndarray, "replicate node *time"]:
        """The values of a continuous trait at some times, on each branch that is alive then, and else NaN.

        They are on the very path that the rates it drives follow, and are the same in every call. Rows are
        laid out as in `node_values`.

        Args:
            times: A time since the origin, or an array of them, which adds its axes at the end.
        """
        wanted, width = real_array("times", times), self.node_values.shape[1]
        values = self._padded(lambda part: _path_table(self, part, wanted.ravel()), "value", width)
        return values.reshape(len(self), width, *wanted.shape)

    @cached_property
    def tip_liabilities(self) -> Float[np.ndarray, "replicate tip *trait"]:
        """The hidden continuous values of a threshold trait at the extant tips, laid out as `tip_values`."""
        if "threshold" not in self.model:
            raise ValueError("only a threshold trait has liabilities")
        return self._at_tips("liability")

    def _tips(self, part: Part, name: str) -> Table:
        """One column of a part's values, at the extant tips only."""
        table, complete = part.tables[VALUES], part.columns["status"] == 0
        distinct, rows = np.unique(part.columns["tree"][complete], return_inverse=True)
        nodes = nodes_of(self.trees_with(distinct))
        is_tip, values = is_sample(nodes.fate), table[name]
        if len(distinct) == 1:
            values = values.reshape(len(rows), -1, *values.shape[1:]).take(np.flatnonzero(is_tip), axis=1)
            values = values.reshape(-1, *values.shape[2:])
        else:
            values = values.compress(Table(nodes.offsets, {"": is_tip}).take(rows)[""], axis=0)
        return Table.of(sample_counts(part).clip(0), {name: values})

    def _at_tips(self, name: str) -> np.ndarray:
        return self._padded(lambda part: self._tips(part, name), name, int(self.n_samples.max(initial=0)))

    def newicks(self, extant: bool = False) -> list[str]:
        """Each row's tree as Newick text, with the value of every node in a comment; "" for a flagged row.

        Args:
            extant: Whether to give the trees of the extant tips, and not the complete trees.
        """
        from zombi_jax.traits.export import annotated_newicks

        return [text for part in self.pieces(TEXT_ENTRIES) for text in annotated_newicks(self, part, extant)]

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write the values, the annotated trees and any switches as text, and count the replicates written.

        Args:
            directory: Where the TSV and Newick files go.
            replicates: The replicates to write, as a count or a range of ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
        """
        from zombi_jax.results.export import export_text
        from zombi_jax.traits.export import FILES, texts_of

        return export_text(self, FILES, partial(texts_of, self), directory, replicates, folders, overwrite)

    def _value_table(self, layout: Callable[..., Table], part: Part) -> Table:
        """A long table of nodes or of tips, as `layout` makes it, with the trait's values added."""
        from zombi_jax.io.text import choose

        values = part.tables[VALUES].columns
        state = {"state": choose([*map(str, self.states)], values["value"])} if self.states else {}
        if "type" in values:  # of a sampled tree
            state["type"] = choose(self.layout["types"], values["type"])
        return layout(self.trees_of(part), **values | state)

    def _contents(self) -> Contents:
        from zombi_jax.trees.tables import node_table, tip_table

        padded = ["tip_values", "node_values", *["tip_liabilities"] * ("threshold" in self.model)]
        return Contents(
            arrays={name: partial(getattr, self, name) for name in padded},
            axes={name: (name.partition("_")[0], "trait") for name in padded}
            | dict.fromkeys(("start", "value"), ("trait",)),
            labels={"tip": self._tip_names, "trait": lambda: self.names, "state": lambda: self.states},
            tables={
                "nodes": partial(self._value_table, node_table),
                "tips": partial(self._value_table, tip_table),
            },
        )

    def __repr__(self) -> str:
        titles = {
            "n_extant": "extant tips",
            "n_samples": "samples",
            "switch": "switches",
            "at_speciation": "at splits",
        }
        tips = "n_samples" if "n_samples" in self._parts[0].names() else "n_extant"
        names = [tips, *self.layout.get("events", ())]
        rows: dict[str, ColumnReader] = {titles[name]: itemgetter(name) for name in names}
        return describe(self, f"{'discrete' if self.states else 'continuous'} trait", names, rows, {})
