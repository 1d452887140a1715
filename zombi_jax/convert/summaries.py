"""Conversions of the dict that `stats.summarize` returns to a matrix, a table or an xarray Dataset."""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.fixed_tree.result import OneOnTree
from zombi_jax.joint.result import JointRun
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.frames import PAIR, arrow_table, attributes_of, dataset, flattened, optional

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import xarray

Summary: TypeAlias = Mapping[str, ArrayLike]  # statistics by name, each with a row for every replicate

# These have two axes of tips, or the one axis `time_bin` if they were averaged with `time_bins`.
_OF_PAIRS = ("shared_families", "conserved_adjacencies", "conserved_run_length", "cross_chromosome_breaks")
# The names of each statistic's axes after that of the replicates.
_AXES = {
    "genome_sizes": ("tip",),
    "frequency_spectrum": ("n_tips",),
    "family_sizes": ("copies",),
    "state_frequencies": ("state",),
    "composition": ("state",),
    "folded_spectrum": ("n_rarer",),
    "pattern_counts": ("pattern",),
    "p_distances": PAIR,
    "jc_distances": PAIR,
} | dict.fromkeys(
    ("tip_mean", "tip_variance", "tip_skewness", "tip_kurtosis", "contrast_variance"), ("trait",)
)
# The bins of these are numbered from 1.
_FROM_ONE = ("frequency_spectrum", "family_sizes", "folded_spectrum")


class Matrix(NamedTuple):
    """Statistics side by side in one matrix.

    Attributes:
        values: Floats, with a row for each replicate.
        columns: The name of each column, such as "gamma" or "genome_sizes[A]".
    """

    values: np.ndarray | jax.Array
    columns: list[str]


def _patterns(alphabet: list[str], count: int) -> list[str]:
    """The names of `count` site patterns, in the order AAA, AAC and so on."""
    tips = round(np.log(count) / np.log(len(alphabet)))
    return ["".join(letters) for letters in product(alphabet, repeat=tips)]


def _described(
    summary: Summary, source: object
) -> tuple[dict[str, np.ndarray | jax.Array], np.ndarray, Contents]:
    """The statistics as arrays, the ids of their rows, and the names and labels of their axes."""
    if not isinstance(summary, Mapping) or not summary:
        raise TypeError(f"this takes the dict that stats.summarize returns, not {summary!r:.80}")
    arrays = {name: x if isinstance(x, jax.Array) else np.asarray(x) for name, x in summary.items()}
    rows = {x.shape[:1] for x in arrays.values()}
    if len(rows) > 1 or () in rows:
        shapes = {name: x.shape for name, x in arrays.items()}
        raise ValueError(f"each statistic needs a row for every replicate, but the shapes are {shapes}")
    ids, labels = np.arange(*rows.pop()), dict[str, Any]()
    source = source.as_ensemble() if isinstance(source, OneOnTree | JointRun) else source
    if isinstance(source, Ensemble):
        if len(source) != len(ids):
            raise ValueError(f"the statistics have {len(ids):,} rows, but their source has {len(source):,}")
        ids, labels = source._ids, dict(source._contents().labels)
    elif hasattr(source, "tip_names"):
        labels = {"tip": lambda: source.tip_names}
        labels |= {"state": lambda: source.alphabet} if hasattr(source, "alphabet") else {}
    elif source is not None:
        raise TypeError(f"source must be what was summarized, or its tree, not {source!r:.80}")
    pairs = {name: PAIR if x.ndim == 3 else ("time_bin",) for name, x in arrays.items() if name in _OF_PAIRS}
    for name in set(_FROM_ONE).intersection(arrays):
        labels[_AXES[name][0]] = lambda name=name: np.arange(arrays[name].shape[-1]) + 1
    if "pattern_counts" in arrays and "state" in labels:
        labels["pattern"] = lambda: _patterns(labels["state"](), arrays["pattern_counts"].shape[-1])
    return arrays, ids, Contents(axes=_AXES | pairs, labels=labels)


def to_matrix(summary: Summary, source: object = None) -> Matrix:
    """Put all the statistics side by side in one matrix. NaN is kept.

    A symmetric matrix of tips gives one column for each pair. JAX arrays give a JAX array, also under `jit`.

    Args:
        summary: The dict that `stats.summarize` returned.
        source: The data that were summarized, or their tree. It supplies the names of tips and states, which
            are otherwise numbered.
    """
    arrays, _, contents = _described(summary, source)
    titles, blocks = zip(*flattened(arrays, contents), strict=True)
    library = jnp if any(isinstance(x, jax.Array) for x in blocks) else np
    values = library.concatenate([x.astype(float) for x in blocks], axis=1)
    return Matrix(values, [title for each in titles for title in each])


def to_arrow(summary: Summary, source: object = None) -> "pyarrow.Table":
    """An Arrow table with the column `replicate` and the columns of `to_matrix`.

    Args:
        summary: The dict that `stats.summarize` returned.
        source: The data that were summarized, or their tree, for the replicate ids and the names of tips and
            states.
    """
    arrays, ids, contents = _described(summary, source)
    return arrow_table({"replicate": ids} | arrays, contents)


def to_pandas(summary: Summary, source: object = None) -> "pandas.DataFrame":
    """A pandas DataFrame with the column `replicate` and the columns of `to_matrix`.

    Args:
        summary, source: As for `to_arrow`.
    """
    optional("pandas")
    return to_arrow(summary, source).to_pandas()


def to_xarray(summary: Summary, source: object = None) -> "xarray.Dataset":
    """An xarray Dataset with a variable for each statistic, whose axes have names and labels.

    Args:
        summary, source: As for `to_arrow`.
    """
    arrays, ids, contents = _described(summary, source)
    attributes = attributes_of(source) if isinstance(source, Ensemble) else {}
    return dataset({"replicate": ids} | arrays, contents, attributes)
