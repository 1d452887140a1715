"""`pure.sampled_tree`: the tree of the samples in one run of a network."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.columns.scores import Scores
from zombi_jax.engine.embedded import Embedded, run_embedded
from zombi_jax.engine.job import Job
from zombi_jax.engine.recorders import Log
from zombi_jax.engine.staging import staged
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.gillespie.reactions import Reactions
from zombi_jax.lineages.chunk import part_of
from zombi_jax.lineages.network import SAMPLE
from zombi_jax.lineages.simulate import LineageSimulator
from zombi_jax.models import Lineages, public_call
from zombi_jax.pure.arguments import OPTIONS, ROW, KeyLike, addressed, checked_model, checking, padded_values
from zombi_jax.pure.scores import with_scores
from zombi_jax.pure.species import tree_of
from zombi_jax.trees.drivers import VALUES


class SampledArrays(NamedTuple):
    """The tree of the samples in one run of a network. If it is flagged, its counts are -1.

    Attributes:
        tree: The sampled tree. Statistics, encodings and later levels take it.
        states: For each node, the index of the state that its type shows. Padding is -1.
        n_samples: The number of samples.
        event_counts: How often each reaction happened, by its equation.
        final_state: The count of each species at the end.
        status: 0 if the replicate is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    tree: TreeArrays
    states: Int[Array, " node"]
    n_samples: Int[Array, ""]
    event_counts: dict[str, Int[Array, ""]]
    final_state: dict[str, Int[Array, ""]]
    status: Int[Array, ""]
    scores: Scores | None = None

    @property
    def trait(self) -> TraitArrays:
        """The states as a discrete trait on the tree, which statistics and encodings take."""
        return TraitArrays(self.tree, self.states, self.status)


def _sample(
    job: Job, status: Array, state_of: tuple[int, ...], samples: int, events: int
) -> tuple[TreeArrays, Array, dict[str, Array]]:
    batch, nodes = Embedded(Log(events), status=status)(job), 2 * samples - 1
    outcomes = batch.outcomes
    is_over = (outcomes.status == 0) & (outcomes.summary.final[:, job.process.sample] > samples)  # type: ignore[attr-defined]
    batch = batch._replace(
        outcomes=outcomes._replace(status=jnp.where(is_over, int(Status.SIZE_LIMIT), outcomes.status))
    )
    part = part_of(job, batch, state_of, lambda x: run_embedded(replace(x, capacity=samples), Log(nodes)))
    tree, counts = tree_of(part, nodes), {x: part.columns[x][0] for x in ("n_samples", "counts", "final")}
    return tree, padded_values(part.tables[VALUES], "value", nodes, tree.status), counts


@public_call(Lineages, pure=True)
def sampled_tree(
    key: KeyLike, model: Reactions | None = None, *, samples: int, events: int, **keywords: Any
) -> SampledArrays:
    """Simulate the tree of the samples in one run of a network, as `lineages.simulate` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        model: A network or a ready model. Build it inside your function to give it traced numbers.
        samples: The most samples. The tree has room for `2 * samples - 1` nodes.
        events: The most events of lineages in one attempt. Each individual that a pulse takes counts twice. A
            replicate that needs more of either gets the status `SIZE_LIMIT`.
        keywords: The other keywords of the model, such as when it stops, as in the ordinary call.
    """
    sizes = (
        whole_number("samples", samples, 1, MAX_CAPACITY // 2),
        whole_number("events", events, 1, MAX_CAPACITY),
    )
    with checking() as model_status:
        simulator = LineageSimulator(checked_model(Lineages, keywords | {"model": model}), OPTIONS)
        model_status(simulator)
        job, network = simulator.job(0, range(1), ROW), simulator.reactions
        status = model_status(simulator, job.params)
        tree, states, counts = staged(
            _sample, addressed(job, key), status, tuple(simulator.network.state_of), *sizes
        )
        final = {name: x for name, x in zip(network.species, counts["final"], strict=True) if name != SAMPLE}
        by_reaction = dict(zip(network.channels, counts["counts"], strict=True))
    tree = with_scores(tree, simulator)
    return SampledArrays(tree, states, counts["n_samples"], by_reaction, final, tree.status, tree.scores)
