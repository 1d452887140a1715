"""`cblv` and `cdv`, the public calls that encode trees, and the assembly of their tensors."""

from typing import Any, NamedTuple, TypeGuard, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.encode.tensor import Encoder, Slots
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.random import Level
from zombi_jax.engine.xla import numerics
from zombi_jax.errors import LimitError, Status, described
from zombi_jax.execution import check_on_limit, true_or_false, whole_number
from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.lineages.result import SampledTree, SampledTrees
from zombi_jax.pure.arguments import KeyLike, address_of, stream_at
from zombi_jax.rates.switching import StatesLike
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.apply import (
    FixedShapes,
    TraitData,
    TreeChunk,
    TreeData,
    chunks_of,
    ensemble_of,
    on_arrays,
    tree_and_status,
)
from zombi_jax.stats.traits import kind_of
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.trees.nodes import EXTANT, sample_counts

MAX_WIDTH = 2**24
_WITH_TRAIT = Traits | Trait | JointRuns | JointRun | TraitArrays
SeedLike = int | KeyLike | None  # a number for an ensemble, and a JAX key for a result of `pure`


class WidthError(LimitError, ValueError):
    """A tree has more tips than the tensor has room for."""


class Encoding(NamedTuple):
    """Trees encoded as one tensor, in which each tree has `width` slots and each tip fills one.

    The arrays are NumPy's, or JAX's if the trees came from `pure`.

    Attributes:
        values: The tensor, as replicates x width x columns. Unfilled slots are 0.
        mask: Replicates x width: whether each slot is filled.
        n_tips: The number of tips of each tree, before any thinning.
        status: The status of each replicate, or `SIZE_LIMIT` if it has more tips than slots. Unless it is 0,
            no slot is filled.
    """

    values: np.ndarray | jax.Array
    mask: np.ndarray | jax.Array
    n_tips: np.ndarray | jax.Array
    status: np.ndarray | jax.Array


def has_trait(data: TreeData) -> "TypeGuard[TraitData]":
    """Whether the tips have values to encode. The samples of a network do if they can differ in state."""
    if isinstance(data, SampledTrees | SampledTree):
        return len(ensemble_of(data).layout["sampled_states"]) > 1
    if isinstance(data, JointRuns | JointRun):
        return getattr(data, "trait", None) is not None
    return isinstance(data, _WITH_TRAIT)


def check_trees(data: object) -> None:
    """Raise a `TypeError` unless the data have trees to encode."""
    if not isinstance(data, SpeciesTrees | SpeciesTree | _WITH_TRAIT | FixedShapes):
        raise TypeError(f"an encoding takes trees, traits or joint runs, not {described(data)}")


def encoder_for(
    name: str, data: TreeData, width: int, tips: str, states: StatesLike | None, seed: SeedLike, **flags: bool
) -> Encoder:
    """Check the arguments of an encoding. The `flags` are `rescale`, `thin` and `shuffle`."""
    check_trees(data)
    if tips not in ("extant", "all"):
        raise ValueError(f"tips must be 'extant' or 'all', not {tips!r}")
    for flag, value in flags.items():
        true_or_false(flag, value)
    if flags["thin"] or flags["shuffle"]:
        if not isinstance(data, FixedShapes):
            whole_number("the seed that thin and shuffle need", seed, 0, 2**64 - 1)
        elif not isinstance(seed, KeyLike) or (seed.ndim == 0 and jnp.issubdtype(seed.dtype, jnp.number)):
            raise TypeError(f"in fixed shapes, thin and shuffle need a JAX key as seed, not {seed!r:.80}")
    kind = kind_of(data, states) if has_trait(data) else None
    return Encoder(
        name, whole_number("width", width, 1, MAX_WIDTH), all_tips=tips == "all", kind=kind, **flags
    )


