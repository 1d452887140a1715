"""Trees of all kinds, for the tests of statistics and encodings."""

from functools import cache

import dendropy
import numpy as np

from zombi_jax import species
from zombi_jax.columns.fixed import TreeArrays


def ladder(tips):
    return "(" * (tips - 1) + "t0:1" + "".join(f",t{i}:{i}):1" for i in range(1, tips)) + ";"


ODD = species.parse_trees(
    ladder(12)
    + """
    (a:1,b:1); (a:1,b:1,c:1); ((a:0,b:0):1,c:1); ((a:1):1):1; (a:2,b:1):3;
    ((a:1,b:1,c:1,d:1):2,(e:2,f:2,(g:1,h:1):1):1,i:3,(j:1,k:1,l:1):2);
    ((((a:1,b:1):0.5):0.5,c:2):1,(d:2.5,x:1,(e:2,y:1):0.5):0.5):1;
    ((a:1,b:1,x:0.5):0,(c:0.25,d:0.25):0.75);
    """,
    ragged="extinct",
)


@cache
def mixed_trees():
    trees = species.simulate_species_tree(1, 0.5, total_time=3.5, sampling=0.8, replicates=60, seed=3)
    assert {0, 1, 2, 3} < set(trees.n_extant)
    return trees


def parsed(text):
    return dendropy.Tree.get(data=text, schema="newick", rooting="force-rooted", preserve_underscores=True)


def as_arrays(trees, capacity=200):
    nodes = trees.nodes
    parent = np.where(nodes.parent < 0, -1, nodes.id[nodes.parent])
    columns = []
    for values in (parent.astype(np.int32), nodes.end, nodes.fate):
        columns.append(np.full((len(trees), capacity), -1, values.dtype))
        columns[-1][nodes.tree, nodes.id] = values
    return TreeArrays(*columns, np.diff(nodes.offsets), trees.age, trees.attempts, trees.status.copy())
