"""Checks indels against their closed forms (Fletcher and Yang 2009; Thorne, Kishino and Felsenstein 1991).

Every founding site dies at the rate `c`, which is `deletion` times its mean extent, and so do those at the
ends. With `a` the same for insertions, the mean length `n` changes at the rate `a * (n + 1) - c * n`.
"""

import numpy as np

from zombi_jax import sequences
from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import plan_for
from zombi_jax.execution import Execution
from zombi_jax.fixed_tree.pairing import Pairing
from zombi_jax.models import Options, Substitutions
from zombi_jax.sequences.indel_history import Clades
from zombi_jax.sequences.indels import CHANNELS
from zombi_jax.sequences.phylograms import FOUNDERS
from zombi_jax.sequences.simulate import SequenceSimulator
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.validate.checking import target_of
from zombi_jax.validate.findings import STATES, Fault, Findings
from zombi_jax.validate.means import check_means
from zombi_jax.validate.streaming import ENDLESS, Case

_TREE, _DEPTHS = "((a:0.3,b:0.9):0.4,c:0.5):0.1;", {"a": 0.8, "b": 1.4, "c": 0.6}
_SITES, _INSERTION, _DELETION = 8, 0.1, 0.15
_INSERTED, _DELETED = 2.5, {1: 0.5, 2: 0.25, 6: 0.25}  # the laws of extents
_FEWEST, _STEPS = 2**12, 100  # replicates, and about the work of each in steps
_TRACE_BYTES = 80  # in a row of a trace


def true_alignments(seed: int, steps: int, execution: Execution) -> Findings:
    """Check the length of each tip and the survival of each site, in runs of about so many steps in all."""
    tree = parse_trees(_TREE, ragged="keep")
    tips, gain = tree[0].tip_names, _INSERTION * _INSERTED
    loss, depths = _DELETION * sum(u * x for u, x in _DELETED.items()), np.array([_DEPTHS[x] for x in tips])
    lengths = (_SITES + gain / (gain - loss)) * np.exp((gain - loss) * depths) - gain / (gain - loss)
    labels = [f"length of {tip}" for tip in tips]
    labels += [f"survival of site {site + 1} in {tip}" for site in range(_SITES) for tip in tips]

    def observe(ids: range) -> np.ndarray:
        run = sequences.simulate_sequences(
            tree,
            model=sequences.jc69(),
            length=_SITES,
            insertion=_INSERTION,
            deletion=_DELETION,
            insertion_extent=_INSERTED,
            deletion_extent=_DELETED,
            ancestral=True,
            seed=seed,
            replicates=ids,
            execution=execution,
        )
        holds, is_founding = run.tip_states >= 0, run.joined().tables[FOUNDERS]["states"] >= 0
        return np.hstack([holds.sum(axis=2), holds.swapaxes(1, 2)[is_founding].reshape(len(ids), -1)]).T

    expected = np.append(lengths, np.tile(np.exp(-loss * depths), _SITES))
    check = check_means(labels, expected, observe, max(_FEWEST, steps // _STEPS))
    return Findings({"sites": check}, [Fault("sites", STATES, "sites come and go at other rates")], 0)


def tkf91_lengths(seed: int) -> Case:
    """Indels of single sites on one branch, where the length is a chain with a known generator."""
    insertion, deletion, total_time, counts = 0.6, 1.0, 8.0, np.arange(80.0)
    tree, plan = simulate_species_tree(0.0, total_time=total_time), plan_for(Execution("fused"), 1)
    rates = {"insertion": insertion, "deletion": deletion, "insertion_extent": 1, "deletion_extent": 1}
    simulator = SequenceSimulator(
        Substitutions.of(model=sequences.jc69(), length=_SITES, **rates), Options.of(), tree
    )
    pairing = Pairing(tree, simulator.rates, {}, ENDLESS)

    def job(rows: slice) -> Job:
        function, inputs = (
            simulator.chunk_function(rows),
            pairing.map_inputs(rows, seed, simulator.level, None),
        )
        trees, wanted = function.clock.phylograms(inputs, plan, None), np.ones(len(inputs.tree_rows), bool)
        assert function.indels is not None
        return function.indels.job(
            trees, Clades(trees.nodes, False), [np.array([_SITES])], wanted, inputs.address
        )

    jumps = np.diag(insertion * counts[1:], 1) + np.diag(deletion * counts[1:], -1)
    target = target_of({0.0: jumps - np.diag(jumps.sum(axis=1))})
    return Case(
        job, ENDLESS, 2**16, _TRACE_BYTES, {"channels": CHANNELS}, target=target, total_time=total_time
    )