def refuse_wide(encoder: Encoder, chunk: TreeChunk, slots: Slots, advice: str = "") -> None:
    """Raise a `WidthError` if a tree of the chunk has more tips than the width, and is not thinned."""
    if not encoder.thin and (wide := np.flatnonzero(slots.n_tips > encoder.width)).size:
        raise WidthError(
            f"replicate {chunk.part.columns['replicate'][wide[0]]} has {slots.n_tips[wide[0]]:,} tips, but "
            f"width is {encoder.width:,}; raise width, or sample tips with thin=True and a seed{advice}"
        )


def refuse_serial(encoder: Encoder, chunk: TreeChunk) -> None:
    """Raise a `ValueError` if CDV is to encode a tree that has samples from before the present."""
    early = sample_counts(chunk.part) - chunk.part.columns["n_extant"]
    if encoder.name == "cdv" and (serial := np.flatnonzero(early)).size:
        raise ValueError(
            f"CDV is for trees whose tips are all extant, but replicate "
            f"{chunk.part.columns['replicate'][serial[0]]} has {early[serial[0]]:,} earlier samples; "
            'use cblv, or encoding="cblv" in write_phyddle'
        )


def fill_slots(encoder: Encoder, slots: Slots, values: np.ndarray) -> np.ndarray:
    """Copy the slots of a chunk into `values`, its rows of a tensor of zeros, and return their mask."""
    shown = slots.shown[: len(values)]
    table = np.ascontiguousarray(encoder.with_states(slots.table[: shown.sum()], values.dtype))
    mask, whole_slot = np.arange(encoder.width, dtype=np.int32) < shown[:, None], f"V{table.strides[0]}"
    if table.size:
        values.view(whole_slot)[..., 0][mask] = table.view(whole_slot)[:, 0]
    return mask


def column_count(encoder: Encoder, data: Ensemble[Any]) -> int:
    """The number of columns in an ensemble's tensor: those of the tree and those of the traits."""
    traits = len(data.layout["names"] or [""]) * (encoder.kind.states or 1) if encoder.kind else 0
    return encoder.tree_columns + traits


