"""The public calls that encode trees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.encode.tensor import Encoder, Lines
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.xla import numerics
from zombi_jax.errors import LimitError, Status
from zombi_jax.execution import check_on_limit, whole_number
from zombi_jax.inputs.checks import true_or_false
from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.apply import FIXED, Chunk, chunks_of, ensemble_of, on_arrays, tree_and_status
from zombi_jax.stats.traits import kind_of
from zombi_jax.traits.result import Trait, Traits

MAX_WIDTH = 2**24
_WITH_TRAIT = Traits, Trait, JointRuns, JointRun, TraitArrays


class WidthError(LimitError, ValueError):
    """A tree has more tips than the tensor has room for."""


class Encoding(NamedTuple):
    """Trees as a tensor.

    Attributes:
        values: Replicates x width x columns, padded with 0.
        mask: Replicates x width: whether a line belongs to a tip.
        n_tips: The tips of each tree, before any thinning.
        status: That of the replicate, or `SIZE_LIMIT` if it is too wide. Unless it is 0, there are no lines.
    """

    values: Any
    mask: Any
    n_tips: Any
    status: Any


def encoder_for(
    name: str, data: Any, width: int, tips: str, states: Any, seed: Any, **flags: bool
) -> Encoder:
    """Check the settings. The flags are `rescale`, `thin` and `shuffle`."""
    if not isinstance(data, (SpeciesTrees, SpeciesTree, *_WITH_TRAIT, *FIXED)):
        raise TypeError(f"an encoding takes trees, traits or joint runs, not {data!r:.80}")
    if tips not in ("extant", "all"):
        raise ValueError(f"tips must be 'extant' or 'all', not {tips!r}")
    for flag, value in flags.items():
        true_or_false(flag, value)
    if flags["thin"] or flags["shuffle"]:
        if not isinstance(data, FIXED):
            whole_number("the seed that thin and shuffle need", seed, 0, 2**64 - 1)
        elif not isinstance(seed, jax.Array) or (seed.ndim == 0 and jnp.issubdtype(seed.dtype, jnp.number)):
            raise TypeError(f"in fixed shapes, thin and shuffle need a JAX key as seed, not {seed!r:.80}")
    kind = kind_of(data, states) if isinstance(data, _WITH_TRAIT) else None
    return Encoder(
        name, whole_number("width", width, 1, MAX_WIDTH), all_tips=tips == "all", kind=kind, **flags
    )


def refuse_wide(encoder: Encoder, chunk: Chunk, lines: Lines, advice: str = "") -> None:
    """Raise an error if a tree of the chunk got no lines for its width."""
    if not encoder.thin and (wide := np.flatnonzero(lines.n_tips > encoder.width)).size:
        raise WidthError(
            f"replicate {chunk.part.columns['replicate'][wide[0]]} has {lines.n_tips[wide[0]]:,} tips, but "
            f"width is {encoder.width:,}; raise width, or sample tips with thin=True and a seed{advice}"
        )


def spread_lines(encoder: Encoder, lines: Lines, values: np.ndarray) -> np.ndarray:
    """Put the lines of a chunk into its rows of a tensor of zeros. Gives their mask."""
    shown = lines.shown[: len(values)]
    table = np.ascontiguousarray(encoder.with_states(lines.table[: shown.sum()], values.dtype))
    mask, whole_line = np.arange(encoder.width, dtype=np.int32) < shown[:, None], f"V{table.strides[0]}"
    if table.size:
        values.view(whole_line)[..., 0][mask] = table.view(whole_line)[:, 0]
    return mask


def column_count(encoder: Encoder, data: Any) -> int:
    """The columns of an ensemble's tensor."""
    traits = len(data.layout["names"] or [""]) * (encoder.kind.states or 1) if encoder.kind else 0
    return encoder.tree_columns + traits


