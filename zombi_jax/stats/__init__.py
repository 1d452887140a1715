"""Summary statistics of simulated and of real data, all through one call: `summarize`.

`summarize.py` sends each statistic to the module of its level: `trees`, `traits`, `genomes` or `sequences`.
The first two compute with `forest` and are run by `apply`. `genomes` computes with `gene_content` and
`gene_order`, and `sequences` with `alignment`; `batches` pads and collects for them.
"""

from zombi_jax.stats.summarize import summarize

__all__ = ["summarize"]
