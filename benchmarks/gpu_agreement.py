"""Tests for `benchmarks.gpu`: every level gives the same replicates on the default device as on the CPU.

Unlike those of `tests`, they use several widths on a GPU.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
import pytest

from benchmarks.gpu_steps import HKY, job_named
from benchmarks.lanes import jobs
from zombi_jax import Execution, coalescent, genomes, pure, sequences, species, traits
from zombi_jax.engine.devices import on_cpu
from zombi_jax.rates.modifiers import ByFamily, ByLineage, FromParent

TREE = species.simulate_species_tree(1.0, 0.3, n_extant=12, seed=1)
_GENES = {"duplication": 0.2 * ByFamily(0.3), "transfer": 0.1, "loss": 0.25, "initial_families": 5}
CALLS = {name: jobs()[name][0] for name in ("trees, total_time=5", "Mk histories", "BiSSE, total_time=4")} | {
    "dated trees": partial(
        species.simulate_species_tree, 1.0, 0.5, n_extant=20, total_time=5, mass_extinctions=[(3, 0.5)]
    ),
    "Brownian motion": partial(traits.simulate_continuous, TREE, rate=1.0),
    "drifting rates": partial(traits.simulate_continuous, TREE, rate=FromParent(0.2)),
    "Mk nodes": partial(traits.simulate_discrete, TREE, states=3, switch=0.5, record="nodes"),
    "gene histories": partial(genomes.simulate_genomes_family, TREE, **_GENES, origination=0.5),
    "gene orders": partial(genomes.simulate_genomes_ordered, TREE, **_GENES, inversion=0.5),
    "coalescents": partial(coalescent.simulate, TREE, size=0.5 * ByLineage(0.3), individuals=2, loci=2),
    "alignments": partial(sequences.simulate_sequences, TREE, **HKY, substitution=ByLineage(0.3)),
}


def _assert_same(ours: Any, theirs: Any) -> None:
    def same(first: np.ndarray, second: np.ndarray) -> None:
        if first.dtype.kind == "f":
            np.testing.assert_allclose(first, second, rtol=1e-9, atol=1e-9)
        else:
            np.testing.assert_array_equal(first, second)

    jax.tree.map(same, ours, theirs)


@pytest.mark.parametrize("name", CALLS)
def test_ordinary_calls(name: str) -> None:
    def arrays(mode: Any) -> Any:
        count = 500 if on_cpu() else 20_000
        part = CALLS[name](replicates=count, seed=1, execution=Execution(mode)).take(np.arange(count))
        return part.columns, {key: (table.offsets, table.columns) for key, table in part.tables.items()}

    _assert_same(arrays("lockstep"), arrays("fused"))


@pytest.mark.skipif(on_cpu(), reason="both sides would be one program")
@pytest.mark.parametrize("name", ["trees to 100 tips", "two-state Mk", "gene counts", "SIR", "HKY85"])
def test_pure_functions(name: str) -> None:
    fixed, _, tree = job_named(name)

    def arrays(device: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(device):
            given = jax.device_put((pure.key(1, np.arange(64)), 1.0, pure.tree_arrays(tree[0])), device)
            return jax.device_get(jax.jit(jax.vmap(fixed, (0, None, None)))(*given))

    _assert_same(arrays(jax.local_devices()[0]), arrays(jax.local_devices(backend="cpu")[0]))
