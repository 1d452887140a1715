"""Statistics as tables, labelled arrays or one matrix. Ensembles and trees have methods of their own."""

from zombi_jax.convert.summaries import Matrix, to_arrow, to_matrix, to_pandas, to_xarray

__all__ = ["Matrix", "to_arrow", "to_matrix", "to_pandas", "to_xarray"]
