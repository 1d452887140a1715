"""Summary statistics as tables, labelled arrays or one matrix.

To convert an ensemble or a tree, use its own methods, such as `to_pandas`.
"""

from zombi_jax.convert.summaries import Matrix, to_arrow, to_matrix, to_pandas, to_xarray

__all__ = ["Matrix", "to_arrow", "to_matrix", "to_pandas", "to_xarray"]
