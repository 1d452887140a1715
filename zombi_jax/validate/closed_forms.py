"""Checks of the models that take no Gillespie steps, and so have no trace.

Continuous traits, the node states of an Mk trait, and sequences draw the value at the end of each branch
directly. Here those values are compared with their exact distribution, given the value at the branch's start.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, special, stats

from zombi_jax import sequences
from zombi_jax.execution import Execution
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.sequences.phylograms import ANCESTORS, FOUNDERS, TIPS
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous, simulate_discrete
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.validate.findings import STATES, Check, Comparison, Fault, Findings
from zombi_jax.validate.scores import LEAST_VARIANCE, Cells, combined, compare, two_sided

_TIPS, _BATCH = 50, 2**13  # of the traits' tree, and the replicates that are simulated at a time
_RATE, _PULL, _OPTIMUM = 1.5, 0.4, 2.0  # of the Ornstein-Uhlenbeck trait
_CHANGE, _SLOWED = 2.0, 0.3  # when the rates change, and by what factor
_GENERATOR = np.array([[-1.5, 1.0, 0.5], [0.2, -0.2, 0.0], [2.0, 1.0, -3.0]])  # not time-reversible


def _check(
    label: str, observed: float, expected: float, error: float, scores: np.ndarray, details: list[Comparison]
) -> Check:
    """A check that fails if one overall number is off, or if some independent normal `scores` are."""
    p_value = float(two_sided(np.array((observed - expected) / error)))
    overall = Comparison(label, observed, expected, error, p_value, error / expected)
    return Check(float(np.min([1, 2 * p_value, 2 * combined([scores])])), [overall], details, tests=2)


def _gaussian(count: int, sums: Float[np.ndarray, " branch"], squares: Float[np.ndarray, " branch"]) -> Check:
    """Check that `count` changes on each branch are standard normal, from their sums and sums of squares."""
    freedom, spreads, draws = count - 1, squares - sums**2 / count, count * len(sums)
    scores = np.concatenate([sums / count**0.5, special.ndtri(special.chdtr(freedom, spreads))])
    moments = [("mean", x / count, 0.0, count**-0.5) for x in sums.tolist()]
    moments += [("variance", x / freedom, 1.0, (2 / freedom) ** 0.5) for x in spreads.tolist()]
    details = [
        Comparison(f"{name} of the scaled change on branch {index % len(sums)}", seen, exact, error, p, error)
        for index, ((name, seen, exact, error), p) in enumerate(
            zip(moments, two_sided(scores).tolist(), strict=True)
        )
    ]
    return _check(
        "variance / predicted variance", squares.sum() / draws, 1.0, (2 / draws) ** 0.5, scores, details
    )


def ends_of_branches(
    counts: Int[np.ndarray, "group first last"],
    chances: Float[np.ndarray, "group first last"],
    classes: int = 1,
) -> Check:
    """Check the states at the two ends of branches against the transition probabilities, `chances`.

    A group is one branch and one of the `classes` of sites. Each last state is tested against all later ones,
    which turns a multinomial count into independent binomial ones.
    """
    trials, left = (np.cumsum(x[..., ::-1], axis=2)[..., :0:-1] for x in (counts, chances))
    hits, chance = counts[..., :-1], chances[..., :-1] / np.where(left > 0, left, 1)
    enough = trials * chance * (1 - chance) >= LEAST_VARIANCE
    law, hits, places = stats.binom(trials[enough], chance[enough]), hits[enough], np.argwhere(enough)

    def label(cell: int) -> str:
        group, first, last = places[cell]
        return f"state {first} to {last} on branch {group // classes}" + f", class {group % classes}" * (
            classes > 1
        )

    details = compare(Cells.binomial(hits, trials[enough], chance[enough]), label)
    starts, changes = counts.sum(axis=2), 1 - np.einsum("bii->bi", chances)
    observed, error = (
        counts.sum() - np.einsum("bii", counts).sum(),
        (starts * changes * (1 - changes)).sum() ** 0.5,
    )
    scores = special.ndtri(law.cdf(hits) - law.pmf(hits) / 2)
    return _check(
        "branches that end in another state", observed, (starts * changes).sum(), error, scores, details
    )


def findings_of(checks: dict[str, Check]) -> Findings:
    """Some checks of the ends of branches, with the fault that a failure of each would point to."""
    return Findings(
        checks, [Fault(name, STATES, "the ends of branches have another law") for name in checks], 0
    )


def closed_forms(seed: int, draws: int, execution: Execution) -> Findings:
    """Check an Ornstein-Uhlenbeck trait and an Mk trait's node states, on about `draws` branches in all."""
    tree = simulate_species_tree(1.0, 0.2, n_extant=_TIPS, seed=0)
    nodes, schedule = tree.nodes, OnTime({0: 1, _CHANGE: _SLOWED})
    late = nodes.end - np.clip(_CHANGE, nodes.start, nodes.end)
    early, kept = nodes.length - late, np.exp(-_PULL * nodes.length)
    faded = np.exp(-2 * _PULL * late)
    variance = _RATE / (2 * _PULL) * (faded - kept**2 + _SLOWED * (1 - faded))
    chances = linalg.expm(_GENERATOR * (early + _SLOWED * late)[:, None, None])

    count, branches = max(30, draws // (2 * len(kept))), np.arange(len(kept))
    sums, squares, counts = np.zeros(len(kept)), np.zeros(len(kept)), np.zeros(chances.shape, np.int64)
    for first in range(0, count, _BATCH):
        run = {"seed": seed, "replicates": range(first, min(first + _BATCH, count)), "execution": execution}
        traits = (
            simulate_continuous(tree, rate=_RATE * schedule, pull=_PULL, reverts_to=_OPTIMUM, **run),
            simulate_discrete(tree, states=3, switch=_GENERATOR * schedule, record="nodes", **run),
        )
        # A root's parent, -1, picks the value at time 0.
        (value, before), (state, former) = (
            (x.node_values, np.column_stack([x.node_values, x.start])[:, nodes.parent]) for x in traits
        )
        scores = (value - _OPTIMUM - kept * (before - _OPTIMUM)) / variance**0.5
        sums, squares = sums + scores.sum(axis=0), squares + (scores**2).sum(axis=0)
        counts += np.bincount((9 * branches + 3 * former + state).ravel(), minlength=counts.size).reshape(
            counts.shape
        )
    return findings_of(
        {"continuous": _gaussian(count, sums, squares), "node_states": ends_of_branches(counts, chances)}
    )


# Its short branches are crossed by the series for exp(Qt) alone, and its long ones need squared matrices too.
_TREE = "((a:0.02,b:0.3):0.1,((c:0.9,d:0.05):1.4,e:6):0.2):0.5;"
_SITE_CHANGE, _FASTER = 1.0, 1.5  # when the substitution rate changes, and by what factor
_SITES, _SEQUENCE_BATCH = 1500, 2**8


def _check_sequences(
    model: sequences.SubstitutionModel, seed: int, draws: int, execution: Execution
) -> Check:
    """Check one substitution model, on about `draws` pairs of a site and a branch."""
    tree = parse_trees(_TREE, ragged="keep")
    nodes, size = tree.nodes, len(model.alphabet)
    lengths = nodes.length + (_FASTER - 1) * (nodes.end - np.clip(_SITE_CHANGE, nodes.start, nodes.end))
    generators = model.generator.reshape(-1, size, size)[model.site_components]
    exposures = np.outer(lengths, model.site_rates)[..., None, None]
    chances = linalg.expm((exposures * generators).reshape(-1, size, size))
    counts, count = np.zeros(chances.size, np.int64), max(30, draws // (_SITES * len(lengths)))
    groups, place = (
        np.arange(len(lengths))[:, None] * len(model.site_rates),
        np.argsort(np.argsort(nodes.fate != EXTANT, kind="stable")),
    )
    for first in range(0, count, _SEQUENCE_BATCH):
        run = sequences.simulate_sequences(
            tree,
            model=model,
            length=_SITES,
            substitution=OnTime({0: 1, _SITE_CHANGE: _FASTER}),
            ancestral=True,
            seed=seed,
            replicates=range(first, min(first + _SEQUENCE_BATCH, count)),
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
    """Check five kinds of substitution model, on about `draws` pairs of a site and a branch in all."""
    models = {
        "dna": sequences.gtr([1, 3, 0.5, 0.8, 4, 1], [0.3, 0.2, 0.1, 0.4]).across_sites(0.7, 0.2, 3),
        "protein": sequences.lg(),
        "codon": sequences.gy94(2.5, 0.4, [0.3, 0.2, 0.2, 0.3]),
        "one_way": sequences.from_generator(_GENERATOR, "xyz").across_sites(rates=[1, 2, 5]),
        "mixture": sequences.parse_model(
            "MIX{JC:0.3:0.4,HKY{4}+F{0.7,0.1,0.1,0.1}:1:0.3,TN{2,6}+F{0.1,0.2,0.4,0.3}:3:0.3}+G2{0.8}"
        ),
    }
    return findings_of(
        {
            name: _check_sequences(model, (seed + (index << 32)) % 2**64, draws // len(models), execution)
            for index, (name, model) in enumerate(models.items())
        }
    )
