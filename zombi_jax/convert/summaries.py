"""Conversions of the dict that `stats.summarize` returns.

`source` is what was summarized. It supplies the ids of the replicates and the names of the tips.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.frames import PAIR, arrow_table, attributes_of, dataset, flattened, optional

# A statistic of pairs has the one axis `time_bin` once it is averaged.
_OF_PAIRS = ("shared_families", "conserved_adjacencies", "conserved_run_length", "cross_chromosome_breaks")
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
_FROM_ONE = ("frequency_spectrum", "family_sizes", "folded_spectrum")


class Matrix(NamedTuple):
    """`values` are floats, by replicate and by the names in `columns`."""

    values: Any
    columns: list[str]


def _patterns(alphabet: list[str], count: int) -> list[str]:
    tips = round(np.log(count) / np.log(len(alphabet)))
    return ["".join(letters) for letters in product(alphabet, repeat=tips)]


def _described(summary: Any, source: Any) -> tuple[dict[str, Any], np.ndarray, Contents]:
    """The statistics as arrays, the ids of their rows, and the names of their axes."""
    if not isinstance(summary, Mapping) or not summary:
        raise TypeError(f"this takes the dict that stats.summarize returns, not {summary!r:.80}")
    arrays = {name: x if isinstance(x, jax.Array) else np.asarray(x) for name, x in summary.items()}
    rows = {x.shape[:1] for x in arrays.values()}
    if len(rows) > 1 or () in rows:
        shapes = {name: x.shape for name, x in arrays.items()}
        raise ValueError(f"each statistic needs a row for every replicate, but the shapes are {shapes}")
    ids, labels = np.arange(*rows.pop()), dict[str, Any]()
    source = source.as_ensemble() if hasattr(source, "as_ensemble") else source
    if isinstance(source, Ensemble):
        if len(source) != len(ids):
            raise ValueError(f"the statistics have {len(ids):,} rows, but their source has {len(source):,}")
        ids, labels = source.replicate_ids, dict(source._contents().labels)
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


def to_matrix(summary: Mapping[str, Any], source: Any = None) -> Matrix:
    """All the statistics side by side, with NaN kept. JAX arrays give a JAX array, also under `jit`."""
    arrays, _, contents = _described(summary, source)
    titles, blocks = zip(*flattened(arrays, contents), strict=True)
    library = jnp if any(isinstance(x, jax.Array) for x in blocks) else np
    values = library.concatenate([x.astype(float) for x in blocks], axis=1)
    return Matrix(values, [title for each in titles for title in each])


def to_arrow(summary: Mapping[str, Any], source: Any = None) -> Any:
    """An Arrow table with `replicate` and the columns of `to_matrix`."""
    arrays, ids, contents = _described(summary, source)
    return arrow_table({"replicate": ids} | arrays, contents)


def to_pandas(summary: Mapping[str, Any], source: Any = None) -> Any:
    """The table of `to_arrow` as a DataFrame."""
    optional("pandas")
    return to_arrow(summary, source).to_pandas()


def to_xarray(summary: Mapping[str, Any], source: Any = None) -> Any:
    """A Dataset with a variable for each statistic."""
    arrays, ids, contents = _described(summary, source)
    attributes = attributes_of(source) if isinstance(source, Ensemble) else {}
    return dataset({"replicate": ids} | arrays, contents, attributes)
