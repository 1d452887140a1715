"""Discrete traits that drive each other on given trees, as in Pagel's (1994) dependent model.

Together they are one Mk trait, whose states are their *combinations*, and in which one trait switches at a
time. That runs like any other, with all its modifiers. The history of each trait is then read from it.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import permutations, product
from operator import add, mul
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import ParameterError
from zombi_jax.fixed_tree.simulator import ChunkFunction, ChunkOutput
from zombi_jax.inputs.checks import common_length, rows_of, side_by_side
from zombi_jax.models import DependentTraits, public_call
from zombi_jax.models.traits import trait_folder
from zombi_jax.rates.drivers import DrivenBy, state_index
from zombi_jax.rates.exponential import stationary_law
from zombi_jax.rates.factors import without_spreads
from zombi_jax.rates.live import LiveDriver, is_live, links_of, without_live
from zombi_jax.rates.rate import Rate
from zombi_jax.rates.switching import (
    MOST_CELLS,
    MOST_SCORED_STATES,
    NO_STATIONARY_LAW,
    STATE,
    Switching,
    SwitchParams,
)
from zombi_jax.rates.table import RateTable
from zombi_jax.run.simulate import checked_call, run
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees
from zombi_jax.traits.chunk import switch_counts
from zombi_jax.traits.result import Traits
from zombi_jax.traits.simulate import MkSimulator
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.nodes import Nodes, nodes_of
from zombi_jax.trees.rate_map import MapInputs

_PIECE = 2**22  # the entries of a result from which the traits are read at a time


class Combinations:
    """The Mk trait of the combinations of some traits' states. It stands in for a `Switching`.

    Attributes:
        digits: For each trait, its state in each combination.
        table: The modifiers that the rate map takes, with an entry for each of its columns after the first.
    """

    def __init__(self, traits: Mapping[str, Switching]) -> None:
        self.traits, sizes = traits, [len(trait.states) for trait in traits.values()]
        self.digits = dict(zip(traits, np.indices(sizes, STATE).reshape(len(sizes), -1), strict=True))
        self.states = [", ".join(map(str, each)) for each in product(*(x.states for x in traits.values()))]
        # A rate may name a trait as ZOMBI2 does, or as commands name a stored one.
        self._drivers = {
            LiveDriver(prefix + name, tuple(trait.states)): name
            for prefix in ("traits:", "")
            for name, trait in traits.items()
        }
        columns: dict[tuple[str, int], Rate] = {}
        for name, trait in traits.items():
            common, *entries = (Rate(np.ones(()), None, without_live(x).modifiers) for x in trait.table.rates)
            if len(without_spreads(common).modifiers) < len(common.modifiers) and any(
                entry.modifiers for entry in entries
            ):
                raise ParameterError(
                    f"a random factor multiplies all of the switch of {name!r}, so its entries can have no "
                    "modifiers of their own but DrivenBy of the other traits",
                    "traits",
                )
            columns |= {(name, 0): common} if common.modifiers else {}
            columns |= {(name, x): common * rate for x, rate in enumerate(entries, 1) if rate.modifiers}
        self.table = RateTable("switch", Rate(np.ones(())), columns, None)
        self.cells = len(self.states) ** 2 * len(self.table.rates)
        if self.cells > MOST_CELLS:
            raise ParameterError("the traits have too many modifiers for so many combinations", "traits")
        if len({trait.start.is_stationary for trait in traits.values()}) > 1:
            reason = "start='stationary' draws a combination of states, so it needs all the traits or none"
            raise ParameterError(reason, "traits")
        self.has_own_matrices = common_length(self.numbers()) is not None
        self.params(slice(0, 1))

    def _driven(self, name: str, rate: Rate, rows: slice) -> Float[np.ndarray, "#replicate combination 1"]:
        """The factor of a rate's links in each combination."""
        links = links_of(f"the switch of {name!r}", rate, list(self._drivers), rows)
        factors = (links.by_state(driver)[:, self.digits[x]] for driver, x in self._drivers.items())
        return reduce(mul, factors)[..., None]

    def _of_pairs(self, name: str, matrices: np.ndarray) -> np.ndarray:
        """For each two combinations, the entry of a trait's matrix for its two states."""
        return matrices[:, self.digits[name][:, None], self.digits[name]]

    def _at_split(self, name: str, rows: slice) -> Float[np.ndarray, "#replicate combination combination"]:
        """The chance of a trait's state in a daughter, given that in the parent."""
        trait = self.traits[name]
        chance = np.zeros(1) if trait.change_at_split is None else rows_of(trait.change_at_split, rows)
        chance, same = chance[:, None, None], np.eye(len(trait.states))
        return self._of_pairs(name, same * (1 - chance) + (1 - same) * chance / (len(same) - 1))

    def params(self, rows: slice) -> SwitchParams:
        """The parameters of the replicates `rows`, as `Switching.params` gives them."""
        size = len(self.states)
        changes = reduce(add, ((x[:, None] != x).astype(np.int8) for x in self.digits.values()))
        jumps, laws = [np.zeros((1, size, size))] * len(self.table.rates), []
        for name, trait in self.traits.items():
            own, (common, *entries) = trait.params(rows), trait.table.rates
            scale = own.scale[:, None, None] * self._driven(name, common, rows) * (changes == 1)
            for index, factor in enumerate([1, *(self._driven(name, rate, rows) for rate in entries)]):
                column = self.table.column((name, index)) or self.table.column((name, 0))
                jumps[column] = jumps[column] + self._of_pairs(name, own.jumps[:, :, index]) * scale * factor
            edges, digits = own.start_edges, self.digits[name]
            laws.append(edges[:, digits] - edges[:, digits - 1] * (digits > 0))
        law = stationary_law(reduce(add, jumps), NO_STATIONARY_LAW) if trait.start.is_stationary else None
        at_split = None
        if any(trait.change_at_split is not None for trait in self.traits.values()):
            at_split = reduce(mul, (self._at_split(name, rows) for name in self.traits)).cumsum(axis=2)
        start_edges = (reduce(mul, laws) if law is None else law).cumsum(axis=1)
        return SwitchParams(side_by_side(jumps, axis=2), np.ones(1), start_edges, at_split)

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number of the traits, under names such as "habitat.switch"."""
        return {f"{name}.{key}": x for name, y in self.traits.items() for key, x in y.numbers().items()}

    def _with(self, name: str, state: int) -> set[int]:
        """The combinations in which a trait has this state."""
        return set(np.flatnonzero(self.digits[name] == state).tolist())

    def _cells(self, name: str, source: int, target: int, among: set[int] | None = None) -> Cells:
        """The cells of a switch of one trait, from all combinations or from those `among` some."""
        sources = self._with(name, source) if among is None else self._with(name, source) & among
        return Cells(tuple(sorted(self._with(name, target))), tuple(sorted(sources)))

    def scored_rates(self) -> ScoredRates:
        """Each trait's `switch`, its entries, and the factors by which the traits drive them."""
        if len(self.states) > MOST_SCORED_STATES or any(x.start.is_stationary for x in self.traits.values()):
            raise ValueError(
                f"scores need at most {MOST_SCORED_STATES} combinations of states, and a first state that "
                "does not depend on the rates, as a stationary one does"
            )
        scored: dict[str, ScoredRate] = {}
        for name, trait in self.traits.items():
            table, every = trait.table, list(permutations(range(len(trait.states)), 2))
            own = {"switch": ScoredRate(table.common.base, tuple(self._cells(name, *x) for x in every))}
            own |= trait.scored_pairs(partial(self._cells, name))
            rates = [("switch", table.common, every)]
            rates += [(f"switch.{key}", rate, [trait.cell(key)]) for key, rate in table.entries.items()]
            for keyword, rate, pairs in rates:
                for prefix, link in rate.named_modifiers(keyword):
                    if not (is_live(link) and isinstance(link, DrivenBy)):
                        continue
                    other = link.source.removeprefix("traits:")
                    for state, factor in link.mapping.items():
                        among = self._with(other, state_index(self.traits[other].states, state, "DrivenBy"))
                        cells = tuple(self._cells(name, *pair, among) for pair in pairs)
                        own[f"{prefix}.factor.{state}"] = ScoredRate(factor, cells)
            scored |= {f"{name}.{key}": rate for key, rate in own.items()}
        return scored

    def text(self) -> dict[str, str]:
        return {}

    def identity(self) -> dict[str, object]:
        return {}

    def layout(self, history: bool) -> dict[str, Any]:
        return {"names": None, "states": self.states, "history": history}