def _of_ensemble(encoder: Encoder, data: Any, seed: Any, on_limit: str, dtype: Any) -> Encoding:
    shape = len(data), encoder.width, column_count(encoder, data)
    if (size := np.prod(shape, dtype=float) * dtype.itemsize) > host_memory() / 2:
        raise LimitError(
            f"a tensor of shape {shape} would take {size / 1e9:,.1f} GB; take some rows at a time, "
            "as in trees[:1000], or stream them to a file with write_phyddle"
        )
    values, mask, n_tips = np.zeros(shape, dtype), np.empty(shape[:2], bool), np.empty(len(data), np.int64)

    def work(chunk: Chunk) -> None:
        lines = chunk.run(encoder, None, encoder.kind is not None, seed)
        if on_limit == "raise":
            refuse_wide(encoder, chunk, lines, ", or leave such rows empty with on_limit='flag'")
        mask[chunk.rows] = spread_lines(encoder, lines, values[chunk.rows])
        n_tips[chunk.rows] = lines.n_tips[: len(chunk.part)]

    list(in_order(work, chunks_of(data)))
    return Encoding(
        values, mask, n_tips, np.where(~mask[:, 0] & (n_tips > 0), np.int8(Status.SIZE_LIMIT), data.status)
    )


def _of_arrays(encoder: Encoder, data: Any, key: Any, dtype: Any) -> Encoding:
    table, n_tips, shown = on_arrays(encoder, data, None, encoder.kind is not None, key)
    with numerics():
        mask = jnp.arange(encoder.width) < shown[..., None]
        status = jnp.where((shown == 0) & (n_tips > 0), int(Status.SIZE_LIMIT), tree_and_status(data)[1])
        return Encoding(
            jnp.where(mask[..., None], encoder.with_states(table, dtype), 0), mask, n_tips, status
        )


def _encode(encoder: Encoder, data: Any, seed: Any, on_limit: str, dtype: Any) -> Encoding:
    check_on_limit(on_limit)
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    seed = seed if encoder.thin or encoder.shuffle else None
    if isinstance(data, FIXED):
        return _of_arrays(encoder, data, seed, np.dtype(dtype))
    return _of_ensemble(encoder, ensemble_of(data), seed, on_limit, np.dtype(dtype))


def cblv(
    data: Any,
    width: int = 500,
    rescale: bool = False,
    tips: str = "extant",
    *,
    thin: bool = False,
    shuffle: bool = False,
    seed: Any = None,
    states: Any = None,
    on_limit: str = "raise",
    dtype: Any = np.float64,
) -> Encoding:
    """The compact bijective ladderised vector (Voznica et al. 2022), as phyddle computes it.

    Args:
        data: Trees; or traits or joint runs, whose tips add columns. Also in fixed shapes.
        width: The lines of the tensor. Each tip takes one.
        rescale: Whether to divide the columns of each tree by their largest entry.
        tips: "extant", or "all" for the complete tree.
        thin: Whether a wider tree is cut down to a uniform sample of `width` tips.
        shuffle: Whether ties between daughters fall at random, and not by the order they are written in.
        seed: For `thin` and `shuffle`. With data in fixed shapes it is a JAX key.
        states: The states of a discrete `TraitArrays`, or their number.
        on_limit: Whether a wider tree raises an error or is flagged. In fixed shapes it is always flagged.
        dtype: That of the values.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> cblv(parse_trees("((a:1,b:1):2,c:3);"), width=4).values[0, :, 0].tolist()
        [3.0, 3.0, 1.0, 0.0]
    """
    encoder = encoder_for(
        "cblv", data, width, tips, states, seed, rescale=rescale, thin=thin, shuffle=shuffle
    )
    return _encode(encoder, data, seed, on_limit, dtype)


def cdv(
    data: Any,
    width: int = 500,
    rescale: bool = False,
    *,
    thin: bool = False,
    shuffle: bool = False,
    seed: Any = None,
    states: Any = None,
    on_limit: str = "raise",
    dtype: Any = np.float64,
) -> Encoding:
    """The compact diversity-reordered vector (Lambert et al. 2023) of the extant tree. See `cblv`."""
    encoder = encoder_for(
        "cdv", data, width, "extant", states, seed, rescale=rescale, thin=thin, shuffle=shuffle
    )
    return _encode(encoder, data, seed, on_limit, dtype)