def blank_tensor(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A tensor of zeros, or a `LimitError` if it would take too much memory."""
    if (size := np.prod(shape, dtype=float) * dtype.itemsize) > host_memory() / 2:
        raise LimitError(
            f"a tensor of shape {shape} would take {size / 1e9:,.1f} GB; take some rows at a time, "
            "as in trees[:1000], or stream them to a file with write_phyddle"
        )
    return np.zeros(shape, dtype)


def _of_ensemble(
    encoder: Encoder, data: Ensemble[Any], seed: int | None, on_limit: str, dtype: np.dtype
) -> Encoding:
    values = blank_tensor((len(data), encoder.width, column_count(encoder, data)), dtype)
    mask, n_tips = np.empty(values.shape[:2], bool), np.empty(len(data), np.int64)

    def work(chunk: TreeChunk) -> None:
        refuse_serial(encoder, chunk)
        slots = chunk.run(encoder, None, encoder.kind is not None, seed)
        if on_limit == "raise":
            refuse_wide(encoder, chunk, slots, ", or leave such rows empty with on_limit='flag'")
        mask[chunk.rows] = fill_slots(encoder, slots, values[chunk.rows])
        n_tips[chunk.rows] = slots.n_tips[: len(chunk.part)]

    list(in_order(work, chunks_of(data)))
    return Encoding(
        values, mask, n_tips, np.where(~mask[:, 0] & (n_tips > 0), np.int8(Status.SIZE_LIMIT), data.status)
    )


def _streams(key: KeyLike, batch: tuple[int, ...]) -> jax.Array:
    """The four words of a random stream for each tree. From `pure.key` they are those of an ensemble."""
    if key.dtype != np.uint32 or key.shape[-1:] != (4,):
        return jax.random.bits(key, (*batch, 4), jnp.uint64)
    if key.shape[:-1] != batch:
        raise ValueError(f"the trees have the shape {batch}, so pure.key needs replicates of that shape")
    of_one = jnp.vectorize(
        lambda x: jnp.stack(stream_at(address_of(x), Level.ENCODING)), signature="(4)->(4)"
    )
    return of_one(key)


def _of_arrays(encoder: Encoder, data: FixedShapes, key: KeyLike | None, dtype: np.dtype) -> Encoding:
    batch = jnp.shape(tree_and_status(data)[1])
    with numerics():
        streams = None if key is None else _streams(key, batch)
        table, n_tips, shown = on_arrays(
            encoder, data, None, encoder.kind is not None, streams, encoder.width
        )
        tree, status = tree_and_status(data)
        if encoder.name == "cdv":
            status = jnp.where((status == 0) & (tree.fate > EXTANT).any(-1), int(Status.BAD_MODEL), status)
        status = jnp.where((shown == 0) & (n_tips > 0), int(Status.SIZE_LIMIT), status)
        mask = (jnp.arange(encoder.width) < shown[..., None]) & (status == 0)[..., None]
        return Encoding(
            jnp.where(mask[..., None], encoder.with_states(table, dtype), 0), mask, n_tips, status
        )


def _encode(encoder: Encoder, data: TreeData, seed: SeedLike, on_limit: str, dtype: DTypeLike) -> Encoding:
    check_on_limit(on_limit)
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    seed = seed if encoder.thin or encoder.shuffle else None
    if isinstance(data, FixedShapes):
        return _of_arrays(encoder, data, cast("KeyLike | None", seed), np.dtype(dtype))
    return _of_ensemble(encoder, ensemble_of(data), cast("int | None", seed), on_limit, np.dtype(dtype))


def cblv(
    data: TreeData,
    width: int = 500,
    rescale: bool = False,
    tips: str = "extant",
    *,
    thin: bool = False,
    shuffle: bool = False,
    seed: SeedLike = None,
    states: StatesLike | None = None,
    on_limit: str = "raise",
    dtype: DTypeLike = np.float64,
) -> Encoding:
    """Encode trees as compact bijective ladderised vectors (CBLV; Voznica et al. 2022), as phyddle does.

    At each node, the daughter with the deepest tip goes first. Each tip then fills one slot with four
    numbers: its distance from the node to its left, that node's depth, its own branch length, and that
    node's.

    Args:
        data: Trees; or traits or joint runs, whose values at the tips add columns. It may be an ensemble, one
            replicate, or a result of `pure`.
        width: The number of slots for each tree, and so the most tips that fit.
        rescale: Whether to divide the columns that describe each tree by their largest entry.
        tips: "extant" for the tree of the extant tips and of any earlier samples, or "all" for the complete
            tree. Fossils are samples of `trees.sampled()`.
        thin: Whether a tree with more than `width` tips is cut down to a uniform sample of that many.
        shuffle: Whether ties between daughters are broken at random, and not by the order they are written
            in.
        seed: The seed for `thin` and `shuffle`. With a result of `pure` it is a JAX key, or one from
            `pure.key` for each tree, which gives the draws that an ensemble has.
        states: The states of a discrete trait from `pure`, or their number.
        on_limit: "raise" an error for a tree that does not fit, or "flag" it in `status`. With a result of
            `pure` it is always flagged.
        dtype: The floating-point type of the tensor.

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
    data: TreeData,
    width: int = 500,
    rescale: bool = False,
    *,
    thin: bool = False,
    shuffle: bool = False,
    seed: SeedLike = None,
    states: StatesLike | None = None,
    on_limit: str = "raise",
    dtype: DTypeLike = np.float64,
) -> Encoding:
    """Encode extant trees as compact diversity-reordered vectors (CDV; Lambert et al. 2023), as phyddle does.

    At each node, the daughter whose clade has the greater total length goes first. Each tip then fills one
    slot with three numbers: the depth of the node to its right, its own branch length, and that node's.

    Args:
        data, width, rescale, thin, shuffle, seed, states, on_limit, dtype: As for `cblv`.
    """
    encoder = encoder_for(
        "cdv", data, width, "extant", states, seed, rescale=rescale, thin=thin, shuffle=shuffle
    )
    return _encode(encoder, data, seed, on_limit, dtype)
