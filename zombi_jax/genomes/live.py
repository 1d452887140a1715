"""The host's side of joint runs with gene content: the arrays for `LiveProcess`, and the trait's history.

All but `live_parts` also take the padded JAX arrays of one replicate, as `columns.operations` describes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.operations import order_of
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import padded_table
from zombi_jax.genomes.coupled.context import SWITCH, WORDS
from zombi_jax.genomes.coupled.live import LiveConfig, LiveParams
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.genomes.profiles import inherited_sums
from zombi_jax.genomes.recipients import PairScores
from zombi_jax.genomes.transfer_rules import TransferRules, pair_scores
from zombi_jax.inputs.checks import rows_of
from zombi_jax.models import GeneFamilies
from zombi_jax.models.live_genomes import MODULE, live_drivers, watched_families
from zombi_jax.rates.live import links_of, live_names
from zombi_jax.rates.modifiers import OnTotalDiversity
from zombi_jax.rates.rate import Rate
from zombi_jax.rates.switching import STATE
from zombi_jax.traits.chunk import switch_counts
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.segments import starts_of


class LiveParts(NamedTuple):
    """What a joint run adds to a genome model, for the replicates of one chunk."""

    config: LiveConfig
    params: LiveParams

    def segment_columns(self, rates: RateMap) -> dict[str, np.ndarray]:
        """The columns that `on_segments` needs among the branch segments, in the order of a rate map."""
        if self.params.trait is None or self.params.trait.change_at_split is None:
            return {}
        branch = rates.segments.spread(rates.branches.offsets[:-1]) + rates.segments["node"]
        return {"at_split": starts_of(rates.branches).splits[branch]}

    def on_segments(self, segments: Table) -> LiveParams:
        """The parameters on some branch segments in preorder. The switches have their last factors."""
        params = self.params
        if self.config.switches:
            # The trait keeps its first state through a burn-in.
            factors = segments["further"][:, -self.config.switches :] * (segments["start"] >= 0)[:, None]
            params = params._replace(factors=padded_table(factors))
        if "at_split" in segments.columns:
            is_first = segments["source"] != segments["node"]
            params = params._replace(at_split=padded_table(segments["at_split"] & is_first))
        return params


def live_parts(
    model: GeneFamilies,
    rates: Sequence[Rate],
    own_kinds: tuple[int, ...],
    rules: TransferRules,
    rows: slice,
    of_tree: Sequence[Rate] = (),
) -> LiveParts:
    """Arrange the links of a checked model, for the replicates `rows`.

    Args:
        rates: Those of the genome's channels, and then the own rates of families, which are of `own_kinds`.
        of_tree: Birth and death, if the tree grows.
    """
    trait, weights = model.trait, rules.weights if live_names(rules.weights) else []
    switches = [] if trait is None else trait.table.rates
    columns = [*rates, *switches, *weights, *of_tree]
    pairs = [(rule, each) for rule, each in rules.pairs if isinstance(each.source, str)]
    names = [*live_names(columns), *(each.source for _, each in pairs)]
    drivers = {each.name: each for each in live_drivers(model, names)}
    read = watched_families(model, names)
    watched = [-1, *dict.fromkeys(family for families in read.values() for family in families)]
    place_of = {family: place for place, family in enumerate(watched)}
    places = {name: tuple(place_of[family] for family in families) for name, families in read.items()}
    config = LiveConfig(
        own_kinds,
        len(switches),
        len(weights),
        tuple((name, each[0]) for name, each in places.items() if not name.startswith(MODULE)),
        tuple((name, each) for name, each in places.items() if name.startswith(MODULE)),
        tuple(each.source for _, each in pairs),
    )
    numbers = None if trait is None else trait.params(rows)
    params = LiveParams(
        links=tuple(links_of("", rate, list(drivers.values()), rows) for rate in columns),
        watched=np.array([watched], np.int32),
        pairs=tuple(
            PairScores(
                np.array([rule], np.int32), pair_scores(x.between, drivers[x.source].states or (), rows)
            )
            for rule, x in pairs
        ),
        trait=numbers,
        exits=None if numbers is None else numbers.jumps.sum(axis=3),
        caps=tuple(rows_of(x.cap, rows) for rate in switches[:1] for x in rate.of_kind(OnTotalDiversity)),
    )
    return LiveParts(config, params)


def of_genomes(records: Table) -> Table:
    """The records of a joint run without those of its trait and its tree."""
    return records.only(records["tables"] < SWITCH)


def trait_history(
    records: Table,
    start: Int[np.ndarray, " replicate"],
    species_index: SpeciesIndex,
    complete: Bool[np.ndarray, " replicate"],
) -> tuple[dict[str, np.ndarray], dict[str, Table]]:
    """The columns and the tables of the trait, from the records of a joint run and its first states."""
    moves, xp = records.only(records["tables"] == SWITCH), records.xp
    node, before, after = (moves["words"][:, WORDS.index(x)] for x in ("target", "line", "family"))
    changes = moves.masked(after - before, 0)
    values = inherited_sums(Table(moves.offsets, {"target": node}), changes, species_index, complete)
    states = values.masked(values["sum"] + values.spread(start), -1).astype(STATE)
    order = order_of(moves.masked(moves.spread(values.offsets[:-1]) + node))
    columns = {
        "lineage": node,
        "time": moves["time"],
        "state": after.astype(STATE),
        "at_split": moves["kind"] > 0,
    }
    switches = Table(moves.offsets, {name: column[order] for name, column in columns.items()})
    own = {"start": xp.where(complete, start, -1).astype(STATE)} | switch_counts(switches, complete)
    return own, {VALUES: Table(values.offsets, {"value": states}), SWITCHES: switches}