def one_of(
    digits: Int[AnyArray, " combination"],
    output: ChunkOutput,
    nodes: Nodes,
    tree_rows: Int[np.ndarray, " replicate"],
) -> ChunkOutput:
    """The columns and tables of one trait, from those of the combinations. JAX may trace it.

    Args:
        digits: The trait's state in each combination.
        nodes, tree_rows: The node table of some trees, and which of them each replicate ran on.
    """
    columns, tables, steps = output
    values, xp = tables[VALUES], tables[VALUES].xp
    state_in = xp.append(digits, STATE(-1))  # the -1 of a flagged row stays
    own = Table(values.offsets, {"value": state_in[values["value"]]})
    columns, tables = columns | {"start": state_in[columns["start"]]}, tables | {VALUES: own}
    if (switches := tables.get(SWITCHES)) is None:
        return ChunkOutput(columns, tables, steps)
    rows, lineage, after = switches.rows, switches["lineage"], state_in[switches["state"]]
    parent = nodes.parent[nodes.offsets[xp.asarray(tree_rows)[rows]] + lineage]
    of_parent = own["value"][own.offsets[rows] + nodes.id[parent.clip(0)]]
    follows = (switches.places > 0) & (lineage == xp.roll(lineage, 1))
    before = xp.where(follows, xp.roll(after, 1), xp.where(parent < 0, columns["start"][rows], of_parent))
    switches = replace(switches, columns=switches.columns | {"state": after}).only(before != after)
    counts = switch_counts(switches, columns["start"] >= 0)
    return ChunkOutput(columns | counts, tables | {SWITCHES: switches}, steps)


