"""Checks sequences: the end of each site on each branch, against SciPy's exponential of the generator."""

import numpy as np
from scipy import linalg

from zombi_jax import sequences
from zombi_jax.execution import Execution
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.sequences.tables import ANCESTORS, FOUNDERS, TIPS
from zombi_jax.species import parse_trees
from zombi_jax.species.fates import EXTANT
from zombi_jax.validate.closed import ends_of_branches, findings_of
from zombi_jax.validate.findings import Check, Findings

# Short branches take single steps, and long ones whole leaps too.
_TREE = "((a:0.02,b:0.3):0.1,((c:0.9,d:0.05):1.4,e:6):0.2):0.5;"
_CHANGE, _FASTER = 1.0, 1.5
_ONE_WAY = np.array([[-1.5, 1.0, 0.5], [0.2, -0.2, 0.0], [2.0, 1.0, -3.0]])
_SITES, _BATCH = 1500, 2**8


def _check(model: sequences.SubstitutionModel, seed: int, draws: int, execution: Execution) -> Check:
    tree = parse_trees(_TREE, ragged="keep")
    nodes, size = tree.nodes, len(model.alphabet)
    lengths = nodes.length + (_FASTER - 1) * (nodes.end - np.clip(_CHANGE, nodes.start, nodes.end))
    chances = linalg.expm(np.multiply.outer(np.outer(lengths, model.site_rates).ravel(), model.generator))
    counts, count = np.zeros(chances.size, np.int64), max(30, draws // (_SITES * len(lengths)))
    groups, place = (
        np.arange(len(lengths))[:, None] * len(model.site_rates),
        np.argsort(np.argsort(nodes.fate != EXTANT, kind="stable")),
    )
    for first in range(0, count, _BATCH):
        run = sequences.simulate_sequences(
            tree,
            model=model,
            length=_SITES,
            substitution=OnTime({0: 1, _CHANGE: _FASTER}),
            ancestral=True,
            seed=seed,
            replicates=range(first, min(first + _BATCH, count)),
            execution=execution,
        )
        tables, shape = run.take(np.arange(len(run))).tables, (len(run), -1, _SITES)
        states = np.concatenate(
            [tables[x]["states"].reshape(shape) for x in (TIPS, ANCESTORS, FOUNDERS)], axis=1
        )
        # A root's parent, -1, picks the founder.
        before, after = states[:, np.append(place, -1)[nodes.parent]], states[:, place]
        cells = ((groups + tables[FOUNDERS]["classes"].reshape(shape)) * size + before) * size + after
        counts += np.bincount(cells.ravel(), minlength=len(counts))
    return ends_of_branches(counts.reshape(chances.shape), chances.clip(0), len(model.site_rates))


def sequence_ends(seed: int, draws: int, execution: Execution) -> Findings:
    """Check four kinds of model, on about `draws` sites and branches in all."""
    models = {
        "dna": sequences.gtr([1, 3, 0.5, 0.8, 4, 1], [0.3, 0.2, 0.1, 0.4]).across_sites(0.7, 0.2, 3),
        "protein": sequences.lg(),
        "codon": sequences.gy94(2.5, 0.4, [0.3, 0.2, 0.2, 0.3]),
        "one_way": sequences.from_generator(_ONE_WAY, "xyz").across_sites(rates=[1, 2, 5]),
    }
    return findings_of(
        {
            name: _check(model, (seed + (index << 32)) % 2**64, draws // len(models), execution)
            for index, (name, model) in enumerate(models.items())
        }
    )
