"""Trees as arrays, and what is needed to simulate along their branches. Nothing here belongs to one level.

`nodes` has the node table, which `reading` fills from users' files and `traversal` puts in order. `newick`,
`tables` and `dendropy_trees` turn it into other forms.

`rate_map` cuts the branches into segments of constant rate, with the help of `segments`, `drivers`, `clades`,
`diversity` and `random_factors`. `branch_process` defines a jump process that passes a value down those
segments. `closed_forms` and `scaled_forms` run closed forms along them.
"""