def _one_trait(
    digits: np.ndarray, together: ChunkFunction, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled
) -> ChunkOutput:
    output = together(map_inputs, plan, cancelled)
    return one_of(digits, output, nodes_of(map_inputs.trees), map_inputs.tree_rows)


@simulator_for.register(DependentTraits)
class DependentSimulator(MkSimulator):
    """The simulator of traits that drive each other. It gives the one that the model names, if any."""

    model: Any
    trait: Any

    def _switching(self) -> Any:
        return Combinations(self.model.traits)

    def _label(self) -> int:
        # All the traits have the same draws, whichever of them is kept.
        return replace(self.model, name=None).stream_label(["dependent", *self.model.traits])

    def scored_rates(self) -> ScoredRates:
        return self.trait.scored_rates()

    def layout(self) -> dict[str, Any]:
        together, name = super().layout(), self.model.name
        if name is None:
            return together
        partners = [trait_folder(other) for other in self.model.traits if other != name]
        return together | self.model.traits[name].layout(together["history"]) | {"partners": partners}

    def chunk_function(self, rows: slice) -> ChunkFunction:
        together, name = super().chunk_function(rows), self.model.name
        return together if name is None else partial(_one_trait, self.trait.digits[name], together)


def _read_from(together: Traits, simulator: DependentSimulator) -> Traits:
    """The trait that a simulator names, from the result of the combinations."""
    digits, parts = simulator.trait.digits[simulator.model.name], []
    for part in together.pieces(_PIECE):
        ids, tree_rows = np.unique(part.columns["tree"], return_inverse=True)
        output = ChunkOutput(part.columns, part.tables)
        parts.append(Part(*one_of(digits, output, nodes_of(together.trees_with(ids)), tree_rows)[:2]))
    origin = together.origin._replace(model=simulator.text(), layout=together.layout | simulator.layout())
    return Traits(parts, origin, trees=together.given_trees)


@public_call(DependentTraits)
def simulate_traits(
    trees: SpeciesTrees | SpeciesTree, traits: Mapping[str, Switching], **keywords: Any
) -> dict[str, Traits]:
    """Simulate discrete traits that drive each other along trees, as in Pagel's dependent model.

    Describe each with `traits.discrete`. Its `switch` reads another through `DrivenBy("traits:<name>", ...)`.
    The result has an ordinary ensemble for each name. With `out`, each is stored in a folder `traits_<name>`
    within that, as the command stores it.

    Args:
        trees: One tree, or an ensemble. The traits run on the complete trees, stems included.

    Example:
        >>> from zombi_jax import species, traits
        >>> from zombi_jax.rates.modifiers import DrivenBy
        >>> eyes = traits.discrete(states=2, switch=0.1 * DrivenBy("traits:cave", {1: 10}))
        >>> cave = traits.discrete(states=2, switch=0.2 * DrivenBy("traits:eyes", {0: 0.1}))
        >>> tree = species.parse_trees("((a:1,b:1):1,c:2);")
        >>> simulate_traits(tree, {"eyes": eyes, "cave": cave}, replicates=4)["eyes"].tip_values.shape
        (4, 3)
    """
    model, options = checked_call(DependentTraits, keywords | {"traits": traits})
    models = {name: replace(model, name=name) for name in ([model.name] if model.name else model.traits)}
    if options.out is None:
        together = run(replace(model, name=None), options, trees)
        return {name: _read_from(together, DependentSimulator(x, options)) for name, x in models.items()}
    results, directory = {}, Path(options.out)
    for name, one in models.items():
        results[name] = run(one, replace(options, out=directory / trait_folder(name)), trees)
        options = replace(options, seed=results[name].seed)
    return results
